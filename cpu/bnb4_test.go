package cpu

import (
	"math"
	"testing"

	"github.com/kiln/kiln/cpu/internal/gemm"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

func TestMatMulBnb4MatchesTheReference(t *testing.T) {
	checkMatrixKernel(t, "nbits-table", 150, func(c *matrixCase) *graph.Value {
		block, m, n, k, transposed := 16<<c.IntN(6), c.size(16), 1+c.IntN(140), 1+c.IntN(40), min(c.IntN(5), 1)
		if c.IntN(4) > 0 {
			k = 16 * (1 + c.IntN(8))
		}
		if c.IntN(25) == 0 {
			m, n = 150, 5
		}
		x, scales := c.eighths(c.size(2), m, []int{n, k}[transposed]), c.eighths(gemm.CeilDiv(k*n, block))
		if x.Len() > 0 && c.IntN(4) == 0 {
			ops.Must(tensor.Data[float32](x))[c.IntN(x.Len())] = float32([]float64{math.NaN(), math.Inf(1)}[c.IntN(2)])
		}
		attrs := graph.Attrs{"K": int64(k), "N": int64(n), "block_size": int64(block), "quant_type": int64(c.IntN(2)), "transB": int64(transposed)}
		inputs := []*graph.Value{c.feed(x), c.randomBytes(gemm.CeilDiv(k*n, 2)), c.Const(scales)}
		return c.withEpilogue(&graph.Node{Domain: ops.MicrosoftDomain, OpType: "MatMulBnb4", Opset: 1, Attrs: attrs, Inputs: inputs}, false)
	})
}
