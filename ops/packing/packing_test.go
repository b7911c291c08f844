package packing

import (
	"testing"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/testkit/optest"
	"github.com/kiln/kiln/tensor"
)

func bytes(values ...uint8) *tensor.Tensor { return optest.Of(values) }

func ofBits(n int64) graph.Attrs { return graph.Attrs{"bits": n} }

func grouped(radix, size int64) graph.Attrs { return graph.Attrs{"radix": radix, "group_size": size} }

func TestBothWays(t *testing.T) {
	for _, c := range []struct {
		name         string
		attrs        graph.Attrs
		count        int64
		codes, words *tensor.Tensor
	}{
		{"across bytes", ofBits(3), 8, bytes(0, 1, 2, 3, 4, 5, 6, 7), bytes(136, 198, 250)},
		{"words", ofBits(5), 7, bytes(1, 2, 3, 0, 0, 0, 31), optest.Of([]uint32{3<<30 | 3137, 7})},
		{"columns", graph.Attrs{"bits": int64(5), "axis": int64(0)}, 3, optest.Shaped(bytes(1, 31, 2, 0, 3, 16), 3, 2), optest.Shaped(bytes(65, 31, 12, 64), 2, 2)},
		{"a short last group", grouped(3, 5), 7, bytes(0, 1, 2, 0, 1, 1, 2), bytes(102, 7)},
		{"56 bits", grouped(256, 7), 7, bytes(1, 2, 3, 4, 5, 6, 255), bytes(1, 2, 3, 4, 5, 6, 255)},
		{"nothing", ofBits(2), 0, bytes(), bytes()},
	} {
		packing := graph.Attrs{"output_type": int64(c.words.DType())}
		for name, value := range c.attrs {
			packing[name] = value
		}
		optest.Run(t,
			optest.Case{Op: "Pack", Name: c.name, Attrs: packing, In: optest.Values{c.codes}, Want: optest.Values{c.words}},
			optest.Case{Op: "Unpack", Name: c.name, Attrs: c.attrs, In: optest.Values{c.words, tensor.Scalar(c.count)}, Want: optest.Values{c.codes}},
		)
	}
}

func TestBadInput(t *testing.T) {
	one := optest.Values{bytes(4)}
	optest.Run(t, []optest.Case{
		{Op: "Pack", In: one, Err: "either bits, or radix"},
		{Op: "Pack", Attrs: ofBits(9), In: one, Err: "bits is 9"},
		{Op: "Pack", Attrs: grouped(2, 63), In: one, Err: "does not fit int64"},
		{Op: "Pack", Attrs: ofBits(2), In: one, Err: "code 4 is out of range"},
		{Op: "Pack", Attrs: ofBits(4), In: optest.Values{tensor.Scalar[uint8](1)}, Err: "out of range for rank 0"},
		{Op: "Unpack", Attrs: ofBits(4), In: optest.Values{bytes(1), tensor.Scalar[int64](3)}, Err: "3 codes take 2 words"},
		{Op: "Unpack", Attrs: ofBits(4), In: optest.Values{bytes(1), tensor.Scalar[int64](-1)}, Err: "negative"},
		{Op: "Unpack", Attrs: grouped(3, 5), In: optest.Values{bytes(243), tensor.Scalar[int64](5)}, Err: "stands for no group"},
	}...)
}
