// Package passes holds the transformations of a graph: one table of portable passes, and the
// lowering passes that devices share.
package passes

import "github.com/kiln/kiln/internal/rewrite"

// Portable returns the passes that suit every device, in the order in which they run.
// A device follows them with [ChannelsLast], [MergeProjections] and [Epilogues].
func Portable() []rewrite.Pass {
	return []rewrite.Pass{
		deadCode,
		castLike,
		constantFolding, // before dropout, whose training_mode may be computed
		dropout,
		expand,
		identities,
		reshapes,
		constantFolding, // for what was hidden behind a Dropout, or a shape that is now known
		commonSubexpressions,
		padding,
		batchNorm,
		normalization,
		attention, // patterns come before fusion, which would hide them
		elementwiseFusion,
	}
}
