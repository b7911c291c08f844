package exec

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
)

// BudgetError says that something cannot fit in a model's memory budget, however long it waits.
type BudgetError struct {
	// Budget is the model's budget. Needed is what was found to be needed so far, with the weights
	// and what states hold. Both are in bytes.
	Budget, Needed int

	weights, states int
}

func (e *BudgetError) Error() string {
	text := fmt.Sprintf("the memory budget is %d bytes, but ", e.Budget)
	if e.Needed == e.weights {
		return text + fmt.Sprintf("the weights take %d", e.Needed)
	}
	text += fmt.Sprintf("the run needs at least %d, of which the weights take %d", e.Needed, e.weights)
	if e.states > 0 {
		text += fmt.Sprintf(" and open states %d", e.states)
	}
	return text
}

// errStartAgain ends an attempt at a run, so that its memory is freed.
var errStartAgain = errors.New("the run gave up its memory")

// budget shares a number of bytes among the runs of one pool or of several. Its lock is theirs.
//
// What a run will need shows only stage by stage, so runs could each hold a part and wait for more.
// When all of them wait, the youngest frees its memory and starts again. The oldest never does
// that for another, and no run starts while one waits, so each ends in its turn.
type budget struct {
	mu sync.Mutex
	// An elastic budget refuses nothing: a run that does not fit goes on once it is alone.
	elastic bool
	resting []*pool // those that may have idle workspaces

	limit, weights int
	states         int // held by carries
	workspaces     int // held by workspaces, lent or idle

	tickets  uint64
	active   int       // the runs that have started
	growing  []*waiter // those of them that wait for room, oldest first
	arriving []*waiter // the runs that wait to start, oldest first
}

func (b *budget) room() int { return b.limit - b.weights - b.states - b.workspaces }

func (b *budget) refuse(bytes int) error {
	return &BudgetError{Budget: b.limit, Needed: b.weights + b.states + bytes, weights: b.weights, states: b.states}
}

// turn is a run's place in the queue, which it keeps when it starts again.
type turn struct {
	ticket uint64
	frugal bool // it starts with an empty workspace, and takes nothing to spare
}

// account is a workspace's part of the budget. Its run changes used without the lock.
type account struct {
	turn
	used, held int  // the budget counts held, which is never less
	yielded    bool // the run must start again
}

type waiter struct {
	turn
	pool      *pool
	workspace *workspace // of a run that grows; the one lent to a run that arrives, if any was idle
	bytes     int
	answer    chan error
}

// SetBudget limits the bytes of the plan's weights, workspaces and carries. It is called before any run.
func (p *Plan) SetBudget(bytes int) error {
	b := &budget{limit: bytes, weights: p.weights}
	if b.room() < 0 {
		return b.refuse(0)
	}
	p.pool.budget, p.pool.mu = b, &b.mu
	return nil
}

// wait queues a run, and returns its answer. It lets go of the lock meanwhile.
func (p *pool) wait(ctx context.Context, queue *[]*waiter, me *waiter) error {
	me.answer = make(chan error, 1)
	at, _ := slices.BinarySearchFunc(*queue, me.ticket, func(w *waiter, ticket uint64) int { return cmp.Compare(w.ticket, ticket) })
	*queue = slices.Insert(*queue, at, me)
	p.budget.serve()
	p.mu.Unlock()
	select {
	case err := <-me.answer:
		p.mu.Lock()
		return err
	case <-ctx.Done():
		p.mu.Lock()
	}
	if at = slices.Index(*queue, me); at < 0 {
		return <-me.answer
	}
	*queue = slices.Delete(*queue, at, at+1)
	if me.workspace != nil {
		p.typical = 0 // those behind it may well be smaller
	}
	p.budget.serve()
	return ctx.Err()
}

