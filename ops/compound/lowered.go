// Package compound has the operators that lowering makes of others, as a device runs them.
// None of its names is promised.
package compound

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/region"
	"github.com/kiln/kiln/tensor"
)

// Lowered is an operator with one output in the form that a device runs it. It has a reference
// kernel like any other, so a lowered graph can be checked, and can run anywhere.
type Lowered struct {
	Base       ops.Kernel
	BaseInputs int // the node's first operands are Base's, and the rest are the epilogue's

	// ChannelsLast moves axis 1 of the first operand and of the result to the end.
	// Other operands of Base, such as filters, keep their layout.
	ChannelsLast bool

	// Epilogue, if not nil, is applied to the result in its stored layout. Its input 0 is the
	// result, its other inputs broadcast to that without enlarging it, and it has one output.
	Epilogue *region.Program
}

// AsLowered returns the operator of n as a Lowered, which for a plain Kernel adds nothing.
// Base is nil for other operators.
func AsLowered(n *graph.Node) Lowered {
	if lowered, ok := n.Op.(*Lowered); ok {
		return *lowered
	}
	base, _ := n.Op.(ops.Kernel)
	return Lowered{Base: base, BaseInputs: len(n.Inputs)}
}

// Node returns a node, not yet in a graph and without outputs, that runs l in place of base.
func (l Lowered) Node(base *graph.Node, inputs []*graph.Value) *graph.Node {
	attrs := graph.Attrs{}
	maps.Copy(attrs, base.Attrs)
	if l.ChannelsLast {
		attrs["channels_last"] = int64(1)
	}
	if l.Epilogue != nil {
		attrs["epilogue"] = l.Epilogue
	}
	return &graph.Node{
		Name: base.Name, Domain: ops.KilnDomain, OpType: base.OpType, Opset: base.Opset,
		Attrs: attrs, Op: &l, Inputs: inputs, Stream: base.Stream,
	}
}

// ValueInputs implements ValueReader.
func (l *Lowered) ValueInputs() []int { return ops.ValueInputs(l.Base) }

// BaseTypes returns the operand types as Base sees them.
func (l *Lowered) BaseTypes(in []graph.Type) []graph.Type {
	base := slices.Clone(in[:l.BaseInputs])
	if l.ChannelsLast {
		base[0] = graph.TensorOf(in[0].DType, ops.Permute(in[0].Shape, ops.ToChannelsFirst(in[0].Rank())))
	}
	return base
}

// Infer implements graph.Op.
func (l *Lowered) Infer(in []graph.Type) ([]graph.Type, error) {
	if l.ChannelsLast && in[0].Rank() < 2 {
		return nil, errors.New("the input has no channel axis")
	}
	out, err := l.Base.Infer(l.BaseTypes(in))
	if err != nil {
		return nil, err
	}
	result := out[0].Bare()
	if l.ChannelsLast {
		result.Shape = ops.Permute(result.Shape, ops.ToChannelsLast(result.Rank()))
	}
	if l.Epilogue == nil {
		return ops.Types(result)
	}
	if out, err = ops.InferProgram(l.Epilogue, append([]graph.Type{result}, in[l.BaseInputs:]...)); err != nil {
		return nil, err
	}
	if out[0].Shape.Differs(result.Shape) {
		return nil, fmt.Errorf("the epilogue enlarges the result from %s to %s", result.Shape, out[0].Shape)
	}
	return ops.Types(result.As(out[0].DType))
}

// Eval implements Kernel.
func (l *Lowered) Eval(env *ops.Env, in, out []*tensor.Tensor) error {
	operands := slices.Clone(in[:l.BaseInputs])
	if l.ChannelsLast {
		operands[0] = ops.Transposed(in[0], ops.ToChannelsFirst(in[0].Rank()))
	}
	result, err := ops.EvalFirst(env, l.Base, operands...)
	if err != nil {
		return err
	}
	if l.ChannelsLast {
		result = ops.Transposed(result, ops.ToChannelsLast(result.Rank()))
	}
	if l.Epilogue == nil {
		return out[0].CopyFrom(result)
	}
	return ops.EvalProgram(l.Epilogue, append([]*tensor.Tensor{result}, in[l.BaseInputs:]...), out)
}

// TableBytes implements ops.Tabulator.
func (l *Lowered) TableBytes(in, out []graph.Type) (bytes float64) {
	return ops.TableBytes(l.Base, in[:l.BaseInputs], out)
}

// MultiplyAdds implements ops.Multiplier.
func (l *Lowered) MultiplyAdds(in, _ []graph.Type) float64 {
	base := l.BaseTypes(in)
	return ops.MultiplyAdds(l.Base, base, ops.Must(l.Base.Infer(base)))
}
