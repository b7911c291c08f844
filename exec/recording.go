package exec

import (
	"slices"

	"github.com/kiln/kiln/exec/device"
)

// maxRecordings is how many sets of addresses a binding remembers. A caller that alternates between
// two buffers, as a recurrent state does, needs two.
const maxRecordings = 2

// recorded is a set of addresses that a binding has run on, and its recording once it has done so twice.
type recorded struct {
	bases     []device.Pointer
	recording device.Recording
}

func (r *recorded) forget() {
	if r.recording != nil {
		r.recording.Close()
		r.recording = nil
	}
}

// replay runs a binding as one recording, if its addresses have come before.
func (w *workspace) replay(b *binding) (err error) {
	at := slices.IndexFunc(b.recorded[:], func(r recorded) bool { return slices.Equal(r.bases, b.bases) })
	if at < 0 {
		r := &b.recorded[b.oldest]
		r.forget()
		r.bases = append(r.bases[:0], b.bases...)
		b.oldest = (b.oldest + 1) % maxRecordings
		return w.launchAll(b.launches)
	}
	r := &b.recorded[at]
	if r.recording == nil {
		if r.recording, err = w.remote.Record(func() error { return w.launchAll(b.launches) }); err != nil {
			return err
		}
	}
	return r.recording.Replay()
}

func (w *workspace) forgetRecordings() {
	for i, cache := range w.bindings {
		for _, b := range cache {
			b.forgetRecordings()
		}
		w.recurring[i].forget()
	}
}

func (b *binding) forgetRecordings() {
	for i := range b.recorded {
		b.recorded[i].forget()
	}
}
