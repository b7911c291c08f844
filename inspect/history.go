package inspect

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/passes/rewrite"
)

// history is the graph after each pass, and what happened to each node. It is a rewrite.Watcher.
// The HTML page reads its JSON form, which is not promised to users.
type history struct {
	Nodes  []*life `json:"nodes"` // all that ever were, with the inputs and outputs of each graph
	Views  []view  `json:"views"` // shared between the stages in which a node is the same
	Stages []stage `json:"stages"`

	ids        map[any]int // of a *graph.Node, an input's *graph.Value or a *graph.Output
	parameters Parameters  // at the latest stage
	passes     []Pass
	clock      int
}

// stage is the graph as the file has it, or after a pass.
type stage struct {
	Pass  string `json:"pass"`
	Views []int  `json:"views"` // each after those it reads, and a subgraph's before its owner
}

// The values of life.Port.
const (
	inputPort  = "input"
	outputPort = "output"
)

// life is one node from the file or the rewrite that made it to its end.
type life struct {
	Name    string  `json:"name"`
	Op      string  `json:"op"`
	Port    string  `json:"port,omitempty"`
	Born    int     `json:"born"` // stages
	Died    int     `json:"died"`
	Parents []int   `json:"parents,omitempty"` // the nodes that went into it
	Events  []event `json:"events,omitempty"`

	Unsupported bool `json:"unsupported,omitempty"`

	// What trace makes of the events, once the passes are done.
	Origins []int  `json:"origins,omitempty"` // the file's nodes whose work it does, if it runs
	RunsAs  []int  `json:"runsAs,omitempty"`  // the nodes that run and do its work
	Removed string `json:"removed,omitempty"` // why there are none

	view      int    // the latest, or none
	joined    int    // how many nodes the rule that added it made it of
	removedBy string // a pass and its rule
}

// event is something that a rule did to a node, or declined to do.
type event struct {
	Clock    int    `json:"clock"` // orders the events of all nodes
	Stage    int    `json:"stage"`
	Rule     string `json:"rule"`
	Text     string `json:"text"`
	Into     []int  `json:"into,omitempty"` // the nodes that do its work from then on
	Declined bool   `json:"declined,omitempty"`
	Made     bool   `json:"made,omitempty"` // the rule added the node

	reason   string // of a removal or a refusal
	partners []int  // the node that a refusal kept it from joining, if there is one
}

func newHistory(g *graph.Graph) *history {
	h := &history{ids: map[any]int{}}
	h.addStage("", g)
	return h
}

func (h *history) idOf(n *graph.Node) int {
	id := h.identify(n, n.Name, n.Kind(), "")
	h.Nodes[id].Unsupported = n.Op == nil
	return id
}

func (h *history) identify(key any, name, op, port string) int {
	id, known := h.ids[key]
	if !known {
		id, h.ids[key] = len(h.Nodes), len(h.Nodes)
		h.Nodes = append(h.Nodes, &life{Name: name, Op: op, Port: port, Born: len(h.Stages), Died: none, view: none})
	}
	return id
}

func (h *history) last() []int { return h.Stages[len(h.Stages)-1].Views }

// Finished implements rewrite.Watcher.
func (h *history) Finished(g *graph.Graph, pass *rewrite.PassRecord) {
	h.passes = append(h.passes, passOf(*pass))
	if len(pass.Rewrites) == 0 {
		h.Stages = append(h.Stages, stage{pass.Name, h.last()})
		return
	}
	h.addStage(pass.Name, g)
}

func (h *history) addStage(pass string, g *graph.Graph) {
	s := stage{Pass: pass, Views: []int{}}
	h.addGraph(&s, g, none, "", 0)
	present := make([]bool, len(h.Nodes))
	for _, at := range s.Views {
		present[h.Views[at].Node] = true
	}
	for id, n := range h.Nodes {
		if !present[id] && n.Died == none {
			n.Died = len(h.Stages)
			reason := "the pass took it out without a patch"
			if n.Port != "" {
				reason = "its subgraph is gone"
			}
			h.note(id, event{Text: "removed: " + reason, reason: reason})
		}
	}
	h.Stages, h.parameters = append(h.Stages, s), countParameters(g)
}

// addGraph returns the ids of the graph's outputs.
func (h *history) addGraph(s *stage, g *graph.Graph, owner int, branch string, depth int) (outputs []int) {
	add := func(v view) {
		v.Owner, v.Branch, v.depth = owner, branch, depth
		n := h.Nodes[v.Node]
		if n.view == none || !reflect.DeepEqual(&h.Views[n.view], &v) {
			n.view, h.Views = len(h.Views), append(h.Views, v)
		}
		s.Views = append(s.Views, n.view)
	}
	for _, in := range g.Inputs {
		id := h.identify(in.Value, in.Value.Name, inputPort, inputPort)
		add(view{Node: id, Outputs: []operand{h.operandOf(in.Value)}})
	}
	for _, n := range g.Nodes {
		v := h.viewOf(n)
		for _, attr := range v.Attrs {
			if sub, ok := n.Attrs[attr[0]].(*graph.Graph); ok {
				v.Yields = append(v.Yields, h.addGraph(s, sub, v.Node, attr[0], depth+1)...)
			}
		}
		add(v)
	}
	for i, out := range g.Outputs {
		outputs = append(outputs, h.identify(&g.Outputs[i], out.Name, outputPort, outputPort))
		add(view{Node: outputs[i], Inputs: []operand{h.operandOf(out.Value)}})
	}
	return outputs
}

