// Package rewrite edits graphs, and records every edit.
package rewrite

import "github.com/kiln/kiln/internal/graph"

// Editor is the one way in which a pass changes a graph.
type Editor struct {
	Graph *graph.Graph
}
