package rewrite

import (
	"fmt"
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
)

// maxOrigins keeps a long chain of merges linear. The fates still have every node.
const maxOrigins = 128

// Fate is what a patch did to a node: other nodes took over its work, or it went for a reason.
// The fates are the only account of provenance. A node's Origins and every report follow from them.
type Fate struct {
	Node *graph.Node
	// Heirs do its work from now on. It stays in the graph as well, if something else reads it.
	Heirs []*graph.Node
	// Cause says why it was removed without an heir, and Reason puts that in words.
	Cause   Cause
	StandIn *graph.Value // what its readers now read, for Folded and Bypassed
	Other   *graph.Node  // the node that Cancelled, Unneeded or Enclosed refers to
}

// Cause is why a node went without an heir.
type Cause int

// The causes.
const (
	Unread    Cause = iota + 1 // the graph never read it
	Folded                     // its result is known
	Bypassed                   // another value has the same contents
	Cancelled                  // it and another node undo each other
	Unneeded                   // it served only nodes that the patch rewrote
	Decided                    // it is an If whose condition is known
	Enclosed                   // it was in a subgraph that went
)

// Reason says why the node was removed, or nothing if it has heirs.
func (f Fate) Reason() string {
	switch f.Cause {
	case Unread:
		return "nothing reads it"
	case Folded:
		return "its result is the constant " + f.StandIn.Type.String()
	case Bypassed:
		return "its readers read %" + f.StandIn.Name + " instead"
	case Cancelled:
		return fmt.Sprintf("it cancels out with %s (%s)", f.Other.Name, f.Other.Kind())
	case Unneeded:
		return fmt.Sprintf("nothing reads it once %s (%s) is rewritten or gone", f.Other.Name, f.Other.Kind())
	case Decided:
		return "its condition is constant, so one branch took its place"
	case Enclosed:
		return fmt.Sprintf("it is in a subgraph of %s (%s) that never runs", f.Other.Name, f.Other.Kind())
	default:
		return ""
	}
}

// MergeInto makes the readers of the patch's first node read a twin, which does the work of both.
func (p *Patch) MergeInto(twin *graph.Node) *Patch {
	p.bequeath(p.matched[0], twin)
	return p.ReplaceAll(p.matched[0], twin.Outputs)
}

// succession is a node with one that is a new form of it.
type succession struct{ old, heir *graph.Node }

func (p *Patch) bequeath(old, heir *graph.Node) {
	p.successions = append(p.successions, succession{old, heir})
}

// rewritten returns the heirs of the nodes that the patch matched, copied, or gave a new result.
// A rule need not list the last two kinds, so it cannot lose one.
func (p *Patch) rewritten() (fates []Fate) {
	var nodes []*graph.Node
	heirs := map[*graph.Node][]*graph.Node{}
	include := func(n *graph.Node) {
		if _, seen := heirs[n]; !seen && n != nil && n.Graph != nil {
			nodes, heirs[n] = append(nodes, n), nil
		}
	}
	for _, n := range p.matched {
		include(n)
	}
	for _, s := range p.successions {
		if include(s.old); s.old.Graph != nil {
			heirs[s.old] = append(heirs[s.old], s.heir)
		}
	}
	for _, r := range p.replaced {
		if n := r.old.Producer; n != nil {
			// A result that is derived apart from the match, as a shape may be, has its own heir.
			if _, seen := heirs[n]; !seen && r.with.Producer != nil && r.with.Producer.Graph == nil {
				heirs[n], nodes = []*graph.Node{r.with.Producer}, append(nodes, n)
			}
			include(n)
		}
	}
	var forms []*graph.Node // the new nodes that carry on an old one
	byName := groupNodes(p.added, func(n *graph.Node) string { return n.Name })
	for _, n := range nodes {
		if heirs[n] == nil {
			heirs[n] = byName[n.Name]
		}
		if forms == nil {
			forms = heirs[n]
		}
	}
	byOperator := groupNodes(p.added, func(n *graph.Node) string { return n.OpType })
	principals := principalsOf(p.added, len(nodes))
	for _, n := range nodes {
		switch {
		case heirs[n] != nil:
		case forms == nil:
			heirs[n] = principals
		case byOperator[n.OpType] != nil:
			heirs[n] = byOperator[n.OpType]
		default:
			heirs[n] = forms
		}
		fates = append(fates, Fate{Node: n, Heirs: heirs[n]})
	}
	return fates
}

