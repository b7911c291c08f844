package cpu

import (
	"math"
	"testing"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

// fractions is an input of small numbers, so that no one score takes all the weight.
func (c *matrixCase) fractions(shape ...int) *graph.Value { return c.feed(c.eighths(shape...)) }

func (c *matrixCase) eighths(shape ...int) *tensor.Tensor {
	x := c.tensor(shape...)
	values := ops.Must(tensor.Data[float32](x))
	for i := range values {
		values[i] /= 8
	}
	return x
}

func (c *matrixCase) positions(low, high int, shape ...int) *graph.Value {
	return c.feed(ops.Make([]tensor.DType{tensor.Int32, tensor.Int64}[c.IntN(2)], c.ints(ops.Product(shape), low, high), shape...))
}

func TestFewQueriesMatchTheReference(t *testing.T) {
	checkMatrixKernel(t, "attention", 100, func(c *matrixCase) *graph.Value {
		batch, heads, group, queries, keys, depth := c.size(2), c.size(3), 1+c.IntN(3), c.size(8), c.size(40), 8*c.size(17)
		attrs := graph.Attrs{"scale": float32(0.25), "k_group": int64(group), "v_group": int64(group), "v_part": []int64{1}}
		in := []*graph.Value{
			c.fractions(batch, heads*group, queries, depth), c.fractions(batch, heads, keys, depth), c.fractions(2, batch, heads, keys, 8*c.size(17)),
		}
		if c.coin() {
			in = append(in, c.fractions(c.within([]int{batch, heads * group, queries, keys})...))
		}
		return c.Add(&graph.Node{Domain: ops.KilnDomain, OpType: "FusedAttention", Attrs: attrs, Inputs: in}, 1)[0]
	})
}

func TestGroupQueryAttentionMatchesTheReference(t *testing.T) {
	checkMatrixKernel(t, "group-query", 300, func(c *matrixCase) *graph.Value {
		batch, keyHeads, length, held, size := c.size(3), 1+c.IntN(2), c.size([]int{3, 60}[c.IntN(2)]), c.size(50), 4*c.size(5)
		heads, total := keyHeads*(1+c.IntN(3)), max(c.IntN(held+1)+length, 1)
		attrs := graph.Attrs{
			"num_heads": int64(heads), "kv_num_heads": int64(keyHeads), "causal": int64(min(c.IntN(4), 1)),
			"softcap": float32(c.IntN(3) / 2), "smooth_softmax": int64(c.IntN(2)), "rotary_interleaved": int64(c.IntN(2)),
		}
		if attrs["causal"] == int64(1) && c.coin() {
			attrs["local_window_size"] = int64(1 + c.IntN(20))
		}
		in := make([]*graph.Value, 12)
		if c.coin() {
			in[0] = c.fractions(batch, length, (heads+2*keyHeads)*size)
		} else {
			in[0], in[1], in[2] = c.fractions(batch, length, heads*size), c.fractions(batch, length, keyHeads*size), c.fractions(batch, length, keyHeads*size)
		}
		if total > length || c.coin() {
			dtype := []tensor.DType{tensor.Float32, tensor.Float16}[c.IntN(3)/2]
			past := func() *graph.Value { return c.feed(ops.Must(c.eighths(batch, keyHeads, held, size).Convert(dtype))) }
			in[3], in[4] = past(), past()
		}
		if total > held+length {
			return nil
		}
		in[5], in[6] = c.positions(0, total-1, batch), c.Const(tensor.Scalar(int32(total)))
		if pairs := c.IntN(size/2 + 1); c.coin() {
			attrs["do_rotary"], in[7], in[8] = int64(1), c.fractions(total, pairs), c.fractions(total, pairs)
			if c.coin() {
				in[9] = c.positions(0, total-1, batch, length)
			}
		}
		if c.IntN(3) == 0 {
			in[10] = c.fractions(c.within([]int{batch, heads, length, total})...)
			bias := ops.Must(tensor.Data[float32](c.in[len(c.in)-1].(*tensor.Tensor)))
			for i := range len(bias) / 3 {
				bias[i] = float32(math.Inf(-1))
			}
		}
		if c.IntN(3) == 0 {
			in[11] = c.fractions(heads)
		}
		return c.Add(&graph.Node{Domain: ops.MicrosoftDomain, OpType: "GroupQueryAttention", Attrs: attrs, Inputs: in}, 3)[max(c.IntN(6)-3, 0)]
	})
}

func TestRotaryEmbeddingMatchesTheReference(t *testing.T) {
	checkMatrixKernel(t, "rotary", 100, func(c *matrixCase) *graph.Value {
		batch, heads, length, pairs := c.size(3), 1+c.IntN(4), c.size(100), 1+c.IntN(40)
		size, rows := 2*pairs+2*c.IntN(2), length+9
		n := &graph.Node{OpType: "RotaryEmbedding", Attrs: graph.Attrs{
			"num_heads": int64(heads), "rotary_embedding_dim": int64(2 * pairs), "interleaved": int64(c.IntN(2)),
		}}
		x := c.data([][]int{{batch, heads, length, size}, {batch, length, heads * size}}[c.IntN(2)]...)
		switch c.IntN(4) {
		case 0:
			n.Inputs = []*graph.Value{x, c.weight(batch, length, pairs), c.weight(batch, length, pairs)}
		case 1:
			n.Inputs = []*graph.Value{x, c.weight(rows, pairs), c.weight(rows, pairs), c.positions(0, rows-1, batch, length)}
		case 2:
			n.Domain, n.Inputs = ops.MicrosoftDomain, []*graph.Value{x, c.positions(0, rows-1, 1, length), c.weight(rows, pairs), c.weight(rows, pairs)}
		default:
			n.Domain, n.Inputs = ops.MicrosoftDomain, []*graph.Value{x, c.positions(0, 9, 1), c.weight(rows, pairs), c.weight(rows, pairs)}
		}
		return c.Add(n, 1)[0]
	})
}
