// Package ordering defines the operators that sort elements or run along them in order.
// None of its names is promised.
package ordering

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/opkit"
	"github.com/kiln/kiln/tensor"
)

func init() {
	two := ops.Range{Min: 2, Max: 2}
	outputs := ops.Range{Min: 1, Max: 2}
	ops.Register(
		ops.Def{Name: "TopK", Since: 1, Inputs: ops.Range{Min: 1, Max: 1}, Outputs: outputs, Build: func(a *ops.Attrs) graph.Op {
			a.Require("k")
			return TopK{OnAxis: opkit.OnAxis{Axis: a.Int("axis", -1)}, k: a.Int("k", 0)}
		}},
		ops.Def{Name: "TopK", Since: 10, Inputs: two, Outputs: outputs, Build: func(a *ops.Attrs) graph.Op {
			op := TopK{OnAxis: opkit.OnAxis{Axis: a.Int("axis", -1)}, valueInputs: []int{1}}
			if a.Opset >= 11 {
				a.Ignore("sorted") // without it any order will do
				op.Smallest = !a.Bool("largest", true)
			}
			return op
		}},
	)
}

// comparer returns the order of the elements at two row-major positions. NaN is the greatest
// float, and complex numbers go by their real part first, both as in NumPy.
func comparer(t *tensor.Tensor) func(i, j int) int {
	switch dtype := t.DType(); {
	case dtype == tensor.String:
		return natural(ops.Must(tensor.Data[string](t)))
	case dtype == tensor.Uint64:
		return natural(ops.Must(tensor.Data[uint64](t)))
	case dtype.IsFloat():
		values := ops.Floats(t)
		return func(i, j int) int { return cmp.Compare(-values[j], -values[i]) }
	case dtype == tensor.Complex64:
		return byRuns(comparer(ops.Must(tensor.FromBytes(tensor.Float32, ops.Must(t.Bytes()), 2*t.Len()))), 2)
	case dtype == tensor.Complex128:
		return byRuns(comparer(ops.Must(tensor.FromBytes(tensor.Float64, ops.Must(t.Bytes()), 2*t.Len()))), 2)
	default:
		return natural(ops.Ints(t))
	}
}

func natural[T cmp.Ordered](values []T) func(i, j int) int {
	return func(i, j int) int { return cmp.Compare(values[i], values[j]) }
}

// byRuns orders consecutive runs of elements as a dictionary orders words.
func byRuns(order func(i, j int) int, run int) func(i, j int) int {
	return func(i, j int) int {
		for k := range run {
			if c := order(i*run+k, j*run+k); c != 0 {
				return c
			}
		}
		return 0
	}
}

// sortPositions fills positions with 0, 1 and so on in an order, equal ones by position.
func sortPositions(positions []int, order func(i, j int) int) {
	for i := range positions {
		positions[i] = i
	}
	slices.SortFunc(positions, func(i, j int) int { return cmp.Or(order(i, j), i-j) })
}

// TopK takes the largest or smallest elements along an axis, in order. Equal ones go by position.
type TopK struct {
	ops.AnyRank
	opkit.OnAxis
	k           int // before opset 10
	Smallest    bool
	valueInputs []int
}

// ValueInputs implements ops.ValueReader.
func (t TopK) ValueInputs() []int { return t.valueInputs }

// Infer implements graph.Op.
func (t TopK) Infer(in []graph.Type) ([]graph.Type, error) {
	data, k := in[0], graph.Known(t.k)
	var err error
	if len(in) > 1 {
		k, err = opkit.IntOperand("k", in[1], 0)
	}
	switch {
	case err != nil:
		return nil, err
	case !data.DType.IsFloat() && !data.DType.IsInteger():
		return nil, fmt.Errorf("needs numbers, got %s", data.DType)
	case !data.Ranked:
		return ops.Types(data.Bare(), data.As(tensor.Int64))
	}
	axis, err := ops.Axis(t.Axis, data.Rank())
	if err != nil {
		return nil, err
	}
	asked, _ := k.Int()
	if spare, _ := data.Shape[axis].Sub(k).Int(); asked < 0 || spare < 0 {
		return nil, fmt.Errorf("k is %s, but the axis has %s elements", k, data.Shape[axis])
	}
	values := opkit.WithDim(data, axis, k)
	return ops.Types(values, values.As(tensor.Int64))
}

// Eval implements ops.Kernel.
func (t TopK) Eval(_ *ops.Env, in, out []*tensor.Tensor) error {
	if out[0].Len() == 0 {
		return nil
	}
	axis := t.AxisIn(in[0].Rank())
	outer, size, inner := ops.Around(in[0].Shape(), axis)
	k, order, move := out[0].Dim(axis), comparer(in[0]), opkit.Copier(out[0], in[0])
	positions, indices := make([]int, size), make([]int64, out[0].Len())
	for line := range outer * inner {
		from, to := line/inner*size*inner+line%inner, line/inner*k*inner+line%inner
		sortPositions(positions, func(i, j int) int {
			if !t.Smallest {
				i, j = j, i
			}
			return order(from+i*inner, from+j*inner)
		})
		for i, position := range positions[:k] {
			move(to+i*inner, from+position*inner, 1)
			indices[to+i*inner] = int64(position)
		}
	}
	ops.Store(out[1], indices)
	return nil
}

// FloatRole implements ops.FloatUser.
func (TopK) FloatRole([]graph.Type) ops.FloatRole { return ops.Decides }

// KeepsRowsApart implements ops.RowKeeper.
func (t TopK) KeepsRowsApart(r *ops.Rows) bool { return r.Only(0) && r.FromFront(t.Axis) != r.Axis }
