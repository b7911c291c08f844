package inspect

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strings"
	"text/tabwriter"
)

// table aligns the tab-separated cells of its rows, which are indented under headings.
type table struct {
	text    strings.Builder
	columns tabwriter.Writer
}

func newTable() *table {
	t := &table{}
	t.columns.Init(&t.text, 0, 0, 2, ' ', 0)
	return t
}

// line makes its string arguments printable, since most of them come from a model.
func (t *table) line(format string, args ...any) {
	fmt.Fprintf(&t.columns, format+"\n", mapped(args, func(arg any) any {
		if text, ok := arg.(string); ok {
			return Printable(text)
		}
		return arg
	})...)
}

func (t *table) heading(format string, args ...any) { t.line("\n"+format, args...) }

func (t *table) row(format string, args ...any) { t.line("  "+format, args...) }

func (t *table) writeTo(w io.Writer) error {
	err := t.columns.Flush()
	for line := range strings.Lines(t.text.String()) {
		if err == nil {
			_, err = fmt.Fprintln(w, strings.TrimRight(line, " \n"))
		}
	}
	return err
}

func joinWords(words ...string) string { return strings.TrimSpace(strings.Join(words, " ")) }

func plural(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// groupBy gathers the items that have the same key, in the order in which the keys first occur.
func groupBy[T any, K comparable](items []T, key func(T) K) [][]T {
	var groups [][]T
	places := map[K]int{}
	for _, item := range items {
		at, seen := places[key(item)]
		if !seen {
			at, places[key(item)], groups = len(groups), len(groups), append(groups, nil)
		}
		groups[at] = append(groups[at], item)
	}
	return groups
}

// example names the first of several nodes.
func example(first Node, count int) string {
	if count == 1 {
		return first.Name
	}
	return fmt.Sprintf("%s and %d more", first.Name, count-1)
}

// WriteText writes the report for people. It counts similar nodes, which the JSON form lists.
func (r *Report) WriteText(w io.Writer) error {
	t := newTable()
	var opsets []string
	for _, domain := range slices.Sorted(maps.Keys(r.Opsets)) {
		opsets = append(opsets, fmt.Sprintf("%s %d", domain, r.Opsets[domain]))
	}
	t.line("IR version %d; opsets %s", r.IRVersion, strings.Join(opsets, ", "))
	if r.Producer != "" {
		t.line("Made by %s", r.Producer)
	}
	r.writeProblems(t)
	if len(r.Metadata) > 0 {
		t.heading("Metadata")
	}
	for _, key := range slices.Sorted(maps.Keys(r.Metadata)) {
		t.row("%s\t%s", key, shorten(r.Metadata[key], 80))
	}
	writePorts(t, "Inputs", r.Inputs)
	writePorts(t, "Outputs", r.Outputs)
	r.writeSize(t)
	r.writeMemory(t)
	r.writeOperators(t)
	if len(r.Unsupported) > 0 {
		t.heading("Unsupported operators")
	}
	for _, op := range r.Unsupported {
		t.row("%s", op)
	}
	if len(r.Passes) > 0 {
		t.heading("Passes")
		r.writePasses(t)
		r.writeRefusals(t)
	}
	r.writePlacement(t)
	return t.writeTo(w)
}

// WritePasses writes a line for each pass that changed the graph.
func (r *Report) WritePasses(w io.Writer) error {
	t := newTable()
	r.writePasses(t)
	return t.writeTo(w)
}

func writePorts(t *table, title string, ports []Port) {
	t.heading("%s", title)
	for _, port := range ports {
		if port.HasDefault {
			port.Type += ", has a default"
		}
		t.row("%s\t%s", port.Name, port.Type)
	}
}

// sizing returns " with batch=1", or nothing for a model without dynamic dimensions.
func (r *Report) sizing() string {
	var sizes []string
	for _, name := range slices.Sorted(maps.Keys(r.Dims)) {
		sizes = append(sizes, fmt.Sprintf("%s=%d", name, r.Dims[name]))
	}
	if sizes == nil {
		return ""
	}
	return " with " + strings.Join(sizes, ", ")
}

// bound marks a figure of the cost that is only a lower bound.
func (c Cost) bound(figure string) string {
	if c.Incomplete == "" {
		return figure
	}
	return ">= " + figure
}

func (r *Report) writeSize(t *table) {
	t.heading("Size\t%12s\t%12s", "before", "after")
	row := func(name string, cell func(Census) string) {
		t.row("%s\t%12s\t%12s", name, cell(r.Before), cell(r.After))
	}
	row("parameters", func(c Census) string { return amount(float64(c.Count)) })
	row("in bytes", func(c Census) string { return byteSize(c.Bytes) })
	row("FLOPs", func(c Census) string { return c.bound(amount(c.FLOPs)) })
	row("arena", func(c Census) string { return c.bound(byteSize(c.ArenaBytes)) })
	if len(r.Dims) > 0 {
		t.row("FLOPs and memory are for a run%s", r.sizing())
	}
	r.writeAssumed(t)
	writeIncomplete(t, cmp.Or(r.After.Incomplete, r.Before.Incomplete))
}

func (r *Report) writeAssumed(t *table) {
	if len(r.AssumedDims) > 0 {
		t.row("assumed to be 1: %s. Give real sizes with --dim %s=N", strings.Join(r.AssumedDims, ", "), strings.Join(r.AssumedDims, "=N,"))
	}
}

func writeIncomplete(t *table, reason string) {
	if reason != "" {
		t.row(">= marks a lower bound: %s", reason)
	}
}

func (r *Report) writeOperators(t *table) {
	kinds := maps.Clone(r.Before.Ops)
	maps.Copy(kinds, r.After.Ops)
	t.heading("Operators\tbefore\t after")
	for _, kind := range slices.Sorted(maps.Keys(kinds)) {
		t.row("%s\t%6d\t%6d", kind, r.Before.Ops[kind], r.After.Ops[kind])
	}
	t.row("all nodes\t%6d\t%6d", r.Before.Nodes, r.After.Nodes)
}

func (r *Report) writePasses(t *table) {
	changed := false
	for _, pass := range r.Passes {
		var rules []string
		for _, same := range groupBy(pass.Rewrites, func(r Rewrite) string { return r.Rule }) {
			rules = append(rules, fmt.Sprintf("%s (%d)", same[0].Rule, len(same)))
		}
		if rules != nil {
			changed = true
			t.row("%s\t%d -> %d nodes\t%s", pass.Name, pass.NodesBefore, pass.NodesAfter, strings.Join(rules, ", "))
		}
	}
	if !changed {
		t.row("no pass changed the graph")
	}
}

// particulars are the quoted names and the shapes in a reason, by which the refusals of one layer
// differ from those of the next.
var particulars = regexp.MustCompile(`"(\\.|[^"\\])*"|\[[^\]]*\]`)

func (r *Report) writeRefusals(t *table) {
	var refusals []Refusal
	seen := map[Refusal]bool{} // a pass that runs twice refuses twice
	for _, pass := range r.Passes {
		for _, refusal := range pass.Refusals {
			if !seen[refusal] {
				seen[refusal], refusals = true, append(refusals, refusal)
			}
		}
	}
	if refusals != nil {
		t.heading("Rewrites declined")
	}
	for _, same := range groupBy(refusals, func(r Refusal) [2]string {
		return [2]string{r.Rule, particulars.ReplaceAllString(r.Reason, "")}
	}) {
		t.row("%s at %s: %s", same[0].Rule, example(same[0].Node, len(same)), same[0].Reason)
	}
}

// kind is what nodes that run alike have in common.
func (p Placement) kind() [5]string { return [5]string{p.Op, p.Device, p.Kernel, p.Fallback, p.Note} }

func (p Placement) kernelAndNote() string {
	if p.Note == "" {
		return p.Kernel
	}
	return p.Kernel + ", which " + p.Note
}

func (r *Report) writePlacement(t *table) {
	groups := groupBy(r.placements(), Placement.kind)
	slices.SortStableFunc(groups, func(a, b []Placement) int { return strings.Compare(a[0].Op, b[0].Op) })
	if groups != nil {
		t.heading("Placement\tnodes\tdevice\tkernel")
	}
	for _, same := range groups {
		t.row("%s\t%5d\t%s\t%s", same[0].Op, len(same), same[0].Device, same[0].kernelAndNote())
	}
	writeFallbacks(t, r.placements())
	r.writeCopies(t)
}

func (r *Report) writeCopies(t *table) {
	if len(r.Copies) > 0 {
		t.heading("Copies between devices")
	}
	for _, c := range r.Copies {
		t.row("%s\t%s -> %s", c.Value, c.From, c.To)
	}
}

func writeFallbacks(t *table, nodes []Placement) {
	fallbacks := slices.DeleteFunc(slices.Clone(nodes), func(p Placement) bool { return p.Fallback == "" })
	if len(fallbacks) > 0 {
		t.heading("Fallbacks: %s", plural(len(fallbacks), "node"))
	}
	for _, same := range groupBy(fallbacks, Placement.kind) {
		t.row("%s at %s: %s", same[0].Op, example(same[0].Node, len(same)), same[0].Fallback)
	}
}
