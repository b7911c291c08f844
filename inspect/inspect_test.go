package inspect_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"os"
	"strings"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/inspect"
	"github.com/kiln/kiln/tensor"
)

const digits = "../models/digits.onnx"

func Example() {
	report, err := inspect.Load(digits, nil)
	if err != nil {
		log.Fatal(err)
	}
	if err := report.WriteWhy(os.Stdout, "drop1"); err != nil {
		log.Fatal(err)
	}
	// Output:
	// drop1 (Dropout)
	//   %d1: float32[batch,32,4,4] = Dropout(%pooled, 0.25, _)
	//
	// History
	//   dropout/dropout-to-identity  removed: its readers read %pooled instead
	//
	// In the end
	//   nothing runs for it
}

func ExampleReport_MarshalJSON() {
	report, err := inspect.Load(digits, map[string]int{"batch": 8}, kiln.WithoutPass("dropout"))
	if err != nil {
		log.Fatal(err)
	}
	var fields struct {
		After struct {
			FLOPs int            `json:"flops"`
			Ops   map[string]int `json:"ops"`
		} `json:"after"`
	}
	data, err := json.Marshal(report)
	if err == nil {
		err = json.Unmarshal(data, &fields)
	}
	fmt.Println(fields.After.FLOPs, fields.After.Ops["Dropout"], err)
	// Output: 5266944 2 <nil>
}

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
