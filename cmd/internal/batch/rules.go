package batch

import (
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
)

// keepsRowsApart is asked only when just one axis of the result depends on the batch. That already
// rules out whatever reduces the axis, and leaves what mixes rows but keeps their number.
func (s *step) keepsRowsApart() bool {
	if _, ok := s.Op.(ops.Elementwise); ok {
		return s.broadcastsWithinRows()
	}
	switch s.Kind() {
	case "ConstantOfShape":
		return s.of[0].role == counted
	case "Reshape", "Flatten":
		return s.reshapesWithinRows()
	case "Expand", "Tile":
		return s.repeatsWithinRows()
	case "Concat":
		return s.all(rowwise) && s.allLineUp()
	case "Gather":
		return s.only(1) || s.only(0) && s.axisOfFirst(0) != s.of[0].axis
	case "GatherElements":
		return s.all(rowwise) && s.allLineUp() && s.axisOfFirst(0) != s.axis
	case "MatMul", "MatMulInteger":
		return s.multipliesWithinRows()
	case "Resize":
		return s.resizesWithinRows()
	}
	return s.only(0) && (s.worksAcrossOtherAxes() || s.of[0].axis == 0 && s.axis == 0 && s.worksOnSamples())
}

// worksAcrossOtherAxes covers the operators whose first operand may have the batch on any axis.
func (s *step) worksAcrossOtherAxes() bool {
	switch s.Kind() {
	case "Identity", "Dropout", "Squeeze", "Unsqueeze", "Transpose", "Split", "ArgMax", "ArgMin",
		"ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp", "ReduceMax", "ReduceMean", "ReduceMin",
		"ReduceProd", "ReduceSum", "ReduceSumSquare":
		return true
	case "Softmax", "LogSoftmax", "Hardmax":
		if s.Opset < 13 { // it takes all the axes from there on
			return s.axisOfFirst(1) > s.axis
		}
		return s.axisOfFirst(-1) != s.axis
	case "LpNormalization", "TopK":
		return s.axisOfFirst(-1) != s.axis
	case "LayerNormalization", "RMSNormalization":
		return s.axisOfFirst(-1) > s.axis && s.allLineUp()
	case "QuantizeLinear", "DequantizeLinear":
		return s.isSingle(1) || s.in[1].Rank() == 1 && s.in[0].Rank() > 1 && s.axisOfFirst(1) != s.axis
	case "CumSum":
		axis, _ := s.constant(1)
		return len(axis) == 1 && s.fromFront(axis[0]) != s.axis
	case "Trilu":
		return s.axis < s.out.Rank()-2
	case "Slice": // a negative step reverses
		steps, known := s.constant(4)
		return known && !slices.ContainsFunc(steps, isNegative)
	case "Pad": // cropping one end and padding the other shifts
		pads, known := s.constant(1)
		return known && pads != nil && !slices.ContainsFunc(pads, isNegative)
	default:
		return false
	}
}

// worksOnSamples covers the operators that take a batch on the first axis of their first operand.
func (s *step) worksOnSamples() bool {
	switch s.Kind() {
	case "DepthToSpace", "SpaceToDepth", "Conv", "ConvTranspose", "ConvInteger", "QLinearConv",
		"AveragePool", "LpPool", "GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool",
		"InstanceNormalization", "GroupNormalization", "LRN":
		return true
	case "Gemm":
		return len(s.in) < 3 || s.linesUp(2)
	case "MaxPool": // its indices count through the whole batch
		return len(s.Outputs) == 1
	case "BatchNormalization":
		return len(s.Outputs) == 1 && s.attribute("training_mode", 0) == 0 && (s.Opset >= 7 || s.attribute("is_test", 0) != 0)
	case "ai.onnx.ml.LinearClassifier", "ai.onnx.ml.LinearRegressor", "ai.onnx.ml.SVMClassifier", "ai.onnx.ml.SVMRegressor",
		"ai.onnx.ml.TreeEnsemble", "ai.onnx.ml.TreeEnsembleClassifier", "ai.onnx.ml.TreeEnsembleRegressor",
		"ai.onnx.ml.Scaler", "ai.onnx.ml.Normalizer", "ai.onnx.ml.Imputer", "ai.onnx.ml.Binarizer":
		return s.in[0].Rank() == 2 // a vector is one sample
	default:
		return false
	}
}

func (s *step) broadcastsWithinRows() bool {
	if _, placed := s.Attrs["axis"]; placed || s.Kind() == "PRelu" && s.Opset < 7 { // not lined up by the last axis
		return s.only(0) && s.axis == 0 && s.axisOfFirst(1) > 0 && s.allLineUp()
	}
	return s.allLineUp()
}

// reshapesWithinRows holds if as many elements come before the batch axis as did in the operand.
func (s *step) reshapesWithinRows() bool {
	if s.of[0].role < rowwise || len(s.of) > 1 && s.of[1].role > counted {
		return false
	}
	return s.in[0].Shape[:s.of[0].axis].Size().Equal(s.out.Shape[:s.axis].Size())
}

// nameLeftover handles the -1 of a Reshape whose other sizes have the batch. The number of rows
// cancels out of it, which inference sees only if the rest divides too.
func (s *step) nameLeftover() {
	if s.Kind() != "Reshape" || len(s.in) < 2 || s.of[0].role < rowwise {
		return
	}
	target, _ := s.in[1].Elements()
	if at := slices.IndexFunc(target, graph.Known(-1).Equal); at >= 0 {
		if _, ok := s.batchAxis(slices.Delete(slices.Clone(s.out.Shape), at, at+1)); ok {
			s.out.Shape = slices.Clone(s.out.Shape)
			s.out.Shape[at] = s.rename(s.out.Shape[at])
		}
	}
}

// repeatsWithinRows covers Expand and Tile, which may also give each row a copy of a shared operand.
func (s *step) repeatsWithinRows() bool {
	if len(s.in) != 2 || s.of[1].role > counted || !s.linesUp(0) {
		return false
	}
	sizes, known := s.in[1].Elements()
	for i, d := range sizes {
		if onBatchAxis := i-len(sizes) == s.axis-s.out.Rank(); onBatchAxis && !d.Is(1) && !d.Equal(s.out.Shape[s.axis]) || !onBatchAxis && mayCountRows(d) {
			return false
		}
	}
	return known
}

func (s *step) multipliesWithinRows() bool {
	a, b := s.in[0].Rank(), s.in[1].Rank()
	switch {
	case s.only(0) && s.of[0].axis == a-2, s.only(0) && s.of[0].axis < a-2 && b == 1: // the rows of a matrix
		return s.isSingle(2)
	case len(s.in) > 2:
		return s.only(0) && s.of[0].axis < a-2 && b == 2 && s.isSingle(2)
	default: // whole matrices
		return min(a, b) >= 2 && s.axis < s.out.Rank()-2 && s.allLineUp()
	}
}

// resizesWithinRows holds if the batch axis keeps its size, in a mode that then leaves it as it is.
func (s *step) resizesWithinRows() bool {
	mode, policy := s.Attrs["coordinate_transformation_mode"], s.Attrs["keep_aspect_ratio_policy"]
	for i, f := range s.of[1:] {
		if f.role != shared && (f.role != counted || i+1 != 3) { // only the sizes may count rows
			return false
		}
	}
	return s.linesUp(0) && s.carries(0) && mode != "tf_crop_and_resize" && mode != "tf_half_pixel_for_nn" && (policy == nil || policy == "stretch")
}
