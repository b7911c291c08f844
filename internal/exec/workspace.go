package exec

import (
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/kiln/kiln/internal/device"
	"github.com/kiln/kiln/internal/ops"
)

// ErrClosed is returned by a run that starts after Close.
var ErrClosed = errors.New("the model is closed")

// workspace is all that one run changes. Segments never overlap in time, so they share one arena
// in each place.
type workspace struct {
	plan     *Plan
	streams  [places]device.Stream
	remote   device.RemoteStream
	arenas   [places]store
	cells    []cell
	bindings []map[string]*binding // by segment
	binders  []*binder             // by segment: the one that made the latest binding
	key      []byte
	clock    uint64
	stale    bool // not borrowed since the last sweep

	env         ops.Env
	observer    Observer
	running     *launch
	charged     float64 // see charge
	downloading bool
	starved     bool // the device refused memory to this run
}

func (p *Plan) newWorkspace() (*workspace, error) {
	w := &workspace{plan: p, cells: make([]cell, p.cells), bindings: make([]map[string]*binding, p.segments), binders: make([]*binder, p.segments)}
	for where, target := range p.targets {
		if target.Session == nil {
			continue
		}
		stream, err := target.Session.NewStream()
		if err != nil {
			return nil, errors.Join(err, w.close())
		}
		w.streams[where] = stream
	}
	w.remote, _ = w.streams[onRemote].(device.RemoteStream)
	return w, nil
}

func (w *workspace) close() (err error) {
	if w.remote != nil {
		if err = w.remote.Enter(); err == nil {
			w.freeRemote()
			w.remote.Leave()
		}
	}
	for _, stream := range w.streams {
		if stream != nil {
			err = errors.Join(err, stream.Close())
		}
	}
	return err
}

func (w *workspace) freeRemote() {
	for _, cache := range w.bindings {
		for _, b := range cache {
			b.forgetRecordings()
		}
	}
	for i := range w.cells {
		w.free(&w.cells[i].stores[onRemote])
	}
	w.free(&w.arenas[onRemote])
}

// sweepInterval is how long a workspace is kept at least after its last run, and half of the most.
const sweepInterval = 30 * time.Second

// pool lends workspaces, the most recently used first, so that spare ones grow stale.
type pool struct {
	mu     sync.Mutex
	idle   []*workspace
	lent   sync.WaitGroup
	closed bool
	timer  *time.Timer // set while any workspace is idle
}

func (p *Plan) borrow() (*workspace, error) {
	pool := &p.pool
	pool.mu.Lock()
	if pool.closed {
		pool.mu.Unlock()
		return nil, ErrClosed
	}
	pool.lent.Add(1)
	if last := len(pool.idle) - 1; last >= 0 {
		w := pool.idle[last]
		pool.idle = slices.Delete(pool.idle, last, last+1)
		pool.mu.Unlock()
		return w, nil
	}
	pool.mu.Unlock()
	w, err := p.newWorkspace()
	if err != nil {
		pool.lent.Done()
	}
	return w, err
}

func (p *pool) giveBack(w *workspace) {
	p.mu.Lock()
	defer p.mu.Unlock()
	w.stale = false
	p.idle = append(p.idle, w)
	if p.timer == nil {
		p.timer = time.AfterFunc(sweepInterval, p.sweep)
	}
	p.lent.Done()
}

// sweep frees the workspaces that no run has used since the sweep before.
func (p *pool) sweep() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.idle = slices.DeleteFunc(p.idle, func(w *workspace) bool {
		if w.stale {
			_ = w.close() // nobody is there to tell, and a broken device fails the next run anyway
			return true
		}
		w.stale = true
		return false
	})
	if p.timer = nil; len(p.idle) > 0 {
		p.timer = time.AfterFunc(sweepInterval, p.sweep)
	}
}

// close waits for the lent workspaces and frees all. It reports whether this was the first call.
func (p *pool) close() (first bool, err error) {
	p.mu.Lock()
	first, p.closed = !p.closed, true
	p.mu.Unlock()
	p.lent.Wait()

	p.mu.Lock()
	defer p.mu.Unlock()
	if p.timer != nil {
		p.timer.Stop()
	}
	for _, w := range p.idle {
		err = errors.Join(err, w.close())
	}
	p.idle = nil
	return first, err
}
