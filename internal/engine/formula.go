package engine

import (
	"errors"
	"fmt"
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/region"
	"github.com/kiln/kiln/tensor"
)

// userFormula is one node of an Operator that has a Formula.
type userFormula struct {
	ops.AnyRank
	user       Operator
	attributes map[string]any
}

// Infer implements graph.Op.
func (op *userFormula) Infer(in []graph.Type) ([]graph.Type, error) {
	p, err := op.Program(in)
	if err != nil {
		return nil, err
	}
	return ops.InferProgram(p, in)
}

// Program implements ops.Elementwise.
func (op *userFormula) Program(in []graph.Type) (p *region.Program, err error) {
	defer blameUser(&err)
	if len(in) == 0 {
		return nil, errors.New("an elementwise operator needs an input")
	}
	b := &region.Builder{}
	operands := make([]region.Ref, len(in))
	var floats []tensor.DType
	for i, t := range in {
		if !t.Present() {
			return nil, fmt.Errorf("input %d is required", i)
		}
		if operands[i] = b.Widen(b.Input(t.DType)); t.DType.IsFloat() && !slices.Contains(floats, t.DType) {
			floats = append(floats, t.DType)
		}
	}
	results, err := op.user.Formula(b, op.attributes, operands)
	if err != nil {
		return nil, err
	}
	if len(results) == 0 {
		return nil, errors.New("the registered operator returned no formula")
	}
	results = slices.Clone(results)
	for i, result := range results {
		if len(floats) == 1 && floats[0].Bits() < 32 && b.Type(result) == tensor.Float32 {
			results[i] = b.Cast(result, floats[0])
		}
	}
	return b.Finish(results...)
}
