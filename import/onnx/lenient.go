package onnx

import (
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/compare"
	"github.com/kiln/kiln/internal/onnxpb"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

// withoutRepeatedConstants drops each Constant whose name an initializer or an earlier Constant has
// given the same value.
func (r *reader) withoutRepeatedConstants(nodes []*onnxpb.Node, s *scope) []*onnxpb.Node {
	first := map[string]*onnxpb.Node{}
	return slices.DeleteFunc(slices.Clone(nodes), func(node *onnxpb.Node) bool {
		if node.GetOpType() != "Constant" || len(node.Outputs) != 1 {
			return false
		}
		name := node.Outputs[0]
		earlier := s.values[name].Const()
		if first[name] != nil {
			earlier = r.constantOf(first[name], s)
		}
		if earlier == nil {
			first[name] = node
			return false
		}
		again := r.constantOf(node, s)
		return again != nil && compare.Values(again, earlier, compare.Tolerance{}) == nil
	})
}

// constantOf returns the value of a Constant, or nil if it has a fault, which reading it in place reports.
func (r *reader) constantOf(node *onnxpb.Node, s *scope) *tensor.Tensor {
	v := &graph.Value{Type: opaque}
	aside := &scope{graph: &graph.Graph{Limits: r.Limits}, values: map[string]*graph.Value{node.Outputs[0]: v}, call: s.call}
	if r.node(node, aside) != nil || v.Producer == nil || v.Producer.Op == nil || ops.InferNode(v.Producer) != nil {
		return nil
	}
	return v.Const()
}

// fixDefaults makes constants of the inputs of subgraphs that have initializers, and reports whether
// there were any. It is for a node that does not feed them all, as exporters list initializers there.
func fixDefaults(subgraphs []*graph.Graph) (found bool) {
	for _, g := range subgraphs {
		g.Inputs = slices.DeleteFunc(g.Inputs, func(in graph.Input) bool {
			if in.Default != nil {
				in.Value.ReplaceUses(graph.Constant(in.Value.Name, in.Default))
				found = true
			}
			return in.Default != nil
		})
	}
	return found
}
