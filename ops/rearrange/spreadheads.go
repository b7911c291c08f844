package rearrange

import (
	"fmt"
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/opkit"
)

// SpreadHeads splits projections that lie side by side, [B,S,Parts*Heads*Depth], into heads as a
// Reshape of each to [b,s,-1,Depth] would. If that gives Heads of them, it changes no order and is
// an alias. If it gives one head and more rows, it repeats that head, as an attention would.
// The result is [B,S,b*s/(B*S),Parts,Heads,Depth]. No file can hold one.
type SpreadHeads struct {
	Reshape             *Reshape // whose target is the second operand
	Parts, Heads, Depth int
}

// ValueInputs implements ValueReader.
func (*SpreadHeads) ValueInputs() []int { return []int{1} }

// Infer implements graph.Op.
func (op *SpreadHeads) Infer(in []graph.Type) ([]graph.Type, error) {
	rows := in[0].Shape[:2]
	part := graph.TensorOf(in[0].DType, slices.Concat(rows, graph.KnownShape(op.Heads*op.Depth)))
	split, err := op.Reshape.Infer([]graph.Type{part, in[1]})
	if err != nil {
		return nil, err
	}
	heads := split[0].Shape[2]
	if heads.Differs(graph.Known(1)) && heads.Differs(graph.Known(op.Heads)) {
		return nil, fmt.Errorf("a projection splits into %s, whose heads do not broadcast to %d", split[0].Shape, op.Heads)
	}
	return ops.Types(graph.TensorOf(in[0].DType, slices.Concat(rows, graph.Shape{graph.Known(op.Heads).Div(heads)}, graph.KnownShape(op.Parts, op.Heads, op.Depth))))
}

// Views implements Viewer.
func (op *SpreadHeads) Views(in, out []graph.Type) []ops.View {
	rows, head := ops.DenseStrides(opkit.KnownDims(in[0])), op.Depth
	if !out[0].Shape[2].Is(1) {
		head = 0
	}
	return []ops.View{{Strides: []int{rows[0], rows[1], op.Depth, op.Heads * op.Depth, head, 1}}}
}
