package inspect

import (
	"encoding/json"
	"io"
	"reflect"
	"slices"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/engine"
	"github.com/kiln/kiln/internal/sample"
	"github.com/kiln/kiln/internal/testkit/graphgen"
	"github.com/kiln/kiln/internal/testkit/mockdevice"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

func load(t *testing.T, model *graph.Model, sizing Sizing, options ...kiln.Option) (*Report, *kiln.Model) {
	t.Helper()
	r, loaded, err := Compile(model, sizing, options...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { ops.Must0(loaded.Close()) })
	return r, loaded
}

const digitsPath = "../models/digits.onnx"

func digits() *graph.Model {
	return ops.Must(engine.ReadFile(digitsPath, engine.Config{}))
}

func modelOf(build func(b *ops.Builder) *graph.Value) *graph.Model {
	b := ops.NewBuilder()
	return &graph.Model{Graph: ops.Must(b.Finish(build(b)))}
}

func named(name string, v *graph.Value) *graph.Value {
	v.Producer.Name = name
	return v
}

func written(write func(io.Writer) error) string {
	var text strings.Builder
	ops.Must0(write(&text))
	return text.String()
}

func why(r *Report, name string) string {
	return written(func(w io.Writer) error { return r.WriteWhy(w, name) })
}

func diff(r *Report, pass string) string {
	return written(func(w io.Writer) error { return r.WriteDiff(w, pass) })
}

// wantInOrder checks that text has the phrases one after another, with any run of spaces counting as one.
func wantInOrder(t *testing.T, text string, phrases ...string) {
	t.Helper()
	rest := strings.Join(strings.Fields(text), " ")
	for _, phrase := range phrases {
		var found bool
		if _, rest, found = strings.Cut(rest, phrase); !found {
			t.Errorf("want %q next in\n%s", phrase, text)
			return
		}
	}
}

func TestSizeOfTheDemoModel(t *testing.T) {
	const weights, norms, scalars = 16*9 + 32*16*9 + 512*48 + 48 + 48*10 + 10, 4 * (16 + 32), 6
	const multiplyAdds = 64*16*9 + 64*32*16*9 + 512*48 + 48*10
	r, _ := load(t, digits(), Sizing{Dims: map[string]int{"batch": 3}})
	if got := r.Before.Parameters; got.Count != weights+norms+scalars || got.Bytes != 4*got.Count {
		t.Errorf("before, got %+v, want %d parameters", got, weights+norms+scalars)
	}
	if got, want := r.After.Count, int64(weights+16+32+1); got != want { // the new biases, and the divisor
		t.Errorf("after, got %d parameters, want %d", got, want)
	}
	if r.Before.FLOPs != 3*2*multiplyAdds || r.After.FLOPs != r.Before.FLOPs || r.After.Incomplete != "" {
		t.Errorf("got %+v and %+v, want %d FLOPs", r.Before.Cost, r.After.Cost, 3*2*multiplyAdds)
	}
	wantInOrder(t, written(r.WritePlan), "batch=3", "ai.kiln.Conv", "channels-last", "float32[3,8,8,16] 12 KiB at", "conv1", "alias pool/Transpose", "6 KiB at", "flatten")
}

func TestWhy(t *testing.T) {
	r, _ := load(t, digits(), Sizing{})
	wantInOrder(t, why(r, "gelu_tanh"), "= Tanh(%angle)", "elementwise-fusion/join-region fused into gelu_gate/Fused",
		"epilogues/attach-epilogue", "fused into hidden", "hidden (ai.kiln.Gemm) runs on cpu", "tanh(")
	wantInOrder(t, why(r, "%d1"), "drop1 (Dropout)", "removed: its readers read %pooled instead", "nothing runs for it")
	wantInOrder(t, why(r, "norm1"), "batch-norm/into-convolution fused into conv1", "conv1 (ai.kiln.Conv) runs")
	wantInOrder(t, why(r, "softmax"), "no rule matched it", "softmax (Softmax) runs on cpu")
	if err := r.WriteWhy(io.Discard, "TANH"); err == nil || !strings.Contains(err.Error(), "try gelu_tanh") {
		t.Errorf("for an unknown name, got %v", err)
	}

	r, _ = load(t, modelOf(func(b *ops.Builder) *graph.Value {
		w := named("folded", b.Op("Neg", nil, b.Const(sample.New(1).Tensor(tensor.Float32, 4, 4))))
		product := b.Op("MatMul", nil, b.Input("x", tensor.Float32, 4, 4), w)
		named("unread", b.Op("Exp", nil, product))
		return b.Op("Concat", graph.Attrs{"axis": int64(0)}, named("relu", b.Op("Relu", nil, product)), product)
	}), Sizing{}, on(&mockdevice.Device{Lower: true, Refused: []string{"Relu"}})...)
	wantInOrder(t, why(r, "folded"), "its result is the constant float32[4,4]")
	wantInOrder(t, why(r, "unread"), "dead-code", "nothing reads it")
	wantInOrder(t, why(r, "relu"), "declined:", "is also read elsewhere", "runs on cpu", "as a fallback: mock: Relu is refused")
}

func TestDiff(t *testing.T) {
	r, _ := load(t, digits(), Sizing{})
	text := diff(r, "elementwise-fusion")
	wantInOrder(t, text, "--- before", "-%curve: float32[batch,48] = Tanh(%angle) # gelu_tanh", "+%activated", "{y0 = mul(")
	if removed, added := strings.Count(text, "\n-%"), strings.Count(text, "\n+%"); removed != 9 || added != 1 {
		t.Errorf("got %d lines removed and %d added in\n%s", removed, added, text)
	}
	wantInOrder(t, diff(r, "attention"), "attention changed nothing")
	if err := r.WriteDiff(io.Discard, "fusion"); err == nil || !strings.Contains(err.Error(), "elementwise-fusion") {
		t.Errorf("for an unknown pass, got %v", err)
	}
}

func TestShapesThatDependOnDataNeedARun(t *testing.T) {
	x := ops.Must(tensor.FromSlice([]float32{1, 0, 2, 0, 3}, 5))
	r, model := load(t, modelOf(func(b *ops.Builder) *graph.Value {
		found := b.Op("Cast", graph.Attrs{"to": int64(1)}, b.Op("NonZero", nil, b.Input("x", tensor.Float32, 5)))
		return b.Op("MatMul", nil, b.Op("Transpose", nil, found), found)
	}), Sizing{})
	wantInOrder(t, written(r.WriteText), "FLOPs >= 0 >= 0", "only a run shows the shape of")
	ops.Must0(r.Profile(t.Context(), model, map[string]tensor.Value{"x": x}))
	if r.After.FLOPs != 2*3*3 || r.After.Incomplete != "" || r.After.ArenaBytes == 0 {
		t.Errorf("after a run, got %+v", r.After.Cost)
	}
}

func TestRandomGraphs(t *testing.T) {
	compared := 0
	for seed := range uint64(150) {
		c := graphgen.Generate(seed)
		var options []kiln.Option
		if seed%3 == 0 {
			options = on(&mockdevice.Device{Lower: true, Refused: []string{"Softmax"}})
		}
		inputs := map[string]tensor.Value{}
		for i, in := range c.Graph.Inputs {
			inputs[in.Value.Name] = c.Inputs[0][i]
		}
		r, model := load(t, &graph.Model{Graph: c.Graph}, Sizing{Values: inputs}, options...)
		checkHistory(t, seed, r)
		checkProvenance(t, r)
		checkMemory(t, r)
		if r.After.Incomplete != "" {
			continue
		}
		compared++
		promised, cost := slices.Clone(r.Placement), r.After.Cost
		ops.Must0(r.profile(t.Context(), model, inputs, 1))
		for i, step := range r.Placement {
			if step.Millis, step.OwnMillis = 0, 0; !reflect.DeepEqual(step, promised[i]) || cost != r.After.Cost {
				t.Fatalf("seed %d: a run has %+v and %+v, but the plan said %+v and %+v", seed, step, r.After.Cost, promised[i], cost)
			}
		}
	}
	if compared < 75 {
		t.Errorf("only %d plans were complete", compared)
	}
}

// checkHistory holds each stage to the record's count, and each node to its lifetime.
func checkHistory(t *testing.T, seed uint64, r *Report) {
	t.Helper()
	h := r.history
	for i, s := range h.Stages {
		want, got, seen := r.Before.Nodes, 0, map[int]bool{none: true}
		if i > 0 {
			want = r.Passes[i-1].NodesAfter
		}
		for _, at := range s.Views {
			v := h.Views[at]
			if seen[v.Node] = true; slices.ContainsFunc(v.Inputs, func(o operand) bool { return !seen[o.From] }) {
				t.Fatalf("seed %d: after %s, %s reads what is not there", seed, s.Pass, h.spell(&v))
			}
		}
		for id, n := range h.Nodes {
			if seen[id] != (n.Born <= i && (n.Died == none || n.Died > i)) || n.Died != none && len(n.Events) == 0 {
				t.Fatalf("seed %d: after %s, present is %v for %+v", seed, s.Pass, seen[id], n)
			}
			if seen[id] && n.Port == "" {
				got++
			}
		}
		if got != want {
			t.Fatalf("seed %d: after %s, got %d nodes, want %d", seed, s.Pass, got, want)
		}
	}
}

// hostile is a name that means something in HTML, SVG, JavaScript, DOT, printf and a terminal.
const hostile = `</script><img src=x onerror=document.title=1><!--"];\N&lt;%d{{.}}` + "\x1b[2J\n\r\t\x00\x7f\u009b\u202e\u2028\xff\\"

// hostileModel has that in every kind of name. Its If stays, and its Exp and Neg are fused.
func hostileModel() *graph.Model {
	model := modelOf(func(b *ops.Builder) *graph.Value {
		x := b.Input("x"+hostile, tensor.Float32, -1)
		x.Type.Shape = graph.Shape{graph.Named("n" + hostile)}
		b.Graph.Inputs[0].Declared = x.Type
		condition := b.Input("c"+hostile, tensor.Bool)
		y := named("neg"+hostile, b.Op("Neg", nil, named("exp"+hostile, b.Op("Exp", nil, x))))
		y.Name = "y" + hostile
		branch := func(op string) *graph.Graph {
			outer := b.Graph
			defer func() { b.Graph = outer }()
			b.Graph = &graph.Graph{}
			return ops.Must(b.Finish(named(op+hostile, b.Op(op, nil, y))))
		}
		return named("if"+hostile, b.Op("If", graph.Attrs{"then_branch": branch("Sin"), "else_branch": branch("Cos")}, condition))
	})
	model.Graph.Outputs[0].Name = "out" + hostile
	model.Producer, model.Opsets, model.Properties = hostile, map[string]int{hostile: 1}, map[string]string{hostile: hostile}
	return model
}

func TestNamesStayText(t *testing.T) {
	r, _ := load(t, hostileModel(), Sizing{})
	encoded := PrintableJSON(string(ops.Must(json.Marshal(r))))
	for form, text := range map[string]string{
		"text": written(r.WriteText), "plan": written(r.WritePlan), "dot": written(r.WriteDOT), "json": encoded,
		"diff": diff(r, "elementwise-fusion"), "why": why(r, "exp"+hostile), "why as printed": why(r, Printable("exp"+hostile)),
	} {
		steers := func(r rune) bool { return r != '\n' && !unicode.IsGraphic(r) }
		if !utf8.ValidString(text) || strings.ContainsFunc(text, steers) || strings.Contains(text, "2J\n") || !strings.Contains(text, "[2J") {
			t.Errorf("%s: got %q", form, text)
		}
	}
	var decoded Report
	if ops.Must0(json.Unmarshal([]byte(encoded), &decoded)); decoded.Producer != strings.ToValidUTF8(hostile, "\ufffd") {
		t.Errorf("JSON gives back %q", decoded.Producer)
	}
	if got, want := dotLabel(`a"\N&lt;`+"\n", `b\`), `"a\"\\N&amp;lt;\\n\nb\\"`; got != want {
		t.Errorf("got label %s, want %s", got, want)
	}
	wantInOrder(t, written(r.WriteDOT), "digraph", "subgraph cluster_", `label="Cos`, `label="Sin`, `label="If`, "style=dashed")
}

func TestScaled(t *testing.T) {
	got := []string{amount(0), amount(999), amount(1234), amount(999_999), amount(2.5e9), byteSize(1023), byteSize(1 << 20)}
	if want := []string{"0", "999", "1.23 k", "1000 k", "2.5 G", "1023 B", "1 MiB"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
