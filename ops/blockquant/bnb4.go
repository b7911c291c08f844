package blockquant

import (
	"errors"
	"math"
	"slices"

	"gonum.org/v1/gonum/floats"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/opkit"
	"github.com/kiln/kiln/tensor"
)

func init() {
	ops.Register(ops.Def{Domain: ops.MicrosoftDomain, Name: "MatMulBnb4", Since: 1, Inputs: ops.Range{Min: 3, Max: 3}, Build: buildBnb4})
}

// Table is the number that each code of 4 bits stands for.
type Table = [16]float32

// bnb4Tables are bitsandbytes' FP4 and NF4, by quant_type.
var bnb4Tables = [...]Table{
	{0, 1. / 192, 2. / 3, 1, 1. / 3, 1. / 2, 1. / 6, 1. / 4, 0, -1. / 192, -2. / 3, -1, -1. / 3, -1. / 2, -1. / 6, -1. / 4},
	{
		-1, -0.6961928, -0.52507305, -0.3949175, -0.28444138, -0.18477343, -0.091050036, 0,
		0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1,
	},
}

// Bnb4 is MatMulBnb4: activations [..., K] times weights that are codes into a table. Its operands
// are Activations, Weights and Scales. The blocks run on from one stored row into the next.
type Bnb4 struct {
	K, N, Block int  // K is the length of the sums: the node's attribute N, if transB is 0
	Transposed  bool // the weights are stored as [N, K]
	Table       *Table
}

func buildBnb4(a *ops.Attrs) graph.Op {
	a.Require("K", "N", "block_size", "quant_type")
	a.Ignore("training_mode") // it only keeps ONNX Runtime from fusing the dequantisation
	op := &Bnb4{K: a.Int("K", 0), N: a.Int("N", 0), Block: a.Int("block_size", 0), Transposed: a.Bool("transB", true)}
	checkBlock(a, op.Block)
	if min(op.K, op.N) < 1 || max(op.K, op.N) > math.MaxInt32 {
		a.Failf("K and N must be positive and fit 32 bits, got %d and %d", op.K, op.N)
	}
	if kind := a.Int("quant_type", 0); kind == 0 || kind == 1 {
		op.Table = &bnb4Tables[kind]
	} else {
		a.Failf("quant_type is %d, want 0 for FP4 or 1 for NF4", kind)
	}
	if !op.Transposed {
		op.K, op.N = op.N, op.K
	}
	return op
}

// Infer implements graph.Op.
func (op *Bnb4) Infer(in []graph.Type) ([]graph.Type, error) {
	var check opkit.OperandCheck
	x, last := in[Activations], in[Activations].Rank()-1
	if last < 0 {
		return nil, errors.New("the activations must have rank 1 or more")
	}
	check.Keep(ops.SameFloat(x, in[Scales]))
	check.That(!x.Shape[last].Differs(graph.Known(op.K)), "A has %s columns, but the weights take %d", x.Shape[last], op.K)
	check.That(in[Weights].DType == tensor.Uint8, "B must hold uint8")
	checkSize(&check, "B", in[Weights], ceilDiv(op.N*op.K, 2))
	checkSize(&check, "absmax", in[Scales], ceilDiv(op.N*op.K, op.Block))
	return check.Types(graph.TensorOf(x.DType, append(slices.Clone(x.Shape[:last]), graph.Known(op.N))))
}

// Strides returns how many codes lie between neighbours along K, and along N.
func (op *Bnb4) Strides() (k, n int) {
	if op.Transposed {
		return 1, op.K
	}
	return op.N, 1
}

// Bnb4Code returns the code at a position. The first of each two is in the high bits.
func Bnb4Code(packed []byte, i int) byte { return Field(packed, i^1, 4) }

// Eval implements ops.Kernel.
func (op *Bnb4) Eval(env *ops.Env, in, out []*tensor.Tensor) error {
	x, packed, scales := ops.Floats(in[Activations]), ops.Must(in[Weights].Bytes()), ops.Floats(in[Scales])
	y, weights := make([]float64, out[0].Len()), make([]float64, op.K)
	kStride, nStride := op.Strides()
	for n := range op.N {
		env.Poll()
		for k := range weights {
			at := k*kStride + n*nStride
			weights[k] = float64(op.Table[Bnb4Code(packed, at)]) * scales[at/op.Block]
		}
		for m := range len(x) / op.K {
			y[m*op.N+n] = floats.Dot(x[m*op.K:][:op.K], weights)
		}
	}
	ops.Store(out[0], y)
	return nil
}

// MultiplyAdds implements ops.Multiplier.
func (op *Bnb4) MultiplyAdds(_, out []graph.Type) float64 {
	return opkit.Count(out[0].Shape) * float64(op.K)
}

// TakesEpilogue implements ops.EpilogueTaker.
func (*Bnb4) TakesEpilogue() {}
