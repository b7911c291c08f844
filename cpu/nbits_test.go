package cpu

import (
	"math"
	"testing"

	"github.com/kiln/kiln/cpu/internal/gemm"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

func (c *matrixCase) randomBytes(shape ...int) *graph.Value {
	return c.Const(ops.Make(tensor.Uint8, c.ints(ops.Product(shape), 0, 255), shape...))
}

// Every number here is small and whole, even once it is rounded to int8, so results are exact.
func TestMatMulNBitsMatchesTheReference(t *testing.T) {
	checkMatrixKernel(t, "nbits", 120, func(c *matrixCase) *graph.Value {
		bits, block, m, n, k := 2<<c.IntN(3), 16<<c.IntN(5), c.size(9), 1+c.IntN(80), 1+c.IntN(100)
		if c.coin() {
			k = block * (1 + c.IntN(2))
		}
		if c.IntN(25) == 0 {
			m, n = 150, 5
		}
		blocks := gemm.CeilDiv(k, block)
		x := c.tensor(c.size(2), m, k)
		values := ops.Must(tensor.Data[float32](x))
		for i := range values {
			if i%k%block == 0 {
				values[i] = 127
			}
		}
		if len(values) > 0 && c.IntN(4) == 0 {
			values[c.IntN(len(values))] = float32([]float64{math.NaN(), math.Inf(1)}[c.IntN(2)])
		}
		inputs := []*graph.Value{c.feed(x), c.randomBytes(n, blocks, block*bits/8), c.Const(c.tensor(n, blocks)), nil, nil, nil}
		switch c.IntN(3) {
		case 0:
			inputs[3] = c.randomBytes(n, gemm.CeilDiv(blocks*bits, 8))
		case 1:
			inputs[3] = c.Const(c.tensor(n * blocks))
		}
		if c.IntN(5) == 0 {
			groups := c.Perm(blocks * block)[:k]
			inputs[4] = c.Const(ops.Must(tensor.New(tensor.Int32, k)))
			for i, place := range groups {
				ops.Must(tensor.Data[int32](inputs[4].Const()))[i] = int32(place / block)
			}
		}
		if c.coin() {
			inputs[5] = c.weight(n)
		}
		attrs := graph.Attrs{"K": int64(k), "N": int64(n), "bits": int64(bits), "block_size": int64(block), "accuracy_level": int64(4 * c.IntN(2))}
		return c.withEpilogue(&graph.Node{Domain: ops.MicrosoftDomain, OpType: "MatMulNBits", Opset: 1, Attrs: attrs, Inputs: inputs}, false)
	})
}

func TestGatherBlockQuantizedMatchesTheReference(t *testing.T) {
	checkMatrixKernel(t, "gather-blocks", 60, func(c *matrixCase) *graph.Value {
		dtype, bits, per := tensor.Uint8, 2<<c.IntN(3), 1
		if c.coin() {
			dtype, bits = []tensor.DType{tensor.Int4, tensor.Uint4}[c.IntN(2)], 4
		} else {
			per = 8 / bits
		}
		numbers := func(shape ...int) *graph.Value {
			return c.Const(ops.Make(dtype, c.ints(ops.Product(shape), 0, 255), shape...))
		}
		rows, cols, block, count := c.size(9), 1+c.IntN(40), 16<<c.IntN(2), c.size(6)
		blocks := gemm.CeilDiv(cols*per, block)
		indices := ops.Make([]tensor.DType{tensor.Int32, tensor.Int64}[c.IntN(2)], c.ints(2*count, -rows-1, rows), 2, count)
		inputs := []*graph.Value{numbers(rows, cols), c.feed(indices), c.weight(rows, blocks)}
		if c.coin() {
			inputs = append(inputs, numbers(rows, gemm.CeilDiv(blocks, per)))
		}
		attrs := graph.Attrs{"bits": int64(bits), "block_size": int64(block)}
		return c.Add(&graph.Node{Domain: ops.MicrosoftDomain, OpType: "GatherBlockQuantized", Opset: 1, Attrs: attrs, Inputs: inputs}, 1)[0]
	})
}
