package cpu

import (
	"github.com/kiln/kiln/cpu/internal/rowwise"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops/norm"
	"github.com/kiln/kiln/ops/region"
	"github.com/kiln/kiln/tensor"
)

func init() { device.Register(registry, nil, compileSoftmax) }

func compileSoftmax(s *session, n *graph.Node, op *norm.Softmax) (*device.Kernel, error) {
	if err := needFullFloats(n.Inputs...); err != nil {
		return nil, err
	}
	return s.recipeKernel("softmax", func(r *recipe, in, out []shaped) { r.softmax(op, in[0], out[0]) }), nil
}

// softmax takes an x that is not empty.
func (r *recipe) softmax(op *norm.Softmax, x, y shaped) {
	outer, size, inner := op.Around(x.dims)
	const leastRow = 32
	switch l := (lines{outer, size, inner}); {
	case l.turnsWell(leastRow) && (inner > 1 || size != leastVector):
		from := r.turned(x, l)
		wide := from
		if op.Log { // which reads its operand twice
			wide = r.scratch(x.DType, from.dims...)
		}
		r.softmax(&norm.Softmax{Log: op.Log}, from, wide)
		r.swapAxes(y.as(outer, size, inner), wide)
	case x.DType != tensor.Float32 || inner > 1 && inner < leastVector && size >= leastRow:
		r.foldedSoftmax(op.Log, x.as(outer, size, inner), y.as(outer, size, inner))
	case inner == 1:
		r.then(r.rowLoop(r.args, outer, size, func(w rowwise.Worker, row, rows int) {
			w.SoftmaxRows(blockOf(x.Buffer, y.Buffer, row*size, rows, size, size), op.Log)
		}).run)
	default:
		r.then(r.columnLoop(r.args, outer, size, inner, func(w rowwise.Worker, matrix, col, cols int) {
			w.SoftmaxColumns(blockOf(x.Buffer, y.Buffer, matrix*size*inner+col, size, cols, inner), op.Log)
		}).run)
	}
}

// foldedSoftmax runs along the middle of three axes.
func (r *recipe) foldedSoftmax(log bool, x, y shaped) {
	peaks := r.converted(r.fold(peakOf, x, 1), x.DType)
	if !log {
		sums := r.fold(sumOf, r.compute(y, y.DType, expOfDifference, x, peaks), 1)
		r.update(y, multiplied, r.update(sums, func(f formula, x []term) term { return f.inverse(x[0]) }))
		return
	}
	// The peaks' weights of 1 are counted apart, or they would swallow a small logarithm.
	rest := r.fold(sumOf, r.compute(y, y.DType, func(f formula, x []term) term {
		return f.or(f.isNonZero(f.sub(x[0], x[1])), expOfDifference(f, x), 0)
	}, x, peaks), 1)
	ties := r.fold(sumOf, r.compute(y, y.DType, func(f formula, x []term) term { return f.Apply(region.Equal, x[0], x[1]) }, x, peaks), 1)
	logs := r.update(rest, func(f formula, x []term) term { return f.Apply(region.Log1p, f.add(f.plus(x[1], -1), x[0])) }, ties)
	r.compute(y, y.DType, func(f formula, x []term) term { return f.sub(f.sub(x[0], x[1]), x[2]) }, x, peaks, logs)
}
