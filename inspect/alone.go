package inspect

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/kiln/kiln/exec"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/compound"
	"github.com/kiln/kiln/passes"
)

// miss is a fusion that a pass declined, between nodes that are still apart.
type miss struct {
	step    int // whose work a fusion would have saved
	partner int // the other step, or none
	reason  string
}

// explainer says why nodes did not fuse: by what the passes declined, or else by what the nodes are.
type explainer struct {
	*Report
	ran     map[string]bool // passes
	between map[[2]int]string
	at      map[int][]string
}

// explainLoneNodes gives a reason to each step that is not a fusion of several of the file's nodes.
func (r *Report) explainLoneNodes(nodes []*exec.Placement) {
	x := explainer{r, map[string]bool{}, map[[2]int]string{}, map[int][]string{}}
	for _, pass := range r.Passes {
		x.ran[pass.Name] = true
	}
	r.findMisses(nodes)
	for _, m := range r.misses {
		if m.partner != none && fusible(nodes[m.step].Source) {
			x.between[[2]int{m.step, m.partner}], x.between[[2]int{m.partner, m.step}] = m.reason, m.reason
		} else {
			x.at[m.step] = append(x.at[m.step], m.reason+".")
		}
	}
	for at, node := range nodes {
		if step := &r.Placement[at]; !r.isFusion(r.scheduled[at]) {
			step.Alone = joinWords(append(x.at[at], x.explain(node))...)
		}
	}
}

// isFusion reports whether a node does the work of several that compute different things.
func (r *Report) isFusion(id int) bool {
	h := r.history
	if step := r.stepOf(id); len(step.Origins) < 2 || step.Kernel == exec.ViewKernel || step.Kernel == exec.ShapeKernel {
		return false
	}
	return slices.ContainsFunc(h.ancestors(id), func(ancestor int) bool { return h.Nodes[ancestor].joined > 1 })
}

func fusible(n *graph.Node) bool { return passes.FusibleProgram(n) != nil }

// findMisses follows each refusal of a fusing pass to the steps that the nodes have become.
func (r *Report) findMisses(nodes []*exec.Placement) {
	h := r.history
	stepOf := func(ids ...int) int {
		if len(ids) == 0 || h.Nodes[ids[0]].RunsAs == nil {
			return none
		}
		if at, runs := r.steps[ids[0]]; runs {
			return at
		}
		return r.steps[h.Nodes[ids[0]].RunsAs[0]]
	}
	seen := map[miss]bool{}
	for id, n := range h.Nodes {
		for _, e := range n.Events {
			if !e.Declined || !passes.Fuses(h.Stages[e.Stage].Pass) {
				continue
			}
			m := miss{stepOf(id), stepOf(e.partners...), fmt.Sprintf("%s declined: %s", h.passOf(e), e.reason)}
			if m.step == none || m.step == m.partner {
				continue
			}
			if m.partner != none && fusible(nodes[m.partner].Source) && !fusible(nodes[m.step].Source) {
				m.step, m.partner = m.partner, m.step
			}
			// A node that went into a fusion afterwards is no longer what the rule declined.
			if !seen[m] && (fusible(nodes[m.step].Source) || !r.isFusion(r.scheduled[m.step]) || n.Died == none) {
				seen[m], r.misses = true, append(r.misses, m)
			}
		}
	}
}

func (x explainer) explain(node *exec.Placement) string {
	n := node.Source
	_, elementwise := n.Op.(ops.Elementwise)
	switch {
	case ops.ChecksShapes(n):
		return "It computes nothing: it checks each new set of shapes for nodes that were removed."
	case node.Kernel == exec.ShapeKernel:
		return "It is arithmetic on shapes, done once for each set of input shapes, so a fusion would save nothing."
	case n.Subgraphs() != nil:
		return "It runs subgraphs, and nodes fuse only within one graph."
	case device.IsCall(n):
		return "Its results cannot be laid out before it runs, so no kernel can share them."
	case node.Kernel == exec.ViewKernel:
		return "It only rearranges elements, as an alias or a copy, and no rule made that a part of a neighbour."
	case elementwise && !fusible(n):
		return "It " + cmp.Or(passes.Unfusible(n), "has no formula for these types") + "."
	case elementwise:
		return joinWords(x.before(n), x.after(n))
	case takesEpilogue(n):
		return x.after(n)
	case !x.ran["elementwise-fusion"] && !x.ran["epilogues"]:
		return "The passes that fuse did not run."
	default:
		return n.OpType + " is not elementwise and takes no epilogue, and no pattern joined it with its neighbours."
	}
}

func takesEpilogue(n *graph.Node) bool {
	_, takes := compound.AsLowered(n).Base.(ops.EpilogueTaker)
	return takes
}

func (x explainer) before(n *graph.Node) string {
	var sources []*graph.Node
	for _, v := range n.Inputs {
		if v != nil && v.Producer != nil && v.Const() == nil {
			sources = append(sources, v.Producer)
		}
	}
	if sources == nil {
		return "It reads only inputs and constants."
	}
	return "Before it, " + listNeighbours(sources, func(source *graph.Node) string { return x.apart(source, n, source) })
}

func (x explainer) after(n *graph.Node) string {
	var readers []*graph.Node
	for _, v := range n.Outputs {
		if v != nil {
			readers = append(readers, mapped(v.Uses(), func(use graph.Use) *graph.Node { return use.Node })...)
		}
	}
	if readers == nil {
		return "Its result is an output, which no node reads."
	}
	return "After it, " + listNeighbours(readers, func(reader *graph.Node) string { return x.apart(n, reader, reader) })
}

func listNeighbours(nodes []*graph.Node, reason func(*graph.Node) string) string {
	const mostNamed = 3
	distinct := groupBy(nodes, func(n *graph.Node) *graph.Node { return n })
	clauses := mapped(distinct[:min(len(distinct), mostNamed)], func(same []*graph.Node) string {
		return fmt.Sprintf("%s (%s) %s", same[0].Name, same[0].Kind(), reason(same[0]))
	})
	if len(distinct) > mostNamed {
		clauses = append(clauses, fmt.Sprintf("and there are %d more", len(distinct)-mostNamed))
	}
	return strings.Join(clauses, "; ") + "."
}

// apart says why a source and its reader are two nodes. Its subject is the one that is the neighbour.
func (x explainer) apart(source, reader, neighbour *graph.Node) string {
	from, sourceRuns := x.steps[x.history.idOf(source)]
	to, readerRuns := x.steps[x.history.idOf(reader)]
	pass := "elementwise-fusion"
	if takesEpilogue(source) {
		pass = "epilogues"
	}
	_, elementwise := neighbour.Op.(ops.Elementwise)
	switch refusal := x.between[[2]int{from, to}]; {
	case !sourceRuns || !readerRuns:
		return "does not run"
	case refusal != "":
		return "stays apart, because " + refusal
	case source.Graph != reader.Graph:
		return "is in another graph"
	case neighbour == source && !elementwise && !takesEpilogue(source):
		return "takes no epilogue"
	case (neighbour == reader || elementwise) && !fusible(neighbour):
		return cmp.Or(passes.Unfusible(neighbour), "has no formula for these types")
	case !x.ran[pass]:
		return "stays apart, because pass " + pass + " did not run"
	case compound.AsLowered(source).Epilogue != nil:
		return "stays apart, because a node takes only one epilogue"
	default:
		return "became its neighbour only after pass " + pass + " had been there"
	}
}
