package passes

import "github.com/kiln/kiln/passes/rewrite"

// Standard returns one round of the passes that make a graph smaller with ONNX's own operators.
// It is for a model that is to be saved. One round may uncover work for another.
func Standard() []rewrite.Pass {
	return []rewrite.Pass{
		DeadCode,
		CastLike,
		ConstantFolding,
		dropout,
		Identities,
		reshapes,
		CommonSubexpressions,
		Padding,
		batchNormIntoWeights,
		Normalization,
	}
}
