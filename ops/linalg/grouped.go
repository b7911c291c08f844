package linalg

import (
	"fmt"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/opkit"
	"github.com/kiln/kiln/tensor"
)

func init() {
	ops.Register(ops.Def{Name: "GroupedMatMul", Since: 29, Inputs: ops.Range{Min: 3, Max: 4}, Build: func(a *ops.Attrs) graph.Op {
		return groupedMatMul{a.Bool("transB", false)}
	}})
}

// groupedMatMul multiplies each row by the matrices that its indices select, as a mixture of experts
// does. Its operands are input, weights, group_indices and bias.
type groupedMatMul struct{ transposed bool }

func (op groupedMatMul) Infer(in []graph.Type) ([]graph.Type, error) {
	var c opkit.OperandCheck
	c.Keep(ops.SameFloat(in[0], in[1], in[3]))
	c.Integer("group_indices", in[2])
	x, w := c.Dims("input", in[0], 2), SwappedIf(op.transposed, c.Dims("weights", in[1], 3))
	selections := c.Dims("group_indices", in[2], 2)[1]
	c.Shape("input", in[0], x[0], w[1])
	c.Shape("group_indices", in[2], x[0], selections)
	c.Shape("bias", in[3], w[0], w[2])
	return c.Types(graph.TensorOf(in[0].DType, graph.Shape{x[0], selections, w[2]}))
}

func (op groupedMatMul) Eval(env *ops.Env, in, out []*tensor.Tensor) error {
	groups, k, selections, n := in[1].Dim(0), in[0].Dim(1), out[0].Dim(1), out[0].Dim(2)
	chosen := map[int][]int{} // the rows of the result, by group, so that only those groups are read
	for row, group := range ops.Ints(in[2]) {
		if group < 0 || group >= int64(groups) {
			return fmt.Errorf("group index %d is out of range for %d groups", group, groups)
		}
		chosen[int(group)] = append(chosen[int(group)], row)
	}
	x, bias, y := ops.Floats(in[0]), ops.Floats(in[3]), make([]float64, out[0].Len())
	weights := ops.Must(in[1].Transpose(SwappedIf(op.transposed, []int{0, 1, 2})...))
	for group, rows := range chosen {
		w := ops.Floats(ops.Must(weights.Slice(0, group, group+1)))
		for _, row := range rows {
			if bias != nil {
				copy(y[row*n:][:n], bias[group*n:])
			}
			MultiplyAdd(env, y[row*n:], x[row/selections*k:], w, 1, n, k)
		}
	}
	ops.Store(out[0], y)
	return nil
}

// MultiplyAdds implements ops.Multiplier.
func (groupedMatMul) MultiplyAdds(in, out []graph.Type) float64 {
	return opkit.Count(out[0].Shape) * opkit.Count(in[0].Shape[1:])
}
