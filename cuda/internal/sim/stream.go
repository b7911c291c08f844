package sim

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"

	"github.com/kiln/kiln/cuda/internal/driver"
)

type work = func() error

// stream is used by one goroutine at a time.
type stream struct {
	queue    []work
	captured *[]work // nil unless it is capturing
}

// NewStream returns an empty queue.
func (c *Context) NewStream() (driver.Stream, error) { return keep(c, c.streams, new(stream)), nil }

// DestroyStream lets a stream finish, and frees it.
func (c *Context) DestroyStream(s driver.Stream) error {
	return cmp.Or(c.Synchronize(s), drop(c, c.streams, s))
}

// Enqueue adds work to a stream, or to the graph that it is capturing.
func (c *Context) Enqueue(s driver.Stream, w func() error) error {
	st, err := lookUp(c, c.streams, s)
	switch {
	case err != nil:
	case st.captured != nil:
		*st.captured = append(*st.captured, w)
	default:
		st.queue = append(st.queue, w)
	}
	return err
}

// Synchronize runs a stream's work. An error drops the rest of it, and leaves the stream usable.
func (c *Context) Synchronize(s driver.Stream) error {
	st, err := lookUp(c, c.streams, s)
	if err != nil {
		return err
	}
	if st.captured != nil {
		return errors.New("a stream cannot be waited for while it is capturing")
	}
	queue := st.queue
	st.queue = nil
	return runAll(queue)
}

func runAll(queue []work) error {
	for _, w := range queue {
		if err := w(); err != nil {
			return err
		}
	}
	return nil
}

// Upload queues a copy. Pinned memory is read when the copy runs, and any other at once.
func (c *Context) Upload(s driver.Stream, dst uint64, src []byte) error {
	if c.holder(hostAddress(src), len(src)) == nil {
		src = bytes.Clone(src)
	}
	return c.Enqueue(s, func() error { return c.Write(dst, src) })
}

// Download queues a copy into pinned memory.
func (c *Context) Download(s driver.Stream, dst []byte, src uint64) error {
	return c.Enqueue(s, func() error {
		if c.holder(hostAddress(dst), len(dst)) == nil {
			return fmt.Errorf("the %d bytes that a copy from the card fills are not pinned", len(dst))
		}
		data, err := c.Read(src, len(dst))
		copy(dst, data)
		return err
	})
}

// Copy queues a copy within the card. What was unwritten stays so.
func (c *Context) Copy(s driver.Stream, dst, src uint64, size int) error {
	if dst < src+uint64(size) && src < dst+uint64(size) {
		return fmt.Errorf("a copy of %d bytes overlaps itself", size)
	}
	return c.Enqueue(s, func() error {
		to, toErr := c.region(dst, size)
		from, fromErr := c.region(src, size)
		copy(to.Data, from.Data)
		copy(to.Written, from.Written)
		return cmp.Or(toErr, fromErr)
	})
}

// Discard implements gpu.Simulator.
func (c *Context) Discard(s driver.Stream, address uint64, size int) error {
	return c.Enqueue(s, func() error {
		r, err := c.region(address, size)
		clear(r.Written)
		return err
	})
}

// Capture records what queue puts on a stream, without running it.
func (c *Context) Capture(s driver.Stream, queue func() error) (driver.Graph, error) {
	st, err := lookUp(c, c.streams, s)
	if err != nil {
		return 0, err
	}
	if st.captured != nil {
		return 0, errors.New("the stream is capturing already")
	}
	st.captured = new([]work)
	defer func() { st.captured = nil }()
	if err := queue(); err != nil {
		return 0, err
	}
	return keep(c, c.graphs, *st.captured), nil
}

// Replay queues a graph.
func (c *Context) Replay(s driver.Stream, g driver.Graph) error {
	graph, err := lookUp(c, c.graphs, g)
	if err != nil {
		return err
	}
	return c.Enqueue(s, func() error { return runAll(graph) })
}

// DestroyGraph frees a graph, once any replay has finished.
func (c *Context) DestroyGraph(g driver.Graph) error { return drop(c, c.graphs, g) }
