// Package reduction has the operators that fold axes away.
// None of its names is promised.
package reduction

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/opkit"
	"github.com/kiln/kiln/tensor"
)

// ReduceKind says how a Reduce combines elements.
type ReduceKind uint8

// The kinds, named after their operators.
const (
	ReduceSum  ReduceKind = iota
	ReduceMean            // of nothing is 0, as in ONNX Runtime
	ReduceMax             // NaN wins, here and in ReduceMin
	ReduceMin
	ReduceProd
	ReduceL1
	ReduceL2
	ReduceSumSquare
	ReduceLogSum
	ReduceLogSumExp
)

var reduceNames = [...]string{
	"ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceProd",
	"ReduceL1", "ReduceL2", "ReduceSumSquare", "ReduceLogSum", "ReduceLogSumExp",
}

// String returns the operator's name.
func (k ReduceKind) String() string { return reduceNames[k] }

func init() {
	for kind := range ReduceKind(len(reduceNames)) {
		ops.Register(ops.Def{Name: kind.String(), Since: 1, Inputs: ops.Range{Min: 1, Max: 2}, Build: func(a *ops.Attrs) graph.Op {
			op := &Reduce{Kind: kind, KeepDims: a.Bool("keepdims", true)}
			if a.Opset >= 18 || a.Opset >= 13 && kind == ReduceSum {
				op.NoopWithEmptyAxes = a.Bool("noop_with_empty_axes", false)
			} else {
				op.Axes = a.Ints("axes")
			}
			return op
		}})
	}
}

// Reduce combines the elements along some axes. At every opset it has two operands: the data, and
// the axes or nothing.
type Reduce struct {
	Kind              ReduceKind
	Axes              []int // the attribute of older opsets; read them through ResolveAxes
	KeepDims          bool
	NoopWithEmptyAxes bool
}

// ValueInputs implements ValueReader.
func (*Reduce) ValueInputs() []int { return []int{1} }

// ResolveAxes returns the reduced axes in ascending order, if they are known and valid. With none,
// each element is reduced alone, so ReduceL1 still takes its absolute value.
func (op *Reduce) ResolveAxes(in []graph.Type) (axes []int, known bool) {
	axes, known, err := op.resolve(in)
	return axes, known && err == nil
}

func (op *Reduce) resolve(in []graph.Type) (axes []int, known bool, err error) {
	given := op.Axes
	if len(in) > 1 && in[1].Present() && (!in[1].Ranked || !in[1].Shape.Size().Is(0)) {
		if op.Axes != nil {
			return nil, false, errors.New("the axes are given both as an attribute and as an operand")
		}
		if !in[1].DType.IsInteger() || in[1].Rank() > 1 {
			return nil, false, fmt.Errorf("the axes must be a list of integers, got %s", in[1])
		}
		if given, known = in[1].Ints(); !known {
			return nil, false, nil
		}
	}
	for _, axis := range given {
		if axis, err = ops.Axis(axis, in[0].Rank()); err != nil {
			return nil, false, err
		}
		axes = append(axes, axis)
	}
	if len(given) == 0 && !op.NoopWithEmptyAxes {
		for axis := range in[0].Rank() {
			axes = append(axes, axis)
		}
	}
	slices.Sort(axes)
	return slices.Compact(axes), in[0].Ranked, nil
}

// Infer implements graph.Op.
func (op *Reduce) Infer(in []graph.Type) ([]graph.Type, error) {
	class := opkit.OnNumbers
	if op.Kind == ReduceMax || op.Kind == ReduceMin {
		class = opkit.OnReals
	}
	axes, known, err := op.resolve(in)
	switch err = errors.Join(class.Check(in[0].DType), err); {
	case err != nil:
		return nil, err
	case known:
		return ops.Types(op.track(in[0], graph.TensorOf(in[0].DType, reducedShape(in[0].Shape, axes, op.KeepDims))))
	case op.KeepDims:
		return ops.Types(graph.TensorOf(in[0].DType, graph.UnknownShape(in[0].Rank())))
	case in[1].Shape.Size().Is(1) && in[0].Rank() > 0:
		return ops.Types(graph.TensorOf(in[0].DType, graph.UnknownShape(in[0].Rank()-1)))
	default:
		return ops.Types(graph.Unranked(in[0].DType))
	}
}

