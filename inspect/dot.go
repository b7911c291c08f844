package inspect

import (
	"fmt"
	"io"
	"strings"
)

// WriteDOT writes the graph as it runs for Graphviz. Constants are left out.
func (r *Report) WriteDOT(w io.Writer) error {
	h := r.history
	var b strings.Builder
	b.WriteString("digraph model {\n  node [shape=box, style=rounded, fontname=Helvetica];\n  edge [fontname=Helvetica, fontsize=10];\n")
	members := map[int][]*view{} // by owner
	for _, at := range h.last() {
		v := &h.Views[at]
		members[v.Owner] = append(members[v.Owner], v)
	}
	r.writeDOTNodes(&b, members, none, "  ")
	for _, at := range h.last() {
		v := &h.Views[at]
		for _, in := range v.Inputs {
			if in.From != none {
				fmt.Fprintf(&b, "  n%d -> n%d [label=%s];\n", in.From, v.Node, dotLabel(in.Type))
			}
		}
		for _, from := range v.Yields {
			fmt.Fprintf(&b, "  n%d -> n%d [style=dashed];\n", from, v.Node)
		}
	}
	_, err := io.WriteString(w, b.String()+"}\n")
	return err
}

func (r *Report) writeDOTNodes(b *strings.Builder, members map[int][]*view, owner int, indent string) {
	for _, v := range members[owner] {
		n := r.history.Nodes[v.Node]
		if members[v.Node] != nil {
			fmt.Fprintf(b, "%ssubgraph cluster_%d {\n%[1]s  label=%[3]s;\n", indent, v.Node, dotLabel(n.Name))
			r.writeDOTNodes(b, members, v.Node, indent+"  ")
			fmt.Fprintf(b, "%s}\n", indent)
		}
		lines, style := []string{n.Op, n.Name}, ""
		if v.Formula != "" {
			lines = append(lines, strings.Split(v.Formula, "; ")...)
		}
		if step := r.stepOf(v.Node); step != nil {
			if lines = append(lines, step.Device+": "+step.Kernel); step.Fallback != "" {
				style = ", color=red"
			}
		}
		if n.Port != "" {
			lines, style = lines[1:], ", shape=ellipse"
		}
		fmt.Fprintf(b, "%sn%d [label=%s%s];\n", indent, v.Node, dotLabel(lines...), style)
	}
}

// In a label, Graphviz expands escapes such as \N, and HTML entities.
var dotEscaper = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "&", "&amp;")

func dotLabel(lines ...string) string {
	const longest = 120 // a node as wide as its formula would crowd out the graph
	return `"` + strings.Join(mapped(lines, func(line string) string {
		return dotEscaper.Replace(shorten(Printable(line), longest))
	}), `\n`) + `"`
}
