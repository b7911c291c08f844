package batch

import (
	"slices"

	"github.com/kiln/kiln/internal/graph"
	"github.com/kiln/kiln/internal/ops"
)

// step is a node with what a proof knows of its operands and results.
type step struct {
	*graph.Node
	in, out []graph.Type
	roles   []role
}

// keepsRowsApart is asked only when the result's first axis is the batch. That already rules out
// whatever reduces, moves or resizes the axis, and leaves what mixes rows but keeps their number.
func (s step) keepsRowsApart() bool {
	if _, ok := s.Op.(ops.Elementwise); ok {
		return s.broadcastsWithinRows()
	}
	switch s.Kind() {
	case "ConstantOfShape":
		return true
	case "Reshape", "Expand":
		return s.roles[0] != counted && s.roles[1] != rowwise && (s.roles[0] == rowwise || s.OpType == "Expand" && s.spansRows(0))
	case "Concat":
		return !slices.Contains(s.roles, shared) && !slices.Contains(s.roles, counted)
	case "Gather":
		return s.onlyRows(1) || s.onlyRows(0) && s.sparesFirstAxis(0)
	case "MatMul", "MatMulInteger":
		return s.onlyRows(0) && s.in[0].Rank() >= 2 && s.in[1].Rank() <= 2 ||
			s.onlyRows(0, 1) && s.in[0].Rank() >= 3 && s.in[0].Rank() == s.in[1].Rank()
	}
	return s.onlyRows(0) && s.worksWithinRows()
}

// worksWithinRows covers the operators that take the batch as their first operand.
func (s step) worksWithinRows() bool {
	switch s.Kind() {
	case "Identity", "Dropout", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Split", "DepthToSpace", "SpaceToDepth",
		"Conv", "ConvTranspose", "ConvInteger", "QLinearConv", "Gemm", "QuantizeLinear", "DequantizeLinear",
		"AveragePool", "LpPool", "GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool",
		"InstanceNormalization", "GroupNormalization", "LRN", "ArgMax", "ArgMin",
		"ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp", "ReduceMax", "ReduceMean", "ReduceMin",
		"ReduceProd", "ReduceSum", "ReduceSumSquare":
		return true
	case "MaxPool": // its indices count through the whole batch
		return len(s.Outputs) == 1
	case "BatchNormalization":
		return len(s.Outputs) == 1 && s.attribute("training_mode", 0) == 0
	case "Softmax", "LogSoftmax", "Hardmax", "LayerNormalization", "RMSNormalization", "LpNormalization", "TopK":
		return s.sparesFirstAxis(-1)
	case "Slice": // a negative step reverses
		steps, known := s.constant(4)
		return known && !slices.ContainsFunc(steps, isNegative)
	case "Pad": // cropping one end and padding the other shifts
		pads, known := s.constant(1)
		return known && pads != nil && !slices.ContainsFunc(pads, isNegative)
	case "Resize":
		return s.Attrs["coordinate_transformation_mode"] != "tf_crop_and_resize"
	case "ai.onnx.ml.LinearClassifier", "ai.onnx.ml.LinearRegressor", "ai.onnx.ml.SVMClassifier", "ai.onnx.ml.SVMRegressor",
		"ai.onnx.ml.TreeEnsemble", "ai.onnx.ml.TreeEnsembleClassifier", "ai.onnx.ml.TreeEnsembleRegressor",
		"ai.onnx.ml.Scaler", "ai.onnx.ml.Normalizer", "ai.onnx.ml.Imputer", "ai.onnx.ml.Binarizer":
		return s.in[0].Rank() == 2 // a vector is one sample
	default:
		return false
	}
}

// onlyRows reports whether these operands are rowwise, and all others shared.
func (s step) onlyRows(operands ...int) bool {
	want := make([]role, len(s.roles))
	for _, i := range operands {
		want[i] = rowwise
	}
	return slices.Equal(s.roles, want)
}

func (s step) broadcastsWithinRows() bool {
	for i, t := range s.in {
		switch {
		case !t.Present():
		case s.roles[i] == counted, s.roles[i] == rowwise && t.Rank() != s.out[0].Rank(), s.roles[i] == shared && !s.spansRows(i):
			return false
		}
	}
	return true
}

// spansRows reports whether broadcasting gives every row the whole of an operand.
func (s step) spansRows(operand int) bool {
	t := s.in[operand]
	return t.Ranked && (t.Rank() < s.out[0].Rank() || t.Shape[0].Is(1))
}

func (s step) sparesFirstAxis(defaultAxis int) bool {
	axis, rank := s.attribute("axis", defaultAxis), s.in[0].Rank()
	return axis != 0 && axis != -rank
}

func (s step) attribute(name string, fallback int) int {
	if value, ok := s.Attrs[name].(int64); ok {
		return int(value)
	}
	return fallback
}

// constant returns the contents of an operand, which are nil if it is omitted.
func (s step) constant(operand int) (values []int, known bool) {
	if operand >= len(s.in) || !s.in[operand].Present() {
		return nil, true
	}
	return s.in[operand].Ints()
}

func isNegative(n int) bool { return n < 0 }
