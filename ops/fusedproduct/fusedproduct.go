// Package fusedproduct has the convolution and matrix products that ONNX Runtime's optimiser writes.
// None of its names is promised.
package fusedproduct

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/activation"
	"github.com/kiln/kiln/ops/linalg"
	"github.com/kiln/kiln/ops/opkit"
	"github.com/kiln/kiln/ops/spatial"
	"github.com/kiln/kiln/tensor"
)

func init() {
	ops.Register(
		ops.Def{Domain: ops.MicrosoftDomain, Name: "FusedConv", Since: 1, Inputs: ops.Range{Min: 2, Max: 4}, Build: buildConv},
		ops.Def{Domain: ops.MicrosoftDomain, Name: "FusedGemm", Since: 1, Inputs: ops.Range{Min: 2, Max: 3}, Build: buildGemm},
		ops.Def{Domain: ops.MicrosoftDomain, Name: "FusedMatMul", Since: 1, Inputs: ops.Range{Min: 2, Max: 2}, Build: buildMatMul},
		ops.Def{Domain: ops.MicrosoftDomain, Name: "TransposeMatMul", Since: 1, Inputs: ops.Range{Min: 2, Max: 2}, Build: buildMatMul},
	)
}

// activated is a kernel of three operands, plus any fourth operand, through an activation.
type activated struct {
	base     ops.Kernel
	function activation.Function
}

func newActivated(a *ops.Attrs, base ops.Kernel) *activated {
	op := &activated{base: base}
	if name := ops.Attr(a, "activation", ""); name != "" {
		op.function = activation.Named(a, name)
	}
	return op
}

func buildConv(a *ops.Attrs) graph.Op {
	op := newActivated(a, spatial.BuildConv(a))
	params := a.Floats("activation_params")
	if copy(op.function.Params, params) != len(op.function.Params) {
		a.Failf("activation_params has %d values, want %d", len(params), len(op.function.Params))
	}
	return op
}

func buildGemm(a *ops.Attrs) graph.Op {
	op := newActivated(a, linalg.BuildGemm(a))
	names := []string{"activation_alpha", "activation_beta"}
	if a.Has("activation_gamma") { // Selu's name for its second parameter
		names[1] = "activation_gamma"
	}
	for i, fallback := range op.function.Params {
		op.function.Params[i] = a.Float(names[i], float32(fallback))
	}
	return op
}

func (op *activated) Infer(in []graph.Type) ([]graph.Type, error) {
	out, err := op.base.Infer(in[:3])
	if err != nil {
		return nil, err
	}
	var c opkit.OperandCheck
	c.Keep(ops.SameFloat(in...))
	for _, addend := range in[3:] {
		c.Shape("Z", addend, out[0].Shape...)
	}
	return c.Types(out...)
}

func (op *activated) Eval(env *ops.Env, in, out []*tensor.Tensor) error {
	if err := op.base.Eval(env, in[:3], out); err != nil {
		return err
	}
	y := ops.Floats(out[0])
	for _, addend := range in[3:] {
		for i, z := range ops.Floats(addend) {
			y[i] += z
		}
	}
	op.function.Apply(y)
	ops.Store(out[0], y)
	return nil
}

// activationOperators names the operator of each activation that has one, and then its attributes.
var activationOperators = [][]string{
	{"Relu"}, {"Tanh"}, {"Sigmoid"}, {"Softsign"}, {"Softplus"}, {"HardSwish"},
	{"LeakyRelu", "alpha"}, {"Elu", "alpha"}, {"ThresholdedRelu", "alpha"},
	{"HardSigmoid", "alpha", "beta"}, {"Selu", "alpha", "gamma"},
}

