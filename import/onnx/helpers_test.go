package onnx

import (
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/compare"
	"github.com/kiln/kiln/internal/onnxpb"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

const header = `ir_version: 10 opsets {version: 21} `

// encode turns a message in protobuf's text form into a file.
func encode(t testing.TB, message proto.Message, text string) []byte {
	t.Helper()
	if err := prototext.Unmarshal([]byte(text), message); err != nil {
		t.Fatal(err)
	}
	return ops.Must(proto.Marshal(message))
}

func modelFile(t testing.TB, text string) []byte { return encode(t, &onnxpb.Model{}, text) }

func mustRead(t *testing.T, text string, opts Options) *graph.Graph {
	t.Helper()
	model, err := Read(modelFile(t, text), opts)
	if err != nil {
		t.Fatal(err)
	}
	if err := model.Graph.Verify(); err != nil {
		t.Fatal(err)
	}
	return model.Graph
}

// wantNodes checks the nodes of g and its subgraphs, each as "name: text" without the types.
func wantNodes(t *testing.T, g *graph.Graph, want ...string) {
	t.Helper()
	var got []string
	for n := range g.AllNodes() {
		text, _, _ := strings.Cut(strings.ReplaceAll(n.String(), ": unknown", ""), "=graph")
		got = append(got, n.Name+": "+text)
	}
	if got, want := strings.Join(got, "\n"), strings.Join(want, "\n"); got != want {
		t.Errorf("got nodes\n%s\nwant\n%s", got, want)
	}
}

func wantError(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got error %v, want one with %q", err, want)
	}
}

func wantValue(t *testing.T, got, want tensor.Value) {
	t.Helper()
	if err := compare.Values(got, want, compare.Tolerance{}); err != nil {
		t.Error(err)
	}
}
