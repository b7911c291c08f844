package command

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"os"
	"path"
	"regexp"
	"strings"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/compare"
	"github.com/kiln/kiln/internal/suite"
	"github.com/kiln/kiln/internal/testkit/optest"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

var (
	conformanceData   = flag.String("onnx-tests", "", "the absolute path of the cases that `make conformance` writes")
	conformanceDevice = flag.String("device", "cpu", "where the conformance cases run")
)

// conformanceCases is how many there are in node, simple, the PyTorch suites and older.
const conformanceCases = 2228 + 26 + 117 + 208

// conformanceSeed is fixed, or a case of a few random bits would sometimes pass by chance.
const conformanceSeed = "1"

func findConformanceCases(t *testing.T) []suite.Case {
	if *conformanceData == "" {
		t.Skip("needs -onnx-tests: see docs/conformance.md")
	}
	cases, err := suite.Find(*conformanceData)
	if err != nil {
		t.Fatal(err)
	}
	return cases
}

// listedCases returns the cases that a table of the manual names, in rows of a pattern and a count.
func listedCases(t *testing.T, cases []suite.Case, text string) (names []string) {
	t.Helper()
	for _, row := range regexp.MustCompile("(?m)^\\| `(test_[^`]+)` \\| (\\d+) \\|").FindAllStringSubmatch(text, -1) {
		before := len(names)
		for _, c := range cases {
			if ops.Must(path.Match(row[1], c.Name())) {
				names = append(names, c.Name())
			}
		}
		if count := fmt.Sprint(len(names) - before); count != row[2] {
			t.Errorf("%s names %s cases, but docs/conformance.md says %s", row[1], count, row[2])
		}
	}
	return names
}

// checkFailures demands that exactly the cases that the manual lists have failed.
func checkFailures(t *testing.T, cases []suite.Case, failures map[string]string) {
	t.Helper()
	page, err := os.ReadFile("../../../docs/conformance.md")
	if err != nil {
		t.Fatal(err)
	}
	always, sometimes, _ := strings.Cut(string(page), "### Cases that may fail")
	for _, name := range listedCases(t, cases, always) {
		if _, failed := failures[name]; !failed {
			t.Errorf("%s does not fail: take it out of docs/conformance.md", name)
		}
		delete(failures, name)
	}
	for _, name := range listedCases(t, cases, sometimes) {
		delete(failures, name)
	}
	for name, why := range failures {
		t.Errorf("%s: %s", name, why)
	}
}

func TestConformance(t *testing.T) {
	cases := findConformanceCases(t)
	for _, mode := range []string{"--no-optimize=false", "--no-optimize"} {
		t.Run(mode, func(t *testing.T) {
			var out bytes.Buffer
			execute(t.Context(), []string{"test", mode, "--seed", conformanceSeed, "--device", *conformanceDevice, *conformanceData}, &out, &out)
			failures := map[string]string{}
			for _, line := range regexp.MustCompile(`(?m)^FAIL (\S+): (.*)`).FindAllStringSubmatch(out.String(), -1) {
				failures[line[1]] = line[2]
			}
			total := fmt.Sprintf("%d passed, %d failed\n", conformanceCases-len(failures), len(failures))
			if !strings.HasSuffix(out.String(), total) {
				t.Fatalf("the output does not end in %q:\n%s", total, &out)
			}
			t.Log(total)
			checkFailures(t, cases, failures)
		})
	}
}

// disguise changes what a graph says of its inputs, and nothing of what it computes from given ones.
type disguise func(g *graph.Graph, given map[string]tensor.Value)

func blurInputs(blur func(graph.Type) graph.Type) disguise {
	return func(g *graph.Graph, _ map[string]tensor.Value) {
		for i, in := range g.Inputs {
			in.Value.Type = blur(in.Declared)
			g.Inputs[i].Declared = in.Value.Type
		}
	}
}

func fixInputs(from int) disguise {
	return func(g *graph.Graph, given map[string]tensor.Value) {
		for _, in := range g.Inputs[min(from, len(g.Inputs)):] {
			if t, ok := given[in.Value.Name].(*tensor.Tensor); ok && in.Declared.Kind == graph.TensorKind {
				in.Value.ReplaceUses(graph.Constant(in.Value.Name, t))
			}
		}
	}
}

func inTurn(disguises ...disguise) disguise {
	return func(g *graph.Graph, given map[string]tensor.Value) {
		for _, apply := range disguises {
			apply(g, given)
		}
	}
}

func symbolicDims(t graph.Type) graph.Type {
	t.Shape = graph.UnknownShape(t.Rank())
	return t
}

// The cases declare every shape and feed every operand, and real models do neither. So these runs
// reach the shape rules' symbolic paths, constant folding, and the kernels that pack weights.
func TestConformanceDisguised(t *testing.T) {
	cases := findConformanceCases(t)
	var load loadFlags
	if err := errors.Join(load.device.Set(*conformanceDevice), load.setSeed(conformanceSeed)); err != nil {
		t.Fatal(err)
	}
	for name, apply := range map[string]disguise{
		"symbolic dimensions":          blurInputs(symbolicDims),
		"unknown ranks":                blurInputs(graph.Type.Loose),
		"constant inputs":              fixInputs(0),
		"weights":                      fixInputs(1),
		"weights, symbolic dimensions": inTurn(fixInputs(1), blurInputs(symbolicDims)),
		"weights, unknown rank":        inTurn(fixInputs(1), blurInputs(graph.Type.Loose)),
	} {
		t.Run(name, func(t *testing.T) {
			failures := map[string]string{}
			for _, c := range cases {
				open := func(string) (*kiln.Model, error) { return openDisguised(c, apply, &load) }
				if err := runCase(t.Context(), c, open, compare.Tolerance{Relative: 1e-3, Absolute: 1e-5}); err != nil {
					failures[c.Name()] = err.Error()
				}
			}
			checkFailures(t, cases, failures)
		})
	}
}

// openDisguised also checks that inference claims nothing that the reference kernels' results belie.
func openDisguised(c suite.Case, apply disguise, load *loadFlags) (*kiln.Model, error) {
	model, err := load.read(c.Model())
	if err != nil {
		return nil, err
	}
	g := model.Graph
	given := ops.Must(suite.ReadInputs(ops.Must(c.DataSets())[0], g.Inputs))
	apply(g, given)
	if err := ops.InferGraph(g); err != nil {
		return nil, err
	}
	var in []tensor.Value
	for _, input := range g.Inputs {
		in = append(in, given[input.Value.Name])
	}
	results, err := optest.Interpret(g, in...)
	if err != nil {
		return nil, err
	}
	for i, out := range g.Outputs {
		if !optest.Admits(out.Value.Type, results[i]) {
			return nil, fmt.Errorf("output %q is %v, but was inferred as %s", out.Name, results[i], out.Value.Type)
		}
	}
	return load.compile(model)
}
