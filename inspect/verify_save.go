package inspect

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/import/onnx"
	"github.com/kiln/kiln/internal/host/outfile"
	"github.com/kiln/kiln/internal/suite"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

// Saved describes the test folder of a fault.
type Saved struct {
	Folder     string `json:"folder"`
	Nodes      int    `json:"nodes"`
	Reproduces bool   `json:"reproduces"` // the saved model differs from the reference too
}

// CheckFolder returns an error if saving a test into a folder would mix it with other files.
func CheckFolder(folder string) error {
	entries, err := os.ReadDir(folder)
	if len(entries) > 0 {
		return fmt.Errorf("%s is not empty", folder)
	}
	if os.IsNotExist(err) {
		return nil
	}
	return err
}

// Save writes the file's own nodes of a fault as a test folder, with the reference's values. A
// rewrite may depend on what comes before, so if the fault does not show there it saves all that
// leads to those nodes, and failing that the whole model.
func (c Check) Save(ctx context.Context, fault *Fault, folder string) (*Saved, error) {
	if err := CheckFolder(folder); err != nil {
		return nil, err
	}
	s := c.start(ctx)
	original, err := s.rewritten(noRewrites)
	if err == nil {
		s.in, err = original.Accept(c.Inputs)
	}
	if err != nil {
		return nil, err
	}
	model, values := *original.Model, map[*graph.Value]tensor.Value{}
	g := model.Graph
	for i, in := range g.Inputs {
		values[in.Value] = s.in[i]
	}
	if _, err := ops.Trace(s.env, g, s.in, func(_ ops.Env, n *graph.Node, _, out []tensor.Value) error {
		for i, v := range n.Outputs {
			values[v] = out[i]
		}
		return ctx.Err()
	}); err != nil {
		return nil, err
	}
	var saved *Saved
	for _, nodes := range candidates(g, fault.Origins) {
		if saved == nil || !saved.Reproduces && len(nodes) > saved.Nodes {
			model.Graph = part(g, nodes, values)
			if saved, err = s.saveCase(&model, values, suite.Case(folder)); err != nil {
				return nil, err
			}
		}
	}
	return saved, nil
}

// candidates returns growing lists of the nodes of g, each with those that are or hold the named.
func candidates(g *graph.Graph, names []string) [][]*graph.Node {
	named, after, before, constant := map[*graph.Node]bool{}, map[*graph.Node]bool{}, map[*graph.Node]bool{}, map[*graph.Node]bool{}
	for n := range g.AllNodes() {
		if slices.Contains(names, n.Name) {
			for n.Graph != g {
				n = n.Graph.Owner
			}
			named[n] = true
		}
	}
	if len(named) == 0 {
		return [][]*graph.Node{g.Nodes}
	}
	for _, n := range g.Nodes {
		after[n], constant[n] = named[n], !ops.IsRandom(n)
		for _, v := range n.Reads() {
			after[n] = after[n] || after[v.Producer]
			constant[n] = constant[n] && (v.Graph == nil || constant[v.Producer])
		}
	}
	var near, leading []*graph.Node
	feedsNear := map[*graph.Node]bool{}
	for _, n := range slices.Backward(g.Nodes) {
		if !named[n] && !before[n] {
			continue
		}
		isNear := after[n] || constant[n] && feedsNear[n] // a constant must stay one
		if leading = append(leading, n); isNear {
			near = append(near, n)
		}
		for _, v := range n.Reads() {
			before[v.Producer], feedsNear[v.Producer] = true, feedsNear[v.Producer] || isNear
		}
	}
	slices.Reverse(near)
	slices.Reverse(leading)
	return [][]*graph.Node{near, leading, g.Nodes}
}

// part returns a graph, only for writing, that lists some nodes of g and the values around them.
func part(g *graph.Graph, nodes []*graph.Node, values map[*graph.Value]tensor.Value) *graph.Graph {
	if len(nodes) == len(g.Nodes) {
		return g
	}
	cut, inside, entering := &graph.Graph{Name: g.Name, Nodes: nodes}, map[*graph.Node]bool{}, map[*graph.Value]bool{}
	for _, n := range nodes {
		inside[n] = true
	}
	leaving := map[*graph.Value]bool{}
	for _, n := range g.Nodes {
		for _, v := range n.Reads() {
			if leaving[v] = leaving[v] || !inside[n]; inside[n] && v.Graph != nil && !inside[v.Producer] && !entering[v] {
				entering[v] = true
				cut.Inputs = append(cut.Inputs, graph.Input{Value: v, Declared: declare(v, values[v])})
			}
		}
	}
	for _, n := range nodes {
		for _, v := range n.Outputs {
			if v != nil && (leaving[v] || v.IsOutput() || !v.IsUsed()) {
				cut.Outputs = append(cut.Outputs, graph.Output{Name: v.Name, Value: v, Declared: declare(v, values[v])})
			}
		}
	}
	return cut
}

// declare returns a type for v in which dynamic dimensions stay so, since rewrites depend on that.
func declare(v *graph.Value, example tensor.Value) graph.Type {
	t := graph.TypeOf(example).Bare()
	for axis := range t.Shape {
		if v.Type.Rank() != t.Rank() || !v.Type.Shape[axis].Equal(t.Shape[axis]) {
			t.Shape[axis] = graph.Unknown()
		}
	}
	return t
}

// saveCase writes a test folder, over a smaller attempt. The expected outputs come from the saved
// file, whose random nodes have other streams.
func (s *search) saveCase(model *graph.Model, values map[*graph.Value]tensor.Value, folder suite.Case) (*Saved, error) {
	dataSet := filepath.Join(string(folder), "test_data_set_0")
	if err := os.RemoveAll(dataSet); err != nil {
		return nil, err
	}
	if err := os.MkdirAll(dataSet, 0o750); err != nil {
		return nil, err
	}
	if _, err := onnx.WriteFile(folder.Model(), model, onnx.WriteOptions{}); err != nil {
		return nil, err
	}
	again := s.Check
	again.Path, again.Inputs = folder.Model(), map[string]tensor.Value{}
	for i, in := range model.Graph.Inputs {
		again.Inputs[in.Value.Name] = values[in.Value]
		if err := saveValue(dataSet, "input", i, in.Value.Name, values[in.Value]); err != nil {
			return nil, err
		}
	}
	reference, verdict, err := again.compare(s.env.Context)
	if err != nil {
		return nil, err
	}
	for i, out := range model.Graph.Outputs {
		if err := saveValue(dataSet, "output", i, out.Name, reference.want[i]); err != nil {
			return nil, err
		}
	}
	return &Saved{string(folder), len(model.Graph.Nodes), !verdict.Passed}, nil
}

func saveValue(dataSet, role string, index int, name string, v tensor.Value) error {
	data, err := onnx.EncodeValue(name, v)
	if err != nil {
		return fmt.Errorf("%s %q: %w", role, name, err)
	}
	return outfile.Write(filepath.Join(dataSet, fmt.Sprintf("%s_%d.pb", role, index)), nil, func(w io.Writer) error {
		_, err := w.Write(data)
		return err
	})
}
