package inspect

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/pmezard/go-difflib/difflib"
)

// WriteDiff writes a unified diff of the graph's text for each run of a pass. It fails if no such
// pass ran.
func (r *Report) WriteDiff(w io.Writer, pass string) error {
	h := r.history
	var ran []string
	for i, s := range h.Stages[1:] {
		if !slices.Contains(ran, s.Pass) {
			ran = append(ran, s.Pass)
		}
		if s.Pass != pass {
			continue
		}
		text, err := difflib.GetUnifiedDiffString(difflib.UnifiedDiff{
			A: h.lines(h.Stages[i]), FromFile: "before " + pass, B: h.lines(s), ToFile: "after " + pass, Context: 1,
		})
		if err != nil {
			return err
		}
		if text == "" {
			text = pass + " changed nothing\n"
		}
		if _, err := io.WriteString(w, text); err != nil {
			return err
		}
	}
	switch {
	case ran == nil:
		return fmt.Errorf("pass %q did not run, nor did any other", pass)
	case !slices.Contains(ran, pass):
		return fmt.Errorf("pass %q did not run: the passes are %s", pass, strings.Join(ran, ", "))
	default:
		return nil
	}
}

// lines returns the graph's text, with each subgraph indented above the node that owns it.
func (h *history) lines(s stage) []string {
	return mapped(s.Views, func(at int) string {
		v := &h.Views[at]
		text := strings.Repeat("    ", v.depth) + h.spell(v)
		if n := h.Nodes[v.Node]; n.Port == "" {
			text += "  # " + n.Name
		}
		return Printable(text) + "\n"
	})
}
