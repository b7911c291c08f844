package graph

import (
	"errors"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
)

func addNode(g *Graph, name string, attrs Attrs, inputs ...*Value) *Value {
	v := &Value{Name: name}
	g.Add(&Node{Name: name, OpType: "Op", Attrs: attrs, Inputs: inputs, Outputs: []*Value{v}})
	return v
}

func mustSort(t *testing.T, g *Graph) {
	t.Helper()
	if err := errors.Join(g.Sort(), g.Verify()); err != nil {
		t.Fatalf("%v in\n%s", err, g)
	}
}

func names(g *Graph) string {
	var list []string
	for n := range g.AllNodes() {
		list = append(list, n.Name)
	}
	return strings.Join(list, " ")
}

// branching returns a graph in which node "if" has a subgraph that alone reads the value "a".
func branching() (g, branch *Graph, a *Value) {
	g, branch = &Graph{}, &Graph{}
	a = addNode(g, "a", nil, g.AddInput("x", Type{}))
	branch.AddOutput("out", addNode(branch, "inner", nil, a, nil))
	g.AddOutput("y", addNode(g, "if", Attrs{"then": branch}))
	return g, branch, a
}

func TestEditsKeepUseLists(t *testing.T) {
	for seed := range uint64(200) {
		r, g := rand.New(rand.NewPCG(seed, 0)), &Graph{}
		values := []*Value{g.AddInput("x", Type{})} // each reads only earlier ones, so there is no cycle
		before := func(i int) *Value { return values[r.IntN(i)] }
		for i := 1; i < 20; i++ {
			values = append(values, addNode(g, strconv.Itoa(i), nil, before(i), before(i)))
		}
		g.AddOutput("y0", before(20))
		g.AddOutput("y1", before(20))
		for range 15 {
			i := 1 + r.IntN(len(values)-1)
			if v := values[i]; r.IntN(2) == 0 {
				v.Producer.SetInput(r.IntN(2), before(i))
			} else {
				v.ReplaceUses(before(i))
				v.Producer.Remove()
				values = slices.Delete(values, i, i+1)
			}
		}
		r.Shuffle(len(g.Nodes), func(i, j int) { g.Nodes[i], g.Nodes[j] = g.Nodes[j], g.Nodes[i] })
		mustSort(t, g)
		uses := 0
		for _, v := range values {
			uses += len(v.Uses())
			if v.IsOutput() != (v == g.Outputs[0].Value || v == g.Outputs[1].Value) {
				t.Fatalf("seed %d: %s is wrong about being an output", seed, v.Name)
			}
		}
		if len(g.Nodes) != len(values)-1 || uses != 2*len(g.Nodes) {
			t.Fatalf("seed %d: %d values have %d uses in\n%s", seed, len(values), uses, g)
		}
	}
}

func TestCapturesAreUses(t *testing.T) {
	g, branch, a := branching()
	slices.Reverse(g.Nodes)
	mustSort(t, g)
	if got := names(g); got != "a if inner" || !slices.Equal(branch.Captures(), []*Value{a}) {
		t.Errorf("the order is %q, and the captures %v", got, branch.Captures())
	}
	b := addNode(g, "b", nil)
	a.ReplaceUses(b)
	mustSort(t, g)
	if got := names(g); got != "a b if inner" || a.IsUsed() {
		t.Errorf("after replacing a, the order is %q", got)
	}
	branch.Owner.Remove()
	if b.IsUsed() {
		t.Error("a removed node's subgraph still uses its capture")
	}
}

func TestSortNamesACycle(t *testing.T) {
	g, branch, a := branching()
	a.Producer.SetInput(0, branch.Owner.Outputs[0])
	if err := g.Sort(); err == nil || !strings.Contains(err.Error(), `cycle through nodes "a" (Op), "if" (Op)`) {
		t.Errorf("got %v", err)
	}
}

func TestVerifyFindsFaults(t *testing.T) {
	for want, damage := range map[string]func(g, branch *Graph, a *Value){
		"not defined before it":     func(g, _ *Graph, _ *Value) { slices.Reverse(g.Nodes) },
		"removed but is still":      func(_, _ *Graph, a *Value) { a.Producer.Remove() },
		"stale use":                 func(_, branch *Graph, _ *Value) { branch.Nodes[0].Inputs[0] = nil },
		"does not list its use":     func(_, branch *Graph, a *Value) { branch.Nodes[0].Inputs[1] = a },
		"defined twice":             func(_, _ *Graph, a *Value) { a.Producer.Outputs = []*Value{a, a} },
		`output "y" is not defined`: func(g, branch *Graph, _ *Value) { g.SetOutput(0, branch.Outputs[0].Value) },
	} {
		g, branch, a := branching()
		mustSort(t, g)
		damage(g, branch, a)
		if err := g.Verify(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got error %v, want one with %q", err, want)
		}
	}
}
