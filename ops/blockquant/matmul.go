// Package blockquant has ONNX Runtime's operators on weights that are quantised in blocks.
// None of its names is promised.
package blockquant

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"gonum.org/v1/gonum/floats"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/opkit"
	"github.com/kiln/kiln/tensor"
)

func init() {
	ops.Register(ops.Def{Domain: ops.MicrosoftDomain, Name: "MatMulNBits", Since: 1, Inputs: ops.Range{Min: 3, Max: 6}, Build: buildMatMul})
}

// The operands of MatMul.
const (
	Activations = iota
	Weights
	Scales
	ZeroPoints
	Groups // the block of each position along K
	Bias
)

// MatMul is MatMulNBits: activations [..., K] times the transpose of quantised weights [N, K].
type MatMul struct {
	K, N, Bits, Block int

	allowsInt8 bool
}

func buildMatMul(a *ops.Attrs) graph.Op {
	a.Require("K", "N", "block_size")
	level := a.Int("accuracy_level", 0)
	op := &MatMul{K: a.Int("K", 0), N: a.Int("N", 0), Bits: a.Int("bits", 4), Block: a.Int("block_size", 0), allowsInt8: level == 4}
	checkBits(a, op.Bits)
	checkBlock(a, op.Block)
	if min(op.K, op.N) < 1 || max(op.K, op.N) > math.MaxInt32 {
		a.Failf("K and N must be positive and fit 32 bits, got %d and %d", op.K, op.N)
	}
	if level < 0 || level > 4 {
		a.Failf("accuracy_level is %d, want 0 to 4", level)
	}
	if a.Int("weight_prepacked", 0) != 0 {
		a.Failf("the weights are prepacked for ONNX Runtime's CUDA kernels; export the model with weight_prepacked=0")
	}
	return op
}

func checkBits(a *ops.Attrs, bits int) {
	if bits != 2 && bits != 4 && bits != 8 {
		a.Failf("bits is %d, want 2, 4 or 8", bits)
	}
}

func checkBlock(a *ops.Attrs, block int) {
	if block < 16 || block > 1<<24 || block&(block-1) != 0 {
		a.Failf("block_size is %d, want a power of two from 16 to 2^24", block)
	}
}

// Blocks returns how many blocks the weights of one output have.
func (op *MatMul) Blocks() int { return ceilDiv(op.K, op.Block) }

// RoundsActivations reports whether the activations are rounded to int8, in blocks like the
// weights'. As in ONNX Runtime, that takes accuracy_level 4, whole zero points and no g_idx.
func (op *MatMul) RoundsActivations(in []graph.Type) bool {
	return op.allowsInt8 && !in[Groups].Present() && !in[ZeroPoints].DType.IsFloat()
}

// SharesScale returns the length of a row of activations, beyond which no scale is shared, or 0 if
// they are not rounded.
func (op *MatMul) SharesScale(in []graph.Type) int {
	if !op.RoundsActivations(in) {
		return 0
	}
	return op.K
}

// Infer implements graph.Op. Exporters flatten the quantised operands in several ways, so only
// their sizes are checked.
func (op *MatMul) Infer(in []graph.Type) ([]graph.Type, error) {
	var check opkit.OperandCheck
	x, zero := in[Activations], in[ZeroPoints]
	if x.Rank() == 0 {
		return nil, errors.New("the activations must have rank 1 or more")
	}
	last := x.Rank() - 1
	check.Keep(ops.SameFloat(x, in[Scales], in[Bias]))
	check.That(!x.Shape[last].Differs(graph.Known(op.K)), "A has %s columns, but K is %d", x.Shape[last], op.K)
	check.That(in[Weights].DType == tensor.Uint8, "B must hold uint8")
	check.Shape("bias", in[Bias], graph.Known(op.N))
	check.Integer("g_idx", in[Groups])
	if !slices.ContainsFunc(in[Weights].Shape, mayBeZero) { // empty weights stand for a product of zeros
		checkSize(&check, "B", in[Weights], op.N*op.Blocks()*(op.Block*op.Bits/8))
		checkSize(&check, "scales", in[Scales], op.N*op.Blocks())
		checkSize(&check, "g_idx", in[Groups], op.K, op.Blocks()*op.Block)
		if zero.DType == tensor.Uint8 {
			checkSize(&check, "zero_points", zero, op.N*ceilDiv(op.Blocks()*op.Bits, 8))
		} else {
			check.That(!zero.Present() || zero.DType.IsFloat(), "zero_points must hold uint8 or floats")
			checkSize(&check, "zero_points", zero, op.N*op.Blocks())
		}
	}
	return check.Types(graph.TensorOf(x.DType, append(slices.Clone(x.Shape[:last]), graph.Known(op.N))))
}

