package inspect

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/kiln/kiln/exec"
)

// Finding is something that slows a model, with all the nodes of one operator that share it.
type Finding struct {
	Kind   string   `json:"kind"` // "reference", "fallback", "layout-copy" or "missed-fusion"
	Op     string   `json:"op"`
	Reason string   `json:"reason"` // of the first node
	Nodes  []string `json:"nodes"`  // the worst first
	Steps  []int    `json:"steps"`  // their places in the placement
	// Millis is the time of the nodes in a run, after a profile. It then ranks the findings.
	Millis float64 `json:"ms,omitempty"`
	// Bytes is what they write and FLOPs what they compute, unless a fusion would compute it too.
	// Without a profile, their sum ranks the findings.
	Bytes int     `json:"bytes"`
	FLOPs float64 `json:"flops,omitempty"`
}

// The kinds of finding.
const (
	onReference  = "reference"
	onFallback   = "fallback"
	layoutCopy   = "layout-copy"
	missedFusion = "missed-fusion"
)

// cost guesses at the time of a finding, in no unit.
func (f Finding) cost() float64 {
	const referenceSlowness = 20
	cost := float64(f.Bytes) + f.FLOPs
	if f.Kind == onReference {
		cost *= referenceSlowness
	}
	return cost
}

func worseFirst(a, b Finding) int {
	return cmp.Or(cmp.Compare(b.Millis, a.Millis), cmp.Compare(b.cost(), a.cost()))
}

// addFindings counts each step once, under the gravest kind that applies.
func (r *Report) addFindings() {
	missed := map[int]string{}
	for _, m := range r.misses {
		missed[m.step] = m.reason
	}
	var singles []Finding
	for at, step := range r.Placement {
		f := Finding{Op: step.Op, Nodes: []string{step.Name}, Steps: []int{at}, Millis: step.OwnMillis, FLOPs: step.FLOPs}
		for _, b := range step.Buffers {
			f.Bytes += b.Bytes
		}
		switch {
		case step.Fallback != "" && step.Kernel == exec.ReferenceKernel:
			f.Kind, f.Reason = onReference, step.Fallback
		case step.Fallback != "":
			f.Kind, f.Reason = onFallback, step.Fallback
		case step.Kernel == exec.ViewKernel && f.Bytes > 0 && step.AddedFor != "":
			f.Kind, f.Reason = layoutCopy, "a pass added it, to give a kernel the layout that it takes or to undo that"
		case step.Kernel == exec.ViewKernel && f.Bytes > 0:
			f.Kind, f.Reason = layoutCopy, "a reader needs its elements contiguous, so they are copied into that order"
		case missed[at] != "" && step.Kernel != exec.ShapeKernel:
			f.Kind, f.Reason, f.FLOPs = missedFusion, missed[at], 0
		default:
			continue
		}
		singles = append(singles, f)
	}
	slices.SortStableFunc(singles, worseFirst)
	alike := groupBy(singles, func(f Finding) [3]string { return [3]string{f.Kind, f.Op, particulars.ReplaceAllString(f.Reason, "")} })
	r.Findings = mapped(alike, func(same []Finding) Finding {
		sum := same[0]
		for _, f := range same[1:] {
			sum.Nodes, sum.Steps = append(sum.Nodes, f.Nodes...), append(sum.Steps, f.Steps...)
			sum.Millis, sum.Bytes, sum.FLOPs = sum.Millis+f.Millis, sum.Bytes+f.Bytes, sum.FLOPs+f.FLOPs
		}
		return sum
	})
	slices.SortStableFunc(r.Findings, worseFirst)
}

// writeProblems opens a report with why the model does not load, or else with what slows it.
func (r *Report) writeProblems(t *table) {
	const mostShown = 10
	switch {
	case r.Error != "":
		t.heading("This model does not load")
		t.row("%s", r.Error)
	case len(r.Findings) == 0:
		t.heading("Findings: no reference kernel, fallback, layout copy or missed fusion")
	case r.profiled:
		t.heading("Findings, by time")
	default:
		t.heading("Findings, by estimated cost (--profile ranks them by time)")
	}
	for i, f := range r.Findings[:min(len(r.Findings), mostShown)] {
		t.row("%2d. %s: %s at %s, %s", i+1, f.Kind, f.Op, example(Node{Name: f.Nodes[0]}, len(f.Nodes)), r.measure(f))
		t.row("    %s", f.Reason)
	}
	if len(r.Findings) > mostShown {
		t.row("and %d more, which --json and --html list", len(r.Findings)-mostShown)
	}
}

func (r *Report) measure(f Finding) string {
	switch {
	case r.profiled:
		whole := 0.0
		for _, step := range r.Placement {
			whole += step.OwnMillis
		}
		return fmt.Sprintf("%.3g ms (%.1f%%)", f.Millis, 100*f.Millis/cmp.Or(whole, 1))
	case f.FLOPs > 0:
		return fmt.Sprintf("%s FLOPs and %s written", amount(f.FLOPs), byteSize(f.Bytes))
	case f.Bytes > 0:
		return byteSize(f.Bytes) + " written"
	default:
		return "of a size that only a run shows"
	}
}
