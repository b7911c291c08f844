package kiln_test

import (
	"errors"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/import/onnx"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/region"
	"github.com/kiln/kiln/passes/rewrite"
	"github.com/kiln/kiln/tensor"
)

// leaky returns a model of one LeakyRelu, and that node.
func leaky() (*graph.Model, *graph.Node) {
	model := graph.NewModel(21)
	b := ops.Edit(model)
	y := b.Op("LeakyRelu", graph.Attrs{"alpha": 0.5}, b.Input("x", tensor.Float32, 2))
	b.Output("y", y)
	return model, y.Producer
}

func TestAnEditCountsWhenCompiledOrSaved(t *testing.T) {
	for name, c := range map[string]struct {
		edit func(*graph.Model, *graph.Node)
		want []float32
	}{
		"nothing":      {func(*graph.Model, *graph.Node) {}, []float32{-2, 3}},
		"an attribute": {func(_ *graph.Model, n *graph.Node) { n.Attrs["alpha"] = 0.25 }, []float32{-1, 3}},
		"the operator": {func(_ *graph.Model, n *graph.Node) { n.OpType, n.Attrs = "Abs", nil }, []float32{4, 3}},
		"an operator with more operands": {
			func(_ *graph.Model, n *graph.Node) { n.OpType, n.Attrs = "Clip", nil }, []float32{-4, 3},
		},
		"an operand made later": {func(m *graph.Model, n *graph.Node) {
			n.SetInput(0, ops.Edit(m).Op("Neg", nil, n.Inputs[0]))
		}, []float32{4, -1.5}},
		"one more operand": {func(_ *graph.Model, n *graph.Node) {
			n.OpType, n.Attrs = "Mul", nil
			n.SetInput(1, n.Inputs[0])
		}, []float32{16, 9}},
		"a first attribute": {func(m *graph.Model, n *graph.Node) {
			cast := ops.Edit(m).Op("Cast", nil, n.Inputs[0])
			cast.Producer.Attrs["to"] = tensor.Float32
			n.SetInput(0, cast)
		}, []float32{-2, 3}},
		"a removed node": {func(_ *graph.Model, n *graph.Node) {
			n.Outputs[0].ReplaceUses(n.Inputs[0])
			n.Remove()
		}, []float32{-4, 3}},
	} {
		path := filepath.Join(t.TempDir(), "m.onnx")
		saved, n := leaky()
		c.edit(saved, n)
		ops.Must0(onnx.Save(path, saved))
		compiled, n := leaky()
		c.edit(compiled, n)
		for _, model := range []*kiln.Model{must(kiln.Compile(compiled)), must(kiln.Load(path))} {
			if got := runOn(model, []float32{-4, 3}, 2); !slices.Equal(got, c.want) {
				t.Errorf("%s: got %v, want %v", name, got, c.want)
			}
		}
	}
}

func TestABadEditIsAnError(t *testing.T) {
	for want, edit := range map[string]func(*graph.Model, *graph.Node){
		"has no graph":        func(m *graph.Model, _ *graph.Node) { m.Graph = nil },
		"has no outputs":      func(m *graph.Model, _ *graph.Node) { m.Graph.ClearOutputs() },
		`"beta" is not under`: func(_ *graph.Model, n *graph.Node) { n.Attrs["beta"] = 1 },
		"has a cycle":         func(_ *graph.Model, n *graph.Node) { n.SetInput(0, n.Outputs[0]) },
		"is not defined":      func(_ *graph.Model, n *graph.Node) { n.Remove() },
		"with SetInput":       func(m *graph.Model, n *graph.Node) { n.Inputs[0] = ops.Edit(m).Ints(1) },
		"without SetInputs":   func(_ *graph.Model, n *graph.Node) { n.Inputs = append(n.Inputs, nil) },
		"change both":         func(m *graph.Model, _ *graph.Node) { m.Graph.Inputs[0].Declared = graph.Unranked(tensor.Float32) },
		"two inputs":          func(m *graph.Model, _ *graph.Node) { ops.Edit(m).Input("x", tensor.Float32) },
		"two outputs":         func(m *graph.Model, n *graph.Node) { ops.Edit(m).Output("y", n.Inputs[0]) },
		"has been compiled":   func(m *graph.Model, _ *graph.Node) { ops.Must0(must(kiln.Compile(m)).Close()) },
		"Add_":                func(m *graph.Model, n *graph.Node) { b := ops.Edit(m); b.Op("Add", nil, n.Inputs[0], b.Ints(1)) },
	} {
		model, n := leaky()
		edit(model, n)
		_, compileErr := kiln.Compile(model)
		for _, err := range []error{compileErr, onnx.Save(filepath.Join(t.TempDir(), "m.onnx"), model)} {
			if err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("got %v, want %q", err, want)
			}
		}
	}
	model, n := leaky()
	n.OpType = "LeakyRelue"
	if _, err := kiln.Compile(model); !errors.As(err, new(*kiln.UnsupportedError)) {
		t.Errorf("a misspelt operator gives %v", err)
	}
}

