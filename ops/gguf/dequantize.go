// Package gguf defines DequantizePacked, which decodes the block formats of GGUF files.
// None of its names is promised.
package gguf

import (
	"maps"
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/opkit"
	"github.com/kiln/kiln/tensor"
)

func init() {
	ops.Register(ops.Def{Name: "DequantizePacked", Since: 29, Inputs: ops.Range{Min: 1, Max: 1}, Build: build})
}

// format decodes a block of so many bytes into so many elements.
type format struct {
	elements, bytes int
	decode          func(b block, y []float32)
}

var formats = map[string]format{
	"gguf:q1_0": {128, 18, decodeQ1}, "gguf:q2_0": {64, 18, decodeQ2},
	"gguf:q4_0": {32, 18, decodeQ4}, "gguf:q4_1": {32, 20, decodeOffsetQ4},
	"gguf:q5_0": {32, 22, decodeQ5}, "gguf:q5_1": {32, 24, decodeOffsetQ5},
	"gguf:q8_0": {32, 34, decodeQ8}, "gguf:q8_1": {32, 36, decodeQ8},
	"gguf:tq1_0": {256, 54, decodeTQ1}, "gguf:tq2_0": {256, 66, decodeTQ2},
	"gguf:mxfp4": {32, 17, decodeMXFP4}, "gguf:nvfp4": {64, 36, decodeNVFP4},

	"gguf:q2_k": {256, 84, decodeQ2K}, "gguf:q3_k": {256, 110, decodeQ3K}, "gguf:q4_k": {256, 144, decodeQ4K},
	"gguf:q5_k": {256, 176, decodeQ5K}, "gguf:q6_k": {256, 210, decodeQ6K}, "gguf:q8_k": {256, 292, decodeQ8K},

	"gguf:iq1_s": {256, 50, decodeIQ1S}, "gguf:iq1_m": {256, 56, decodeIQ1M},
	"gguf:iq2_xxs": {256, 66, decodeIQ2XXS}, "gguf:iq2_xs": {256, 74, decodeIQ2XS}, "gguf:iq2_s": {256, 82, decodeIQ2S},
	"gguf:iq3_xxs": {256, 98, decodeIQ3XXS}, "gguf:iq3_s": {256, 110, decodeIQ3S},
	"gguf:iq4_nl": {32, 18, decodeIQ4NL}, "gguf:iq4_xs": {256, 136, decodeIQ4XS},
}

type dequantize struct {
	ops.AnyRank
	format
	shape []int
	to    tensor.DType
}

func build(a *ops.Attrs) graph.Op {
	a.Require("format", "shape")
	names := slices.Sorted(maps.Keys(formats))
	op := &dequantize{
		format: formats[a.Choice("format", names[0], names[1:]...)],
		shape:  a.Ints("shape"), to: opkit.DTypeAttr(a, "output_dtype", tensor.Float32),
	}
	switch err := opkit.CheckExtent(graph.KnownShape(op.shape...)); {
	case err != nil:
		a.Failf("%w", err)
	case len(op.shape) == 0 || op.shape[len(op.shape)-1]%max(op.elements, 1) != 0:
		a.Failf("shape %v must end in a multiple of the block's %d elements", op.shape, op.elements)
	case !op.to.IsFloat() || op.to.Bits() < 16:
		a.Failf("output_dtype is %s, want a float of 16 bits or more", op.to)
	}
	return op
}

func (op *dequantize) Infer(in []graph.Type) ([]graph.Type, error) {
	var c opkit.OperandCheck
	c.That(in[0].DType == tensor.Uint8, "x must be uint8, got %s", in[0].DType)
	if in[0].Ranked {
		c.Shape("x", in[0], graph.Known(ops.Product(op.shape)/op.elements*op.bytes))
	}
	return c.Types(graph.TensorOf(op.to, graph.KnownShape(op.shape...)))
}

// Eval computes in float32 whatever the result's type, as the operator's definition asks.
func (op *dequantize) Eval(env *ops.Env, in, out []*tensor.Tensor) error {
	data, y := ops.Must(in[0].Bytes()), make([]float32, out[0].Len())
	for i := range len(y) / op.elements {
		env.Poll()
		op.decode(data[i*op.bytes:][:op.bytes], y[i*op.elements:][:op.elements])
	}
	ops.Store(out[0], y)
	return nil
}
