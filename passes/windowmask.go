package passes

import (
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/passes/internal/query"
	. "github.com/kiln/kiln/passes/rewrite" //nolint:staticcheck // so that patterns read like formulas
)

var windowMaskFormula = func() Pattern {
	product := Op("MatMul").As("product")
	scaled := Either(Op("Mul", product, Scalar("factor")), Op("Div", product, Scalar("factor")), product).As("scores")
	windows := Op("Reshape", Either(Op("Add", scaled, Any("bias")), scaled).As("flat")).As("windows")
	return Op("Softmax", Op("Reshape", Op("Add", windows, Any("mask")).As("masked")).As("all"))
}()

// mergeWindowMask handles scores [B·W,H,S,T] that are reshaped to [B,W,H,S,T] only to add a mask for
// each window. It repeats the mask instead, and adds it to any bias, which leaves a plain attention.
func mergeWindowMask(e *Editor, n *graph.Node) {
	const rule = "merge-window-mask"
	m := e.Match(rule, windowMaskFormula, n)
	if m == nil {
		return
	}
	flat, windows, mask := m.Value("flat"), m.Value("windows"), m.Value("mask")
	sizes, known := mask.Type.Shape.Ints()
	if !query.HasRank(flat, 4) || !query.HasRank(windows, 5) || !query.HasRank(mask, 5) || !known || sizes[0] != 1 || slices.Contains(sizes, 0) ||
		!windows.Type.Shape[1].Is(sizes[1]) || !windows.Type.Shape[2:].Equal(flat.Type.Shape[1:]) || !query.SameShape(m.Value("scores").Type, flat.Type) ||
		!query.SameShape(windows.Type, m.Value("masked").Type) || !query.SameShape(flat.Type, m.Value("all").Type) {
		e.Refuse(rule, n, "the mask is not one for each window")
		return
	}
	source, axis := earliestWith(flat, 0, m.Nodes)
	if source == nil {
		e.Refuse(rule, n, "only the scores tell the number of windows")
		return
	}
	p := e.Patch(rule, m.Node("masked"), m.Node("windows"), m.Node("all")).Require(m.Node("windows"), m.Node("masked"), m.Node("all"))
	images := p.Op("Div", nil, p.Op("Gather", nil, p.Op("Shape", nil, source), p.Ints(axis)), p.Ints(sizes[1]))
	repeats := p.Op("Concat", graph.Attrs{"axis": int64(0)}, images, p.Ints(1, 1, 1))
	if t := mask.Const(); t != nil {
		mask = p.Const(ops.Must(t.Reshape(sizes[1:]...)))
	} else {
		mask = p.Op("Reshape", nil, mask, p.Ints(sizes[1:]...))
	}
	mask = p.Op("Tile", nil, mask, repeats)
	if bias := m.Value("bias"); bias != nil {
		p.Also(flat.Producer)
		mask = p.Op("Add", nil, bias, mask)
	}
	p.Replace(m.Value("all"), p.Op("Add", nil, m.Value("scores"), mask)).Apply()
}

// earliestWith returns an early value, not of some nodes, that has a dimension of v, so that asking for
// its shape keeps no later rule from removing a node.
func earliestWith(v *graph.Value, axis int, avoided []*graph.Node) (source *graph.Value, at int) {
	const mostSteps = 16
	dim := v.Type.Shape[axis]
	for range mostSteps {
		if !Understood(v.Producer) || len(v.Producer.Inputs) == 0 {
			break
		}
		has := func(operand *graph.Value) bool {
			return operand != nil && slices.ContainsFunc(operand.Type.Shape, dim.Equal)
		}
		next := slices.IndexFunc(v.Producer.Inputs, has)
		if next < 0 {
			break
		}
		if v = v.Producer.Inputs[next]; !slices.Contains(avoided, v.Producer) {
			source, at = v, slices.IndexFunc(v.Type.Shape, dim.Equal)
		}
	}
	return source, at
}
