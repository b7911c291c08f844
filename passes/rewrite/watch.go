package rewrite

import "github.com/kiln/kiln/graph"

// Watcher follows the passes on the graph itself, where a Record has only text. It changes nothing.
type Watcher interface {
	// Rewrote is called after each patch.
	Rewrote(Edit)
	// Refused is called when a rule declines a node, or to join it with a partner, which may be nil.
	Refused(n, partner *graph.Node, refusal Refusal)
	// Finished is called after each pass that succeeds, with the graph sorted and inferred.
	Finished(g *graph.Graph, pass *PassRecord)
}

// Edit is a Rewrite with its nodes.
type Edit struct {
	Rewrite
	Added []*graph.Node
	Fates []Fate // of each node that it rewrote or removed; the removed no longer have inputs
}
