package blockwise

import (
	"slices"

	"github.com/kiln/kiln/cpu/internal/gemm"
	"github.com/kiln/kiln/cpu/internal/vec"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/internal/host/pool"
	"github.com/kiln/kiln/internal/num/nest"
)

// chunkCost is the least work, in additions, that pays for handing it to another thread.
const chunkCost = 1 << 17

// Sweep is code bound to run over whole tensors.
type Sweep struct {
	bound
	tiling           nest.Tiling
	perChunk, chunks int
}

// Bind specialises the code to its operands, which broadcast to the outputs. Those are not empty.
func (c *Code) Bind(args *device.Args, in, out []*device.Buffer, threads int) *Sweep {
	memory := slices.Concat(in, out)
	return c.BindAs(args, memory, memory, threads)
}

// BindAs is Bind for the operands and then the outputs, whose memory is laid out as other buffers describe.
// A single output may be the memory of an operand of its shape and type.
func (c *Code) BindAs(args *device.Args, memory, layouts []*device.Buffer, threads int) *Sweep {
	shape, area := layouts[c.inputs].Shape, blockBytes/c.widest
	axes := nest.Merge(shape, c.byteStrides(shape, layouts)...)
	_, along := nest.Pop(axes, c.views)
	if c.buffers == 0 && along.Len >= c.narrowCols { // nothing has to stay in the L1 cache
		area *= 4
	}
	s := &Sweep{tiling: nest.NewTiling(axes, c.views, area, area)}
	s.perChunk = max(1, chunkCost/((c.cost+c.views)*s.tiling.Area()))
	s.chunks = gemm.CeilDiv(s.tiling.Count, s.perChunk)
	s.bound = c.bind(args, memory, s.tiling.Rows, s.tiling.Cols, s.tiling.Area(), min(threads, s.chunks))
	s.ahead = vec.AheadFor(layouts[c.inputs].Len() * c.widest)
	return s
}

// Run computes the outputs.
func (s *Sweep) Run() { pool.For(len(s.frames), s.chunks, s) }

// Chunk implements pool.Task.
func (s *Sweep) Chunk(worker, chunk int) {
	for i := chunk * s.perChunk; i < min((chunk+1)*s.perChunk, s.tiling.Count); i++ {
		rows, cols := s.tiling.Tile(i, s.frames[worker].offsets)
		s.block(worker, rows, cols)
	}
	s.forget(worker)
}

// Epilogue is code bound to run on the blocks of a matrix as another kernel finishes them.
type Epilogue struct {
	bound
	rowAxes, colAxes []nest.Axis
	rows, cols       int // the lengths of the innermost of each
}

// BindEpilogue is Bind for code with one output, seen as a matrix whose cols columns are its last
// axes. The output may be the memory of an operand of its shape and type.
func (c *Code) BindEpilogue(args *device.Args, in []*device.Buffer, out *device.Buffer, cols, workers int) *Epilogue {
	memory, split := append(slices.Clone(in), out), len(out.Shape)
	for n := 1; n != cols; n *= out.Shape[split] {
		split--
	}
	upper := c.byteStrides(out.Shape, memory)
	lower := make([][]int, len(upper))
	for v, strides := range upper {
		lower[v] = strides[split:]
	}
	e := &Epilogue{rowAxes: nest.Merge(out.Shape[:split], upper...), colAxes: nest.Merge(out.Shape[split:], lower...)}
	_, down := nest.Pop(e.rowAxes, c.views)
	_, along := nest.Pop(e.colAxes, c.views)
	e.rows, e.cols = down.Len, along.Len
	e.bound = c.bind(args, memory, down, along, min(blockBytes/c.widest, out.Len()), workers)
	return e
}

// Finish implements gemm.Finisher.
func (e *Epilogue) Finish(worker int, block gemm.Block) {
	offsets := e.frames[worker].offsets
	for col, end, cols := block.Col, block.Col+block.Cols, 0; col < end; col += cols {
		cols = min(end-col, e.cols-col%e.cols, e.area)
		for row, end, rows := block.Row, block.Row+block.Rows, 0; row < end; row += rows {
			rows = min(end-row, e.rows-row%e.rows, e.area/cols)
			clear(offsets)
			nest.Locate(offsets, e.rowAxes, row)
			nest.Locate(offsets, e.colAxes, col)
			e.block(worker, rows, cols)
		}
	}
	e.forget(worker)
}
