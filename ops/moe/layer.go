package moe

import (
	"cmp"
	"slices"

	"gonum.org/v1/gonum/floats"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/blockquant"
	"github.com/kiln/kiln/ops/opkit"
	"github.com/kiln/kiln/tensor"
)

// e2m1 is the numbers of MXFP4 and NVFP4.
var e2m1 = blockquant.Table{0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6}

// Format says how weights are quantised. The zero Format is for floats.
type Format struct {
	Bits   int
	Block  int               // 0 if a whole row shares a scale
	Table  *blockquant.Table // nil for integers
	Rounds bool              // activations are rounded to int8, as by MatMulNBits
}

func buildFormats(a *ops.Attrs) (formats [2]Format) {
	kind, layout := a.Choice("quant_type", "int", "fp4", "nvfp4"), a.Int("weights_prepacked", -1)
	bits, block, level := a.Int("expert_weight_bits", 4), a.Int("block_size", 0), a.Int("accuracy_level", 0)
	a.Ignore("fc3_expert_weight_bits") // it goes with a refused operand
	if block != 0 && (block < 16 || block > 1<<24 || block&(block-1) != 0) {
		a.Failf("block_size is %d, want a power of two from 16 to 2^24", block)
	}
	for i, name := range layerNames {
		f := Format{Bits: a.Int(name+"_expert_weight_bits", bits), Block: block}
		switch {
		case kind != "int":
			f.Table, f.Block = &e2m1, map[string]int{"fp4": 32, "nvfp4": 16}[kind]
			if f.Bits != 4 || cmp.Or(block, f.Block) != f.Block || layout != 1 {
				a.Failf("quant_type %q needs 4 bits, blocks of %d, and rows in order, which is weights_prepacked=1", kind, f.Block)
			}
		case !slices.Contains([]int{2, 3, 4, 8}, f.Bits):
			a.Failf("%s has weights of %d bits, want 2, 3, 4 or 8", name, f.Bits)
		case layout != -1 && layout != 0:
			a.Failf("the weights are prepacked for ONNX Runtime's CUDA kernels; export the model with weights_prepacked=0")
		default:
			f.Rounds = level == 4 && block > 0 && f.Bits >= 4
		}
		formats[i] = f
	}
	return formats
}

// Layer is one of the two products of every expert.
type Layer struct {
	Format
	// The positions of its operands, for Operand. Factors has a scale for the whole of each expert.
	Weights, Scales, Bias, Zeros, Factors int
}

func (l Layer) checkTypes(c *opkit.OperandCheck, name string, in []graph.Type) {
	weights, scales, zeros, factors := in[l.Weights], Operand(in, l.Scales), Operand(in, l.Zeros), Operand(in, l.Factors)
	c.That(weights.Present() && weights.Rank() == 3, "%s_experts_weights must be given, with rank 3", name)
	c.Keep(ops.SameFloat(in[Tokens], in[l.Bias]))
	if l.Bits == 0 {
		c.Keep(ops.SameFloat(in[Tokens], weights))
		return
	}
	c.That(weights.DType == tensor.Uint8, "%s_experts_weights must hold uint8", name)
	c.That(scales.DType.IsFloat(), "%s_scales must be given, and hold floats", name)
	c.That(!zeros.Present() || zeros.DType == tensor.Uint8 && l.Table == nil, "%s_zero_points must hold uint8, and go with integer weights", name)
	c.That(factors.DType.IsFloat() == (l.Table != nil) && factors.Present() == (l.Table != nil),
		"%s_global_scale must hold floats, and be given exactly for FP4 weights", name)
}

func (l Layer) bytes(numbers int) int { return (numbers*l.Bits + 7) / 8 }

