package cpu

import (
	"math"
	"slices"

	"github.com/kiln/kiln/cpu/internal/rowwise"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/reduction"
	"github.com/kiln/kiln/tensor"
)

func init() { device.Register(registry, nil, compileReduce) }

// leastColumns is the narrowest matrix that is reduced down its columns. Others are transposed first.
const leastColumns = 8

func compileReduce(s *session, n *graph.Node, op *reduction.Reduce) (*device.Kernel, error) {
	dtype := n.Inputs[0].Type.DType
	onFloats := dtype == tensor.Float32 && op.Kind != reduction.ReduceProd
	onIntegers := (dtype == tensor.Int32 || dtype == tensor.Int64) &&
		slices.Contains([]reduction.ReduceKind{reduction.ReduceSum, reduction.ReduceProd, reduction.ReduceMax, reduction.ReduceMin}, op.Kind)
	if !onFloats && !onIntegers {
		return nil, device.Refuse("%s has no tuned kernel for %s", op.Kind, dtype)
	}
	return s.kernel("reduce", func(args *device.Args) (device.Launch, error) {
		axes, _ := op.ResolveAxes(args.Types)
		return s.bindReduce(args, op.Kind, axes), nil
	}, ops.ValueInputs(op)...), nil
}

func (s *session) bindReduce(args *device.Args, kind reduction.ReduceKind, axes []int) device.Launch {
	x, y := args.In[0], args.Out[0]
	size := x.Len() / y.Len()
	inner, isRun := innerOf(x.Shape, axes)
	if isRun && inner >= leastColumns && size > 0 && x.DType == tensor.Float32 && rowwise.TakesColumns(kind) {
		return launchOf(s.columnLoop(args, y.Len()/inner, size, inner, func(w rowwise.Worker, matrix, col, cols int) {
			from, to := device.Slice[float32](x)[matrix*size*inner+col:], device.Slice[float32](y)[matrix*inner+col:]
			w.ReduceColumns(kind, rowwise.Block{X: from, Y: to, Rows: size, Cols: cols, Stride: inner})
		}).run)
	}
	if isRun && inner == 1 {
		return launchOf(s.reduceRows(args, kind, x, size).run)
	}
	var perm []int
	for axis := range x.Shape {
		if !slices.Contains(axes, axis) {
			perm = append(perm, axis)
		}
	}
	perm = append(perm, axes...)
	moved := scratchLike(args, x.DType, ops.Permute(x.Shape, perm))
	transpose := s.bindCopy(moved.Shape, whole(moved), place{x, ops.View{Strides: ops.Permute(ops.DenseStrides(x.Shape), perm)}})
	return inOrder(transpose, s.reduceRows(args, kind, moved, size).run)
}

// innerOf returns the size of the axes after the sorted ones, and whether no other lies among those.
func innerOf(shape, axes []int) (inner int, isRun bool) {
	if len(axes) == 0 {
		return 1, true
	}
	first, last := axes[0], axes[len(axes)-1]
	return ops.Product(shape[last+1:]), ops.Product(shape[first:last+1]) == ops.Product(ops.Permute(shape, axes))
}

func (s *session) reduceRows(args *device.Args, kind reduction.ReduceKind, x *device.Buffer, size int) *loop {
	y := args.Out[0]
	switch x.DType {
	case tensor.Int32:
		return reduceIntegers[int32](s, kind, x, y, size, math.MaxInt32)
	case tensor.Int64:
		return reduceIntegers[int64](s, kind, x, y, size, math.MaxInt64)
	}
	spare := x // which the other kinds do not touch
	if kind == reduction.ReduceL1 || kind == reduction.ReduceLogSumExp {
		spare = args.Scratch(x.Size())
	}
	return s.rowLoop(args, y.Len(), size, func(w rowwise.Worker, row, rows int) {
		b := rowwise.Block{X: device.Slice[float32](x)[row*size:], Y: device.Slice[float32](y)[row:], Rows: rows, Cols: size, Stride: size}
		w.ReduceRows(kind, b, device.Slice[float32](spare)[row*size:])
	})
}

func reduceIntegers[T int32 | int64](s *session, kind reduction.ReduceKind, x, y *device.Buffer, size int, highest T) *loop {
	identity, combine := T(0), func(a, b T) T { return a + b }
	switch kind {
	case reduction.ReduceProd:
		identity, combine = 1, func(a, b T) T { return a * b }
	case reduction.ReduceMax:
		identity, combine = ^highest, func(a, b T) T { return max(a, b) }
	case reduction.ReduceMin:
		identity, combine = highest, func(a, b T) T { return min(a, b) }
	}
	l := s.newLoop(y.Len(), size)
	l.body = func(_, from, to int) {
		values, results := device.Slice[T](x), device.Slice[T](y)
		for row := from; row < to; row++ {
			result := identity
			for _, v := range values[row*size:][:size] {
				result = combine(result, v)
			}
			results[row] = result
		}
	}
	return l
}
