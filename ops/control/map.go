package control

import (
	"fmt"
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/sequence"
	"github.com/kiln/kiln/tensor"
)

func init() {
	many := ops.Range{Min: 1, Max: ops.Variadic}
	ops.Register(ops.Def{Name: "SequenceMap", Since: 17, Inputs: many, Outputs: many, Build: func(a *ops.Attrs) graph.Op {
		m := sequenceMap{body: bodyOf(a)}
		checkArity(a, m.body, a.Inputs, a.Outputs)
		return m
	}})
}

// sequenceMap runs its body on each position of its sequences. Other operands go to every run whole.
type sequenceMap struct {
	ops.AnyRank
	body *graph.Graph
}

func (m sequenceMap) Infer(in []graph.Type) ([]graph.Type, error) {
	for i, t := range in {
		if t.Kind == graph.SequenceKind {
			t = ops.Must(sequence.Element(t))
		}
		m.body.Inputs[i].Value.Type = t.Bare()
	}
	_ = ops.InferGraph(m.body) // a failure counts only if the body runs
	out := make([]graph.Type, len(m.body.Outputs))
	for i, output := range m.body.Outputs {
		out[i] = sequence.Of(sequence.Renamed(output.Value.Type))
	}
	return out, checkPresent(in)
}

func (m sequenceMap) Compute(env *ops.Env, in []tensor.Value) ([]tensor.Value, error) {
	first, ok := in[0].(tensor.Sequence)
	if !ok {
		return nil, fmt.Errorf("needs a sequence, got %v", in[0])
	}
	for _, v := range in {
		if seq, ok := v.(tensor.Sequence); ok && len(seq) != len(first) {
			return nil, fmt.Errorf("the sequences differ in length, %d and %d", len(first), len(seq))
		}
	}
	mapped := newCollected(len(m.body.Outputs))
	for position := range first {
		operands := slices.Clone(in)
		for i, v := range in {
			if seq, ok := v.(tensor.Sequence); ok {
				operands[i] = seq[position]
			}
		}
		results, err := iterate(env, m.body, position, operands)
		if err != nil {
			return nil, err
		}
		if err := mapped.add(env, results, 0); err != nil {
			return nil, err
		}
	}
	out := make([]tensor.Value, len(mapped.outputs))
	for i, seq := range mapped.outputs {
		out[i] = seq
	}
	return out, nil
}
