package onnxgo

import (
	"context"
	"errors"
	"os/exec"
	"strings"
	"testing"

	"github.com/owulveryck/onnx-go"
	"github.com/owulveryck/onnx-go/backend"
	gonum "gonum.org/v1/gonum/graph"
	gorgonia "gorgonia.org/tensor"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/onnxpb"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

var _ backend.ComputationBackend = (*Graph)(nil)

var negate = file{inputs: "x", outputs: "y", nodes: steps(step("Neg", "x", "y", nil))}

// probe is an operator that passes its operand on. Kiln calls Infer only during a load.
type probe struct{ infers, runs int }

func (p *probe) option() kiln.Option {
	return kiln.WithOperator(kiln.Operator{
		Domain: "com.example", Name: "Probe",
		Infer: func(_ map[string]any, in []kiln.ValueInfo) ([]kiln.ValueInfo, error) {
			p.infers++
			return in, nil
		},
		Run: func(_ context.Context, _ map[string]any, in []tensor.Value) ([]tensor.Value, error) {
			p.runs++
			return in, nil
		},
	})
}

func TestNewInputsAndSizesNeedNoReload(t *testing.T) {
	var counts probe
	p := open(t, file{inputs: "x", outputs: "y", nodes: steps(step("Probe", "x", "a", nil), step("Neg", "a", "y", nil))}, counts.option())
	first := p.run(dense([]float32{1, 2}, 1, 2)).outputs()[0]
	loaded := counts.infers

	p.run(dense([]float32{3, 4}, 1, 2)).gives(dense([]float32{-3, -4}, 1, 2))
	p.run(dense([]float32{5, 6, 7, 8}, 2, 2)).gives(dense([]float32{-5, -6, -7, -8}, 2, 2))
	p.run(dense([]float32{}, 0, 2)).gives(dense([]float32{}, 0, 2))
	if loaded == 0 || counts.infers != loaded || counts.runs != 4 {
		t.Errorf("after %d calls of Infer at first there are %+v, want no more and 4 runs", loaded, counts)
	}
	if !same(first, dense([]float32{-1, -2}, 1, 2)) {
		t.Errorf("later runs changed the first output to %v", first)
	}
	p.run(floats(9)).gives(floats(-9)) // another rank
}

func TestInputsChangedInPlace(t *testing.T) {
	t.Run("given", func(t *testing.T) {
		data := []float32{1, 2}
		p := open(t, negate).run(dense(data, 2))
		data[0] = 5
		p.gives(floats(-1, -2))
		p.run().gives(floats(-5, -2))
	})
	t.Run("the decoder's", func(t *testing.T) {
		p := open(t, negate)
		copy(p.model.GetInputTensors()[0].Data().([]float32), []float32{3, 4})
		p.run().gives(floats(-3, -4))
	})
	t.Run("an earlier output", func(t *testing.T) {
		p := open(t, negate).run(floats(1, 2))
		p.run(p.outputs()[0]).gives(floats(1, 2))
	})
}

func TestFormsOfGraph(t *testing.T) {
	type results = []gorgonia.Tensor
	w := []*onnxpb.Tensor{weights("w", []float32{10, 20}, 2)}
	zeros, most := []*onnxpb.Tensor{weights("w", []float32{0, 0}, 2)}, []*onnxpb.Tensor{weights("most", []float32{1.5})}
	add, sum := steps(step("Add", "x,w", "y", nil)), floats(11, 22)
	chain := steps(step("Add", "x,w", "a", nil), step("Neg", "a", "y", nil))
	constant := func(name string, values ...float32) *onnxpb.Node {
		return step("Constant", "", name, graph.Attrs{"value": ops.Must(tensor.FromSlice(values, len(values)))})
	}
	for name, c := range map[string]struct {
		file
		want results
	}{
		"an initializer":            {file{"x", "", "y", w, add}, results{sum}},
		"an initializer in a chain": {file{"x", "", "y", w, chain}, results{floats(-11, -22)}},
		"an initializer as input":   {file{"x w", "", "y", w, add}, results{sum}},
		"an initializer with info":  {file{"x", "w", "y", w, add}, results{sum}},
		"an initializer as output":  {file{"x", "", "y w", w, add}, results{sum, floats(10, 20)}},
		"an initializer of zeros":   {file{"x", "", "y", zeros, add}, results{floats(1, 2)}},
		"an input with info":        {file{"x", "x y stale", "y", w, add}, results{sum}},
		"an input as output":        {file{"x", "", "y x", w, add}, results{sum, floats(1, 2)}},
		"an input that none reads":  {file{"x unused", "", "y", w, add}, results{sum}},
		"an output listed twice":    {file{"x", "", "y y", w, add}, results{sum, sum}},
		"no types":                  {file{"x:?", "", "y:?", w, chain}, results{floats(-11, -22)}},
		"an output without a type":  {file{"x", "", "y:?", nil, negate.nodes}, results{floats(-1, -2)}},
		"a read one without a type": {file{"x w", "", "y a:?", w, chain}, results{floats(-11, -22), sum}},
		"an operand used twice":     {file{"x", "", "y", nil, steps(step("Mul", "x,x", "y", nil))}, results{floats(1, 4)}},
		"several outputs":           {file{"x", "", "b a", nil, steps(step("Split", "x", "a,b", nil))}, results{floats(2), floats(1)}},
		"an omitted operand":        {file{"x", "", "y", most, steps(step("Clip", "x,,most", "y", nil))}, results{floats(1, 1.5)}},
		"omitted at both ends":      {file{"x", "", "y", nil, steps(step("Dropout", "x,,", "y,", nil))}, results{floats(1, 2)}},
		"unsorted nodes":            {file{"x", "", "y", w, steps(chain[1], chain[0])}, results{floats(-11, -22)}},
		"a name like the decoder's": {file{"n/input", "", "y", nil, steps(step("Neg", "n/input", "y", nil))}, results{floats(-1, -2)}},
		"an operand around another": {
			file{"x", "", "y", w, steps(step("Concat", "x,w,x", "y", graph.Attrs{"axis": int64(0)}))},
			results{floats(1, 2, 10, 20, 1, 2)},
		},
		"another domain": {
			file{"x", "", "y", nil, steps(step("Binarizer", "x", "y", graph.Attrs{"threshold": float32(1)}))},
			results{floats(0, 1)},
		},
		"nodes without operands": {
			file{"x", "", "y", w, steps(constant("a", 3, 4), constant("b", 5, 6), step("Sum", "a,b,x,w", "y", nil))},
			results{floats(19, 32)},
		},
	} {
		t.Run(name, func(t *testing.T) { open(t, c.file).run(floats(1, 2)).gives(c.want...) })
	}
}

func TestInitializersCanChange(t *testing.T) {
	f := file{inputs: "x", outputs: "y", initializers: []*onnxpb.Tensor{weights("w", []float32{10, 20}, 2)}, nodes: steps(step("Add", "x,w", "y", nil))}
	p := open(t, f).run(floats(1, 2))
	data := p.named("w").GetTensor().Data().([]float32)
	p.run().gives(floats(11, 22))
	data[0] = 30
	p.run().gives(floats(31, 22))
	p.must(p.named("w").SetTensor(floats(100, 200)))
	p.run().gives(floats(101, 202))
}

func TestInitializerListedBeforeInput(t *testing.T) {
	p := open(t, file{inputs: "w x", outputs: "y", initializers: []*onnxpb.Tensor{weights("w", []float32{10, 20}, 2)}, nodes: steps(step("Sub", "w,x", "y", nil))})
	wantError(t, p.model.SetInput(0, floats(1, 2)), `initializer "w"`, `input "x"`, "GetNodeByName")
	p.must(p.named("x").SetTensor(floats(1, 2)))
	p.run().gives(floats(9, 18))
}

func TestOutputsThatNodesRead(t *testing.T) {
	var counts probe
	p := open(t, file{inputs: "x", valueInfo: "a", outputs: "b c y", nodes: steps(
		step("Probe", "x", "a", nil), step("Neg", "a", "b", nil), step("Add", "b,b", "c", nil), step("Abs", "c", "y", nil),
	)}, counts.option())
	data := []float32{1, 2}
	p.run(dense(data, 2))
	data[0] = 5 // must not reach the outputs of the run before
	p.gives(floats(-1, -2), floats(-2, -4), floats(2, 4))
	revealed := counts

	p.run().gives(floats(-5, -2), floats(-10, -4), floats(10, 4))
	if revealed.runs != 2 || counts != (probe{revealed.infers, 3}) {
		t.Errorf("got %+v and then %+v, want one extra run and no later load", revealed, counts)
	}
	if got := p.backend.loaded.outputs; len(got) != 3 {
		t.Errorf("the model's outputs are %q: value_info must not keep values from being fused", got)
	}
}

func TestRevealedOutputHasTheRunsRandomNumbers(t *testing.T) {
	f := file{inputs: "x", outputs: "noise y", nodes: steps(step("RandomUniformLike", "x", "noise", nil), step("Neg", "noise", "y", nil))}
	p := open(t, f).run(floats(0, 0))
	first := p.named("y").GetTensor()
	y := p.run().named("y").GetTensor()
	values := y.Data().([]float32)
	p.gives(floats(-values[0], -values[1]), y)
	if same(first, y) {
		t.Errorf("two runs both drew %v", y)
	}
	open(t, f, kiln.WithSeed(7)).run(floats(0, 0)).gives(open(t, f, kiln.WithSeed(7)).run(floats(0, 0)).outputs()...)
}

func TestFailureOfARevealedOutputReachesTheNextRun(t *testing.T) {
	p := open(t, file{inputs: "x i:int64", outputs: "picked y", nodes: steps(
		step("Gather", "x,i", "picked", nil), step("Neg", "picked", "unused", nil), step("Neg", "x", "y", nil),
	)})
	p.run(floats(1, 2), dense([]int64{9}, 1)).gives(nil, floats(-1, -2))
	wantError(t, p.try(floats(1, 2), dense([]int64{1}, 1)), `reading "picked"`, "Gather")
	p.run().gives(floats(2), floats(-1, -2))
}

func TestUnsupportedOperators(t *testing.T) {
	err := open(t, file{inputs: "x", outputs: "y", nodes: steps(step("Frob", "x", "a", nil), step("Bork", "a", "y", nil))}).try(floats(1))
	missing, ok := err.(*onnx.ErrNotImplemented) //nolint:errorlint // as onnx-go's own callers do
	if !ok || missing.Operator != "Bork, Frob" {
		t.Errorf("got %#v, want an ErrNotImplemented with both operators", err)
	}
}

func TestFailedRunLeavesNoStaleOutputs(t *testing.T) {
	p := open(t, file{inputs: "a b", outputs: "y", nodes: steps(step("Add", "a,b", "y", nil))}).run(floats(1, 2), floats(3, 4))
	var failed *kiln.NodeError
	if err := p.try(floats(1, 2), floats(1, 2, 3)); !errors.As(err, &failed) || failed.Nodes[0] != "y" {
		t.Errorf("got %v, want a NodeError that names the node by its output", err)
	}
	p.gives(nil)
	p.run(floats(1, 2), floats(5)).gives(floats(6, 7))
}

func TestMisuse(t *testing.T) {
	wantError(t, NewGraph().Run(), "UnmarshalBinary")
	wantError(t, open(t, negate).try(), `input "x" is not set`)
	wantError(t, open(t, negate).try(nil), `"x"`, "nil")
	wantError(t, open(t, negate).try((*gorgonia.Dense)(nil)), `"x"`, "nil")
	wantError(t, open(t, negate).named("y").SetTensor(floats(1)), `"y"`, "computes")
	wantError(t, open(t, negate).model.UnmarshalBinary(negate.bytes()), "has a model already")
	wantError(t, open(t, negate, kiln.WithThreads(-1)).try(floats(1)), "threads")
	wantError(t, open(t, file{inputs: "x", outputs: "y", nodes: steps(step("Add", "x,ghost", "y", nil))}).try(floats(1)), `"ghost" is not defined`)
	wantError(t, open(t, file{inputs: "x", outputs: "y", nodes: steps(step("Add", "x,y", "y", nil))}).try(floats(1)), "cycle")
	wantError(t, open(t, file{inputs: "x", outputs: "y", nodes: steps(step("Neg", "x", "y", graph.Attrs{"odd": int64(1)}))}).try(floats(1)), `"odd"`)

	untyped := step("Elu", "x", "y", graph.Attrs{"alpha": float32(2)})
	untyped.Attributes[0].Kind = nil
	wantError(t, onnx.NewModel(NewGraph()).UnmarshalBinary(file{inputs: "x", outputs: "y", nodes: steps(untyped)}.bytes()), `"alpha" has no type`)
}

func TestClose(t *testing.T) {
	p := open(t, negate).run(floats(1))
	p.must(p.backend.Close())
	p.gives(floats(-1))
	if err := p.try(); !errors.Is(err, kiln.ErrClosed) {
		t.Errorf("got %v, want ErrClosed", err)
	}
	p.must(p.backend.Close())
}

func TestTopology(t *testing.T) {
	p := open(t, negate)
	x, y := p.model.Input[0], p.model.Output[0]
	operands := gonum.NodesOf(p.backend.From(y))
	if x != 0 || len(operands) != 1 || operands[0].(onnx.Namer).GetName() != "x" || p.backend.HasEdgeFromTo(x, y) || p.backend.Node(2) != nil {
		t.Errorf("the input is node %d and the output has the operands %v", x, operands)
	}
}

func TestPackageKilnLinksNoneOfThis(t *testing.T) {
	list, err := exec.Command("go", "list", "-deps", "github.com/kiln/kiln").Output()
	if err != nil {
		t.Fatal(err)
	}
	for _, path := range strings.Fields(string(list)) {
		if strings.Contains(path, "gorgonia") || strings.Contains(path, "onnx-go") || strings.Contains(path, "moving-gc") {
			t.Errorf("package kiln links %s", path)
		}
	}
}
