package lower

import (
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/quant"
	"github.com/kiln/kiln/passes/internal/query"
	"github.com/kiln/kiln/passes/rewrite"
	"github.com/kiln/kiln/tensor"
)

// BlockWeights is the pass that turns standard ONNX's form of weights quantised in blocks, a
// DequantizeLinear before a MatMul, into MatMulNBits. Give it to [Portable], before [Widen].
var BlockWeights = rewrite.Pass{
	Name:    "block-weights",
	Summary: "keeps the weights of a product packed if they are quantised in blocks",
	Run: func(e *rewrite.Editor) error {
		packed := map[*graph.Node][]*graph.Value{}
		for n := range e.Nodes() {
			if n.Kind() == "MatMul" {
				packBlockWeights(e, n, packed)
			}
		}
		return nil
	},
}

func packBlockWeights(e *rewrite.Editor, n *graph.Node, packed map[*graph.Node][]*graph.Value) {
	const rule = "to-matmul-nbits"
	source := query.Producer(n.Inputs[1], "DequantizeLinear")
	if source == nil {
		return
	}
	op := source.Op.(*quant.Dequantize)
	if op.Block == 0 {
		return
	}
	levels, scales, block := source.Inputs[0], source.Inputs[1], op.Block
	axis, bits := op.Axis, levels.Type.DType.Bits()
	switch {
	case slices.ContainsFunc(source.Inputs, func(v *graph.Value) bool { return v != nil && (v.Const() == nil || v.Const().Len() == 0) }):
		e.Refuse(rule, n, "the weights are empty or not constant")
		return
	case !levels.Type.DType.IsInteger() || bits > 8 || !query.HasRank(levels, 2) || !query.HasRank(scales, 2) || axis != 0 && axis != -2:
		e.Refuse(rule, n, "the weights are not a matrix of small integers, with blocks along its columns")
		return
	case block < 16 || block&(block-1) != 0 || block/2 > max(levels.Const().Dim(0), 128):
		e.Refuse(rule, n, "the block size, %d, is not a power of two from 16, or is far longer than a column", block)
		return
	}
	p, depth, width := e.Patch(rule, n, source), levels.Const().Dim(0), levels.Const().Dim(1)
	operands := packed[source]
	if operands == nil {
		blocks := scales.Const().Dim(0)
		zeros := ops.Must(tensor.New(levels.Type.DType, blocks, width))
		if source.Inputs[2] != nil {
			zeros = source.Inputs[2].Const()
		}
		operands = []*graph.Value{
			p.Const(packColumns(levels.Const(), blocks*block)), p.Const(ops.Transposed(scales.Const(), []int{1, 0})), p.Const(packColumns(zeros, blocks)),
		}
	}
	attrs := graph.Attrs{"K": int64(depth), "N": int64(width), "bits": int64(bits), "block_size": int64(block)}
	product := &graph.Node{
		Name: n.Name, Domain: ops.MicrosoftDomain, OpType: "MatMulNBits", Opset: 1, Attrs: attrs, Inputs: slices.Concat(n.Inputs[:1], operands),
	}
	if p.Replace(n.Outputs[0], p.Add(product, 1)[0]).Apply() {
		packed[source] = operands
	}
}

// packColumns returns a row of bytes for each column, with room for length numbers and the low bits
// first. It shifts signed numbers to start from zero.
func packColumns(t *tensor.Tensor, length int) *tensor.Tensor {
	bits, width, numbers := t.DType().Bits(), t.Dim(1), ops.Must(t.Bytes())
	rowBytes, mask, offset := (length*bits+7)/8, byte(1<<bits-1), byte(0)
	if !t.DType().IsUnsigned() {
		offset = 1 << (bits - 1)
	}
	packed := make([]byte, width*rowBytes)
	const band = 64 // of columns, whose rows of bytes stay in the cache
	for first := 0; first < width; first += band {
		for k := range t.Dim(0) {
			at, shift := first*rowBytes+k*bits/8, k*bits%8
			for _, number := range numbers[k*width+first : k*width+min(first+band, width)] {
				packed[at] |= (number + offset) & mask << shift
				at += rowBytes
			}
		}
	}
	return ops.Must(tensor.FromSlice(packed, width, rowBytes))
}
