package query

import (
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/region"
	"github.com/kiln/kiln/tensor"
)

// Joiner makes one program of elementwise nodes, given each after those it reads.
type Joiner struct {
	builder  region.Builder
	Operands []*graph.Value
	refs     map[*graph.Value]region.Ref
}

// Operand returns the result that stands for v, which becomes an input unless a node made it.
func (j *Joiner) Operand(v *graph.Value) region.Ref {
	if j.refs == nil {
		j.refs = map[*graph.Value]region.Ref{}
	}
	if _, known := j.refs[v]; !known {
		j.refs[v] = j.builder.Input(v.Type.DType)
		j.Operands = append(j.Operands, v)
	}
	return j.refs[v]
}

// Add appends the program of n, which reads the results of the nodes before it directly.
func (j *Joiner) Add(n *graph.Node, program *region.Program) {
	var args []region.Ref
	for _, v := range n.Inputs {
		switch {
		case v == nil:
		case IsLiteral(v, n):
			args = append(args, j.builder.Scalar(v.Const()))
		default:
			args = append(args, j.Operand(v))
		}
	}
	for i, ref := range j.builder.Inline(program, args...)[:len(n.Outputs)] {
		if v := n.Outputs[i]; v != nil {
			j.refs[v] = ref
		}
	}
}

// Finish returns the simplified program that computes these values.
func (j *Joiner) Finish(outputs ...*graph.Value) (*region.Program, error) {
	refs := make([]region.Ref, len(outputs))
	for i, v := range outputs {
		refs[i] = j.refs[v]
	}
	program, err := j.builder.Finish(refs...)
	if err != nil {
		return nil, err
	}
	return simplifyProgram(program)
}

// IsSingle reports whether v is a constant of one element.
func IsSingle(v *graph.Value) bool { return v.Const() != nil && v.Const().Len() == 1 }

// IsLiteral reports whether an operand of n is one constant number that has no say in the shape.
func IsLiteral(v *graph.Value, n *graph.Node) bool {
	return IsSingle(v) && slices.ContainsFunc(n.Inputs, func(other *graph.Value) bool {
		return other != nil && !IsSingle(other) && other.Type.Rank() >= v.Type.Rank()
	})
}

// simplifyProgram casts constants ahead of time, and turns squares and cubes into products.
func simplifyProgram(p *region.Program) (*region.Program, error) {
	var b region.Builder
	inputs := make([]region.Ref, len(p.Inputs))
	for i, dtype := range p.Inputs {
		inputs[i] = b.Input(dtype)
	}
	refs := make([]region.Ref, len(p.Instrs))
	constants := make([]*tensor.Tensor, len(p.Instrs))
	isPower := func(in region.Instr, exponent float64) bool {
		return in.Func == region.Pow && constants[in.Args[1]] != nil && ops.Floats(constants[in.Args[1]])[0] == exponent
	}
	for i, in := range p.Instrs {
		x := refs[in.Args[0]]
		switch {
		case in.Func == region.Input:
			refs[i] = inputs[in.Index]
		case in.Func == region.Const && in.Type.IsFloat():
			constants[i] = ops.Make(in.Type, []float64{in.Float})
		case in.Func == region.Const:
			constants[i] = ops.Make(in.Type, []int64{in.Int})
		case in.Func == region.Cast && constants[in.Args[0]] != nil:
			constants[i] = ops.Must(constants[in.Args[0]].Convert(in.Type))
		case in.Func == region.Cast:
			refs[i] = b.Cast(x, in.Type)
		case isPower(in, 2):
			refs[i] = b.Apply(region.Mul, x, x)
		case isPower(in, 3):
			refs[i] = b.Apply(region.Mul, b.Apply(region.Mul, x, x), x)
		default:
			refs[i] = b.Apply(in.Func, pick(refs, in.Operands())...)
		}
		if constants[i] != nil {
			refs[i] = b.Scalar(constants[i])
		}
	}
	return b.Finish(pick(refs, p.Outputs)...)
}

func pick(refs, positions []region.Ref) []region.Ref {
	picked := make([]region.Ref, len(positions))
	for i, at := range positions {
		picked[i] = refs[at]
	}
	return picked
}
