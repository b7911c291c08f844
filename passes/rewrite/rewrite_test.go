package rewrite

import (
	"runtime"
	"slices"
	"strings"
	"testing"
	"weak"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

func eachNode(name string, visit func(*Editor, *graph.Node)) Pass {
	return Pass{Name: name, Run: func(e *Editor) error {
		for n := range e.Nodes() {
			visit(e, n)
		}
		return nil
	}}
}

// subtract turns a + -b into a - b.
var subtract = eachNode("subtract", func(e *Editor, n *graph.Node) {
	if m := e.Match("add-negated", Op("Add", Any("a"), Op("Neg", Any("b"))), n); m != nil {
		p := e.Patch("add-negated", n, m.Nodes...)
		p.Replace(n.Outputs[0], p.Op("Sub", nil, m.Value("a"), m.Value("b"))).Apply()
	}
})

// twice returns a graph in which subtract matches twice, once with its operands swapped.
func twice() *graph.Graph {
	b := ops.NewBuilder()
	x, y := b.Input("x", tensor.Float32, -1), b.Input("y", tensor.Float32, 1)
	return ops.Must(b.Finish(b.Op("Add", nil, b.Op("Neg", nil, y), b.Op("Add", nil, x, b.Op("Neg", nil, y)))))
}

func TestPatchesAreAppliedAndRecorded(t *testing.T) {
	g := twice()
	stream := g.Nodes[3].Stream
	pass := ops.Must(Run(g, []Pass{subtract}, Options{Verify: true})).Passes[0]
	if pass.NodesBefore != 4 || pass.NodesAfter != 2 || len(pass.Rewrites) != 2 {
		t.Fatalf("record %+v", pass)
	}
	last, n := pass.Rewrites[1], g.Nodes[1]
	if last.Number != 2 || last.Rule != "add-negated" || len(last.Before) != 2 || last.After[0].Text != "%Add_4:0: float32[?] = Sub(%Add_3:0, %y)" {
		t.Errorf("rewrite %+v", last)
	}
	if !slices.Equal(n.Origins, []string{"Add_4", "Neg_1"}) || n.Stream != stream || g.Outputs[0].Value != n.Outputs[0] {
		t.Errorf("origins %q, stream %d, graph %s", n.Origins, n.Stream, g)
	}
}

func TestOptions(t *testing.T) {
	for want, options := range [][]Options{{{Skip: []string{"subtract"}}, {RequiredOnly: true}}, {{StopAfter: 1}}, {{StopAfter: 2}, {}}} {
		for _, opts := range options {
			g := twice()
			if got := ops.Must(Run(g, []Pass{subtract}, opts)).Patches(); got != want || len(g.Nodes) != 4-want {
				t.Errorf("%+v: %d patches, want %d: %s", opts, got, want, g)
			}
		}
	}
}

func TestRefusalsChangeNothing(t *testing.T) {
	replace := func(build func(*Patch, *graph.Value) *graph.Value) Pass {
		return eachNode("replace", func(e *Editor, n *graph.Node) {
			p := e.Patch("rule", n)
			p.Replace(n.Outputs[0], build(p, n.Inputs[0])).Apply()
		})
	}
	for reason, pass := range map[string]Pass{
		"also read elsewhere": subtract,
		"would be bool":       replace(func(p *Patch, x *graph.Value) *graph.Value { return p.Op("IsNaN", nil, x) }),
		"needs at least 2":    replace(func(p *Patch, x *graph.Value) *graph.Value { return p.Op("Add", nil, x) }),
	} {
		g := twice()
		g.AddOutput("first", g.Nodes[0].Outputs[0])
		g.AddOutput("second", g.Nodes[1].Outputs[0])
		before := g.String()
		refusals := ops.Must(Run(g, []Pass{pass}, Options{Verify: true})).Passes[0].Refusals
		if len(refusals) == 0 || !strings.Contains(refusals[0].Reason, reason) || g.String() != before || g.Verify() != nil {
			t.Errorf("want %q: refusals %+v, graph %s", reason, refusals, g)
		}
	}
}

func TestANameStandsForOneValue(t *testing.T) {
	b := ops.NewBuilder()
	x := b.Input("x", tensor.Float32, 2)
	g := ops.Must(b.Finish(b.Op("Mul", nil, x, x), b.Op("Mul", nil, x, b.Input("y", tensor.Float32, 2))))
	var matched []string
	ops.Must(Run(g, []Pass{eachNode("squares", func(e *Editor, n *graph.Node) {
		if e.Match("square", Op("Mul", Any("v"), Any("v")), n) != nil {
			matched = append(matched, n.Name)
		}
	})}, Options{}))
	if !slices.Equal(matched, []string{"Mul_1"}) {
		t.Errorf("matched %q", matched)
	}
}

func TestAFaultyPassIsAnError(t *testing.T) {
	for want, pass := range map[string]Pass{
		"internal error": eachNode("faulty", func(*Editor, *graph.Node) { panic("oops") }),
		"cycle": eachNode("faulty", func(e *Editor, n *graph.Node) {
			if n.Name == "Add_3" {
				e.Forward("loop", n, e.Graph.Outputs[0].Value)
			}
		}),
	} {
		_, err := Run(twice(), []Pass{pass}, Options{})
		if err == nil || !strings.Contains(err.Error(), "pass faulty") || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestTheRecordKeepsNoWeights(t *testing.T) {
	b := ops.NewBuilder()
	x, weights := b.Input("x", tensor.Float32, 1000), ops.Must(tensor.New(tensor.Float32, 1000))
	held := weak.Make(weights)
	g := ops.Must(b.Finish(b.Op("Add", nil, x, b.Const(weights))))
	record := ops.Must(Run(g, []Pass{eachNode("drop", func(e *Editor, n *graph.Node) { e.Forward("zero", n, x) })}, Options{}))
	runtime.GC()
	if held.Value() != nil || record.Patches() != 1 || len(g.Nodes) != 0 {
		t.Errorf("the weights are still held, or the node was not removed: %s", g)
	}
}
