package rewrite

import (
	"slices"
	"strings"
	"testing"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
)

func TestVerifyFindsFalseProvenance(t *testing.T) {
	for want, spoil := range map[string]func(last *graph.Node){
		`claims the work of "Add_3"`:   func(n *graph.Node) { n.Origins = append(n.Origins, "Add_3") },
		"work of 2 nodes, but names 1": func(n *graph.Node) { n.Origins = n.Origins[:1] },
		"no patch says what became": func(n *graph.Node) {
			n.Outputs[0].ReplaceUses(n.Inputs[0])
			n.Remove()
		},
		"was not added by a patch": func(n *graph.Node) { n.Graph.Add(&graph.Node{Name: "stray", OpType: "Neg"}) },
	} {
		spoiler := Pass{Name: "spoiler", Run: func(e *Editor) error {
			spoil(e.Graph.Nodes[1])
			return e.Graph.Sort()
		}}
		_, err := Run(twice(), []Pass{subtract, spoiler}, Options{Verify: true})
		if err == nil || !strings.Contains(err.Error(), "pass spoiler") || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestARuleNeedNotListWhatItReplaces(t *testing.T) {
	g := twice()
	careless := Pass{Name: "careless", Run: func(e *Editor) error {
		negation, sum := g.Nodes[1], g.Nodes[2]
		p := e.Patch("rule", negation)
		p.Replace(sum.Outputs[0], p.Op("Sub", nil, sum.Inputs[0], negation.Inputs[0])).Apply()
		return nil
	}}
	ops.Must(Run(g, []Pass{careless}, Options{Verify: true}))
	if n := g.Nodes[1]; !slices.Equal(n.Origins, []string{"Neg_2", "Add_3"}) {
		t.Errorf("got origins %q in %s", n.Origins, g)
	}
}
