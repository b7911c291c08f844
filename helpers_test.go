package kiln

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"

	"github.com/kiln/kiln/internal/compare"
	"github.com/kiln/kiln/internal/onnxpb"
	"github.com/kiln/kiln/internal/sample"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

const digitsPath = "models/digits.onnx"

// file encodes a model whose graph is these parts, in protobuf's text form.
func file(parts ...string) []byte {
	var model onnxpb.Model
	text := `ir_version: 10 opsets {version: 21} opsets {domain: "test" version: 1} graph {` + strings.Join(parts, " ") + "}"
	ops.Must0(prototext.Unmarshal([]byte(text), &model))
	return ops.Must(proto.Marshal(&model))
}

// input declares a float32 list of any length.
func input(name string) string {
	return fmt.Sprintf(`inputs {name: %q type {tensor {data_type: 1 shape {dims {name: "n"}}}}}`, name)
}

func output(name string) string { return fmt.Sprintf(`outputs {name: %q}`, name) }

func scalar(name string, value float32) string {
	return fmt.Sprintf(`initializers {name: %q data_type: 1 floats: %v}`, name, value)
}

// node turns "y z = test.Op a _ b" into a node named after its first output. "_" is an omitted value.
func node(line string, attributes ...string) string {
	left, right, _ := strings.Cut(line, "=")
	outputs, words := strings.Fields(left), strings.Fields(right)
	domain, opType, qualified := strings.Cut(words[0], ".")
	if !qualified {
		domain, opType = "", words[0]
	}
	text := fmt.Sprintf("name: %q domain: %q op_type: %q", outputs[0], domain, opType)
	for field, names := range map[string][]string{"inputs": words[1:], "outputs": outputs} {
		for _, name := range names {
			text += fmt.Sprintf(" %s: %q", field, strings.TrimPrefix(name, "_"))
		}
	}
	for _, attribute := range attributes {
		text += " attributes {" + attribute + "}"
	}
	return "nodes {" + text + "}"
}

func load(t *testing.T, data []byte, options ...Option) *Model {
	t.Helper()
	m, err := LoadBytes(data, options...)
	return closing(t, m, err)
}

func loadDigits(t *testing.T, options ...Option) *Model {
	t.Helper()
	m, err := Load(digitsPath, options...)
	return closing(t, m, err)
}

func closing(t *testing.T, m *Model, err error) *Model {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { ops.Must0(m.Close()) })
	return m
}

func run(t *testing.T, m *Model, in Values, options ...RunOption) Values {
	t.Helper()
	out, err := m.Run(t.Context(), in, options...)
	if err != nil {
		t.Fatal(err)
	}
	return out
}

func list(values ...float32) *tensor.Tensor { return ops.Must(tensor.FromSlice(values, len(values))) }

func pictures(batch int) Values {
	return Values{"pixels": sample.New(uint64(batch)).Uniform(tensor.Float32, 0, 16, batch, 1, 8, 8)}
}

func same(a, b tensor.Value) bool { return compare.Values(a, b, compare.Tolerance{}) == nil }

func wantValue(t *testing.T, got, want tensor.Value) {
	t.Helper()
	if err := compare.Values(got, want, compare.Tolerance{}); err != nil {
		t.Error(err)
	}
}

// wantError checks an error's type and text.
func wantError[E error](t *testing.T, err error, text string) E {
	t.Helper()
	typed, ok := errors.AsType[E](err)
	if !ok || !strings.Contains(err.Error(), text) {
		t.Fatalf("got error %v, want a %T with %q", err, typed, text)
	}
	return typed
}
