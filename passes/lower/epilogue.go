package lower

import (
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/compound"
	"github.com/kiln/kiln/ops/region"
	"github.com/kiln/kiln/passes"
	"github.com/kiln/kiln/passes/internal/query"
	"github.com/kiln/kiln/passes/rewrite"
)

// Epilogues returns the pass that makes an elementwise node the epilogue of the product or
// convolution that it reads. accept is asked about the node that would result, a [compound.Lowered]
// with typed operands and outputs that is not yet in the graph. Run it after [ChannelsLast].
func Epilogues(accept func(*graph.Node) bool) rewrite.Pass {
	return rewrite.Pass{
		Name:    "epilogues",
		Summary: "applies bias, residual and activation as a product or convolution stores its result",
		Run: func(e *rewrite.Editor) error {
			for n := range e.Nodes() {
				if !slices.ContainsFunc(n.Inputs, takesEpilogue) {
					continue
				}
				program := passes.FusibleProgram(n)
				for _, result := range n.Inputs {
					if program != nil && takesEpilogue(result) && attachEpilogue(e, result, n, program, accept) {
						break
					}
				}
			}
			return nil
		},
	}
}

func takesEpilogue(v *graph.Value) bool {
	if v == nil || !rewrite.Understood(v.Producer) {
		return false
	}
	lowered := compound.AsLowered(v.Producer)
	_, takes := lowered.Base.(ops.EpilogueTaker)
	return takes && lowered.Epilogue == nil
}

func attachEpilogue(e *rewrite.Editor, result *graph.Value, n *graph.Node, program *region.Program, accept func(*graph.Node) bool) bool {
	const rule = "attach-epilogue"
	base := result.Producer
	switch {
	case rewrite.SoleReader(result) != n:
		e.RefusePair(rule, n, base, "%q is also read elsewhere", result.Name)
		return false
	case len(n.Outputs) != 1:
		e.RefusePair(rule, n, base, "it has several outputs")
		return false
	case !query.SameShape(result.Type, n.Outputs[0].Type):
		e.RefusePair(rule, n, base, "it may enlarge %s to %s", result.Type, n.Outputs[0].Type)
		return false
	}
	var j query.Joiner
	j.Operand(result)
	j.Add(n, program)
	lowered := compound.AsLowered(base)
	var err error
	if lowered.Epilogue, err = j.Finish(n.Outputs[0]); err != nil {
		e.RefusePair(rule, n, base, "%v", err)
		return false
	}
	p := e.Patch(rule, base, n)
	candidate := lowered.Node(base, slices.Concat(base.Inputs, j.Operands[1:]))
	return p.Replace(n.Outputs[0], p.Add(candidate, 1)[0]).ApplyIf(accept, candidate)
}
