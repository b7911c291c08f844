// Package forerunner has the operators that com.microsoft had before ONNX made them standard.
// Each is its successor, with at most its operands or results rearranged.
// None of its names is promised.
package forerunner

import (
	"errors"
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/constants"
	"github.com/kiln/kiln/ops/opkit"
	_ "github.com/kiln/kiln/ops/ordering" // for Unique
	"github.com/kiln/kiln/ops/rearrange"
	_ "github.com/kiln/kiln/ops/spatial" // for GridSample
	"github.com/kiln/kiln/tensor"
)

func init() {
	one, two := ops.Range{Min: 1, Max: 1}, ops.Range{Min: 2, Max: 2}
	optionalThird := ops.Range{Min: 2, Max: 3}
	unique := define("Unique", one, func(*ops.Attrs) graph.Op {
		return &firstSeen{standard: successor("Unique", 11, "sorted", 0).(ops.Dynamic)}
	})
	unique.Outputs = ops.Range{Min: 1, Max: 3}
	ops.Register(
		renamed("Trilu", "Trilu", 14), renamed("GridSample", "GridSample", 16),
		renamed("GatherND", "GatherND", 11), renamed("ExpandDims", "Unsqueeze", 13), unique,
		define("Range", optionalThird, func(*ops.Attrs) graph.Op { return &steps{} }),
		define("Pad", optionalThird, func(a *ops.Attrs) graph.Op {
			mode := a.Choice("mode", "constant", "reflect", "edge")
			return &pad{Pad: rearrange.Pad{Mode: rearrange.PadMode(mode)}}
		}),
		define("MatMulInteger16", two, func(*ops.Attrs) graph.Op { return &opkit.Recipe{Steps: multiplyShorts} }),
	)
}

func define(name string, inputs ops.Range, build func(*ops.Attrs) graph.Op) ops.Def {
	return ops.Def{Domain: ops.MicrosoftDomain, Name: name, Since: 1, Inputs: inputs, Build: build}
}

// renamed defines an operator that is the same as a standard one.
func renamed(name, standard string, opset int) ops.Def {
	def, _ := ops.Lookup("", standard, opset)
	return define(name, def.Inputs, def.Build)
}

// successor builds a standard operator of one operand and one attribute.
func successor(name string, opset int, attribute string, value int64) graph.Op {
	n := &graph.Node{OpType: name, Opset: opset, Attrs: graph.Attrs{attribute: value}, Inputs: []*graph.Value{{}}, Outputs: []*graph.Value{{}}}
	ops.Must0(ops.Resolve(n))
	return n.Op
}

// firstSeen is Unique of a list, unsorted and without the positions of the first occurrences.
type firstSeen struct {
	ops.AnyRank
	standard ops.Dynamic
}

func (op *firstSeen) Infer(in []graph.Type) ([]graph.Type, error) {
	out, err := op.standard.Infer(in)
	if err != nil {
		return nil, err
	}
	if in[0].Ranked && in[0].Rank() != 1 {
		return nil, errors.New("x must have rank 1")
	}
	return slices.Delete(out, 1, 2), nil
}

func (op *firstSeen) Compute(env *ops.Env, in []tensor.Value) ([]tensor.Value, error) {
	if err := opkit.Validate(op, in); err != nil {
		return nil, err
	}
	out, err := op.standard.Compute(env, in)
	if err != nil {
		return nil, err
	}
	return slices.Delete(out, 1, 2), nil
}

// steps is Range, whose delta may be omitted.
type steps struct{ constants.RangeOp }

func unit(dtype tensor.DType) *tensor.Tensor { return ops.Make(dtype, []int64{1}) }

func (op *steps) Infer(in []graph.Type) ([]graph.Type, error) {
	if dtype := in[0].DType; !in[2].Present() && (dtype.IsFloat() || dtype.IsInteger()) {
		in = []graph.Type{in[0], in[1], graph.TypeOf(unit(dtype))}
	}
	return op.RangeOp.Infer(in)
}

func (op *steps) Eval(env *ops.Env, in, out []*tensor.Tensor) error {
	if in[2] == nil {
		in = []*tensor.Tensor{in[0], in[1], unit(in[0].DType())}
	}
	return op.RangeOp.Eval(env, in, out)
}

// Expand implements ops.Composite.
func (*steps) Expand(x ops.Expansion, n *graph.Node) ([]*graph.Value, error) {
	delta := n.Inputs[2]
	if delta == nil {
		delta = x.Const(unit(n.Inputs[0].Type.DType))
	}
	return []*graph.Value{x.Op("Range", nil, n.Inputs[0], n.Inputs[1], delta)}, nil
}

// pad is Pad, whose amounts may also be a matrix of one row.
type pad struct{ rearrange.Pad }

// ValueInputs implements ops.ValueReader.
func (*pad) ValueInputs() []int { return []int{1} }

func flat(t *tensor.Tensor) *tensor.Tensor { return ops.Must(t.Reshape(t.Len())) }

func (op *pad) Infer(in []graph.Type) ([]graph.Type, error) {
	if amounts := in[1]; amounts.Rank() == 2 && !amounts.Shape[0].Differs(graph.Known(1)) {
		if amounts.Shape = (graph.Shape{amounts.Shape.Size()}); amounts.Const != nil {
			amounts.Const = flat(amounts.Const)
		}
		in = []graph.Type{in[0], amounts, in[2]}
	}
	return op.Pad.Infer(in)
}

func (op *pad) Eval(env *ops.Env, in, out []*tensor.Tensor) error {
	return op.Pad.Eval(env, []*tensor.Tensor{in[0], flat(in[1]), in[2]}, out)
}

// Expand implements ops.Composite.
func (op *pad) Expand(x ops.Expansion, n *graph.Node) ([]*graph.Value, error) {
	amounts := n.Inputs[1]
	if amounts.Type.Rank() == 2 {
		amounts = x.Op("Squeeze", nil, amounts, x.Ints(0))
	}
	return []*graph.Value{x.Op("Pad", graph.Attrs{"mode": string(op.Mode)}, n.Inputs[0], amounts, n.Inputs[2])}, nil
}

func multiplyShorts(x ops.Expansion, in []*graph.Value) ([]*graph.Value, error) {
	if in[0].Type.DType != tensor.Int16 || in[1].Type.DType != tensor.Int16 {
		return nil, errors.New("both operands must hold int16")
	}
	return []*graph.Value{x.Op("MatMul", nil, x.Cast(in[0], tensor.Int32), x.Cast(in[1], tensor.Int32))}, nil
}
