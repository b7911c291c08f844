package gguf

import (
	"crypto/sha256"
	"crypto/sha3"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"math"
	"os"
	"testing"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/testkit/optest"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

// The digests are of ONNX's reference implementation, from models/conformance/gguf.py.
func TestEveryFormatMatchesBitForBit(t *testing.T) {
	const blocks = 1024
	var digests map[string]string
	if err := json.Unmarshal(ops.Must(os.ReadFile("testdata/digests.json")), &digests); err != nil || len(digests) != len(formats) {
		t.Fatalf("%d digests for %d formats: %v", len(digests), len(formats), err)
	}
	for name, f := range formats {
		got, err := optest.Case{
			Op: "DequantizePacked", Attrs: graph.Attrs{"format": name, "shape": []int64{blocks, int64(f.elements)}},
			In: optest.Values{optest.Of(sha3.SumSHAKE128([]byte(name), blocks*f.bytes))},
		}.Eval()
		if err != nil {
			t.Fatal(err)
		}
		var patterns []byte
		for _, y := range ops.Must(tensor.Data[float32](got[0])) {
			pattern := math.Float32bits(y)
			if math.IsNaN(float64(y)) {
				pattern = math.MaxUint32
			}
			patterns = binary.LittleEndian.AppendUint32(patterns, pattern)
		}
		if fmt.Sprintf("%x", sha256.Sum256(patterns)) != digests[name] {
			t.Errorf("%s decodes to other values", name)
		}
	}
}

func TestDequantizePacked(t *testing.T) {
	const op = "DequantizePacked"
	q8 := func(to tensor.DType, shape ...int64) graph.Attrs {
		return graph.Attrs{"format": "gguf:q8_0", "shape": shape, "output_dtype": int64(to)}
	}
	one, want := make([]uint8, 34), make([]float64, 32)
	one[1], one[2], one[33], want[0], want[31] = 0x38, 3, 0xfc, 1.5, -2
	in := optest.Values{optest.Of(one)}
	optest.Run(t, []optest.Case{
		{Op: op, Attrs: q8(tensor.BFloat16, 1, 32), In: in, Want: optest.Values{ops.Make(tensor.BFloat16, want, 1, 32)}},
		{Op: op, Attrs: q8(tensor.Float32, 0, 32), In: optest.Values{optest.Of([]uint8{})}, Want: optest.Values{optest.Iota(0, 32)}},
		{Op: op, Attrs: q8(tensor.Float32, 64), In: in, Err: "x has shape [34], want [68]"},
		{Op: op, Attrs: q8(tensor.Float32, 2, 16), In: in, Err: "multiple of the block's 32"},
		{Op: op, Attrs: q8(tensor.Float32, -1, 32), In: in, Err: "negative"},
		{Op: op, Attrs: q8(tensor.Int8, 32), In: in, Err: "output_dtype is int8"},
		{Op: op, Attrs: q8(tensor.Float32, 32), In: optest.Values{optest.Iota(34)}, Err: "must be uint8"},
		{Op: op, Attrs: graph.Attrs{"format": "q8_0", "shape": []int64{32}}, In: in, Err: `"format" is "q8_0"`},
	}...)
}
