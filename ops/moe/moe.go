// Package moe has ONNX Runtime's mixtures of experts, MoE and QMoE.
// None of its names is promised.
package moe

import (
	"math"

	"gonum.org/v1/gonum/floats"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/opkit"
	"github.com/kiln/kiln/tensor"
)

func init() {
	ops.Register(
		ops.Def{Domain: ops.MicrosoftDomain, Name: "MoE", Since: 1, Inputs: ops.Range{Min: 3, Max: 8}, Build: buildPlain},
		ops.Def{Domain: ops.MicrosoftDomain, Name: "QMoE", Since: 1, Inputs: ops.Range{Min: 3, Max: 21}, Build: buildQuantized},
	)
}

// The operands that both operators have in the same place.
const (
	Tokens = iota
	Logits
)

// Activation is the function between an expert's layers, as the attribute names it.
type Activation string

// The activations.
const (
	ReLU     Activation = "relu"
	GELU     Activation = "gelu" // its tanh form
	SiLU     Activation = "silu"
	Identity Activation = "identity"
	SwiGLU   Activation = "swiglu" // on neighbouring pairs of a gate and a value
)

// The tanh form of GELU is x·sigmoid(GELULinear·x + GELUCubic·x³).
const (
	GELULinear = 2 * math.Sqrt2 / math.SqrtPi
	GELUCubic  = GELULinear * 0.044715
)

// Mixture sends each token through the two layers of its best experts, and adds their results by shares.
type Mixture struct {
	TopK               int
	Activation         Activation
	Alpha, Beta, Limit float64 // of SwiGLU
	Layers             [2]Layer
	Shares             int // the operand that replaces the softmax, or absent

	normalize                    bool
	thirdLayer, activationScales []int // refused operands
}

func buildMixture(a *ops.Attrs) *Mixture {
	op := &Mixture{
		TopK: a.Int("k", 1), Activation: Activation(a.Choice("activation_type", string(ReLU), string(GELU), string(SiLU), string(Identity), string(SwiGLU))),
		Alpha: a.Float("activation_alpha", 1), Beta: a.Float("activation_beta", 0), Limit: a.Float("swiglu_limit", float32(math.Inf(1))),
		normalize: a.Bool("normalize_routing_weights", false), Shares: absent,
	}
	if op.TopK < 1 {
		a.Failf("k is %d, want at least 1", op.TopK)
	}
	if fusion := a.Int("swiglu_fusion", 0); op.Activation == SwiGLU && fusion != 1 {
		a.Failf("swiglu_fusion is %d, but only the interleaved form, 1, is supported", fusion)
	}
	if !(op.Limit >= 0) {
		a.Failf("swiglu_limit is %v, want 0 or more", op.Limit)
	}
	a.Only("use_sparse_mixer", 0)
	a.Only("swiglu_limit_after_activation", 0)
	return op
}

func buildPlain(a *ops.Attrs) graph.Op {
	op := buildMixture(a)
	for i := range op.Layers {
		op.Layers[i] = Layer{Weights: 2 + 2*i, Bias: 3 + 2*i, Scales: absent, Zeros: absent, Factors: absent}
	}
	op.thirdLayer = []int{6, 7}
	return op
}

func buildQuantized(a *ops.Attrs) graph.Op {
	op := buildMixture(a)
	for i, format := range buildFormats(a) {
		op.Layers[i] = Layer{Format: format, Weights: 2 + 3*i, Scales: 3 + 3*i, Bias: 4 + 3*i, Zeros: 11 + i, Factors: 15 + i}
	}
	op.Shares, op.thirdLayer, op.activationScales = 14, []int{8, 9, 10, 13}, []int{17, 18, 19, 20}
	return op
}

// absent is the position of an operand that an operator does not have.
const absent = -1

// Operand returns the operand at a position in a Mixture or a Layer, or the zero value if the operator has none.
func Operand[T any](in []T, at int) (operand T) {
	if at == absent {
		return operand
	}
	return in[at]
}

// Sizes is the shape of each layer's weights.
type Sizes [2]struct{ Experts, N, K int }

// SizesFor works the sizes out from the width of a token, and reports whether it could.
func (op *Mixture) SizesFor(in []graph.Type, hidden int) (sizes Sizes, known bool) {
	second := op.Layers[1]
	shape, known := in[second.Weights].Shape.Ints()
	if !known || len(shape) != 3 || hidden == 0 {
		return sizes, false
	}
	inner := shape[1] * shape[2] / hidden
	if second.Bits > 0 {
		inner = shape[1] * shape[2] * 8 / (hidden * second.Bits)
	}
	sizes[0].Experts, sizes[0].N, sizes[0].K = shape[0], inner, hidden
	sizes[1].Experts, sizes[1].N, sizes[1].K = shape[0], hidden, inner
	if op.Activation == SwiGLU {
		sizes[0].N *= 2
	}
	return sizes, true
}

