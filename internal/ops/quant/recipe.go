package quant

import (
	"errors"
	"fmt"

	"github.com/kiln/kiln/internal/graph"
	"github.com/kiln/kiln/internal/ops"
	"github.com/kiln/kiln/tensor"
)

type value = *graph.Value

// recipe is an operator that is defined as a few others. The one function gives its shape rule,
// its reference kernel and its expansion, so the three cannot disagree.
type recipe struct {
	ops.AnyRank
	steps steps
}

// steps adds the nodes that compute a recipe's outputs. An operand may be of unknown rank.
type steps func(x *writer, in []value) []value

// microsoft defines one of ONNX Runtime's operators as a recipe.
func microsoft(name string, inputs ops.Range, outputs int, build func(a *ops.Attrs) steps) ops.Def {
	return ops.Def{
		Domain: ops.MicrosoftDomain, Name: name, Since: 1, Inputs: inputs, Outputs: ops.Range{Min: 1, Max: outputs},
		Build: func(a *ops.Attrs) graph.Op { return &recipe{steps: build(a)} },
	}
}

// always is the build function of a recipe without attributes.
func always(s steps) func(*ops.Attrs) steps { return func(*ops.Attrs) steps { return s } }

func (op *recipe) write(x ops.Expansion, in []value) ([]value, error) {
	w := &writer{Expansion: x}
	out := op.steps(w, in)
	return out, w.Err()
}

func (op *recipe) graph(in []graph.Type) (*graph.Graph, error) {
	b, operands := ops.NewBuilder(), make([]value, len(in))
	for i, t := range in {
		if t.Present() {
			operands[i] = b.Graph.AddInput(fmt.Sprint("x", i), t.Bare())
		}
	}
	out, err := op.write(ops.Expansion{NodeAdder: b}, operands)
	if err != nil {
		return nil, err
	}
	g, err := b.Finish(out...)
	return g, withoutNode(err)
}

// withoutNode takes the name of a recipe's step off an error, so that it is blamed on the file's node.
func withoutNode(err error) error {
	if step, ok := errors.AsType[*ops.NodeError](err); ok {
		return fmt.Errorf("in its %s: %w", step.Node.OpType, step.Err)
	}
	return err
}

func (op *recipe) Infer(in []graph.Type) ([]graph.Type, error) {
	g, err := op.graph(in)
	if err != nil {
		return nil, err
	}
	types := make([]graph.Type, len(g.Outputs))
	for i, output := range g.Outputs {
		types[i] = output.Value.Type.Bare()
	}
	return types, nil
}

func (op *recipe) Eval(env *ops.Env, in, out []*tensor.Tensor) error {
	var given []tensor.Value
	for _, t := range in {
		if t != nil {
			given = append(given, t)
		}
	}
	results, err := ops.Interpret(*env, ops.Must(op.graph(ops.TypesOfTensors(in))), given)
	for i, result := range results {
		if out[i] != nil {
			ops.Must0(out[i].CopyFrom(result.(*tensor.Tensor)))
		}
	}
	return withoutNode(err)
}

// Expand implements ops.Composite.
func (op *recipe) Expand(x ops.Expansion, n *graph.Node) ([]value, error) {
	return op.write(x, n.Inputs)
}

// writer adds a recipe's nodes, and keeps the first fault in its operands.
type writer struct {
	ops.Expansion
	ops.OperandCheck
}

// present reports whether operands are all given, and is a fault if not.
func (x *writer) present(names string, operands ...value) bool {
	for _, v := range operands {
		x.That(v != nil, "%s must be given", names)
	}
	return x.Err() == nil
}

// single checks that scales and zero points, which may be absent, serve a whole tensor.
func (x *writer) single(parameters ...value) {
	for _, v := range parameters {
		if v != nil {
			x.That(mayBeSingle(v.Type), "a scale or zero point must have one element, got %s", v.Type.Bare())
		}
	}
}

func (x *writer) dequantize(q, scale, zero value) value {
	x.single(scale, zero)
	return x.Op("DequantizeLinear", nil, q, scale, zero)
}

// quantize gives the result the type of like, which matters where there is no zero point.
func (x *writer) quantize(v, scale, zero, like value) value {
	x.single(scale, zero)
	if zero == nil && x.Err() == nil && isQuantized(like.Type.DType) {
		zero = x.Number(like.Type.DType, 0)
	}
	x.That(zero != nil && zero.Type.DType == like.Type.DType, "the result cannot be quantised to %s with this zero point", like.Type.DType)
	return x.Op("QuantizeLinear", nil, v, scale, zero)
}

// channelsFirst applies f, which wants the channels on axis 1, to a value that may have them last.
func (x *writer) channelsFirst(last bool, v value, f func(value) value) value {
	rank := v.Type.Rank()
	if !last || rank < 3 { // f rejects a low rank, and makes nothing of an unknown one
		return f(v)
	}
	return x.Transpose(f(x.Transpose(v, ops.ToChannelsFirst(rank)...)), ops.ToChannelsLast(rank)...)
}

// forward reads the attributes that the node gives, for another operator to judge.
func forward(a *ops.Attrs, names ...string) graph.Attrs {
	attrs := graph.Attrs{}
	for _, name := range names {
		if a.Has(name) {
			attrs[name] = ops.Attr[any](a, name, nil)
		}
	}
	return attrs
}
