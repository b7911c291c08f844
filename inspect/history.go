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

	view int // the latest, or none
}

// event is something that a rule did to a node, or declined to do.
type event struct {
	Clock    int    `json:"clock"` // orders the events of all nodes
	Stage    int    `json:"stage"`
	Rule     string `json:"rule"`
	Text     string `json:"text"`
	Into     []int  `json:"into,omitempty"` // the nodes that do its work from then on
	Declined bool   `json:"declined,omitempty"`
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
	h.addGraph(&s, g, none, 0)
	present := make([]bool, len(h.Nodes))
	for _, at := range s.Views {
		present[h.Views[at].Node] = true
	}
	for id, n := range h.Nodes {
		if !present[id] && n.Died == none {
			n.Died = len(h.Stages)
			h.note(id, event{Text: "removed with the subgraph that held it"})
		}
	}
	h.Stages, h.parameters = append(h.Stages, s), countParameters(g)
}

// addGraph returns the ids of the graph's outputs.
func (h *history) addGraph(s *stage, g *graph.Graph, owner, depth int) (outputs []int) {
	add := func(v view) {
		v.Owner, v.depth = owner, depth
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
		for _, sub := range n.Subgraphs() {
			v.Yields = append(v.Yields, h.addGraph(s, sub, v.Node, depth+1)...)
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
func (h *history) Refused(n *graph.Node, refusal rewrite.Refusal) {
	// A rule may decline a node that it has only proposed.
	if id, known := h.ids[n]; known {
		h.note(id, event{Rule: refusal.Rule, Text: "declined: " + refusal.Reason, Declined: true})
	}
}

// Rewrote implements rewrite.Watcher.
func (h *history) Rewrote(edit rewrite.Edit) {
	for _, n := range edit.Added {
		h.note(h.idOf(n), event{Rule: edit.Rule, Text: "made from " + h.name(mapped(edit.Matched, h.idOf))})
	}
	told := map[*graph.Node]bool{}
	for i, n := range slices.Concat(edit.Matched, edit.Removed) {
		if told[n] {
			continue
		}
		told[n] = true
		id, e := h.idOf(n), event{Rule: edit.Rule}
		if i < len(edit.Matched) {
			e.Into = mapped(heirs(n, edit), h.idOf)
		}
		if n.Graph == nil {
			h.Nodes[id].Died = len(h.Stages)
		} else if len(e.Into) == 0 {
			continue
		}
		for _, heir := range e.Into {
			h.Nodes[heir].Parents = append(h.Nodes[heir].Parents, id)
		}
		e.Text = h.fate(n, e.Into, edit)
		h.note(id, e)
	}
}

// heirs picks, of the nodes that a patch added, those that do the work of one that it matched.
func heirs(n *graph.Node, edit rewrite.Edit) []*graph.Node {
	for _, likely := range []func(*graph.Node) bool{
		func(added *graph.Node) bool { return added.Name == n.Name },
		func(added *graph.Node) bool { return added.OpType == n.OpType },
		func(added *graph.Node) bool { // a node under a matched one's name is the heir of that one
			return !slices.ContainsFunc(edit.Matched, func(m *graph.Node) bool { return m.Name == added.Name })
		},
	} {
		if found := slices.DeleteFunc(slices.Clone(edit.Added), func(added *graph.Node) bool { return !likely(added) }); len(found) > 0 {
			return found
		}
	}
	return edit.Added
}

func (h *history) fate(n *graph.Node, into []int, edit rewrite.Edit) string {
	switch standIn := edit.StandIn[n]; {
	case n.Graph != nil:
		return "went into " + h.name(into) + ", and stays for its other readers"
	case len(into) == 1 && h.Nodes[into[0]].Name == n.Name:
		others := slices.DeleteFunc(slices.Clone(edit.Matched), func(m *graph.Node) bool { return m == n })
		if len(others) == 0 {
			return "rewritten as " + h.Nodes[into[0]].Op
		}
		return fmt.Sprintf("rewritten as %s, together with %s", h.Nodes[into[0]].Op, h.name(mapped(others, h.idOf)))
	case len(into) > 0 && len(edit.Matched) > 1:
		return "fused into " + h.name(into)
	case len(into) > 0:
		return "replaced by " + h.name(into)
	case standIn == nil:
		return "removed: nothing reads it any more"
	case standIn.Const() != nil:
		return "removed: its result is the constant " + joinWords(standIn.Type.String(), spellTensor(standIn.Const()))
	default:
		return "removed: its readers read %" + standIn.Name + " instead"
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
	ids, seen := []int{id}, map[int]bool{id: true}
	for i := 0; i < len(ids); i++ {
		for _, e := range h.Nodes[ids[i]].Events {
			for _, heir := range e.Into {
				if !seen[heir] {
					ids, seen[heir] = append(ids, heir), true
				}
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
		n.Died, n.Events, n.view = none, nil, at
	}
}
