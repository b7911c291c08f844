package main

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
)

func TestDifferences(t *testing.T) {
	one, next := ops.Range{Min: 1, Max: 1}, ops.MaxOpset+1
	reads := func(a *ops.Attrs) graph.Op {
		a.Bool("flag", true)
		a.Float("alpha", 0.5)
		a.Ints("size")
		a.Ignore("hint", "extra")
		return nil
	}
	attributes := map[string]attribute{"flag": {"INT", 1.0}, "alpha": {"FLOAT", 2.0}, "size": {Type: "INT"}, "hint": {Type: "INT"}, "mode": {Type: "STRING"}}
	nothing := func(*ops.Attrs) graph.Op { return nil }
	got := differences(
		[]schema{
			{Name: "A", Since: 1, Inputs: one, Outputs: one, Attributes: attributes},
			{Name: "B", Since: 2, Inputs: one, Outputs: one},
			{Name: "B", Since: next, Inputs: ops.Range{Min: 1, Max: ops.Variadic}, Outputs: one},
		},
		[]ops.Def{
			{Name: "A", Since: 1, Inputs: one, Build: reads},
			{Name: "B", Since: 5, Inputs: one, Build: nothing},
			{Name: "C", Since: 3, Build: nothing},
			{Domain: ops.KilnDomain, Name: "D", Since: 1, Build: nothing},
		})
	want := []string{
		"A, from opset 1: Kiln lacks attribute mode",
		"A, from opset 1: Kiln reads size as []int64, but it is INT",
		"A, from opset 1: alpha defaults to 0.5 in Kiln, and 2 in ONNX",
		"A, from opset 1: only Kiln has attribute extra",
		fmt.Sprintf("B, from opset %d: Kiln takes 1 inputs, ONNX 1 or more", next),
		fmt.Sprintf("B, from opset %[1]d: it changed at opset %[1]d, which Kiln does not know: read its text", next),
		"B, opsets 2 to 4: Kiln lacks it",
		"C, from opset 3: only Kiln has it",
	}
	if !slices.Equal(got, want) {
		t.Errorf("got\n%s\nwant\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}

func TestReportWantsExactlyTheAcceptedDifferences(t *testing.T) {
	for excuses, want := range map[string]bool{"# why\na\n\nb\n": true, "a": false, "a\nb\nc": false} {
		var out strings.Builder
		if report(&out, []string{"a", "b"}, excuses) != want {
			t.Errorf("with %q the verdict is not %v:\n%s", excuses, want, &out)
		}
	}
}
