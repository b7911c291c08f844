package rewrite

import "github.com/kiln/kiln/graph"

// Watcher follows the passes on the graph itself, where a Record has only text. It changes nothing.
type Watcher interface {
	// Rewrote is called after each patch.
	Rewrote(Edit)
	// Refused is called when a rule declines a node.
	Refused(n *graph.Node, refusal Refusal)
	// Finished is called after each pass that succeeds, with the graph sorted and inferred.
	Finished(g *graph.Graph, pass *PassRecord)
}

// Edit is a Rewrite with its nodes.
type Edit struct {
	Rewrite
	Matched []*graph.Node // those that the rule rewrote; one stays in the graph if something else reads it
	Removed []*graph.Node // with those that only they read; they no longer have inputs
	Added   []*graph.Node
	StandIn map[*graph.Node]*graph.Value // what is now read in place of a node's first replaced output
}

func (p *Patch) edit(entry Rewrite, removed []*graph.Node) Edit {
	standIn := map[*graph.Node]*graph.Value{}
	for _, r := range p.replaced {
		if standIn[r.old.Producer] == nil {
			standIn[r.old.Producer] = r.with
		}
	}
	return Edit{entry, p.matched, removed, p.added, standIn}
}