func TestRandomNodesOfTwoBuildersDrawApart(t *testing.T) {
	model := graph.NewModel(21)
	first, second := ops.Edit(model), ops.Edit(model)
	x := model.Graph.AddInput("x", graph.TensorOf(tensor.Float32, graph.KnownShape(2)))
	first.Output("y", first.Op("Sub", nil, first.Op("RandomUniformLike", nil, x), second.Op("RandomUniformLike", nil, x)))
	if got := runOn(must(kiln.Compile(model, kiln.WithSeed(1))), []float32{0, 0}, 2); slices.Contains(got, 0) {
		t.Errorf("the two draws differ by %v", got)
	}
}

func TestASavedOutputHasItsNewType(t *testing.T) {
	model, n := leaky()
	model.Graph.SetOutput(0, ops.Edit(model).Op("Shape", nil, n.Outputs[0]))
	path := filepath.Join(t.TempDir(), "m.onnx")
	ops.Must0(onnx.Save(path, model))
	read := must(onnx.Load(path))
	if got := read.Graph.Outputs[0].Declared.String(); got != "int64[1]" || read.IRVersion != 10 {
		t.Errorf("got %s at IR version %d", got, read.IRVersion)
	}
}

func TestABadPassIsAnError(t *testing.T) {
	idle := func(*rewrite.Editor) error { return nil }
	for want, pass := range map[string]rewrite.Pass{
		"needs a Name":           {Run: idle},
		"a Run function":         {Name: "mine"},
		`a pass named "dropout"`: {Name: "dropout", Run: idle},
		"pass mine: no":          {Name: "mine", Run: func(*rewrite.Editor) error { return errors.New("no") }},
		"oops":                   {Name: "mine", Run: func(*rewrite.Editor) error { panic("oops") }},
	} {
		model, _ := leaky()
		if _, err := kiln.Compile(model, kiln.WithPass(pass)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func formula(name string, f func(b *region.Builder, in []region.Ref) []region.Ref) kiln.Option {
	return kiln.WithOperator(kiln.Operator{
		Name:        name,
		Elementwise: func(b *region.Builder, _ map[string]any, in []region.Ref) ([]region.Ref, error) { return f(b, in), nil },
	})
}

func TestAFormulaTakesThePlaceOfKilnsOwn(t *testing.T) {
	double := formula("Identity", func(b *region.Builder, in []region.Ref) []region.Ref {
		return []region.Ref{b.Apply(region.Add, in[0], in[0])}
	})
	for _, dtype := range []tensor.DType{tensor.Float32, tensor.Float16, tensor.Int32} {
		model := graph.NewModel(21)
		b := ops.Edit(model)
		b.Output("y", b.Op("Identity", nil, b.Input("x", dtype)))
		compiled := must(kiln.Compile(model, double))
		y := must(compiled.Run(t.Context(), kiln.Values{"x": must(tensor.Scalar(3.0).Convert(dtype))}))["y"].(*tensor.Tensor)
		if y.DType() != dtype || ops.Floats(y)[0] != 6 {
			t.Errorf("%s: got %v", dtype, y)
		}
	}
}

func TestABadFormulaIsItsNodesError(t *testing.T) {
	for want, f := range map[string]func(*region.Builder, []region.Ref) []region.Ref{
		"panicked":         func(_ *region.Builder, in []region.Ref) []region.Ref { return []region.Ref{in[1]} },
		"no formula":       func(*region.Builder, []region.Ref) []region.Ref { return nil },
		"takes 2 operands": func(b *region.Builder, in []region.Ref) []region.Ref { return []region.Ref{b.Apply(region.Add, in[0])} },
	} {
		model, _ := leaky()
		_, err := kiln.Compile(model, formula("LeakyRelu", f))
		if !errors.As(err, new(*kiln.NodeError)) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestAnOutputThatAFileCannotNameIsNotSaved(t *testing.T) {
	for name, want := range map[string]string{"x": `both named "x"`, "": "no name"} {
		model, _ := leaky()
		model.Graph.Outputs[0].Name = name
		if err := onnx.Save(filepath.Join(t.TempDir(), "m.onnx"), model); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestAPatchTakesNodesAsABuilderDoes(t *testing.T) {
	model, _ := leaky()
	pass := rewrite.Pass{Name: "steeper", Run: func(e *rewrite.Editor) error {
		for n := range e.Nodes() {
			if n.OpType == "LeakyRelu" {
				p := e.Patch("steeper", n)
				halved := p.Op("com.microsoft.QuickGelu", graph.Attrs{"alpha": 0.0}, n.Inputs[0])
				p.Replace(n.Outputs[0], p.Op("LeakyRelu", graph.Attrs{"alpha": 4.0}, halved)).Apply()
				break
			}
		}
		return nil
	}}
	if got := runOn(must(kiln.Compile(model, kiln.WithPass(pass))), []float32{-4, 3}, 2); !slices.Equal(got, []float32{-8, 1.5}) {
		t.Errorf("got %v", got)
	}
}