// Infer implements graph.Op.
func (op *Mixture) Infer(in []graph.Type) ([]graph.Type, error) {
	var c opkit.OperandCheck
	x, shares := in[Tokens], Operand(in, op.Shares)
	c.That(x.Rank() == 2 || x.Rank() == 3, "the input must have rank 2 or 3")
	c.Keep(ops.SameFloat(x, in[Logits], shares))
	for _, at := range op.thirdLayer {
		c.That(!in[at].Present(), "a third layer, fc3, is not supported")
	}
	for _, at := range op.activationScales {
		c.That(!in[at].Present(), "scales for the activations are not supported")
	}
	for i, layer := range op.Layers {
		layer.checkTypes(&c, layerNames[i], in)
	}
	if c.Err() != nil {
		return nil, c.Err()
	}
	last, experts := x.Rank()-1, in[op.Layers[1].Weights].Shape[0]
	c.Shape("router_probs", in[Logits], x.Shape[:last].Size(), experts)
	c.Shape("router_weights", shares, x.Shape[:last].Size(), experts)
	count, known := experts.Int()
	c.That(!known || op.TopK <= count, "k is %d, but there are %d experts", op.TopK, count)
	c.That(!x.Shape[last].Is(0), "the tokens are empty")
	hidden, _ := x.Shape[last].Int()
	if sizes, known := op.SizesFor(in, hidden); known {
		c.That(sizes[1].K > 0, "fc2_experts_weights has too few elements for tokens of %d", hidden)
		for i, layer := range op.Layers {
			layer.checkShapes(&c, layerNames[i], in, count, sizes[i].N, sizes[i].K)
		}
	}
	return c.Types(x.Bare())
}

var layerNames = [2]string{"fc1", "fc2"}

func sigmoid(x float64) float64 { return 1 / (1 + math.Exp(-x)) }

// activate returns the inputs of the second layer, in the memory of the results of the first.
func (op *Mixture) activate(values []float64) []float64 {
	if op.Activation == SwiGLU {
		for i := range len(values) / 2 {
			gate, value := min(values[2*i], op.Limit), min(max(values[2*i+1], -op.Limit), op.Limit)
			values[i] = gate * sigmoid(op.Alpha*gate) * (value + op.Beta)
		}
		return values[:len(values)/2]
	}
	for i, x := range values {
		switch op.Activation {
		case ReLU:
			values[i] = max(x, 0)
		case GELU:
			values[i] = x * sigmoid(x*(GELULinear+GELUCubic*x*x))
		case SiLU:
			values[i] = x * sigmoid(x)
		}
	}
	return values
}

// Eval implements ops.Kernel. It converts only the weights of the experts that are chosen.
func (op *Mixture) Eval(env *ops.Env, in, out []*tensor.Tensor) error {
	hidden, x := in[Tokens].Dim(in[Tokens].Rank()-1), ops.Floats(in[Tokens])
	sizes, _ := op.SizesFor(ops.TypesOfTensors(in), hidden)
	routes := NewRoutes[float64](op, len(x)/hidden, sizes[0].Experts)
	routes.Choose(ops.Floats(in[Logits]), ops.Floats(Operand(in, op.Shares)))
	y := make([]float64, len(x))
	for expert := range sizes[0].Experts {
		visits := routes.Of(expert)
		if len(visits) == 0 {
			continue
		}
		env.Need(8, len(visits), sizes[0].N+2*hidden)
		var rows []float64
		for _, visit := range visits {
			rows = append(rows, x[visit.Token*hidden:][:hidden]...)
		}
		rows = op.activate(op.Layers[0].Of(in, expert, sizes[0].N, hidden).apply(env, rows))
		rows = op.Layers[1].Of(in, expert, hidden, sizes[1].K).apply(env, rows)
		for i, visit := range visits {
			floats.AddScaled(y[visit.Token*hidden:][:hidden], visit.Share, rows[i*hidden:][:hidden])
		}
	}
	ops.Store(out[0], y)
	return nil
}

// MultiplyAdds implements ops.Multiplier. Only the chosen experts count.
func (op *Mixture) MultiplyAdds(in, _ []graph.Type) float64 {
	x := opkit.KnownDims(in[Tokens])
	sizes, _ := op.SizesFor(in, x[len(x)-1])
	each := float64(sizes[0].N)*float64(sizes[0].K) + float64(sizes[1].N)*float64(sizes[1].K)
	return float64(ops.Product(x[:len(x)-1])) * float64(op.TopK) * each
}
