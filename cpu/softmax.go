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
	switch {
	case x.DType != tensor.Float32:
		r.wideSoftmax(op.Log, x.as(outer, size, inner), y.as(outer, size, inner))
	case inner == 1 && size < leastVector:
		r.then(r.shortSoftmax(op.Log, outer, size, x.Buffer, y.Buffer).run)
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

// shortSoftmax turns blocks of rows into columns, which fill vectors.
func (r *recipe) shortSoftmax(log bool, rows, size int, in, out *device.Buffer) *loop {
	const height = rowwise.MaxLines
	l := r.newLoop(rows, 4*size)
	worker, scratch := r.rowWorkers(r.args, l), r.args.Scratch(l.workers*2*size*height*4)
	l.body = func(number, from, to int) {
		own := device.Slice[float32](scratch)[number*2*size*height:]
		for row := from; row < to; row += height {
			b := rowwise.Block{X: own, Y: own[size*height:], Rows: size, Cols: min(height, to-row), Stride: height}
			x, y := device.Slice[float32](in)[row*size:], device.Slice[float32](out)[row*size:]
			for c := range size {
				for i, line := 0, b.X[c*height:][:b.Cols]; i < len(line); i++ {
					line[i] = x[i*size+c]
				}
			}
			worker(number).SoftmaxColumns(b, log)
			for c := range size {
				for i, value := range b.Y[c*height:][:b.Cols] {
					y[i*size+c] = value
				}
			}
		}
	}
	return l
}

// wideSoftmax runs along the middle of three axes.
func (r *recipe) wideSoftmax(log bool, x, y shaped) {
	peaks := r.fold(peakOf, x, 1)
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
