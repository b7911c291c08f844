package ops

import (
	"errors"
	"fmt"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/tensor"
)

// Run evaluates a node with its reference kernel. Omitted operands are nil, and the rest are
// contiguous. It returns a value for each output that the node has; they may alias the operands.
func Run(env *Env, n *graph.Node, in []tensor.Value) (out []tensor.Value, err error) {
	types := make([]graph.Type, len(in))
	for i, v := range in {
		types[i] = graph.TypeOf(v)
	}
	defer contain(n, types, &err)
	env.Stream = n.Stream
	if op, ok := n.Op.(Dynamic); ok && (!IsStatic(op) || !AllTensors(types)) {
		if out, err = op.Compute(env, in); err == nil && len(out) < len(n.Outputs) {
			err = fmt.Errorf("has %d outputs, but computed %d", len(n.Outputs), len(out))
		}
		for _, v := range out {
			if t, ok := v.(*tensor.Tensor); ok && err == nil {
				err = n.Limits().CheckRank(t.Rank())
			}
		}
		return out, err
	}
	outTypes, err := Infer(n, types)
	if err != nil {
		return nil, err
	}
	results, err := Evaluate(env, n, types, outTypes)
	if err != nil {
		return nil, err
	}
	out = make([]tensor.Value, len(results))
	for i, t := range results {
		if t != nil {
			out[i] = t
		}
	}
	return out, nil
}

// Evaluate runs a static node whose operands are the Consts of in, and for which Infer gave outTypes.
func Evaluate(env *Env, n *graph.Node, in, outTypes []graph.Type) (out []*tensor.Tensor, err error) {
	defer contain(n, in, &err)
	if len(outTypes) == 1 {
		if contents := outTypes[0].Contents(); contents != nil {
			return []*tensor.Tensor{contents}, nil
		}
	}
	out, run, err := newResults(env, n.Op, in, outTypes, func(i int) bool { return i < len(n.Outputs) && n.Outputs[i] != nil })
	if !run {
		return out, err
	}
	return out, fill(env, n.Op, in, outTypes, out)
}

// fill writes the outputs of a static operator of any kind.
func fill(env *Env, op graph.Op, in, outTypes []graph.Type, out []*tensor.Tensor) error {
	operands := make([]*tensor.Tensor, len(in))
	for i, t := range in {
		operands[i] = t.Const
	}
	if elementwise, ok := op.(Elementwise); ok {
		program, err := elementwise.Program(in)
		if err != nil {
			return err
		}
		if program != nil {
			return EvalProgram(program, operands, out)
		}
	}
	switch op := op.(type) {
	case Viewer:
		for i, view := range op.Views(in, outTypes) {
			if out[i] != nil {
				Must0(out[i].CopyFrom(view.Of(operands[0], out[i].Shape())))
			}
		}
		return nil
	case Kernel:
		return op.Eval(env, operands, out)
	default:
		return errors.New("the operator has no kernel for these operands")
	}
}

// Of returns the view of a contiguous tensor that has the given shape.
func (v View) Of(t *tensor.Tensor, shape []int) *tensor.Tensor {
	strides := v.Strides
	if strides == nil {
		strides = DenseStrides(shape)
	}
	return Must(t.Strided(v.Offset, shape, strides))
}

// IsContiguous reports whether an output of this shape is one run of the operand's elements.
func (v View) IsContiguous(shape []int) bool {
	dense := 1
	for i := len(v.Strides) - 1; i >= 0; i-- {
		if shape[i] != 1 && v.Strides[i] != dense {
			return false
		}
		dense *= shape[i]
	}
	return true
}

// EvalFirst returns the first output of a static operator, for kernels that are made of others.
// It needs the operator's full list of operands.
func EvalFirst(env *Env, op graph.Op, in ...*tensor.Tensor) (*tensor.Tensor, error) {
	types := TypesOfTensors(in)
	outTypes, err := op.Infer(types)
	if err != nil {
		return nil, err
	}
	out, run, err := newResults(env, op, types, outTypes, func(int) bool { return false })
	if err != nil {
		return nil, err
	}
	if !run {
		return out[0], nil
	}
	return out[0], fill(env, op, types, outTypes, out)
}
