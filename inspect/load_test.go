package inspect_test

import (
	"context"
	"io"
	"strings"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/inspect"
	"github.com/kiln/kiln/tensor"
)

const digits = "../models/digits.onnx"

func TestEveryFormWithAUsersOperator(t *testing.T) {
	tanh := kiln.Operator{Name: "Tanh", Run: func(context.Context, map[string]any, []tensor.Value) ([]tensor.Value, error) {
		t.Error("the model ran")
		return nil, nil
	}}
	report, err := inspect.Load(digits, nil, kiln.WithOperator(tanh), kiln.Option{})
	if err != nil {
		t.Fatal(err)
	}
	for want, write := range map[string]func(io.Writer) error{
		"Operators": report.WriteText, "registered.Tanh": report.WritePlan, "digraph": report.WriteDOT, "<svg": report.WriteHTML,
		"-%d1":           func(w io.Writer) error { return report.WriteDiff(w, "dropout") },
		"with kernel re": func(w io.Writer) error { return report.WriteWhy(w, "gelu_tanh") },
	} {
		var text strings.Builder
		if err := write(&text); err != nil || !strings.Contains(text.String(), want) {
			t.Errorf("got error %v, and want %q in\n%s", err, want, &text)
		}
	}
}

func TestErrors(t *testing.T) {
	fails := func(want, path string, dims map[string]int, options ...kiln.Option) {
		if _, err := inspect.Load(path, dims, options...); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got error %v, want %q", err, want)
		}
	}
	fails("nonesuch.onnx", "nonesuch.onnx", nil)
	fails(`no input has a dimension "bach"`, digits, map[string]int{"bach": 2})
	fails("give 0 or more", digits, map[string]int{"batch": -1})
	fails("no pass", digits, nil, kiln.WithoutPass("nonesuch"))
}
