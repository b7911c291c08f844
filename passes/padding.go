package passes

import (
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops/rearrange"
	"github.com/kiln/kiln/ops/spatial"
	"github.com/kiln/kiln/passes/internal/query"
	"github.com/kiln/kiln/passes/rewrite"
)

// Padding is the pass that moves a Pad into the convolution that reads it.
// Pools are left out: their own padding never wins a maximum, and need not count in an average.
var Padding = rewrite.Pass{
	Name:    "padding",
	Summary: "turns a Pad with zeros into the padding of the convolution that reads it",
	Run: func(e *rewrite.Editor) error {
		for n := range e.Nodes() {
			if conv, ok := n.Op.(*spatial.Conv); ok && query.Producer(n.Inputs[0], "Pad") != nil && query.IsRanked(n.Inputs[0]) {
				absorbPad(e, n, conv)
			}
		}
		return nil
	},
}

func absorbPad(e *rewrite.Editor, n *graph.Node, conv *spatial.Conv) {
	const rule = "pad-into-convolution"
	pad, rank := n.Inputs[0].Producer, n.Inputs[0].Type.Rank()
	before, after, known := pad.Op.(*rearrange.Pad).Amounts(pad.InputTypes())
	pads := slices.Concat(before, after)
	switch {
	case !padsWithZeros(pad):
		e.Refuse(rule, n, "the Pad does not fill with zeros")
	case !known || len(pads) != 2*rank || slices.Min(pads) < 0 || pads[0]+pads[1]+pads[rank]+pads[rank+1] > 0:
		e.Refuse(rule, n, "the Pad is not known to do no more than widen the image")
	case conv.AutoPad != spatial.ExplicitPads:
		e.Refuse(rule, n, "the convolution's own padding depends on the size of the image")
	default:
		total := slices.Concat(pads[2:rank], pads[rank+2:])
		for i, own := range conv.Pads {
			total[i] += own
		}
		attrs := query.WithAttr(n, "pads", rewrite.Int64s(total))
		delete(attrs, "auto_pad")
		p := e.Patch(rule, n, pad)
		p.ReplaceAll(n, p.Vary(n, n.Opset, attrs, query.WithFirst(n, pad.Inputs[0])...)).Apply()
	}
}

func padsWithZeros(pad *graph.Node) bool {
	op := pad.Op.(*rearrange.Pad)
	return op.Mode == rearrange.PadConstant && op.Value == 0 && (len(pad.Inputs) < 3 || pad.Inputs[2] == nil || query.IsZeros(pad.Inputs[2]))
}
