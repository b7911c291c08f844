package reduction

import (
	"cmp"
	"errors"
	"fmt"
	"math"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/opkit"
	"github.com/kiln/kiln/tensor"
)

func init() {
	for _, name := range []string{"ArgMax", "ArgMin"} {
		ops.Register(ops.Def{Name: name, Since: 1, Inputs: ops.Range{Min: 1, Max: 1}, Build: func(a *ops.Attrs) graph.Op {
			return &ArgReduce{
				Min: name == "ArgMin", Axis: a.Int("axis", 0), KeepDims: a.Bool("keepdims", true),
				SelectLast: a.Opset >= 12 && a.Bool("select_last_index", false),
			}
		}})
	}
}

// ArgReduce is ArgMax or ArgMin. NaN wins in both, as it does in ReduceMax and ReduceMin.
type ArgReduce struct {
	ops.AnyRank
	Min        bool
	Axis       int // may count from the end
	KeepDims   bool
	SelectLast bool // among equals
}

// Around returns the sizes before, at and after the axis, for a shape that Infer accepted.
func (op *ArgReduce) Around(shape []int) (outer, size, inner int) {
	return ops.Around(shape, ops.Must(ops.Axis(op.Axis, len(shape))))
}

// Infer implements graph.Op.
func (op *ArgReduce) Infer(in []graph.Type) ([]graph.Type, error) {
	if !in[0].Ranked {
		return ops.Types(graph.Unranked(tensor.Int64))
	}
	axis, err := ops.Axis(op.Axis, in[0].Rank())
	if err = errors.Join(opkit.OnNumbers.Check(in[0].DType), err); err != nil {
		return nil, err
	}
	shape := reducedShape(in[0].Shape, []int{axis}, op.KeepDims)
	if in[0].Shape[axis].Is(0) && shape.Size().Differs(graph.Known(0)) {
		return nil, fmt.Errorf("axis %d is empty, so it has no extreme", op.Axis)
	}
	return ops.Types(graph.TensorOf(tensor.Int64, shape))
}

// Eval implements Kernel.
func (op *ArgReduce) Eval(_ *ops.Env, in, out []*tensor.Tensor) error {
	switch x := AxesLast(in[0], ops.Must(ops.Axis(op.Axis, in[0].Rank()))); {
	case x.DType().IsFloat():
		reduceRows(out[0], ops.Floats(x), ExtremeFinder[float64](op))
	case x.DType().IsUnsigned():
		reduceRows(out[0], unsignedInts(x), ExtremeFinder[uint64](op))
	default:
		reduceRows(out[0], ops.Ints(x), ExtremeFinder[int64](op))
	}
	return nil
}

// KeepsRowsApart implements ops.RowKeeper.
func (*ArgReduce) KeepsRowsApart(r *ops.Rows) bool { return r.Only(0) }

// ExtremeFinder returns the function that finds the index that op picks in a row.
func ExtremeFinder[T float64 | int64 | uint64](op *ArgReduce) func(row []T) int64 {
	return func(row []T) int64 {
		best := 0
		for i, x := range row {
			order := cmp.Compare(x, row[best]) // NaN sorts lowest
			if op.Min || math.IsNaN(float64(x)) || math.IsNaN(float64(row[best])) {
				order = -order
			}
			if order > 0 || order == 0 && op.SelectLast {
				best = i
			}
		}
		return int64(best)
	}
}
