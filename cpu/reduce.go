package cpu

import (
	"math"

	"github.com/kiln/kiln/cpu/internal/rowwise"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/reduction"
	"github.com/kiln/kiln/ops/region"
	"github.com/kiln/kiln/tensor"
)

func init() { device.Register(registry, nil, compileReduce) }

// foldedTypes has the type in which each is reduced or searched.
var foldedTypes = map[tensor.DType]tensor.DType{
	tensor.Float32: tensor.Float32, tensor.Float64: tensor.Float64, tensor.Int32: tensor.Int32, tensor.Int64: tensor.Int64,
	tensor.Bool: tensor.Int32, tensor.Int8: tensor.Int32, tensor.Uint8: tensor.Int32, tensor.Int16: tensor.Int32, tensor.Uint16: tensor.Int32,
	tensor.Uint32: tensor.Int64,
}

// leastColumns is the narrowest matrix that is worth a vector kernel for each row.
const leastColumns = 8

func compileReduce(s *session, n *graph.Node, op *reduction.Reduce) (*device.Kernel, error) {
	if dtype := n.Inputs[0].Type.DType; foldedTypes[dtype] == 0 {
		return nil, device.Refuse("%s has no tuned kernel for %s", op.Kind, dtype)
	}
	return s.kernel("reduce", func(args *device.Args) (device.Launch, error) {
		axes, _ := op.ResolveAxes(args.Types)
		return s.bindReduce(args, op.Kind, axes), nil
	}, ops.ValueInputs(op)...), nil
}

func (s *session) bindReduce(args *device.Args, kind reduction.ReduceKind, axes []int) device.Launch {
	dtype := foldedTypes[args.In[0].DType]
	if !dtype.IsFloat() && (kind == reduction.ReduceL2 || kind == reduction.ReduceLogSum || kind == reduction.ReduceLogSumExp) {
		dtype = tensor.Float64
	}
	return s.bindRecipe(args, func(r *recipe, in, out []shaped) {
		if !r.reduceAtOnce(kind, in[0].Buffer, out[0].Buffer, axes) {
			r.reduce(kind, r.converted(in[0], dtype), out[0], axes)
		}
	})
}

// reduceAtOnce does the common reductions of float32 in one pass, and reports whether this is one.
func (r *recipe) reduceAtOnce(kind reduction.ReduceKind, x, y *device.Buffer, axes []int) bool {
	inner, isRun := innerOf(x.Shape, axes)
	if !isRun || x.DType != tensor.Float32 || kind == reduction.ReduceProd || x.Len() == 0 {
		return false
	}
	size := x.Len() / y.Len()
	l := lines{y.Len() / inner, size, inner}
	const leastNarrow, mostNarrow, narrowValues = 4, 32, 4096
	switch takesColumns := rowwise.TakesColumns(kind); {
	case takesColumns && inner >= leastNarrow && inner <= mostNarrow && size > 1 && size*inner <= narrowValues:
		matrices := narrowValues / (size * inner)
		r.spareLoop(l.outer, size*inner, matrices, 2*narrowValues, func(w rowwise.Worker, first, count int, spare []float32) {
			w.ReduceNarrow(kind, device.Slice[float32](y)[first*inner:], device.Slice[float32](x)[first*size*inner:], spare, count, size, inner)
		})
	case takesColumns && l.turnsWell(leastVector):
		return r.reduceAtOnce(kind, r.turned(shaped{Buffer: x}, l).Buffer, y, []int{0})
	case !l.suitsVectors() || l.pieceSize(kind) < size || inner > 1 && !takesColumns:
		return false
	case inner > 1:
		r.then(r.columnLoop(r.args, l.outer, size, inner, func(w rowwise.Worker, matrix, col, cols int) {
			from, to := device.Slice[float32](x)[matrix*size*inner+col:], device.Slice[float32](y)[matrix*inner+col:]
			w.ReduceColumns(kind, rowwise.Block{X: from, Y: to, Rows: size, Cols: cols, Stride: inner})
		}).run)
	default:
		height, room := rowwise.BlockRows(size), 0
		if kind == reduction.ReduceL1 || kind == reduction.ReduceLogSumExp {
			room = height * size
		}
		r.spareLoop(l.outer, size, height, room, func(w rowwise.Worker, row, rows int, spare []float32) {
			w.ReduceRows(kind, rowwise.Block{X: device.Slice[float32](x)[row*size:], Y: device.Slice[float32](y)[row:], Rows: rows, Cols: size, Stride: size}, spare)
		})
	}
	return true
}

// spareLoop adds the pass that visits items of some values each, a few at a time, with room for spare values.
func (r *recipe) spareLoop(items, values, few, room int, visit func(w rowwise.Worker, first, count int, spare []float32)) {
	l := r.newLoop(items, values)
	worker, spare := r.rowWorkers(r.args, l), r.args.Scratch(4*l.workers*room)
	l.body = func(number, from, to int) {
		for first := from; first < to; first += few {
			visit(worker(number), first, min(few, to-first), device.Slice[float32](spare)[number*room:][:room])
		}
	}
	r.then(l.run)
}

// innerOf returns the size of the axes after the sorted ones, and whether no other lies among those.
func innerOf(shape, axes []int) (inner int, isRun bool) {
	if len(axes) == 0 {
		return 1, true
	}
	first, last := axes[0], axes[len(axes)-1]
	return ops.Product(shape[last+1:]), ops.Product(shape[first:last+1]) == ops.Product(ops.Permute(shape, axes))
}

func (r *recipe) reduce(kind reduction.ReduceKind, x, y shaped, axes []int) {
	f, finish := folding{kind: kind}, firstTerm
	switch kind {
	case reduction.ReduceLogSumExp:
		r.logSumExp(x, y, axes)
		return
	case reduction.ReduceMean: // of nothing is 0
		f, finish = sumOf, func(f formula, sum []term) term { return f.over(sum[0], max(1, x.Len()/y.Len())) }
	case reduction.ReduceL2:
		f, finish = squaresOf, func(f formula, sum []term) term { return f.sqrt(sum[0]) }
	case reduction.ReduceLogSum:
		f, finish = sumOf, func(f formula, sum []term) term { return f.Apply(region.Log, sum[0]) }
	case reduction.ReduceMax, reduction.ReduceMin:
		if x.Len() == 0 && x.DType != y.DType { // the extreme of a narrow integer
			nothing := ops.Must(tensor.New(y.DType, 0))
			extreme := ops.Must(ops.EvalFirst(&ops.Env{}, &reduction.Reduce{Kind: kind}, nothing, nil))
			finish = func(f formula, _ []term) term { return f.Scalar(extreme) }
		}
	}
	totals := r.fold(f, x, axes...)
	r.compute(y.as(totals.dims...), totals.DType, finish, totals)
}

func (r *recipe) logSumExp(x, y shaped, axes []int) {
	peaks := r.fold(peakOf, x, axes...)
	weights := r.compute(r.scratch(x.DType, x.dims...), x.DType, expOfDifference, x, r.converted(peaks, x.DType))
	r.compute(y.as(peaks.dims...), tensor.Float64, func(f formula, x []term) term {
		isInfinite := f.Apply(region.Equal, f.Apply(region.Abs, x[0]), f.Number(x[0], math.Inf(1)))
		return f.Apply(region.Where, isInfinite, x[0], f.add(x[0], f.Apply(region.Log, x[1])))
	}, peaks, r.fold(sumOf, weights, axes...))
}

func expOfDifference(f formula, x []term) term { return f.Apply(region.Exp, f.sub(x[0], x[1])) }