// admit waits for a run's turn to start, and returns an idle workspace for it or nil.
func (p *pool) admit(ctx context.Context, t *turn) (*workspace, error) {
	b := p.budget
	if t.ticket == 0 {
		b.tickets++
		t.ticket = b.tickets
	}
	if len(b.growing)+len(b.arriving) == 0 {
		return p.start(*t), nil
	}
	me := &waiter{turn: *t, pool: p}
	err := p.wait(ctx, &b.arriving, me)
	return me.workspace, err
}

func (p *pool) start(t turn) *workspace {
	p.budget.active++
	if t.frugal {
		return nil
	}
	return p.takeIdle()
}

// serve answers the waiting runs that it can.
func (b *budget) serve() {
	b.growing = slices.DeleteFunc(b.growing, func(w *waiter) bool {
		granted := b.grant(&w.workspace.account, w.bytes)
		if granted {
			w.answer <- nil
		}
		return granted
	})
	if len(b.growing) > 0 && len(b.growing) == b.active {
		b.breakStandstill()
		return
	}
	// A queue shows that room is short. It is cheaper to wait for a warm workspace than to make a
	// new one, which would push that out.
	for room := b.room(); len(b.growing) == 0 && len(b.arriving) > 0; {
		next := b.arriving[0]
		p := next.pool
		if len(p.idle) == 0 {
			if b.active > 0 && room < p.typical {
				return
			}
			room -= p.typical
		}
		b.arriving = slices.Delete(b.arriving, 0, 1)
		next.workspace = p.start(next.turn)
		next.answer <- nil
	}
}

// grant adds to an account, if there is room once the idle workspaces that it takes have been freed.
func (b *budget) grant(a *account, bytes int) bool {
	for _, p := range b.resting {
		for b.room() < bytes && len(p.idle) > 0 {
			_ = p.discard(p.idle[0])
			p.idle = slices.Delete(p.idle, 0, 1)
		}
	}
	if bytes > 0 && b.room() < bytes {
		return false
	}
	b.hold(a, a.held+bytes)
	return true
}

func (b *budget) hold(a *account, bytes int) {
	b.workspaces += bytes - a.held
	a.held = bytes
}

// breakStandstill ends the wait of one run, when none is left that could make room by finishing.
func (b *budget) breakStandstill() {
	at := len(b.growing) - 1
	for at > 0 && b.growing[at].workspace.account.held == 0 {
		at--
	}
	w, answer := b.growing[at], errStartAgain
	b.growing = slices.Delete(b.growing, at, at+1)
	switch a := &w.workspace.account; {
	case at > 0:
		a.yielded = true
	case b.elastic:
		b.hold(a, a.held+w.bytes)
		answer = nil
	case !a.frugal: // what it has to spare, or has kept from larger runs, may be what it lacks
		a.yielded, a.frugal = true, true
	default:
		answer = b.refuse(a.held + w.bytes)
	}
	w.answer <- answer
}

// take counts memory that a run is about to allocate, and may wait for room. It returns how many
// bytes the run may have: those that it wants if they are free, and otherwise those that it needs.
func (w *workspace) take(needed, wanted int) (int, error) {
	p, a := &w.plan.pool, &w.account
	b := p.budget
	if b == nil {
		return wanted, nil
	}
	if needed == wanted && a.used+needed <= a.held {
		a.used += needed
		return needed, nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	b.hold(a, a.used)
	if !b.elastic && needed > b.limit-b.weights {
		return 0, b.refuse(needed)
	}
	if !a.frugal && len(b.growing) == 0 && wanted <= b.room() {
		needed = wanted
	}
	if !b.grant(a, needed) {
		if err := p.wait(w.env.Context, &b.growing, &waiter{turn: a.turn, workspace: w, bytes: needed}); err != nil {
			return 0, err
		}
	}
	a.used += needed
	return needed, nil
}

// release stops counting memory. Other runs get it when this one ends or waits.
func (w *workspace) release(bytes int) {
	if w.plan.pool.budget != nil {
		w.account.used -= bytes
	}
}
