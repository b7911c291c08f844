package norm

import (
	"cmp"
	"errors"
	"slices"

	"gonum.org/v1/gonum/floats"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/opkit"
	"github.com/kiln/kiln/tensor"
)

func init() {
	def := func(name string, inputs int, rms bool) ops.Def {
		return ops.Def{
			Domain: ops.MicrosoftDomain, Name: name, Since: 1,
			Inputs: ops.Range{Min: 3, Max: inputs}, Outputs: ops.Range{Min: 1, Max: 4},
			Build: func(a *ops.Attrs) graph.Op { return &skipNorm{norm: lastAxisNorm(a, rms)} },
		}
	}
	ops.Register(def("SkipLayerNormalization", 5, false), def("SkipSimplifiedLayerNormalization", 4, true))
}

func lastAxisNorm(a *ops.Attrs, rms bool) LayerNorm {
	return LayerNorm{RMS: rms, Axis: -1, Epsilon: a.Float("epsilon", 1e-12)}
}

// skipNorm normalises input + skip + bias. Its operands are input, skip, gamma, beta (unless RMS)
// and bias; its outputs are the result, the mean, the inverse standard deviation and the sum.
type skipNorm struct {
	ops.AnyRank
	norm LayerNorm
}

func (op *skipNorm) Infer(in []graph.Type) ([]graph.Type, error) {
	x, last := in[0], len(in)-1
	out, err := op.norm.Infer(slices.Concat(in[:1], in[2:last]))
	if err = cmp.Or(ops.SameFloat(in...), err); err == nil && x.Ranked {
		err = cmp.Or(opkit.CheckFits("the skip", in[1].Shape, x.Shape), opkit.CheckFits("the bias", in[last].Shape, x.Shape))
	}
	if err != nil {
		return nil, err
	}
	return ops.Types(out[0], out[1], out[1], x.Bare())
}

func (op *skipNorm) Eval(env *ops.Env, in, out []*tensor.Tensor) error {
	shape, last := in[0].Shape(), len(in)-1
	values := ops.Floats(in[0])
	for _, addend := range []*tensor.Tensor{in[1], in[last]} {
		if addend != nil {
			floats.Add(values, ops.Floats(ops.BroadcastTo(addend, shape)))
		}
	}
	ops.Store(out[3], values)
	sum := ops.Must(tensor.FromSlice(values, shape...))
	return op.norm.Eval(env, append([]*tensor.Tensor{sum}, in[2:last]...), out[:3])
}

// Expand implements ops.Composite.
func (op *skipNorm) Expand(x ops.Expansion, n *graph.Node) ([]*graph.Value, error) {
	if ops.IsRead(n, 1) || ops.IsRead(n, 2) {
		return nil, errors.New("the statistics are outputs")
	}
	in, last := n.Inputs, len(n.Inputs)-1
	sum := x.Sum(in[0], in[last], in[1])
	return []*graph.Value{expandNorm(x, op.norm, sum, in[2:last]...), nil, nil, sum}, nil
}

func expandNorm(x ops.Expansion, norm LayerNorm, v *graph.Value, parameters ...*graph.Value) *graph.Value {
	name := "LayerNormalization"
	if norm.RMS {
		name = "RMSNormalization"
	}
	return x.Op(name, graph.Attrs{"epsilon": float32(norm.Epsilon)}, append([]*graph.Value{v}, parameters...)...)
}
