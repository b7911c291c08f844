package exec

import (
	"bytes"

	"github.com/kiln/kiln/exec/device"
)

// recurring is the recording of a segment whose caches grow on a remote device. Each length has a
// binding of its own, but kernels read the lengths from device memory, so most launches are the same
// from run to run. Those that are not, such as the sum of a mask, come early. The rest is recorded.
type recurring struct {
	now, last description
	recorded  description
	recording device.Recording
}

// description is what each launch of a run queues, as [device.Describer] gives it.
type description struct {
	text   []byte
	starts []int
}

func (d *description) launch(i int) []byte {
	if i+1 < len(d.starts) {
		return d.text[d.starts[i]:d.starts[i+1]]
	}
	return d.text[d.starts[i]:]
}

// commonEnd counts the launches with which two runs both end.
func (d *description) commonEnd(other *description) (n int) {
	for n < min(len(d.starts), len(other.starts)) && bytes.Equal(d.launch(len(d.starts)-1-n), other.launch(len(other.starts)-1-n)) {
		n++
	}
	return n
}

// setToEnd makes d the last n launches of another.
func (d *description) setToEnd(of *description, n int) {
	d.text, d.starts = d.text[:0], d.starts[:0]
	for i := len(of.starts) - n; i < len(of.starts); i++ {
		d.starts, d.text = append(d.starts, len(d.text)), append(d.text, of.launch(i)...)
	}
}

func (r *recurring) forget() {
	if r.recording != nil {
		r.recording.Close()
	}
	r.recording, r.recorded = nil, description{}
}

// hasRoom reports whether a binding that has its memory reads or writes a cache with a Room.
func (b *binding) hasRoom() bool {
	for _, buffer := range b.cells {
		if buffer.Room != nil {
			return true
		}
	}
	return false
}

// runWithRoom is for a remote binding that hasRoom. Its own recordings would know nothing of the Room.
func (w *workspace) runWithRoom(seg *segment, b *binding) (err error) {
	describer, ok := w.remote.(device.Describer)
	if !ok {
		return w.launchAll(b.launches)
	}
	r := &w.recurring[seg.id]
	r.now, r.last = r.last, r.now
	if err := w.describe(describer, b, &r.now); err != nil {
		return err
	}
	replayed := len(r.recorded.starts)
	if r.now.commonEnd(&r.recorded) < replayed {
		replayed = 0
	}
	if common := r.now.commonEnd(&r.last); common > max(replayed, len(b.launches)/2) {
		r.forget()
		// After a failure the launches are queued one by one, since their Rooms expect them to run.
		if r.recording, err = w.remote.Record(func() error { return w.queue(b.launches[len(b.launches)-common:]) }); err != nil {
			return w.queue(b.launches)
		}
		r.recorded.setToEnd(&r.now, common)
		replayed = common
	}
	if err := w.queue(b.launches[:len(b.launches)-replayed]); err != nil || replayed == 0 {
		return err
	}
	return r.recording.Replay()
}

func (w *workspace) describe(describer device.Describer, b *binding, d *description) (err error) {
	d.text, d.starts = d.text[:0], d.starts[:0]
	for i := 0; i < len(b.launches) && err == nil; i++ {
		d.starts = append(d.starts, len(d.text))
		describer.StartDescribing(d.text)
		err = w.queue(b.launches[i : i+1])
		d.text = describer.StopDescribing()
	}
	if err != nil { // nothing has been queued, so there is nothing to undo
		for _, buffer := range b.cells[len(b.cells)-len(b.exports):] {
			if buffer.Room != nil {
				buffer.Room.Forget()
			}
		}
	}
	return err
}
