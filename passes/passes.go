// Package passes holds the transformations of a graph: one table of portable passes, and the
// lowering passes that devices share.
package passes

import (
	"slices"

	_ "github.com/kiln/kiln/ops/all" // every operator
	"github.com/kiln/kiln/passes/rewrite"
)

// Portable returns the passes that suit every device, in the order in which they run.
// A device follows them with [ChannelsLast], [MergeProjections] and [Epilogues].
// Its early passes, if any, get the simplified graph before weights are merged and patterns matched.
func Portable(early ...rewrite.Pass) []rewrite.Pass {
	return slices.Concat([]rewrite.Pass{
		DeadCode,
		CastLike,
		ConstantFolding, // before dropout, whose training_mode may be computed
		dropout,
		Expand,
		Identities,
		reshapes,
		ConstantFolding, // for what was hidden behind a Dropout, or a shape that is now known
		CommonSubexpressions,
	}, early, []rewrite.Pass{
		Padding,
		BatchNorm,
		Normalization,
		Attention, // patterns come before fusion, which would hide them
		integerProducts,
		UnreadRows,
		elementwiseFusion,
	})
}
