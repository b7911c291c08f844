package cpu

import (
	"testing"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

func TestCachesOfEveryFormMatchTheReference(t *testing.T) {
	checkMatrixKernel(t, "group-query", 300, func(c *matrixCase) *graph.Value {
		batch, keyHeads, length, held, size := c.size(3), 1+c.IntN(2), c.size([]int{3, 30}[c.IntN(2)]), 1+c.IntN(30), 4*c.size(5)
		heads, fresh, total := keyHeads*(1+c.IntN(3)), length, 1+c.IntN(held)
		attrs := graph.Attrs{"num_heads": int64(heads), "kv_num_heads": int64(keyHeads)}
		if c.coin() {
			attrs["local_window_size"] = int64(1 + c.IntN(held))
		}
		switch {
		case c.IntN(3) == 0:
			fresh = 0
		case attrs["local_window_size"] != nil && c.IntN(4) > 0:
			attrs["sliding_window_cache"], total = int64(1), 1+c.IntN(100)
		case length > 0:
			total += length
		}
		in := make([]*graph.Value, 14)
		in[0], in[1], in[2] = c.fractions(batch, length, heads*size), c.fractions(batch, fresh, keyHeads*size), c.fractions(batch, fresh, keyHeads*size)
		dtype, stored := []tensor.DType{tensor.Float32, tensor.Float16, tensor.Int8, tensor.Uint8}[c.IntN(4)], size
		if dtype.IsInteger() {
			bits, mode, scales := map[tensor.DType]int{tensor.Int8: 8, tensor.Uint8: 4}[dtype], "PER_TENSOR", 1
			if stored = size * bits / 8; c.coin() {
				mode, scales = "PER_CHANNEL", keyHeads*size
			}
			attrs["k_quant_type"], attrs["v_quant_type"], attrs["kv_cache_bit_width"] = mode, mode, int64(bits)
			in[12], in[13] = c.small(1/float32(int(1)<<bits), scales), c.small(3/float32(int(1)<<bits), scales)
		}
		for part := range 2 {
			past := c.eighths(batch, keyHeads, held, stored)
			if dtype.IsInteger() {
				past = c.randomBytes(past.Shape()...).Const()
			}
			in[3+part] = c.feed(ops.Must(past.Convert(dtype)))
		}
		in[5], in[6] = c.positions(0, total-1, batch), c.Const(tensor.Scalar(int32(total)))
		if pairs := c.IntN(size/2 + 1); c.coin() {
			attrs["do_rotary"], in[7], in[8] = int64(1), c.fractions(total, pairs), c.fractions(total, pairs)
		}
		return c.Add(&graph.Node{Domain: ops.MicrosoftDomain, OpType: "GroupQueryAttention", Attrs: attrs, Inputs: in}, 3)[max(c.IntN(6)-3, 0)]
	})
}