// Expand implements ops.Composite.
func (op *activated) Expand(x ops.Expansion, n *graph.Node) ([]*graph.Value, error) {
	attrs := maps.Clone(n.Attrs)
	maps.DeleteFunc(attrs, func(name string, _ any) bool { return strings.HasPrefix(name, "activation") })
	y := x.Op(strings.TrimPrefix(n.OpType, "Fused"), attrs, n.Inputs[:3]...)
	y = x.Sum(append([]*graph.Value{y}, n.Inputs[3:]...)...)

	name, _ := n.Attrs["activation"].(string)
	params, dtype := op.function.Params, n.Inputs[0].Type.DType
	switch at := slices.IndexFunc(activationOperators, func(row []string) bool { return strings.EqualFold(row[0], name) }); {
	case at >= 0:
		attrs = graph.Attrs{}
		for i, param := range activationOperators[at][1:] {
			attrs[param] = float32(params[i])
		}
		y = x.Op(activationOperators[at][0], attrs, y)
	case strings.EqualFold(name, "Clip"):
		y = x.Op("Clip", nil, y, x.Number(dtype, params[0]), x.Number(dtype, params[1]))
	case name != "":
		return nil, fmt.Errorf("the activation %s is not an operator", name)
	}
	return []*graph.Value{y}, nil
}

// MultiplyAdds implements ops.Multiplier.
func (op *activated) MultiplyAdds(in, out []graph.Type) float64 {
	return ops.MultiplyAdds(op.base, in[:3], out)
}

// matMul is a scaled MatMul of operands that may be transposed.
type matMul struct {
	alpha             float64
	trans, transBatch [2]bool
}

func buildMatMul(a *ops.Attrs) graph.Op {
	return &matMul{
		alpha:      a.Float("alpha", 1),
		trans:      [2]bool{a.Bool("transA", false), a.Bool("transB", false)},
		transBatch: [2]bool{a.Bool("transBatchA", false), a.Bool("transBatchB", false)},
	}
}

// perm returns the transposition of an operand. With transBatch, its first axis holds the rows.
func (op *matMul) perm(operand, rank int) []int {
	perm := make([]int, rank)
	for i := range perm {
		perm[i] = i
	}
	if rank > 2 && op.transBatch[operand] {
		perm = slices.Insert(perm[1:], rank-2, 0)
	}
	if rank > 1 && op.trans[operand] {
		slices.Reverse(perm[rank-2:])
	}
	return perm
}

func (op *matMul) Infer(in []graph.Type) ([]graph.Type, error) {
	if err := ops.SameFloat(in...); err != nil {
		return nil, err
	}
	factors := make([]graph.Type, 2)
	for i, t := range in {
		factors[i] = graph.TensorOf(t.DType, ops.Permute(t.Shape, op.perm(i, t.Rank())))
	}
	return new(linalg.MatMul).Infer(factors)
}

func (op *matMul) Eval(env *ops.Env, in, out []*tensor.Tensor) error {
	factors := make([]*tensor.Tensor, 2)
	for i, t := range in {
		factors[i] = ops.Must(ops.Must(t.Transpose(op.perm(i, t.Rank())...)).Convert(tensor.Float64))
	}
	y := ops.Floats(ops.Must(ops.EvalFirst(env, new(linalg.MatMul), factors...)))
	for i := range y {
		y[i] *= op.alpha
	}
	ops.Store(out[0], y)
	return nil
}

// Expand implements ops.Composite.
func (op *matMul) Expand(x ops.Expansion, n *graph.Node) ([]*graph.Value, error) {
	factors, dtype := slices.Clone(n.Inputs), n.Inputs[0].Type.DType
	if dtype == tensor.Float16 && op.alpha != 1 {
		return nil, errors.New("the product could overflow float16 before it is scaled")
	}
	for i, v := range factors {
		if perm := op.perm(i, v.Type.Rank()); !slices.IsSorted(perm) {
			factors[i] = x.Transpose(v, perm...)
		}
	}
	return []*graph.Value{x.Op("Mul", nil, x.Op("MatMul", nil, factors...), x.Number(dtype, op.alpha))}, nil
}

// MultiplyAdds implements ops.Multiplier.
func (op *matMul) MultiplyAdds(in, out []graph.Type) float64 {
	a := ops.Permute(in[0].Shape, op.perm(0, in[0].Rank()))
	return opkit.Count(out[0].Shape) * opkit.Count(a[len(a)-1:])
}
