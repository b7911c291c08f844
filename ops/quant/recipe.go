package quant

import (
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/opkit"
)

type value = *graph.Value

// steps adds the nodes that compute a recipe's outputs. An operand may be of unknown rank.
type steps func(x *writer, in []value) []value

// microsoft defines one of ONNX Runtime's operators as a recipe.
func microsoft(name string, inputs ops.Range, outputs int, build func(a *ops.Attrs) steps) ops.Def {
	return ops.Def{
		Domain: ops.MicrosoftDomain, Name: name, Since: 1, Inputs: inputs, Outputs: ops.Range{Min: 1, Max: outputs},
		Build: func(a *ops.Attrs) graph.Op { return &opkit.Recipe{Steps: build(a).write} },
	}
}

// always is the build function of a recipe without attributes.
func always(s steps) func(*ops.Attrs) steps { return func(*ops.Attrs) steps { return s } }

func (s steps) write(x ops.Expansion, in []value) ([]value, error) {
	w := &writer{Expansion: x}
	out := s(w, in)
	return out, w.Err()
}

// writer adds a recipe's nodes, and keeps the first fault in its operands.
type writer struct {
	ops.Expansion
	opkit.OperandCheck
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
	if zero == nil && x.Err() == nil && IsQuantized(like.Type.DType) {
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
