package exec

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/internal/host/hostmem"
	"github.com/kiln/kiln/ops"
)

// ErrClosed is returned by a run that starts after Close.
var ErrClosed = errors.New("the model is closed")

// workspace is all that one run changes. Segments never overlap in time, so they share one arena
// in each place.
type workspace struct {
	plan          *Plan
	streams       [places]device.Stream
	remote        device.RemoteStream
	arenas        [places]store
	cells         []cell
	bindings      []map[string]*binding // by segment
	binders       []*binder             // by segment: the one that made the latest binding
	recurring     []recurring           // by segment
	calls         []*boundCall          // by call
	key           []byte
	clock         uint64
	stale         bool // not borrowed since the last sweep
	account       account
	spareBindings int // the bytes that the account has for cached bindings
	headroom      hostmem.Headroom

	env         ops.Env
	observer    Observer
	running     *launch
	charged     float64 // see charge
	fresh       int     // bytes of the new tensors that this run made
	downloading bool
	starved     bool // the device refused memory to this run
}

func (p *Plan) newWorkspace() (*workspace, error) {
	w := &workspace{plan: p, cells: make([]cell, p.cells), bindings: make([]map[string]*binding, p.segments), binders: make([]*binder, p.segments)}
	w.calls, w.recurring = make([]*boundCall, p.calls), make([]recurring, p.segments)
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
	w.forgetRecordings()
	for i := range w.cells {
		w.free(&w.cells[i].stores[onRemote])
	}
	w.free(&w.arenas[onRemote])
}

// sweepInterval is how long a workspace is kept at least after its last run, and half of the most.
const sweepInterval = 30 * time.Second

// pool lends workspaces, the most recently used first, so that spare ones grow stale.
type pool struct {
	mu           *sync.Mutex // the budget's, if there is one
	idle         []*workspace
	lent         sync.WaitGroup
	closed       bool
	timer        *time.Timer // set while any workspace is idle
	budget       *budget     // may be nil
	leaveCommons func()      // may be nil; called under the lock
	typical      int         // what the latest run kept: a guess at what the next will ask for
}

// borrow starts a run. It is followed by giveBack.
func (p *Plan) borrow(ctx context.Context) (*workspace, error) {
	pool := &p.pool
	pool.mu.Lock()
	defer pool.mu.Unlock()
	if pool.closed {
		return nil, ErrClosed
	}
	pool.lent.Add(1)
	return p.lend(ctx, turn{})
}

// lend finds a workspace for a run that has been counted as lent, or else uncounts it. It lets go of
// the lock meanwhile.
func (p *Plan) lend(ctx context.Context, t turn) (w *workspace, err error) {
	pool := &p.pool
	if pool.budget == nil {
		w = pool.takeIdle()
	} else if w, err = pool.admit(ctx, &t); err != nil {
		pool.lent.Done()
		return nil, err
	}
	if w == nil {
		pool.mu.Unlock()
		w, err = p.newWorkspace()
		pool.mu.Lock()
	}
	if err != nil {
		pool.finish()
		return nil, err
	}
	w.account.turn = t
	return w, nil
}

// replace frees the workspace of a run that must start again, and waits for another.
func (p *Plan) replace(ctx context.Context, w *workspace) (*workspace, error) {
	pool := &p.pool
	pool.mu.Lock()
	defer pool.mu.Unlock()
	_ = pool.discard(w)
	pool.budget.active--
	return p.lend(ctx, w.account.turn)
}

func (p *pool) takeIdle() (w *workspace) {
	if last := len(p.idle) - 1; last >= 0 {
		w = p.idle[last]
		p.idle = slices.Delete(p.idle, last, last+1)
	}
	return w
}

func (p *pool) giveBack(w *workspace) {
	p.mu.Lock()
	defer p.mu.Unlock()
	w.stale, w.account.yielded = false, false
	p.idle = append(p.idle, w)
	if p.timer == nil {
		p.timer = time.AfterFunc(sweepInterval, p.sweep)
		p.setResting(true)
	}
	if b := p.budget; b != nil {
		p.typical = w.account.held
		b.hold(&w.account, w.account.used)
	}
	p.finish()
}

func (p *pool) finish() {
	if p.budget != nil {
		p.budget.active--
		p.budget.serve()
	}
	p.lent.Done()
}

// discard frees a workspace. Only Close reports a failure: otherwise nobody is there to tell, and a
// broken device fails the next run anyway.
func (p *pool) discard(w *workspace) error {
	if p.budget != nil {
		p.budget.hold(&w.account, 0)
	}
	return w.close()
}

// sweep frees the workspaces that no run has used since the sweep before.
func (p *pool) sweep() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.idle = slices.DeleteFunc(p.idle, func(w *workspace) bool {
		if w.stale {
			_ = p.discard(w)
			return true
		}
		w.stale = true
		return false
	})
	if p.timer = nil; len(p.idle) > 0 {
		p.timer = time.AfterFunc(sweepInterval, p.sweep)
	}
	p.setResting(p.timer != nil)
}

// setResting tells the budget whether to look here for idle workspaces. It must not keep a pool alive for longer.
func (p *pool) setResting(resting bool) {
	if b := p.budget; b != nil {
		if b.resting = slices.DeleteFunc(b.resting, func(other *pool) bool { return other == p }); resting {
			b.resting = append(b.resting, p)
		}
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
		err = errors.Join(err, p.discard(w))
	}
	p.idle = nil
	p.setResting(false)
	if p.leaveCommons != nil {
		p.leaveCommons()
	}
	return first, err
}
