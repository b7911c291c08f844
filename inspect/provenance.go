package inspect

// Fate is what became of one node of the file: some nodes compute it, or it was removed.
type Fate struct {
	Node
	// ComputedBy names the nodes of the placement that have it among their origins.
	ComputedBy []string `json:"computed_by,omitempty"`
	// Removed says why nothing runs for it, and RemovedBy names the pass and the rule, if one did that.
	Removed   string `json:"removed,omitempty"`
	RemovedBy string `json:"removed_by,omitempty"`
}

// trace follows the history from the nodes that run back to the file. What it leaves in the
// history is the one record that the JSON, WriteWhy and the page read.
func (r *Report) trace() {
	h := r.history
	name := func(id int) string { return h.Nodes[id].Name }
	for at, id := range r.scheduled {
		n := h.Nodes[id]
		for _, ancestor := range h.ancestors(id) {
			if h.Nodes[ancestor].RunsAs = append(h.Nodes[ancestor].RunsAs, id); h.Nodes[ancestor].Born == 0 {
				n.Origins = append(n.Origins, ancestor)
			}
		}
		if n.Origins != nil { // the graph's own list is cut short where it is very long
			r.Placement[at].Origins = mapped(n.Origins, name)
		}
	}
	h.explainRemovals()
	for _, n := range h.Nodes {
		if n.Born == 0 && n.Port == "" {
			r.Provenance = append(r.Provenance, Fate{Node{n.Name, n.Op}, mapped(n.RunsAs, name), n.Removed, n.removedBy})
		}
	}
}

// explainRemovals gives each node for which nothing runs the reason of the nearest heir that has one.
func (h *history) explainRemovals() {
	var explained []*life
	for _, n := range h.Nodes {
		if n.RunsAs != nil || n.Port != "" {
			continue
		}
		if n.Died == none {
			n.Removed = "its result is constant, or no output needs it"
		} else if last := n.Events[len(n.Events)-1]; len(last.Into) == 0 {
			n.Removed, n.removedBy = last.reason, h.passOf(last)
		} else {
			continue
		}
		explained = append(explained, n)
	}
	for i := 0; i < len(explained); i++ {
		heir := explained[i]
		for _, id := range heir.Parents {
			if n := h.Nodes[id]; n.RunsAs == nil && n.Removed == "" {
				n.Removed, n.removedBy, explained = heir.Removed, heir.removedBy, append(explained, n)
			}
		}
	}
}
