package attention

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/opkit"
	"github.com/kiln/kiln/tensor"
)

func init() {
	ops.Register(ops.Def{Domain: "ai.onnx.preview", Name: "FlexAttention", Since: 1, Inputs: ops.Range{Min: 3, Max: 3},
		Build: func(a *ops.Attrs) graph.Op {
			return &flex{
				scale: a.Float("scale", 0), precision: softmaxPrecision(a),
				scoreMod: modifier(a, "score_mod"), probMod: modifier(a, "prob_mod"),
			}
		}})
}

// flex is attention whose scores and probabilities may each pass through a subgraph.
type flex struct {
	ops.AnyRank
	scale             float64
	precision         tensor.DType
	scoreMod, probMod *graph.Graph
}

func modifier(a *ops.Attrs, name string) *graph.Graph {
	g := ops.Attr[*graph.Graph](a, name, nil)
	if g != nil && (len(g.Inputs) != 1 || len(g.Outputs) != 1) {
		a.Failf("%s must have one input and one output", name)
	}
	return g
}

// types returns the types of the result and of the scores.
func (op *flex) types(in []graph.Type) (y, scores graph.Type, err error) {
	if slices.ContainsFunc(in, func(t graph.Type) bool { return t.Kind == graph.Opaque }) {
		return graph.Type{Kind: graph.Opaque}, graph.Type{Kind: graph.Opaque}, nil
	}
	var c opkit.OperandCheck
	c.Keep(ops.SameFloat(in...))
	shapes := make([]graph.Shape, len(in))
	for i, t := range in {
		if shapes[i] = graph.UnknownShape(4); t.Ranked {
			shapes[i] = c.Dims("each operand", t, 4)
		}
	}
	q, k, precision := shapes[0], shapes[1], tensor.Float32
	if in[0].DType == tensor.Float64 {
		precision = tensor.Float64
	}
	y = graph.TensorOf(in[0].DType, checkHeads(&c, q, k, shapes[2]))
	return y, graph.TensorOf(cmp.Or(op.precision, precision), graph.Shape{q[0], q[1], q[2], k[2]}), c.Err()
}

func (op *flex) Infer(in []graph.Type) ([]graph.Type, error) {
	y, scores, err := op.types(in)
	if err != nil {
		return nil, err
	}
	for _, g := range []*graph.Graph{op.scoreMod, op.probMod} {
		if g != nil {
			g.Inputs[0].Value.Type = scores
			_ = ops.InferGraph(g) // an error counts when the subgraph runs
		}
	}
	return ops.Types(y)
}

func (op *flex) Compute(env *ops.Env, in []tensor.Value) ([]tensor.Value, error) {
	operands := make([]*tensor.Tensor, len(in))
	for i, v := range in {
		var ok bool
		if operands[i], ok = v.(*tensor.Tensor); !ok {
			return nil, errors.New("the operands must be tensors")
		}
	}
	y, scores, err := op.types(ops.TypesOfTensors(operands))
	if err != nil {
		return nil, err
	}
	s := score(env, load(operands[0], 0), load(operands[1], 0), op.scale)
	if err := s.modify(env, op.scoreMod, scores.DType); err != nil {
		return nil, err
	}
	s.softmax(nil)
	if err := s.modify(env, op.probMod, scores.DType); err != nil {
		return nil, err
	}
	result := s.times(env, load(operands[2], 0))
	return []tensor.Value{ops.Make(y.DType, result.data, result.shape()...)}, nil
}

// modify passes x through a subgraph, if there is one.
func (x heads) modify(env *ops.Env, g *graph.Graph, dtype tensor.DType) error {
	if g == nil {
		return nil
	}
	before := ops.Make(dtype, x.data, x.shape()...)
	out, err := env.Graphs.RunGraph(g, 0, []tensor.Value{before})
	if err != nil {
		return err
	}
	after, ok := out[0].(*tensor.Tensor)
	if !ok || after.DType() != dtype || !slices.Equal(after.Shape(), x.shape()) {
		return fmt.Errorf("subgraph %q returned %v for %v", g.Name, out[0], before)
	}
	copy(x.data, ops.Floats(after))
	return nil
}
