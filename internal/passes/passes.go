// Package passes holds the transformations of a graph: one table of portable passes, and the
// lowering passes that devices share.
package passes

import "github.com/kiln/kiln/internal/rewrite"

// Portable returns the passes that suit every device, in the order in which they run.
func Portable() []rewrite.Pass {
	return []rewrite.Pass{
		deadCode,
	}
}
