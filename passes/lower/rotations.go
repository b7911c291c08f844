package lower

import (
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/compound"
	"github.com/kiln/kiln/ops/rearrange"
	"github.com/kiln/kiln/passes/internal/query"
	. "github.com/kiln/kiln/passes/rewrite" //nolint:staticcheck // so that patterns read like formulas
)

var rotationFormula = Op("Add",
	Op("Mul", Any("x"), Any("cos")),
	Op("Mul", Op("Concat", Op("Neg", Any("second")), Any("first")).As("swapped"), Any("sin")))

// Rotations returns the pass that makes a [compound.Rotation] of a rotary embedding as PyTorch exports it.
func Rotations(accept func(*graph.Node) bool) Pass {
	return Pass{
		Name:    "rotations",
		Summary: "recognises rotary embeddings",
		Run: func(e *Editor) error {
			signed := map[*graph.Value]*graph.Value{} // the layers share their sines
			for n := range e.Nodes() {
				if n.Kind() == "Add" {
					recogniseRotation(e, n, signed, accept)
				}
			}
			return nil
		},
	}
}

func recogniseRotation(e *Editor, n *graph.Node, signed map[*graph.Value]*graph.Value, accept func(*graph.Node) bool) {
	const rule = "fuse-rotation"
	m := e.Match(rule, rotationFormula, n)
	if m == nil {
		return
	}
	x, cos, sin, swap := m.Value("x"), m.Value("cos"), m.Value("sin"), m.Node("swapped")
	whole, start, half := columnsOf(m.Value("first"))
	if whole == cos {
		x, cos = cos, x
	}
	same, middle, rest := columnsOf(m.Value("second"))
	hasWidth := func(v *graph.Value) bool {
		return query.IsRanked(v) && v.Type.Rank() > 0 && v.Type.Shape[v.Type.Rank()-1].Is(2*half)
	}
	if whole != x || same != x || start != 0 || middle != half || rest != half || half == 0 || len(swap.Inputs) != 2 ||
		!hasWidth(x) || !hasWidth(cos) || !hasWidth(sin) || swap.Op.(*rearrange.Concat).AxisIn(x.Type.Rank()) != x.Type.Rank()-1 {
		e.Refuse(rule, n, "it does not swap the halves of the last axis, with an angle for each element")
		return
	}
	p := e.Patch(rule, n, m.Nodes...).Require(m.Nodes...)
	p.Also(m.Node("first"), m.Node("second"))
	if made := signed[sin]; made == nil || made.Producer.Graph != n.Graph {
		signs := slices.Concat(slices.Repeat([]float64{-1}, half), slices.Repeat([]float64{1}, half))
		signed[sin] = p.Op("Mul", nil, sin, p.Const(ops.Make(sin.Type.DType, signs, 2*half)))
	}
	y := p.Add(&graph.Node{
		Domain: ops.KilnDomain, OpType: "Rotation", Opset: 1, Op: &compound.Rotation{}, Inputs: []*graph.Value{x, cos, signed[sin]},
	}, 1)[0]
	p.Replace(n.Outputs[0], y).ApplyIf(accept, y.Producer)
}

// columnsOf returns the value of whose last axis a Slice or a Split makes v, and which part that is.
func columnsOf(v *graph.Value) (whole *graph.Value, start, count int) {
	if !query.IsRanked(v) || v.Type.Rank() == 0 {
		return nil, 0, 0
	}
	last := v.Type.Rank() - 1
	count, _ = v.Type.Shape[last].Int()
	slice := query.Producer(v, "Slice")
	if slice == nil {
		whole, start = partOf(v, last)
		return whole, start, count
	}
	whole = slice.Inputs[0]
	size, sized := whole.Type.Shape[last].Int()
	cuts, known, _ := slice.Op.(*rearrange.Slice).Cuts(slice.InputTypes())
	if !sized || !known || len(cuts) != 1 || cuts[0].Axis != last {
		return nil, 0, 0
	}
	if start, known = cuts[0].Start.Int(); !known || !cuts[0].Step.Is(1) {
		return nil, 0, 0
	}
	if start < 0 {
		start = max(start+size, 0)
	}
	return whole, start, count
}