// track follows the product of a shape, with which exporters count elements.
func (op *Reduce) track(x, result graph.Type) graph.Type {
	if op.Kind == ReduceProd && x.DType == tensor.Int64 && x.Tracked != nil && result.Shape.Size().Is(1) {
		result.Tracked = []graph.Dim{graph.Shape(x.Tracked).Size()}
	}
	return result
}

func reducedShape(shape graph.Shape, axes []int, keepDims bool) graph.Shape {
	reduced := make(graph.Shape, 0, len(shape))
	for axis, d := range shape {
		if !slices.Contains(axes, axis) {
			reduced = append(reduced, d)
		} else if keepDims {
			reduced = append(reduced, graph.Known(1))
		}
	}
	return reduced
}

// AxesLast returns t with the axes moved to the end, so that what they span is a run of elements.
func AxesLast(t *tensor.Tensor, axes ...int) *tensor.Tensor {
	var perm []int
	for axis := range t.Rank() {
		if !slices.Contains(axes, axis) {
			perm = append(perm, axis)
		}
	}
	if perm = append(perm, axes...); slices.IsSorted(perm) {
		return t
	}
	return ops.Transposed(t, perm)
}

// Eval implements Kernel.
func (op *Reduce) Eval(_ *ops.Env, in, out []*tensor.Tensor) error {
	axes, _ := op.ResolveAxes(ops.TypesOfTensors(in))
	x := AxesLast(in[0], axes...)
	switch dtype := x.DType(); {
	case dtype.IsFloat() || op.Kind == ReduceL2 || op.Kind == ReduceLogSum || op.Kind == ReduceLogSumExp:
		reduceRows(out[0], ops.Floats(x), op.Kind.OnFloats)
	case dtype.IsUnsigned() || dtype == tensor.Bool:
		highest := uint64(math.MaxUint64) >> (64 - dtype.Bits())
		reduceRows(out[0], unsignedInts(x), func(row []uint64) uint64 { return reduceRow(op.Kind, row, 0, highest) })
	default:
		highest := int64(math.MaxInt64) >> (64 - dtype.Bits())
		reduceRows(out[0], ops.Ints(x), func(row []int64) int64 { return reduceRow(op.Kind, row, ^highest, highest) })
	}
	return nil
}

// KeepsRowsApart implements ops.RowKeeper.
func (*Reduce) KeepsRowsApart(r *ops.Rows) bool { return r.Only(0) }

func unsignedInts(t *tensor.Tensor) []uint64 {
	return ops.Must(tensor.Data[uint64](ops.Must(t.Convert(tensor.Uint64))))
}

// reduceRows stores f of each of the equal runs of values, one run for each element of out.
func reduceRows[T any, R tensor.Element](out *tensor.Tensor, values []T, f func(row []T) R) {
	results := make([]R, out.Len())
	for i := range results {
		size := len(values) / len(results)
		results[i] = f(values[i*size:][:size])
	}
	ops.Store(out, results)
}

// OnFloats reduces one row.
func (k ReduceKind) OnFloats(row []float64) float64 {
	switch k {
	case ReduceL2:
		return math.Sqrt(ReduceSumSquare.OnFloats(row))
	case ReduceLogSum:
		return math.Log(ReduceSum.OnFloats(row))
	case ReduceLogSumExp:
		peak, sum := ReduceMax.OnFloats(row), 0.0
		if math.IsInf(peak, 0) {
			return peak
		}
		for _, x := range row {
			sum += math.Exp(x - peak)
		}
		return peak + math.Log(sum)
	default:
		return reduceRow(k, row, math.Inf(-1), math.Inf(1))
	}
}

// reduceRow does the kinds that integers have too. Lowest and highest are the type's extremes.
func reduceRow[T float64 | int64 | uint64](kind ReduceKind, row []T, lowest, highest T) (result T) {
	switch kind {
	case ReduceMax:
		result = lowest
	case ReduceMin:
		result = highest
	case ReduceProd:
		result = 1
	}
	for _, x := range row {
		switch kind {
		case ReduceMax:
			result = max(result, x)
		case ReduceMin:
			result = min(result, x)
		case ReduceProd:
			result *= x
		case ReduceSumSquare:
			result += x * x
		case ReduceL1:
			if x < 0 {
				x = -x
			}
			result += x
		default:
			result += x
		}
	}
	if kind == ReduceMean && len(row) > 0 {
		result /= T(len(row))
	}
	return result
}
