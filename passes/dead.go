package passes

import "github.com/kiln/kiln/passes/rewrite"

// DeadCode is the pass that removes nodes whose results nothing reads.
// Every patch removes what it leaves unread, so only the file's own dead nodes are found here.
var DeadCode = rewrite.Pass{
	Name:    "dead-code",
	Summary: "removes nodes whose results nothing reads",
	Run: func(e *rewrite.Editor) error {
		for n := range e.Graph.AllNodes() {
			if rewrite.IsDead(n) {
				e.Patch("unread", n).Apply()
			}
		}
		return nil
	},
}
