// Package pool is the one set of worker goroutines that all models share.
//
// A call to For borrows idle workers, works beside them and hands them back.
// It never queues: when the processors are taken, the caller works alone.
package pool

import (
	"runtime"
	"sync"
	"sync/atomic"
)

// Task is work that is split into independent chunks.
type Task interface {
	// Chunk does one chunk. Calls that run at the same time have different
	// worker numbers, so worker can index scratch memory.
	Chunk(worker, chunk int)
}

var (
	// workers only grows, and is copied when it does, so callers read it without a lock.
	workers atomic.Pointer[[]*worker]
	growing sync.Mutex
	// busy counts the goroutines inside a parallel For: callers and borrowed workers.
	busy atomic.Int32
)

// Threads resolves a thread limit: zero or less means one per processor, and
// no limit exceeds GOMAXPROCS.
func Threads(limit int) int {
	if procs := runtime.GOMAXPROCS(0); limit <= 0 || limit > procs {
		return procs
	}
	return limit
}

// For runs chunks 0 to chunks-1 of task on at most threads goroutines, and
// returns when all are done. Worker numbers are below max(threads, 1); the
// caller is worker 0. A panic in any chunk is raised again in the caller.
//
// Each goroutine starts on its own run of neighbouring chunks, so consecutive
// calls over the same rows find them in the same core's cache. For allocates
// nothing when task is a pointer to memory that is already on the heap.
func For(threads, chunks int, task Task) { Until(nil, threads, chunks, task) }

// Stop is the part of a run's context that says when it has ended. A nil Stop never ends.
type Stop interface{ Err() error }

// Stopped reports whether a run has ended.
func Stopped(stop Stop) bool { return stop != nil && stop.Err() != nil }

// Until is For, but leaves the remaining chunks undone once the run has ended. It is for work that
// can take much longer than a pass over its memory. The executor discards the results of such a run.
func Until(stop Stop, threads, chunks int, task Task) {
	if threads > 1 && chunks > 1 {
		others := int(busy.Add(1)) - 1
		defer busy.Add(-1)
		procs := runtime.GOMAXPROCS(0)
		if first, helpers := borrow(min(threads, chunks, procs-others)-1, procs); helpers > 0 {
			first.job.stop = stop
			first.job.run(first, helpers, chunks, task)
			return
		}
	}
	for chunk := 0; chunk < chunks && (chunk == 0 || !Stopped(stop)); chunk++ {
		task.Chunk(0, chunk)
	}
}

// borrow takes up to want idle workers and links them into a list.
func borrow(want, procs int) (first *worker, count int) {
	if want <= 0 {
		return nil, 0
	}
	link := &first
	for _, w := range started(procs - 1) {
		if !w.borrowed.Load() && w.borrowed.CompareAndSwap(false, true) {
			*link, link = w, &w.next
			if count++; count == want {
				break
			}
		}
	}
	*link = nil
	busy.Add(int32(count))
	return first, count
}

// started returns the first n workers, starting those that do not exist yet.
func started(n int) []*worker {
	if all := workers.Load(); all != nil && len(*all) >= n {
		return (*all)[:n]
	}
	growing.Lock()
	defer growing.Unlock()
	var all []*worker
	if old := workers.Load(); old != nil {
		all = append(all, *old...)
	}
	for len(all) < n {
		all = append(all, startWorker())
	}
	workers.Store(&all)
	return all[:n]
}

// share is one goroutine's run of chunks. Others take from it once theirs is empty.
type share struct {
	next atomic.Int64
	end  int64
	_    [cacheLine]byte
}

const cacheLine = 64

// ShareStart returns the chunk on which a worker starts, if For gets all the threads that it asks for.
func ShareStart(worker, threads, chunks int) int { return worker * chunks / threads }

func (s *share) assign(part, parts, chunks int) {
	s.next.Store(int64(ShareStart(part, parts, chunks)))
	s.end = int64(ShareStart(part+1, parts, chunks))
}

// job is one parallel For. It lives in the first borrowed worker, which spares an allocation.
type job struct {
	task    Task
	stop    Stop
	helpers *worker
	failed  atomic.Bool
	failure any // the first panic, written by whoever set failed
	_       [cacheLine]byte
	callers share
}

func (j *job) run(first *worker, helpers, chunks int, task Task) {
	j.task, j.helpers = task, first
	j.failed.Store(false)
	j.callers.assign(0, helpers+1, chunks)
	number := 1
	for w := first; w != nil; w = w.next {
		w.share.assign(number, helpers+1, chunks)
		w.current, w.number = j, number
		number++
	}
	for w := first; w != nil; w = w.next {
		w.offer()
	}
	defer j.finish(helpers)
	j.work(0, &j.callers)
}

// finish waits for the helpers, hands them back and raises a helper's panic.
func (j *job) finish(helpers int) {
	first := j.helpers
	for w := first; w != nil; w = w.next {
		w.join()
	}
	failure := j.failure
	j.task, j.stop, j.failure = nil, nil, nil
	busy.Add(int32(-helpers))
	for w := first; w != nil; {
		next := w.next // another caller may relink w as soon as it is free
		w.borrowed.Store(false)
		w = next
	}
	if failure != nil {
		panic(failure)
	}
}

// work empties the goroutine's own share, then everyone else's.
func (j *job) work(number int, own *share) {
	j.drain(number, own)
	for w := j.helpers; w != nil; w = w.next {
		j.drain(number, &w.share)
	}
	j.drain(number, &j.callers)
}

func (j *job) drain(number int, s *share) {
	for s.next.Load() < s.end && !j.failed.Load() && !Stopped(j.stop) {
		if chunk := s.next.Add(1) - 1; chunk < s.end {
			j.task.Chunk(number, int(chunk))
		}
	}
}
