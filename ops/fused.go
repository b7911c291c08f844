package ops

import (
	"fmt"
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops/region"
	"github.com/kiln/kiln/tensor"
)

func init() {
	Register(Def{
		Domain: KilnDomain, Name: "Fused", Since: 1, Inputs: Range{1, Variadic}, Outputs: Range{1, Variadic},
		Build: func(a *Attrs) graph.Op {
			a.Require("program")
			return &Fused{Body: Attr[*region.Program](a, "program", nil)}
		},
	})
}

// Fused is a region of elementwise nodes as one node.
type Fused struct {
	AnyRank
	Body *region.Program
}

// Program implements Elementwise.
func (f *Fused) Program([]graph.Type) (*region.Program, error) { return f.Body, nil }

// Infer implements graph.Op.
func (f *Fused) Infer(in []graph.Type) ([]graph.Type, error) { return InferProgram(f.Body, in) }

// InferProgram is the shape rule of an elementwise program, which has an input for each operand present.
func InferProgram(p *region.Program, in []graph.Type) ([]graph.Type, error) {
	var shapes []graph.Shape
	var dtypes []tensor.DType
	for _, t := range in {
		if t.Present() {
			shapes, dtypes = append(shapes, t.Shape), append(dtypes, t.DType)
		}
	}
	if !slices.Equal(dtypes, p.Inputs) {
		return nil, fmt.Errorf("operands are %v, want %v", dtypes, p.Inputs)
	}
	shape, err := graph.Broadcast(shapes...)
	if err != nil {
		return nil, err
	}
	out := make([]graph.Type, len(p.Outputs))
	for i := range out {
		if out[i] = graph.TensorOf(p.OutputType(i), shape); slices.ContainsFunc(in, IsUnranked) {
			out[i] = graph.Unranked(p.OutputType(i))
		}
	}
	trackProgram(p, in, out)
	return out, nil
}

// EvalProgram is the reference kernel of an elementwise program. Nil operands are skipped.
func EvalProgram(p *region.Program, in, out []*tensor.Tensor) error {
	var operands []*tensor.Tensor
	for _, t := range in {
		if t != nil {
			operands = append(operands, BroadcastTo(t, out[0].Shape()))
		}
	}
	results := slices.Clone(out)
	for i, t := range results {
		if t == nil {
			results[i] = Must(tensor.New(p.OutputType(i), out[0].Shape()...))
		}
	}
	return p.Eval(operands, results)
}