func (h *history) note(id int, e event) {
	h.clock++
	e.Clock, e.Stage = h.clock, len(h.Stages)
	h.Nodes[id].Events = append(h.Nodes[id].Events, e)
}

// Refused implements rewrite.Watcher.
func (h *history) Refused(n, partner *graph.Node, refusal rewrite.Refusal) {
	// A rule may decline a node that it has only proposed.
	if id, known := h.ids[n]; known {
		e := event{Rule: refusal.Rule, Text: "declined: " + refusal.Reason, Declined: true, reason: refusal.Reason}
		if other, known := h.ids[partner]; known {
			e.partners = []int{other}
		}
		h.note(id, e)
	}
}

// Rewrote implements rewrite.Watcher. Which node went into which is for the fates alone to say.
func (h *history) Rewrote(edit rewrite.Edit) {
	for _, n := range edit.Added {
		h.idOf(n)
	}
	for _, f := range edit.Fates {
		for _, heir := range mapped(f.Heirs, h.idOf) {
			h.Nodes[heir].Parents = append(h.Nodes[heir].Parents, h.idOf(f.Node))
		}
	}
	for _, n := range edit.Added {
		id, text := h.idOf(n), "added for "+n.Origins[0]
		if parents := h.Nodes[id].Parents; parents != nil {
			text, h.Nodes[id].joined = "made from "+h.name(parents), len(parents)
		}
		h.note(id, event{Rule: edit.Rule, Text: text, Made: true})
	}
	for _, f := range edit.Fates {
		id, e := h.idOf(f.Node), event{Rule: edit.Rule, Into: mapped(f.Heirs, h.idOf), reason: f.Reason()}
		if f.Node.Graph == nil {
			h.Nodes[id].Died = len(h.Stages)
		}
		if f.Cause == rewrite.Folded {
			e.reason = joinWords(e.reason, spellTensor(f.StandIn.Const()))
		}
		if e.Text = "removed: " + e.reason; len(e.Into) > 0 {
			e.Text = h.succession(id, e.Into, slices.Contains(edit.Added, f.Heirs[0]))
		}
		h.note(id, e)
	}
}

// succession says how a node's work passed to its heirs.
func (h *history) succession(id int, into []int, areNew bool) string {
	switch n, heir := h.Nodes[id], h.Nodes[into[0]]; {
	case n.Died == none:
		return "went into " + h.name(into) + ", and stays for its other readers"
	case !areNew:
		return "merged with " + h.name(into) + ", which computes the same"
	case len(into) == 1 && heir.Name == n.Name && len(heir.Parents) == 1:
		return "rewritten as " + heir.Op
	case len(into) == 1 && heir.Name == n.Name:
		others := slices.DeleteFunc(slices.Clone(heir.Parents), func(other int) bool { return other == id })
		return fmt.Sprintf("rewritten as %s, together with %s", heir.Op, h.name(others))
	case len(heir.Parents) > 1:
		return "fused into " + h.name(into)
	default:
		return "replaced by " + h.name(into)
	}
}

// name lists the first few of some nodes.
func (h *history) name(ids []int) string {
	const mostNamed = 3
	text := strings.Join(mapped(ids[:min(len(ids), mostNamed)], func(id int) string {
		return h.Nodes[id].Name + " (" + h.Nodes[id].Op + ")"
	}), ", ")
	if len(ids) > mostNamed {
		text += fmt.Sprintf(" and %d more", len(ids)-mostNamed)
	}
	return text
}

// passOf names the pass and the rule of an event.
func (h *history) passOf(e event) string {
	return strings.TrimSuffix(h.Stages[e.Stage].Pass+"/"+e.Rule, "/")
}

// descendants returns a node and all that took over its work, in the order in which they were made.
func (h *history) descendants(id int) []int {
	return reach(id, func(id int) (heirs []int) {
		for _, e := range h.Nodes[id].Events {
			heirs = append(heirs, e.Into...)
		}
		return heirs
	})
}

// ancestors returns a node and all that went into it, in the order in which they were made.
func (h *history) ancestors(id int) []int {
	return reach(id, func(id int) []int { return h.Nodes[id].Parents })
}

func reach(id int, next func(int) []int) []int {
	ids, seen := []int{id}, map[int]bool{id: true}
	for i := 0; i < len(ids); i++ {
		for _, other := range next(ids[i]) {
			if !seen[other] {
				ids, seen[other] = append(ids, other), true
			}
		}
	}
	slices.Sort(ids)
	return ids
}

// keepFile forgets the passes of a load that failed.
func (h *history) keepFile() {
	h.ids, h.Stages = nil, h.Stages[:1]
	h.Views = h.Views[:len(h.last())]
	h.Nodes = slices.DeleteFunc(h.Nodes, func(n *life) bool { return n.Born > 0 })
	for at, v := range h.Views {
		n := h.Nodes[v.Node]
		n.Died, n.Events, n.Parents, n.view = none, nil, nil, at
	}
}
