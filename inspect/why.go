package inspect

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
)

// WriteWhy follows a node to its end: which rule removed it or fused it into what, which declined
// and why, and where it runs. The name is a node's, or else that of a value that a node makes.
// It fails if nothing has that name.
func (r *Report) WriteWhy(w io.Writer, name string) error {
	h := r.history
	id, err := h.find(name)
	if err != nil {
		return err
	}
	t := newTable()
	t.line("%s", h.name([]int{id}))
	if first := slices.IndexFunc(h.Views, func(v view) bool { return v.Node == id }); first >= 0 {
		t.row("%s", h.spell(&h.Views[first]))
	}
	h.writeEvents(t, id)
	t.heading("In the end")
	if r.Error != "" {
		t.row("%s %s", h.name([]int{id}), r.whereabouts(id))
	} else if n := h.Nodes[id]; n.RunsAs == nil {
		t.row("nothing runs for it: %s", n.Removed)
	}
	for _, end := range h.Nodes[id].RunsAs {
		t.row("%s %s", h.name([]int{end}), r.whereabouts(end))
		t.row("  %s", h.spell(&h.Views[h.Nodes[end].view]))
		if step := r.stepOf(end); step.Alone != "" {
			t.row("  It runs alone. %s", step.Alone)
		} else {
			t.row("  It does the work of %s", strings.Join(step.Origins, ", "))
		}
	}
	return t.writeTo(w)
}

// writeEvents tells what happened to a node, and to each heir from when it took over.
func (h *history) writeEvents(t *table, id int) {
	type entry struct {
		event
		id int
	}
	var story []entry
	for _, each := range h.descendants(id) {
		for _, e := range h.Nodes[each].Events {
			story = append(story, entry{e, each})
		}
	}
	slices.SortFunc(story, func(a, b entry) int { return cmp.Compare(a.Clock, b.Clock) })
	t.heading("History")
	if story == nil {
		t.row("no rule matched it")
	}
	involved := map[int]bool{id: true}
	for _, e := range story {
		if !involved[e.id] {
			continue
		}
		for _, heir := range e.Into {
			involved[heir] = true
		}
		if name := h.Nodes[e.id].Name; name != h.Nodes[id].Name {
			e.Text = name + ": " + e.Text
		}
		t.row("%s\t%s", h.passOf(e.event), e.Text)
	}
}

func (r *Report) whereabouts(id int) string {
	step := r.stepOf(id)
	switch {
	case r.history.Nodes[id].Unsupported:
		return "cannot run: Kiln does not have this operator"
	case step == nil:
		return "has no place, because the model does not load"
	case step.Fallback != "":
		return fmt.Sprintf("runs on %s with kernel %s, as a fallback: %s", step.Device, step.Kernel, step.Fallback)
	default:
		return fmt.Sprintf("runs on %s with kernel %s", step.Device, step.kernelAndNote())
	}
}

// find returns the first node of a name, which may be spelled as the reports print it.
func (h *history) find(name string) (int, error) {
	is := func(own string) bool { return own == name || Printable(own) == name }
	if id := slices.IndexFunc(h.Nodes, func(n *life) bool { return n.Port == "" && is(n.Name) }); id >= 0 {
		return id, nil
	}
	for _, v := range h.Views {
		if h.Nodes[v.Node].Port == "" && slices.ContainsFunc(v.Outputs, func(o operand) bool {
			return o.Type != "" && (is(o.Name) || is("%"+o.Name))
		}) {
			return v.Node, nil
		}
	}
	var similar []int
	for id, n := range h.Nodes {
		if n.Port == "" && n.Born == 0 && strings.Contains(strings.ToLower(n.Name+" "+n.Op), strings.ToLower(name)) {
			similar = append(similar, id)
		}
	}
	if similar == nil {
		return none, fmt.Errorf("no node has or makes the name %q", name)
	}
	return none, fmt.Errorf("no node has or makes the name %q: try %s", name, Printable(h.name(similar)))
}
