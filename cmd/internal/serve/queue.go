package serve

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/batch"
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
	room    *room
	sizes   *forecaster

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
	request context.Context // ends when the reply has been sent, or never will be
	in      batch.Values
	arrived time.Time

	done chan struct{}
	out  batch.Values
	err  error
}

func newQueue(config Config, g *graph.Graph, model runner, metrics *modelMetrics) *queue {
	return &queue{
		inputs: g.Inputs, model: model, metrics: metrics, size: config.Batch, delay: config.BatchDelay,
		room: &room{size: config.MaxResults}, sizes: &forecaster{graph: g, byShape: map[string]int{}},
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

// run waits for a turn, and returns the outputs for inputs that the model accepts. They count
// against the room for results until request ends.
func (q *queue) run(ctx, request context.Context, in batch.Values) (batch.Values, error) {
	j := &job{ctx: ctx, request: request, in: in, arrived: time.Now()}
	if q.size == 1 || !batch.Joins(q.inputs, in, in) {
		if !q.takeTurn(ctx) {
			return nil, ctx.Err()
		}
		defer q.endTurn()
		q.metrics.waited(j.arrived)
		return q.runFor(ctx, in, j)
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

// runFor waits for room for the results of jobs, and runs the model. The caller has a turn, so few
// runs can act on a forecast that is too low before one corrects it.
func (q *queue) runFor(ctx context.Context, in batch.Values, jobs ...*job) (batch.Values, error) {
	key := q.sizes.keyOf(in)
	c, err := q.room.claim(ctx, q.sizes.forecast(key, in))
	if err != nil {
		return nil, err
	}
	defer q.metrics.ran(len(jobs), time.Now())
	out, err := q.model(ctx, in)
	if err != nil {
		c.resize(0)
		return nil, err
	}
	bytes := bytesOf(slices.Collect(maps.Values(out))...)
	q.sizes.record(key, bytes)
	c.resize(bytes)
	requests := make([]context.Context, len(jobs))
	for i, j := range jobs {
		requests[i] = j.request
	}
	c.releaseAfter(requests)
	return out, nil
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
		together, _ = batch.Run(sets, func(in batch.Values) (batch.Values, error) { return q.runFor(ctx, in, jobs...) })
	}
	for i, j := range jobs {
		if together != nil {
			j.out = together[i]
		} else if j.err = j.ctx.Err(); j.err == nil {
			j.out, j.err = q.runFor(j.ctx, j.in, j)
		}
		close(j.done)
	}
}
