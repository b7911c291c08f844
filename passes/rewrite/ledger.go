package rewrite

import (
	"fmt"
	"slices"

	"github.com/kiln/kiln/graph"
)

// ledger holds the graph to the fates of its nodes: each node that the passes were given is
// computed by nodes of the graph, or was removed for a stated reason. A nil ledger checks nothing.
type ledger struct {
	given    []*graph.Node
	accounts map[*graph.Node]*account
}

type account struct {
	origins []string // those that it came with; none if a patch added it
	parents []*graph.Node
	removed bool // with a reason
	closed  bool // a patch took it out of the graph, and told its fate
}

func newLedger(g *graph.Graph) *ledger {
	l := &ledger{accounts: map[*graph.Node]*account{}}
	for n := range g.AllNodes() {
		if l.accounts[n] = (&account{}); !n.Auxiliary {
			l.given, l.accounts[n].origins = append(l.given, n), originsOf(n)
		}
	}
	return l
}

func (l *ledger) enter(added []*graph.Node, fates []Fate) {
	if l == nil {
		return
	}
	for _, n := range added {
		l.accounts[n] = &account{}
	}
	for _, f := range fates {
		if a := l.accounts[f.Node]; a != nil {
			a.removed, a.closed = f.Reason() != "", f.Node.Graph == nil
		}
		for _, heir := range f.Heirs {
			if a := l.accounts[heir]; a != nil && l.accounts[f.Node] != nil {
				a.parents = append(a.parents, f.Node)
			}
		}
	}
}

// ancestry returns some nodes and all that went into them, apart from those that are in seen.
func (l *ledger) ancestry(seen map[*graph.Node]bool, nodes ...*graph.Node) (line []*graph.Node) {
	for i := 0; i < len(nodes); i++ {
		if n := nodes[i]; !seen[n] {
			seen[n], line, nodes = true, append(line, n), append(nodes, l.accounts[n].parents...)
		}
	}
	return line
}

func (l *ledger) check(g *graph.Graph) error {
	present, explained := map[*graph.Node]bool{}, map[*graph.Node]bool{}
	for n := range g.AllNodes() {
		if a := l.accounts[n]; a == nil || a.closed {
			return fmt.Errorf("node %s was not added by a patch, so its origins are not known", n.Label())
		}
		if err := l.checkOrigins(n); err != nil {
			return err
		}
		present[n] = true
		l.ancestry(explained, n)
	}
	for n, a := range l.accounts {
		if !present[n] && !a.closed {
			return fmt.Errorf("node %s is gone, but no patch says what became of it", n.Label())
		}
		if a.removed {
			l.ancestry(explained, n)
		}
	}
	for _, n := range l.given {
		if !explained[n] {
			return fmt.Errorf("no node computes %s, and no reason is given", n.Label())
		}
	}
	return nil
}

// checkOrigins holds the origins that a node claims to the nodes that went into it.
func (l *ledger) checkOrigins(n *graph.Node) error {
	inherited := map[string]bool{}
	for _, ancestor := range l.ancestry(map[*graph.Node]bool{}, n) {
		for _, name := range l.accounts[ancestor].origins {
			inherited[name] = true
		}
	}
	claimed := originsOf(n)
	if n.Auxiliary {
		claimed = nil
	}
	if at := slices.IndexFunc(claimed, func(name string) bool { return !inherited[name] }); at >= 0 {
		return fmt.Errorf("node %s claims the work of %q, which did not go into it", n.Label(), claimed[at])
	}
	if len(claimed) < min(len(inherited), maxOrigins) {
		return fmt.Errorf("node %s does the work of %d nodes, but names %d", n.Label(), len(inherited), len(claimed))
	}
	return nil
}
