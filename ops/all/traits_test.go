package all_test

import (
	"testing"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	_ "github.com/kiln/kiln/ops/all"
	"github.com/kiln/kiln/tensor"
)

func TestProductsStateTheirCost(t *testing.T) {
	type types = []graph.Type
	of := func(dtype tensor.DType) func(...int) graph.Type {
		return func(dims ...int) graph.Type { return graph.TensorOf(dtype, graph.KnownShape(dims...)) }
	}
	f, u, i32, i64 := of(tensor.Float32), of(tensor.Uint8), of(tensor.Int32), of(tensor.Int64)
	var none graph.Type
	const ms = ops.MicrosoftDomain
	for _, c := range []struct {
		domain, op string
		attrs      graph.Attrs
		in         types
		want       float64
	}{
		{"", "Add", nil, types{f(2), f(2)}, 0},
		{"", "MatMul", nil, types{f(7, 2, 3), f(3, 5)}, 7 * 2 * 3 * 5},
		{"", "Gemm", graph.Attrs{"transB": int64(1)}, types{f(2, 3), f(5, 3)}, 2 * 3 * 5},
		{"", "Conv", nil, types{f(1, 2, 7), f(4, 2, 3)}, 4 * 5 * 2 * 3},
		{"", "ConvTranspose", nil, types{f(1, 2, 7), f(2, 4, 3)}, 2 * 7 * 4 * 3},
		{"", "MatMulInteger", nil, types{u(2, 3), u(3, 5)}, 2 * 3 * 5},
		{"", "QLinearConv", nil, types{u(1, 2, 7), f(), u(), u(4, 2, 3), f(), u(), f(), u()}, 4 * 5 * 2 * 3},
		{"", "GroupedMatMul", nil, types{f(2, 3), f(4, 3, 5), i64(2, 2)}, 2 * 2 * 3 * 5},
		{"", "Einsum", graph.Attrs{"equation": "ij,jk,kl->il"}, types{f(2, 3), f(3, 5), f(5, 7)}, 2*3*5 + 2*5*7},
		{"", "Einsum", graph.Attrs{"equation": "ij->j"}, types{f(2, 3)}, 0},
		{"", "Attention", nil, types{f(1, 2, 3, 4), f(1, 1, 5, 4), f(1, 1, 5, 6)}, 2 * 3 * 5 * (4 + 6)},
		{"", "RNN", graph.Attrs{"hidden_size": int64(4)}, types{f(5, 2, 3), f(1, 4, 3), f(1, 4, 4)}, 5 * 2 * 4 * (3 + 4)},
		{ops.KilnDomain, "IntegerConv", nil, types{u(1, 2, 7), u(4, 2, 3)}, 4 * 5 * 2 * 3},
		{ms, "FusedMatMul", graph.Attrs{"transA": int64(1)}, types{f(3, 2), f(3, 5)}, 2 * 3 * 5},
		{ms, "FusedGemm", nil, types{f(2, 3), f(3, 5)}, 2 * 3 * 5},
		{ms, "DynamicQuantizeMatMul", nil, types{f(2, 3), u(3, 5), f()}, 2 * 3 * 5},
		{ms, "MatMulNBits", graph.Attrs{"K": int64(32), "N": int64(5), "block_size": int64(16)}, types{f(3, 32), u(5, 2, 8), f(10)}, 3 * 32 * 5},
		{
			ms, "MatMulBnb4", graph.Attrs{"K": int64(32), "N": int64(5), "block_size": int64(16), "quant_type": int64(1)},
			types{f(3, 32), u(80), f(10)}, 3 * 32 * 5,
		},
		{ms, "MoE", graph.Attrs{"k": int64(2)}, types{f(3, 4), f(3, 5), f(5, 6, 4), none, f(5, 4, 6)}, 3 * 2 * (6*4 + 4*6)},
		{ms, "MultiHeadAttention", graph.Attrs{"num_heads": int64(2)}, types{f(1, 3, 8), f(1, 5, 8), f(1, 5, 12)}, 2 * 3 * 5 * (4 + 6)},
		{ms, "Attention", graph.Attrs{"num_heads": int64(2)}, types{f(1, 3, 5), f(5, 24), f(24)}, 3*5*24 + 2*3*3*(4+4)},
		{
			ms, "GroupQueryAttention", graph.Attrs{"num_heads": int64(4), "kv_num_heads": int64(2)},
			types{f(1, 1, 32), f(1, 1, 16), f(1, 1, 16), f(1, 2, 100, 8), f(1, 2, 100, 8), i32(1), graph.TypeOf(tensor.Scalar[int32](7))},
			4 * 7 * (8 + 8),
		},
	} {
		t.Run(c.op, func(t *testing.T) {
			n := &graph.Node{Domain: c.domain, OpType: c.op, Opset: 1, Attrs: c.attrs, Outputs: []*graph.Value{{}}}
			if c.domain == "" {
				n.Opset = ops.MaxOpset
			}
			for _, in := range c.in {
				var v *graph.Value
				if in.Present() {
					v = &graph.Value{Type: in}
				}
				n.Inputs = append(n.Inputs, v)
			}
			if err := ops.Resolve(n); err != nil {
				t.Fatal(err)
			}
			out, err := ops.Infer(n, n.InputTypes())
			if err != nil {
				t.Fatal(err)
			}
			if got := ops.MultiplyAdds(n.Op, n.InputTypes(), out); got != c.want {
				t.Errorf("got %v multiply-adds, want %v", got, c.want)
			}
		})
	}
}
