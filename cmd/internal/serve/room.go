package serve

import (
	"context"
	"slices"
	"sync"
)

// room bounds the bytes of one model's results, from before their run until they are sent. Claims
// are granted in order of arrival, and one that is larger than the room once it is alone.
type room struct {
	size int

	mu      sync.Mutex
	held    int
	waiting []*claim
}

type claim struct {
	room    *room
	bytes   int
	granted chan struct{}
}

// claim waits until there is room for so many bytes.
func (r *room) claim(ctx context.Context, bytes int) (*claim, error) {
	c := &claim{r, bytes, make(chan struct{})}
	r.mu.Lock()
	r.waiting = append(r.waiting, c)
	r.grant()
	r.mu.Unlock()
	select {
	case <-c.granted:
		return c, nil
	case <-ctx.Done():
		c.resize(0)
		return nil, ctx.Err()
	}
}

func (r *room) grant() {
	for len(r.waiting) > 0 && (r.held == 0 || r.held+r.waiting[0].bytes <= r.size) {
		r.held += r.waiting[0].bytes
		close(r.waiting[0].granted)
		r.waiting = slices.Delete(r.waiting, 0, 1)
	}
}

// isWanted reports whether a run waits for room.
func (r *room) isWanted() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.waiting) > 0
}

// resize corrects a claim to what is really held, room or not. A claim that still waits is withdrawn.
func (c *claim) resize(bytes int) {
	r := c.room
	r.mu.Lock()
	defer r.mu.Unlock()
	if at := slices.Index(r.waiting, c); at >= 0 {
		r.waiting = slices.Delete(r.waiting, at, at+1)
	} else {
		r.held += bytes - c.bytes
	}
	c.bytes = bytes
	r.grant()
}

// releaseAfter gives the room back when all these requests have ended. Those of a batch share its tensors.
func (c *claim) releaseAfter(requests []context.Context) {
	if len(requests) == 0 {
		c.resize(0)
		return
	}
	context.AfterFunc(requests[0], func() { c.releaseAfter(requests[1:]) })
}