func groupNodes(nodes []*graph.Node, key func(*graph.Node) string) map[string][]*graph.Node {
	groups := make(map[string][]*graph.Node, len(nodes))
	for _, n := range nodes {
		groups[key(n)] = append(groups[key(n)], n)
	}
	return groups
}

// principalsOf picks the new nodes that do the work of some old ones, where none is a form of one.
// All the parts of a single node do. Of a fusion, those that only prepare operands do not.
func principalsOf(added []*graph.Node, old int) []*graph.Node {
	if old == 1 {
		return added
	}
	for _, prepares := range []func(*graph.Node) bool{
		func(n *graph.Node) bool { return n.Domain != ops.KilnDomain },
		func(n *graph.Node) bool { return isView(n) || measures(n) },
		measures,
	} {
		if rest := slices.DeleteFunc(slices.Clone(added), prepares); len(rest) > 0 {
			return rest
		}
	}
	return added
}

func isView(n *graph.Node) bool {
	_, is := n.Op.(ops.Viewer)
	return is
}

// measures reports whether n reads a shape, or does arithmetic on one.
func measures(n *graph.Node) bool {
	_, reads := n.Op.(ops.ShapeReader)
	return reads || ops.ChecksShapes(n) || len(n.Outputs) > 0 && n.Outputs[0] != nil && n.Outputs[0].Type.Tracked != nil
}

// complete gives a cause to each rewritten node that went without an heir, and adds the fates of
// the other nodes that went.
func (p *Patch) complete(rewritten []Fate, removed []removal) (fates []Fate) {
	standIn := map[*graph.Node]*graph.Value{}
	for _, r := range slices.Backward(p.replaced) {
		standIn[r.old.Producer] = r.with
	}
	told, root := map[*graph.Node]bool{}, p.matched[0]
	for _, f := range rewritten {
		switch told[f.Node] = true; {
		case len(f.Heirs) > 0:
		case f.Node.Graph != nil:
			continue
		case p.inlined != nil && f.Node == root:
			f.Cause = Decided
		case standIn[f.Node].Const() != nil:
			f.Cause, f.StandIn = Folded, standIn[f.Node]
		case standIn[f.Node] != nil:
			f.Cause, f.StandIn = Bypassed, standIn[f.Node]
		case standIn[root] != nil:
			f.Cause, f.Other = Cancelled, root
		default:
			f.Cause = Unread
		}
		fates = append(fates, f)
	}
	// A node that a new one reads past, such as a Split or a DequantizeLinear, is now a part of it.
	readers := map[*graph.Value][]*graph.Node{}
	for _, n := range p.added {
		for _, v := range n.Inputs {
			if known := readers[v]; v != nil && !measures(n) && (known == nil || known[len(known)-1] != n) {
				readers[v] = append(readers[v], n)
			}
		}
	}
	for _, r := range slices.Backward(removed) { // each before its readers
		f := Fate{Node: r.node}
		if !told[r.node] && !r.node.Auxiliary && !measures(r.node) {
			f.Heirs = readers[r.operand]
		}
		if len(f.Heirs) == 0 {
			f.Cause, f.Other = Unneeded, root
		}
		for _, v := range r.node.Outputs {
			if v != nil {
				readers[v] = f.Heirs
			}
		}
		if !told[r.node] {
			fates = append(fates, f)
		}
		for _, inner := range r.enclosed {
			fates = append(fates, Fate{Node: inner, Cause: Enclosed, Other: r.node})
		}
	}
	return fates
}

// handDown gives each heir its origins. A new node that inherits none is auxiliary.
func (p *Patch) handDown(fates []Fate) {
	for _, n := range p.added {
		n.Auxiliary = true
	}
	for _, f := range fates {
		for _, heir := range f.Heirs {
			if !f.Node.Auxiliary {
				addOrigins(heir, originsOf(f.Node))
			}
		}
	}
	for _, n := range p.added {
		if n.Origins == nil {
			n.Origins = originsOf(p.matched[0])[:1:1]
		}
	}
}

func addOrigins(n *graph.Node, names []string) {
	var origins []string
	if !n.Auxiliary {
		origins = slices.Clip(originsOf(n)) // the record shares the old list
	}
	if origins == nil {
		origins, names = names, nil
	}
	for _, name := range names {
		if len(origins) < maxOrigins && !slices.Contains(origins, name) {
			origins = append(origins, name)
		}
	}
	n.Origins, n.Auxiliary = origins, false
}

func originsOf(n *graph.Node) []string {
	if len(n.Origins) > 0 {
		return n.Origins
	}
	return []string{n.Name}
}
