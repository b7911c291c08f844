package serve

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/kiln/kiln/internal/batch"
	"github.com/kiln/kiln/internal/graph"
)

// A runner runs a model once.
type runner func(context.Context, batch.Values) (batch.Values, error)

// queue bounds the requests that a model holds and the runs that it makes at once, and joins
// requests into batches.
type queue struct {
	inputs  []graph.Input
	model   runner
	metrics *modelMetrics
	size    int // of a full batch
	delay   time.Duration

	places chan struct{} // one for each request held
	turns  chan struct{} // one for each run in progress

	mu   sync.Mutex
	open []*group // those that a request may still join
}

// group is the requests that will share a run. It stays open while it waits for a turn, so batches
// grow with the load.
type group struct {
	jobs []*job
	full chan struct{}

	ctx    context.Context // ends when no job is left
	cancel context.CancelFunc
}

type job struct {
	ctx     context.Context
	in      batch.Values
	arrived time.Time

	done chan struct{}
	out  batch.Values
	err  error
}

func newQueue(config Config, inputs []graph.Input, model runner, metrics *modelMetrics) *queue {
	return &queue{
		inputs: inputs, model: model, metrics: metrics, size: config.Batch, delay: config.BatchDelay,
		places: make(chan struct{}, config.MaxQueue+config.Concurrency*config.Batch),
		turns:  make(chan struct{}, config.Concurrency),
	}
}

// enter takes a place, if there is one.
func (q *queue) enter() bool {
	select {
	case q.places <- struct{}{}:
		q.metrics.held.Inc()
		return true
	default:
		return false
	}
}

func (q *queue) leave() {
	<-q.places
	q.metrics.held.Dec()
}

// run waits for a turn, and returns the outputs for inputs that the model accepts.
func (q *queue) run(ctx context.Context, in batch.Values) (batch.Values, error) {
	j := &job{ctx: ctx, in: in, arrived: time.Now()}
	if q.size == 1 || !batch.Joins(q.inputs, in, in) {
		if !q.takeTurn(ctx) {
			return nil, ctx.Err()
		}
		defer q.endTurn()
		q.metrics.waited(j.arrived)
		return q.timedRun(ctx, in, 1)
	}
	j.done = make(chan struct{})
	g := q.join(j)
	select {
	case <-j.done:
		return j.out, j.err
	case <-ctx.Done():
		q.abandon(g, j)
		return nil, ctx.Err()
	}
}

func (q *queue) takeTurn(ctx context.Context) bool {
	select {
	case q.turns <- struct{}{}:
		return true
	case <-ctx.Done():
		return false
	}
}

func (q *queue) endTurn() { <-q.turns }

func (q *queue) timedRun(ctx context.Context, in batch.Values, requests int) (batch.Values, error) {
	defer q.metrics.ran(requests, time.Now())
	return q.model(ctx, in)
}

func (q *queue) join(j *job) *group {
	q.mu.Lock()
	defer q.mu.Unlock()
	at := slices.IndexFunc(q.open, func(g *group) bool { return batch.Joins(q.inputs, g.jobs[0].in, j.in) })
	if at < 0 {
		g := &group{full: make(chan struct{})}
		g.ctx, g.cancel = context.WithCancel(context.Background())
		at, q.open = len(q.open), append(q.open, g)
		go q.dispatch(g)
	}
	g := q.open[at]
	if g.jobs = append(g.jobs, j); len(g.jobs) == q.size {
		q.seal(g)
		close(g.full)
	}
	return g
}

// seal keeps further requests out of a group. The caller holds mu.
func (q *queue) seal(g *group) {
	q.open = slices.DeleteFunc(q.open, func(other *group) bool { return other == g })
}

// abandon takes a job out of its group. A run that has started goes on while anyone waits for it.
func (q *queue) abandon(g *group, j *job) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if g.jobs = slices.DeleteFunc(g.jobs, func(other *job) bool { return other == j }); len(g.jobs) == 0 {
		q.seal(g)
		g.cancel()
	}
}

func (q *queue) dispatch(g *group) {
	defer g.cancel()
	select {
	case <-time.After(q.delay):
	case <-g.full:
	case <-g.ctx.Done():
	}
	if !q.takeTurn(g.ctx) {
		return
	}
	defer q.endTurn()
	q.mu.Lock()
	q.seal(g)
	jobs := slices.Clone(g.jobs)
	q.mu.Unlock()
	q.runTogether(g.ctx, jobs)
}

// runTogether runs jobs as one batch or, if that fails, one by one, so that a bad request fails alone.
func (q *queue) runTogether(ctx context.Context, jobs []*job) {
	sets := make([]batch.Values, len(jobs))
	for i, j := range jobs {
		sets[i] = j.in
		q.metrics.waited(j.arrived)
	}
	var together []batch.Values
	if len(jobs) > 1 {
		together, _ = batch.Run(sets, func(in batch.Values) (batch.Values, error) { return q.timedRun(ctx, in, len(jobs)) })
	}
	for i, j := range jobs {
		if together != nil {
			j.out = together[i]
		} else if j.err = j.ctx.Err(); j.err == nil {
			j.out, j.err = q.timedRun(j.ctx, j.in, 1)
		}
		close(j.done)
	}
}
