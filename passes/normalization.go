package passes

import (
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/reduction"
	"github.com/kiln/kiln/passes/internal/query"
	. "github.com/kiln/kiln/passes/rewrite" //nolint:staticcheck // so that patterns read like formulas
	"github.com/kiln/kiln/tensor"
)

// Normalization is the pass that makes one node of a norm that is spelled out.
var Normalization = Pass{
	Name:    "normalization",
	Summary: "recognises layer, RMS and group norms that are spelled out",
	Run: func(e *Editor) error {
		for n := range e.Nodes() {
			if n.Kind() == "Div" || n.Kind() == "Mul" {
				_ = layerNorm.recognise(e, n) || rmsNorm.recognise(e, n)
			} else if n.Kind() == "Reshape" {
				recogniseGroupNorm(e, n)
			}
		}
		return nil
	},
}

// normalizer is an operator with the formula that it stands for, apart from scale and bias.
type normalizer struct {
	rule, opType string
	opset        int
	formula      Pattern
}

var (
	layerNorm = normalizer{"layer-norm", "LayerNormalization", 17,
		overRootMeanSquare(Op("Sub", Any("x"), Op("ReduceMean", Any("x"))))}
	rmsNorm = normalizer{"rms-norm", "RMSNormalization", 23, overRootMeanSquare(Any("x"))}
)

func overRootMeanSquare(v Pattern) Pattern {
	square := Either(Op("Pow", Any("v"), Number(2)), Op("Mul", Any("v"), Any("v")))
	root := Op("Sqrt", Op("Add", Op("ReduceMean", square), Scalar("epsilon")))
	inverse := Either(Op("Reciprocal", root), Op("Div", Number(1), root))
	return Either(Op("Div", v.As("v"), root), Op("Mul", v.As("v"), inverse))
}

func (k normalizer) recognise(e *Editor, n *graph.Node) bool {
	m := e.Match(k.rule, k.formula, n)
	if m == nil {
		return false
	}
	x, y := m.Value("x"), n.Outputs[0]
	axis, reason := normalizedAxis(m)
	if reason != "" {
		e.Refuse(k.rule, n, "%s", reason)
		return false
	}
	p, normalized := e.Patch(k.rule, n, m.Nodes...), graph.TensorOf(x.Type.DType, x.Type.Shape[axis:])
	// absorb takes in a reader of y whose other operand has just the normalised shape.
	absorb := func(kind string) *graph.Value {
		reader := query.SoleReader(y, kind)
		if reader == nil {
			return nil
		}
		operand := query.OtherOperand(reader, y)
		if operand == nil || !query.SameShape(operand.Type, normalized) {
			return nil
		}
		p.Also(reader)
		y = reader.Outputs[0]
		return operand
	}
	inputs := []*graph.Value{x, absorb("Mul")}
	if inputs[1] == nil {
		dims, known := normalized.Shape.Ints()
		if size, _ := sizeOf(normalized); !known || size > maxNodeGrowth {
			e.Refuse(k.rule, n, "it has no scale, and %s is not a small known shape", normalized.Shape)
			return false
		}
		inputs[1] = p.Const(ops.BroadcastTo(ops.Make(x.Type.DType, []float64{1}), dims))
	}
	if k.opType == "LayerNormalization" {
		inputs = append(inputs, absorb("Add"))
	}
	epsilon, _ := ScalarOf(m.Value("epsilon"))
	attrs := graph.Attrs{"axis": int64(axis - x.Type.Rank()), "epsilon": float32(epsilon)}
	return p.Replace(y, p.OpAt(max(k.opset, n.Opset), k.opType, attrs, inputs...)).Apply()
}

// normalizedAxis returns the first of the last axes, over which every mean must be taken.
func normalizedAxis(m *Match) (axis int, refusal string) {
	x := m.Value("x").Type
	switch {
	case !x.DType.IsFloat() || x.DType == tensor.Float64:
		return 0, "the operator would compute in float32"
	case !query.SameShape(x, m.Nodes[0].Outputs[0].Type):
		return 0, "the result may have another shape than the operand"
	}
	var shared []int
	for _, n := range m.Nodes {
		if n.Kind() != "ReduceMean" {
			continue
		}
		axes, known := query.ReducedAxes(n)
		if shared == nil {
			shared = query.Sequence(x.Rank()-len(axes), x.Rank())
		}
		if !known || !slices.Equal(axes, shared) || !n.Op.(*reduction.Reduce).KeepDims {
			return 0, "the means are not all over the same last axes, with those kept"
		}
	}
	return shared[0], ""
}
