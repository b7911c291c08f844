package cpu

import (
	"testing"

	"github.com/kiln/kiln/cpu/internal/gemm"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

// small is a constant of numbers about a size, so that sums of many of them stay near 1.
func (c *matrixCase) small(size float32, shape ...int) *graph.Value {
	x := c.eighths(shape...)
	values := ops.Must(tensor.Data[float32](x))
	for i := range values {
		values[i] *= size
	}
	return c.Const(x)
}

// mixture starts a node with the operands and attributes that MoE and QMoE share, and returns the rows of its first layer.
func (c *matrixCase) mixture(opType string, operands, experts, hidden, inner int) (n *graph.Node, wide int) {
	tokens, activation := c.size(30), []string{"relu", "gelu", "silu", "identity", "swiglu", "swiglu"}[c.IntN(6)]
	if c.IntN(25) == 0 {
		tokens = expertRows + 5
	}
	n = &graph.Node{Domain: ops.MicrosoftDomain, OpType: opType, Inputs: make([]*graph.Value, operands), Attrs: graph.Attrs{
		"k": int64(1 + c.IntN(experts)), "activation_type": activation, "normalize_routing_weights": int64(c.IntN(2)),
	}}
	n.Inputs[0], n.Inputs[1] = c.fractions(tokens, hidden), c.data(tokens, experts)
	if activation != "swiglu" {
		return n, inner
	}
	if n.Attrs["swiglu_fusion"] = int64(1); c.coin() {
		n.Attrs["swiglu_limit"], n.Attrs["activation_alpha"], n.Attrs["activation_beta"] = float32(0.5), float32(1.7), float32(1)
	}
	return n, 2 * inner
}

func TestMoEMatchesTheReference(t *testing.T) {
	checkMatrixKernel(t, "experts", 60, func(c *matrixCase) *graph.Value {
		experts, hidden, inner := 1+c.IntN(4), 1+c.IntN(80), 1+c.IntN(80)
		n, wide := c.mixture("MoE", 6, experts, hidden, inner)
		for i, shape := range [][2]int{{wide, hidden}, {hidden, inner}} {
			if n.Inputs[2+2*i] = c.small(0.5, experts, shape[0], shape[1]); c.coin() {
				n.Inputs[3+2*i] = c.fractions(experts, shape[0])
			}
		}
		return c.Add(n, 1)[0]
	})
}

func TestQMoEMatchesTheReference(t *testing.T) {
	checkMatrixKernel(t, "experts", 100, func(c *matrixCase) *graph.Value {
		experts, block, fp4 := 1+c.IntN(3), 16*c.IntN(3), c.IntN(5) == 0
		if fp4 {
			block = 16 << c.IntN(2)
		}
		unit := max(block, 8)
		hidden, inner := unit*(1+c.IntN(96/unit)), unit*(1+c.IntN(96/unit))
		n, wide := c.mixture("QMoE", 17, experts, hidden, inner)
		n.Attrs["block_size"] = int64(block)
		// Rounding could turn a last bit into a whole step, unless the first layer is exact.
		if n.Attrs["activation_type"] == "relu" && block > 0 && !fp4 && c.coin() {
			n.Attrs["accuracy_level"] = int64(4)
			for i, x := 0, ops.Must(tensor.Data[float32](c.in[0].(*tensor.Tensor))); i < len(x); i += block {
				x[i] = 127.0 / 64
			}
		}
		for i, shape := range [][2]int{{wide, hidden}, {hidden, inner}} {
			bits, grid := []int{2, 3, 4, 8}[c.IntN(4)], []int{experts, shape[0]}
			if block > 0 {
				grid = append(grid, shape[1]/block)
			}
			switch last := len(grid) - 1; {
			case fp4:
				bits, n.Inputs[15+i] = 4, c.small(1, experts)
				n.Attrs["quant_type"], n.Attrs["weights_prepacked"] = map[int]string{16: "nvfp4", 32: "fp4"}[block], int64(1)
			case c.coin():
				n.Inputs[11+i] = c.randomBytes(append(grid[:last:last], gemm.CeilDiv(grid[last]*bits, 8))...)
			}
			n.Attrs[[]string{"fc1", "fc2"}[i]+"_expert_weight_bits"] = int64(bits)
			n.Inputs[2+3*i], n.Inputs[3+3*i] = c.randomBytes(experts, shape[0], shape[1]*bits/8), c.small(1/float32(int(1)<<bits), grid...)
			if c.coin() {
				n.Inputs[4+3*i] = c.fractions(experts, shape[0])
			}
		}
		if tokens := c.in[0].(*tensor.Tensor).Dim(0); c.IntN(3) == 0 {
			n.Inputs[14] = c.fractions(tokens, experts)
		}
		return c.Add(n, 1)[0]
	})
}
