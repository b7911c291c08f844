package passes

import (
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/norm"
	"github.com/kiln/kiln/passes/internal/query"
	. "github.com/kiln/kiln/passes/rewrite" //nolint:staticcheck // so that patterns read like formulas
)

var groupNormFormula = Op("Reshape", Op("InstanceNormalization", Op("Reshape", Any("x")).As("groups"), Any("scale"), Any("bias")).As("norm"))

// recogniseGroupNorm finds a group norm as PyTorch exports it, which hides the channels from their layout.
func recogniseGroupNorm(e *Editor, n *graph.Node) {
	const rule = "group-norm"
	m := e.Match(rule, groupNormFormula, n)
	if m == nil {
		return
	}
	x, scale, bias := m.Value("x"), m.Value("scale").Const(), m.Value("bias").Const()
	if !query.IsFloat32(x) || x.Type.Rank() < 3 || !query.HasRank(m.Value("groups"), 3) || scale == nil || bias == nil || scale.Len() == 0 {
		return
	}
	channels, known := x.Type.Shape[1].Int()
	grouped := e.ShapeOf(m.Node("groups"))
	if !known || channels == 0 || channels%scale.Len() != 0 || !grouped[0].Equal(x.Type.Shape[0]) || !e.ShapeOf(n).Equal(x.Type.Shape) {
		e.Refuse(rule, n, "the Reshapes may do more than group the channels")
		return
	}
	p := e.Patch(rule, m.Node("norm"), m.Nodes...).Require(m.Nodes...)
	inputs := []*graph.Value{x}
	for _, perGroup := range [][]float64{ops.Floats(scale), ops.Floats(bias)} {
		var perChannel []float64
		for _, v := range perGroup {
			perChannel = append(perChannel, slices.Repeat([]float64{v}, channels/len(perGroup))...)
		}
		inputs = append(inputs, p.Const(ops.Make(x.Type.DType, perChannel, len(perChannel))))
	}
	attrs := graph.Attrs{"num_groups": int64(scale.Len()), "epsilon": float32(m.Node("norm").Op.(*norm.InstanceNorm).Epsilon)}
	p.Replace(n.Outputs[0], p.OpAt(21, "GroupNormalization", attrs, inputs...)).Apply()
}
