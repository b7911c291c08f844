package inspect

import (
	"fmt"
	"io"
	"math"
	"slices"
	"strings"
	"unicode"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/compare"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/passes/rewrite"
	"github.com/kiln/kiln/tensor"
)

// Verdict is the result of a Check.
type Verdict struct {
	Passed       bool          `json:"passed"`
	DataSet      string        `json:"data_set,omitempty"`
	Error        string        `json:"error,omitempty"` // of the optimised run, which then has no outputs
	Outputs      []OutputCheck `json:"outputs"`
	ReferenceNaN *NaN          `json:"reference_nan,omitempty"`
	Fault        *Fault        `json:"fault,omitempty"`
	Saved        *Saved        `json:"saved,omitempty"`
}

// OutputCheck compares one output of the two runs.
type OutputCheck struct {
	Name     string  `json:"name"`
	MaxError float64 `json:"max_error"` // the largest finite difference between floats
	Error    string  `json:"error,omitempty"`
}

// The kinds of fault.
const (
	RewriteFault = "rewrite" // the graph is wrong after it, even on the reference kernels
	KernelFault  = "kernel"  // it is wrong on right operands
	DriftFault   = "drift"   // each kernel is within the tolerance, but their errors add up
	RunFault     = "run"     // no node shows the difference
)

// Fault is the first cause of a difference.
type Fault struct {
	Kind     string   `json:"kind"`
	Node     string   `json:"node,omitempty"`
	Op       string   `json:"op,omitempty"`
	Origins  []string `json:"origins,omitempty"` // the file's nodes that are involved
	Error    string   `json:"error"`
	FirstNaN *NaN     `json:"first_nan,omitempty"`

	Rewrite int    `json:"rewrite,omitempty"`
	Pass    string `json:"pass,omitempty"`
	Rule    string `json:"rule,omitempty"`
	Device  string `json:"device,omitempty"`
	Kernel  string `json:"kernel,omitempty"`

	Before []string `json:"before,omitempty"` // the text of the nodes that a rewrite removed
	After  []string `json:"after,omitempty"`  // of those that it added, or of a kernel's node
}

// NaN is the place of an element that is not a number.
type NaN struct {
	Node  string `json:"node"`
	Op    string `json:"op"`
	Value string `json:"value"`
	Index []int  `json:"index"`
}

func (n *NaN) String() string {
	return fmt.Sprintf("node %q (%s), in %q at %v", n.Node, n.Op, n.Value, n.Index)
}

// floatsOf returns the elements of a tensor of floats, and nil for any other value.
func floatsOf(v tensor.Value) []float64 {
	if t, ok := v.(*tensor.Tensor); ok && t.DType().IsFloat() {
		return ops.Floats(t)
	}
	return nil
}

// firstNaN returns the first NaN among the results of n where want, which may be nil, has none.
func firstNaN(n *graph.Node, results, want []tensor.Value) *NaN {
	for i, v := range n.Outputs {
		got := floatsOf(results[i])
		if v == nil || !slices.ContainsFunc(got, math.IsNaN) {
			continue
		}
		var expected []float64
		if want != nil {
			expected = floatsOf(want[i])
		}
		for j, index := range ops.Positions(results[i].(*tensor.Tensor).Shape()) {
			if math.IsNaN(got[j]) && (j >= len(expected) || !math.IsNaN(expected[j])) {
				return &NaN{n.Name, n.Kind(), v.Name, append([]int{}, index...)}
			}
		}
	}
	return nil
}

func (r *Verdict) addOutput(name string, got, want tensor.Value, tol compare.Tolerance) {
	out := OutputCheck{Name: name}
	if err := compare.Values(got, want, tol); err != nil {
		out.Error, r.Passed = err.Error(), false
	}
	a, b := floatsOf(got), floatsOf(want)
	for i := range min(len(a), len(b)) {
		if distance := math.Abs(a[i] - b[i]); distance <= math.MaxFloat64 {
			out.MaxError = max(out.MaxError, distance)
		}
	}
	r.Outputs = append(r.Outputs, out)
}

func originsOf(name string, origins []string) []string {
	if len(origins) == 0 {
		return []string{name}
	}
	return origins
}

func (f *Fault) blameRewrite(r rewrite.Rewrite) {
	f.Rewrite, f.Pass, f.Rule = r.Number, r.Pass, r.Rule
	for i, n := range slices.Concat(r.Before, r.After) {
		if i == 0 {
			f.Node, f.Op = n.Name, n.Kind
		}
		if i < len(r.Before) {
			f.Before = append(f.Before, n.Text)
		} else {
			f.After = append(f.After, n.Text)
		}
		f.Origins = append(f.Origins, originsOf(n.Name, n.Origins)...)
	}
	slices.Sort(f.Origins)
	f.Origins = slices.Compact(f.Origins)
}

// lines collects text in which a name from the model cannot control the terminal.
type lines struct{ strings.Builder }

func (l *lines) add(format string, args ...any) {
	l.WriteString(strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return ' '
	}, fmt.Sprintf(format, args...)) + "\n")
}

// WriteText prints the verdict for people.
func (r *Verdict) WriteText(w io.Writer) error {
	var l lines
	if r.DataSet != "" {
		l.add("%s:", r.DataSet)
	}
	if r.Error != "" {
		l.add("FAIL the optimised run: %s", r.Error)
	}
	for _, out := range r.Outputs {
		if out.Error == "" {
			l.add("ok   %s: largest error %.3g", out.Name, out.MaxError)
		} else {
			l.add("FAIL %s: largest error %.3g; %s", out.Name, out.MaxError, out.Error)
		}
	}
	if r.ReferenceNaN != nil {
		l.add("The reference has its first NaN at %s", r.ReferenceNaN)
	}
	if r.Fault != nil {
		r.Fault.write(&l)
	}
	if r.Saved != nil {
		l.add("")
		l.add("Saved %d of the model's nodes in %s", r.Saved.Nodes, r.Saved.Folder)
		if !r.Saved.Reproduces {
			l.add("The saved model did not show the difference again")
		}
	}
	_, err := io.WriteString(w, l.String())
	return err
}

func (f *Fault) write(l *lines) {
	l.add("")
	switch {
	case f.Rewrite > 0:
		l.add("First wrong rewrite: number %d, rule %s of pass %s", f.Rewrite, f.Rule, f.Pass)
	case f.Kind == RewriteFault:
		l.add("A pass fails")
	case f.Kind == KernelFault:
		l.add("First wrong kernel: %q on %s", f.Kernel, f.Device)
	case f.Kind == DriftFault:
		l.add("No kernel is wrong alone, but errors add up to more than the tolerance at %q on %s", f.Kernel, f.Device)
	default:
		l.add("No rewrite or kernel is wrong alone")
	}
	if f.Node != "" {
		l.add("  node       %q (%s), from the file's %q", f.Node, f.Op, f.Origins)
	}
	for _, text := range f.Before {
		l.add("  before     %s", text)
	}
	for _, text := range f.After {
		l.add("  runs       %s", text)
	}
	l.add("  error      %s", f.Error)
	if f.FirstNaN != nil {
		l.add("  first NaN  %s", f.FirstNaN)
	}
}