func mayBeZero(d graph.Dim) bool { return !d.Differs(graph.Known(0)) }

func checkSize(check *opkit.OperandCheck, name string, t graph.Type, sizes ...int) {
	if dims, known := t.Shape.Ints(); known && t.Present() {
		check.That(slices.Contains(sizes, ops.Product(dims)), "%s has shape %s, want %d elements", name, t.Shape, sizes[0])
	}
}

// ZeroPointsOf returns the zero point of every block, [N, Blocks], given that operand or nil.
func (op *MatMul) ZeroPointsOf(t *tensor.Tensor) []float32 {
	blocks := op.Blocks()
	if t == nil {
		return slices.Repeat([]float32{float32(int(1) << (op.Bits - 1))}, op.N*blocks)
	}
	if t.DType().IsFloat() {
		return ops.Must(tensor.Data[float32](ops.Must(t.Convert(tensor.Float32))))
	}
	packed, zeros := ops.Must(t.Bytes()), make([]float32, op.N*blocks)
	for i := range zeros {
		zeros[i] = float32(Field(packed[i/blocks*(len(packed)/op.N):], i%blocks, op.Bits))
	}
	return zeros
}

// Field returns the number at a position among those of a width, packed with the low bits first.
func Field(packed []byte, i, bits int) byte {
	return packed[i*bits>>3] >> (i * bits & 7) & byte(1<<bits-1)
}

// Eval implements ops.Kernel.
func (op *MatMul) Eval(env *ops.Env, in, out []*tensor.Tensor) error {
	y := make([]float64, out[0].Len())
	if bias := ops.Floats(in[Bias]); bias != nil {
		y = slices.Repeat(bias, len(y)/op.N)
	}
	if in[Weights].Len() > 0 {
		if err := op.addProduct(env, y, in); err != nil {
			return err
		}
	}
	ops.Store(out[0], y)
	return nil
}

func (op *MatMul) addProduct(env *ops.Env, y []float64, in []*tensor.Tensor) error {
	blocks, groups := op.Blocks(), ops.Ints(in[Groups])
	if groups == nil {
		for k := range op.K {
			groups = append(groups, int64(k/op.Block))
		}
	}
	for k, group := range groups[:op.K] {
		if group < 0 || group >= int64(blocks) {
			return fmt.Errorf("g_idx[%d] is %d, but there are %d blocks", k, group, blocks)
		}
	}
	x := ops.Floats(in[Activations])
	if op.RoundsActivations(ops.TypesOfTensors(in)) {
		for row := range slices.Chunk(x, op.K) {
			for block := range slices.Chunk(row, op.Block) {
				RoundToInt8(block)
			}
		}
	}
	packed, scales, zeros := ops.Must(in[Weights].Bytes()), ops.Floats(in[Scales]), op.ZeroPointsOf(in[ZeroPoints])
	weights := make([]float64, op.K)
	for n := range op.N {
		env.Poll()
		levels := packed[n*(len(packed)/op.N):]
		for k := range weights {
			block := n*blocks + int(groups[k])
			weights[k] = (float64(Field(levels, k, op.Bits)) - float64(zeros[block])) * scales[block]
		}
		for m := range len(x) / op.K {
			y[m*op.N+n] += floats.Dot(x[m*op.K:][:op.K], weights)
		}
	}
	return nil
}

// MultiplyAdds implements ops.Multiplier.
func (op *MatMul) MultiplyAdds(_, out []graph.Type) float64 {
	return opkit.Count(out[0].Shape) * float64(op.K)
}

// TakesEpilogue implements ops.EpilogueTaker.
func (*MatMul) TakesEpilogue() {}

// leastPeak bounds the largest magnitude of a block of activations from below, so that 127 over it is finite.
const leastPeak = 0x1p-100

// RoundToInt8 moves each value to the nearest of 255 even steps that span the block. It chooses the
// step in float32, so that tuned kernels can choose the same one.
func RoundToInt8[T float32 | float64](block []T) {
	peak := float32(leastPeak)
	for _, v := range block {
		peak = max(peak, float32(math.Abs(float64(v))))
	}
	for i, v := range block {
		block[i] = T(math.RoundToEven(float64(float32(v)*(127/peak)))) * T(peak/127)
	}
}

func ceilDiv(a, b int) int { return (a + b - 1) / b }
