package cpu

import (
	"unsafe"

	"github.com/kiln/kiln/cpu/internal/gemm"
	"github.com/kiln/kiln/cpu/internal/rowwise"
	"github.com/kiln/kiln/cpu/internal/vec"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/internal/host/pool"
)

// chunkValues is the fewest values that pay for handing them to another thread.
const chunkValues = 1 << 14

// loop shares a range of like items among threads.
type loop struct {
	items, perChunk, chunks, workers int
	body                             func(worker, from, to int)
	runners                          []vec.Runner // by worker, if the body has any
}

// newLoop plans a loop over items of some values each. The caller sets its body.
func (s *session) newLoop(items, values int) *loop {
	l := &loop{}
	l.plan(s.threads, items, values)
	return l
}

// plan is also for a loop whose length is known only when it runs.
func (l *loop) plan(threads, items, values int) {
	chunks := max(1, min(items, items*values/chunkValues))
	l.items, l.perChunk = items, max(1, gemm.CeilDiv(items, chunks))
	l.chunks = gemm.CeilDiv(items, l.perChunk)
	l.workers = min(threads, l.chunks)
}

func (l *loop) run() { pool.For(l.workers, l.chunks, l) }

// Chunk implements pool.Task.
func (l *loop) Chunk(worker, chunk int) {
	l.body(worker, chunk*l.perChunk, min((chunk+1)*l.perChunk, l.items))
	if l.runners != nil {
		l.runners[worker].Forget()
	}
}

// runnersFor returns a runner for each of a loop's workers, which forgets its operands after each chunk.
func (s *session) runnersFor(l *loop) []vec.Runner {
	l.runners = vec.NewRunners(s.level, l.workers)
	return l.runners
}

// lookAhead has the loop's runners prefetch.
func (l *loop) lookAhead(bytes int) {
	for i := range l.runners {
		l.runners[i].LookAhead(bytes)
	}
}

// rowLoop returns the loop that visits blocks of rows, each with a worker of its own.
func (s *session) rowLoop(args *device.Args, rows, cols int, visit func(w rowwise.Worker, row, rows int)) *loop {
	l, height := s.newLoop(rows, cols), rowwise.BlockRows(cols)
	worker := s.rowWorkers(args, l)
	l.lookAhead(vec.AheadFor(4 * rows * cols))
	l.body = func(number, from, to int) {
		for row := from; row < to; row += height {
			visit(worker(number), row, min(height, to-row))
		}
	}
	return l
}

// columnLoop is rowLoop for bands of columns in each of several matrices.
func (s *session) columnLoop(args *device.Args, matrices, rows, cols int, visit func(w rowwise.Worker, matrix, col, cols int)) *loop {
	width := gemm.EvenPart(cols, rowwise.MaxLines, 16)
	bands := gemm.CeilDiv(cols, width)
	l := s.newLoop(matrices*bands, rows*min(width, cols))
	worker := s.rowWorkers(args, l)
	l.body = func(number, from, to int) {
		for band := from; band < to; band++ {
			col := band % bands * width
			visit(worker(number), band/bands, col, min(width, cols-col))
		}
	}
	return l
}

func (s *session) rowWorkers(args *device.Args, l *loop) func(number int) rowwise.Worker {
	runners, memory := s.runnersFor(l), args.Scratch(l.workers*int(unsafe.Sizeof(rowwise.Memory{})))
	return func(number int) rowwise.Worker {
		return rowwise.Worker{Runner: &runners[number], Memory: &device.Slice[rowwise.Memory](memory)[number]}
	}
}

// blockOf returns a matrix at the same place in an operand and a result.
func blockOf(x, y *device.Buffer, start, rows, cols, stride int) rowwise.Block {
	return rowwise.Block{X: device.Slice[float32](x)[start:], Y: device.Slice[float32](y)[start:], Rows: rows, Cols: cols, Stride: stride}
}

// inOrder returns the launch that does each of the stages.
func inOrder(stages ...func()) device.Launch {
	return launchOf(func() {
		for _, stage := range stages {
			stage()
		}
	})
}
