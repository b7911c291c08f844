package kernels

import (
	"encoding/binary"

	"github.com/kiln/kiln/cuda/internal/gpu"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/tensor"
)

// journal keeps the rows that a GroupQueryAttention overwrites in caches that grow in place, so that
// a run which fails can be undone. It outlives the arena, which later segments reuse.
type journal struct {
	stream stream
	memory *gpu.Memory
	lost   device.Buffer    // for each sequence, the first row that it overwrote and their number
	saved  [2]device.Buffer // of the keys and the values: [batch, heads, length, size]
	caches [2]*device.Buffer
	undo   [2]func() error
}

func newJournal(st stream, dtype tensor.DType) *journal {
	j := &journal{stream: st, lost: device.Buffer{DType: tensor.Int64, Shape: make([]int, 2)}}
	for part := range j.saved {
		j.saved[part] = device.Buffer{DType: dtype, Shape: make([]int, 4)}
		j.undo[part] = func() error { return j.restore(part) }
	}
	return j
}

// declare gives group_query_append.cu its arguments.
func (j *journal) declare(c *gpu.Call) {
	c.Out("lost", &j.lost)
	for part, name := range cacheNames {
		c.Out("saved_"+name, &j.saved[part]).Flag(name+"_in_place", func() bool { return j.caches[part] != nil })
	}
}

// open makes room for a run that puts so many tokens into the caches that are not nil.
func (j *journal) open(caches [2]*device.Buffer, tokens int) (err error) {
	j.caches, j.lost.Shape[0] = caches, 0
	for part, cache := range caches {
		if clear(j.saved[part].Shape); cache != nil {
			copy(j.saved[part].Shape, cache.Shape)
			j.saved[part].Shape[cacheLengthAxis], j.lost.Shape[0], j.lost.Shape[1] = tokens, cache.Shape[0], 2
		}
	}
	if j.lost.Len() == 0 {
		return nil
	}
	aligned := func(b *device.Buffer) int { return wholeVectors(b.Size(), tensor.Uint8) }
	if bytes := aligned(&j.lost) + aligned(&j.saved[0]) + aligned(&j.saved[1]); j.memory == nil || j.memory.Size() < bytes {
		if err := j.close(); err != nil {
			return err
		}
		if j.memory, err = j.stream.Card().Alloc(bytes); err != nil {
			return err
		}
	}
	j.lost.Device = j.memory.Address()
	j.saved[0].Pointer = j.lost.Add(aligned(&j.lost))
	j.saved[1].Pointer = j.saved[0].Add(aligned(&j.saved[0]))
	return nil
}

// offerUndo follows the launch that writes the journal.
func (j *journal) offerUndo() {
	for part, cache := range j.caches {
		if cache != nil {
			cache.Room.UndoWith(j.undo[part])
		}
	}
}

func (j *journal) restore(part int) error {
	lost := make([]byte, j.lost.Size())
	if err := j.stream.Download(lost, j.lost.Pointer); err != nil {
		return err
	}
	if err := j.stream.Wait(); err != nil {
		return err
	}
	cache, saved := j.caches[part], &j.saved[part]
	heads, size := cache.Shape[1], cache.DType.Size()
	row := cache.Shape[3] * size
	for head := range cache.Shape[0] * heads {
		entry := lost[head/heads*16:]
		first, rows := int(binary.LittleEndian.Uint64(entry)), int(binary.LittleEndian.Uint64(entry[8:]))
		if rows == 0 {
			continue
		}
		if err := j.stream.Copy(cache.Add(head*cache.Stride(1)*size+first*row), saved.Add(head*saved.Stride(1)*size), rows*row); err != nil {
			return err
		}
	}
	return j.stream.Wait()
}

func (j *journal) close() error {
	memory := j.memory
	if j.memory = nil; memory == nil {
		return nil
	}
	return memory.Close()
}