func (l Layer) checkShapes(c *opkit.OperandCheck, name string, in []graph.Type, experts, n, k int) {
	shape := func(operand string, at int, dims ...int) {
		c.Shape(name+operand, Operand(in, at), graph.KnownShape(append([]int{experts}, dims...)...)...)
	}
	row, column := k, n
	if l.Bits > 0 {
		row, column = l.bytes(k), l.bytes(n)
		c.That(k*l.Bits%8 == 0 && k%max(l.Block, 1) == 0, "%s has rows of %d weights, which are not whole bytes and blocks", name, k)
	}
	// Older files declare [experts, K, N] for the same elements in the same order.
	if in[l.Weights].Shape.Differs(graph.KnownShape(experts, k, column)) || k*column != n*row {
		shape("_experts_weights", l.Weights, n, row)
	}
	shape("_experts_bias", l.Bias, n)
	shape("_global_scale", l.Factors)
	if l.Block == 0 {
		shape("_scales", l.Scales, n)
		shape("_zero_points", l.Zeros, l.bytes(n))
	} else {
		shape("_scales", l.Scales, n, k/l.Block)
		shape("_zero_points", l.Zeros, n, l.bytes(k/l.Block))
	}
}

// Matrix is one expert's part of a Layer, N rows of K weights.
type Matrix struct {
	Format
	N, K          int
	Levels        []byte    // the rows, packed with the low bits first
	Scales, Zeros []float32 // for each block of each row; Zeros is nil with a Table

	floats, bias *tensor.Tensor
}

// Of returns an expert's matrix, from operands that the shape rule accepted.
func (l Layer) Of(in []*tensor.Tensor, expert, n, k int) Matrix {
	part := func(at int) *tensor.Tensor {
		t := Operand(in, at)
		if t == nil {
			return nil
		}
		size := t.Len() / t.Dim(0)
		return ops.View{Offset: expert * size}.Of(t, []int{size})
	}
	m := Matrix{Format: l.Format, N: n, K: k, bias: part(l.Bias)}
	if l.Bits == 0 {
		m.floats = part(l.Weights)
		return m
	}
	m.Block, m.Levels = cmp.Or(l.Block, k), ops.Must(part(l.Weights).Bytes())
	scales := ops.Floats(part(l.Scales))
	if l.Table != nil {
		floats.Scale(ops.Floats(part(l.Factors))[0], scales)
	} else {
		m.Zeros = l.zeroPoints(part(l.Zeros), len(scales), k)
	}
	for _, scale := range scales {
		m.Scales = append(m.Scales, float32(scale))
	}
	return m
}

func (l Layer) zeroPoints(t *tensor.Tensor, count, k int) []float32 {
	zeros := slices.Repeat([]float32{float32(int(1) << (l.Bits - 1))}, count)
	if t == nil {
		return zeros
	}
	packed, run := ops.Must(t.Bytes()), count // each run of zero points starts a new byte
	if l.Block > 0 {
		run = k / l.Block
	}
	for i := range zeros {
		zeros[i] = float32(field(packed[i/run*l.bytes(run):], i%run, l.Bits))
	}
	return zeros
}

// field is blockquant.Field for any width, so a number may lie in two bytes.
func field(packed []byte, i, bits int) byte {
	at, shift := i*bits/8, i*bits%8
	word := uint(packed[at])
	if shift+bits > 8 {
		word |= uint(packed[at+1]) << 8
	}
	return byte(word >> shift & (1<<bits - 1))
}

// Level returns the quantised weight at a place.
func (m Matrix) Level(n, k int) byte { return field(m.Levels, n*m.K+k, m.Bits) }

func (m Matrix) row(n int) []float64 {
	if m.floats != nil {
		return ops.Floats(ops.View{Offset: n * m.K}.Of(m.floats, []int{m.K}))
	}
	row := make([]float64, m.K)
	for k := range row {
		block := (n*m.K + k) / m.Block
		if m.Table != nil {
			row[k] = float64(m.Table[m.Level(n, k)])
		} else {
			row[k] = float64(m.Level(n, k)) - float64(m.Zeros[block])
		}
		row[k] *= float64(m.Scales[block])
	}
	return row
}

// apply multiplies rows of K values, which it may change, and adds the bias.
func (m Matrix) apply(env *ops.Env, x []float64) []float64 {
	for at := 0; m.Rounds && at < len(x); at += m.Block {
		blockquant.RoundToInt8(x[at:][:m.Block])
	}
	rows := len(x) / m.K
	y := make([]float64, rows*m.N)
	if m.bias != nil {
		y = slices.Repeat(ops.Floats(m.bias), rows)
	}
	for n := range m.N {
		env.Poll()
		weights := m.row(n)
		for i := range rows {
			y[i*m.N+n] += floats.Dot(x[i*m.K:][:m.K], weights)
		}
	}
	return y
}
