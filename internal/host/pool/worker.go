package pool

import (
	"runtime"
	"sync/atomic"
	"time"
)

const (
	// spinTime bridges the serial gaps inside a run, where waking a parked
	// worker would cost more than the next node.
	spinTime = 250 * time.Microsecond
	// yieldTime bounds how long spinning keeps another goroutine off a processor.
	yieldTime = 25 * time.Microsecond
)

// The states of a worker.
const (
	spinning int32 = iota // waiting for an offer
	parked                // waiting on wake
	offered               // a job is ready; its caller may still take it back
	running
	awaited // running, while the caller waits on done
)

type worker struct {
	state      atomic.Int32
	wake, done chan struct{}
	_          [cacheLine]byte

	borrowed atomic.Bool
	// The borrower sets these before it makes an offer.
	next    *worker
	current *job
	number  int
	_       [cacheLine]byte
	share   share

	job job
}

func startWorker() *worker {
	w := &worker{wake: make(chan struct{}, 1), done: make(chan struct{}, 1)}
	go w.serve()
	return w
}

func (w *worker) serve() {
	for {
		w.spinWhile(spinning)
		switch {
		case w.state.CompareAndSwap(offered, running):
			w.help()
			if w.state.Swap(spinning) == awaited {
				w.done <- struct{}{}
			}
		case w.state.CompareAndSwap(spinning, parked):
			<-w.wake
		}
	}
}

func (w *worker) help() {
	j := w.current
	defer func() {
		if failure := recover(); failure != nil && j.failed.CompareAndSwap(false, true) {
			j.failure = failure
		}
	}()
	j.work(w.number, &w.share)
}

func (w *worker) offer() {
	if w.state.Swap(offered) == parked {
		w.wake <- struct{}{}
	}
}

// join returns once the worker has left the job. An offer that it has not
// taken is withdrawn, so a caller never waits for a worker to wake up.
func (w *worker) join() {
	if w.state.CompareAndSwap(offered, spinning) {
		return
	}
	w.spinWhile(running)
	if w.state.CompareAndSwap(running, awaited) {
		<-w.done
	}
}

// spinWhile polls until the state changes, spinTime passes, or the processors are oversubscribed.
func (w *worker) spinWhile(state int32) {
	if w.state.Load() != state {
		return
	}
	start, nextYield := time.Now(), yieldTime
	for w.state.Load() == state {
		if waited := time.Since(start); waited > nextYield {
			if waited > spinTime || int(busy.Load()) > runtime.GOMAXPROCS(0) {
				return
			}
			runtime.Gosched()
			nextYield = waited + yieldTime
		}
	}
}
