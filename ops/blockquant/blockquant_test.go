package blockquant

import (
	"maps"
	"slices"
	"testing"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/compare"
	"github.com/kiln/kiln/internal/testkit/optest"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

func bytesOf(values ...uint8) *tensor.Tensor { return optest.Of(values) }

func with(attrs graph.Attrs, name string, value int64) graph.Attrs {
	attrs = maps.Clone(attrs)
	attrs[name] = value
	return attrs
}

func run(t *testing.T, op string, cases []optest.Case) {
	t.Helper()
	for i := range cases {
		cases[i].Domain, cases[i].Op = ops.MicrosoftDomain, op
	}
	optest.Run(t, cases...)
}

func TestMatMulNBits(t *testing.T) {
	// The activations pick positions 0 and 1 of a whole block, and the one position of a second.
	attrs := graph.Attrs{"K": int64(17), "N": int64(1), "block_size": int64(16)}
	x := optest.Of(slices.Concat([]float32{1, 10}, make([]float32, 14), []float32{100}))
	weights := func(bits int) *tensor.Tensor {
		packed := slices.Repeat([]uint8{0xff}, 4*bits)
		packed[0], packed[2*bits] = 0x9e, 0x03
		return optest.Of(packed, 1, 2, 2*bits)
	}
	w, scales := weights(4), optest.Floats(1, 2)
	groups := optest.Of(append([]int32{1}, make([]int32, 16)...))
	y := func(value float32) optest.Values { return optest.Values{optest.Floats(value)} }
	run(t, "MatMulNBits", []optest.Case{
		{Name: "4 bits", Attrs: attrs, In: optest.Values{x, w, scales}, Want: y(6 + 10*1 - 200*5)},
		{Name: "2 bits", Attrs: with(attrs, "bits", 2), In: optest.Values{x, weights(2), scales}, Want: y(0 + 10*1 + 200*1)},
		{Name: "8 bits", Attrs: with(attrs, "bits", 8), In: optest.Values{x, weights(8), scales}, Want: y(30 + 10*127 - 200*125)},
		{Name: "packed zero points", Attrs: attrs, In: optest.Values{x, w, scales, bytesOf(0x21)}, Want: y(13 + 10*8 + 200*1)},
		{Name: "float zero points and bias", Attrs: attrs, In: optest.Values{x, w, scales, optest.Floats(0.5, 3), nil, optest.Floats(7)}, Want: y(13.5 + 85 + 7)},
		{Name: "g_idx", Attrs: attrs, In: optest.Values{x, w, scales, bytesOf(0x21), groups}, Want: y(2*12 + 10*8 + 100*2)},
		{Name: "int8 activations", Attrs: with(attrs, "accuracy_level", 4), In: optest.Values{x, w, scales}, Want: y(6*13*10.0/127 + 10 - 1000), Tol: compare.Tolerance{Relative: 1e-6}},
		{Name: "empty weights", Attrs: attrs, In: optest.Values{x, bytesOf(), optest.Floats(), nil, nil, optest.Floats(7)}, Want: y(7)},
		{Name: "no rows", Attrs: attrs, In: optest.Values{optest.Iota(0, 17), w, scales}, Want: optest.Values{optest.Iota(0, 1)}},
		{Attrs: attrs, In: optest.Values{x, w, scales, nil, optest.Of(slices.Repeat([]int32{2}, 17))}, Err: "there are 2 blocks"},
		{Attrs: attrs, In: optest.Values{x, weights(2), scales}, Err: "want 16 elements"},
		{Attrs: attrs, In: optest.Values{x, w, scales, bytesOf(1, 2)}, Err: "zero_points has shape"},
		{Attrs: attrs, In: optest.Values{scales, w, scales}, Err: "K is 17"},
		{Attrs: with(attrs, "block_size", 24), In: optest.Values{x, w, scales}, Err: "power of two"},
		{Attrs: with(attrs, "bits", 3), In: optest.Values{x, w, scales}, Err: "want 2, 4 or 8"},
		{Attrs: with(attrs, "weight_prepacked", 1), In: optest.Values{x, w, scales}, Err: "prepacked"},
	})
}

func TestGatherBlockQuantized(t *testing.T) {
	attrs := graph.Attrs{"block_size": int64(16)}
	packed, scales := optest.Of([]uint8{0x21, 0x43}, 2, 1), optest.Of([]float32{1, 10}, 2, 1)
	matrix := func(dtype tensor.DType, values ...float32) *tensor.Tensor {
		return ops.Make(dtype, values, len(values)/2, 2)
	}
	y := func(values ...float32) optest.Values { return optest.Values{matrix(tensor.Float32, values...)} }
	run(t, "GatherBlockQuantized", []optest.Case{
		{Name: "zeros out of range", Attrs: attrs, In: optest.Values{packed, optest.Ints(-1, 0, 2), scales}, Want: y(-50, -40, -7, -6, 0, 0)},
		{Name: "zero points", Attrs: attrs, In: optest.Values{packed, optest.Ints(1), scales, optest.Of([]uint8{0, 0xf1}, 2, 1)}, Want: y(20, 30)},
		{Name: "on the quantised axis", Attrs: with(attrs, "gather_axis", 1),
			In: optest.Values{matrix(tensor.Int4, -8, 7, 1, 2), optest.Ints(1, 0), scales}, Want: y(7, -8, 20, 10)},
		{Name: "one scale", Attrs: with(attrs, "block_size", 0),
			In: optest.Values{matrix(tensor.Float8E4M3FN, 1, 2, 0.5, 4), optest.Ints(1), optest.Of([]float32{3}, 1, 1)}, Want: y(1.5, 12)},
		{Attrs: with(attrs, "gather_axis", 1), In: optest.Values{packed, optest.Ints(0), scales}, Err: "first axis"},
		{Attrs: attrs, In: optest.Values{packed, optest.Ints(0), optest.Iota(2, 2)}, Err: "scales has shape"},
		{Attrs: attrs, In: optest.Values{optest.Iota(2, 2), optest.Ints(0), scales}, Err: "must be quantised"},
	})
}
