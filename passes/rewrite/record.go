package rewrite

import (
	"time"

	"github.com/kiln/kiln/graph"
)

// Record says what the passes did. It holds only text, so it keeps no graph or weight alive.
type Record struct {
	Passes []PassRecord // in the order run; a pass may run more than once
}

// PassRecord is one run of one pass. Its counts include the nodes of subgraphs.
type PassRecord struct {
	Name        string
	Summary     string
	NodesBefore int
	NodesAfter  int
	Duration    time.Duration
	Rewrites    []Rewrite
	Refusals    []Refusal
}

// Rewrite is a patch that was applied.
type Rewrite struct {
	Number int // counts from 1 through all passes; Options.StopAfter stops after it
	Pass   string
	Rule   string
	Before []NodeRecord // the nodes removed, with those that only they read
	After  []NodeRecord // the nodes added; one that changed in place keeps its name
}

// Refusal is a rule that matched a node, and declined.
type Refusal struct {
	Pass   string
	Rule   string
	Node   NodeRecord
	Reason string
}

// NodeRecord describes a node as it was at the time.
type NodeRecord struct {
	Name    string
	Kind    string
	Text    string
	Origins []string
}

// Patches returns the number of rewrites in all passes.
func (r *Record) Patches() int {
	count := 0
	for _, pass := range r.Passes {
		count += len(pass.Rewrites)
	}
	return count
}

func describe(n *graph.Node) NodeRecord {
	return NodeRecord{Name: n.Name, Kind: n.Kind(), Text: n.String(), Origins: n.Origins}
}
