package main

import (
	"bytes"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/kiln/kiln/internal/compare"
	"github.com/kiln/kiln/internal/engine"
	"github.com/kiln/kiln/internal/graph"
	"github.com/kiln/kiln/internal/ops"
	"github.com/kiln/kiln/internal/ops/optest"
	"github.com/kiln/kiln/internal/suite"
	"github.com/kiln/kiln/tensor"
)

var (
	conformanceData   = flag.String("onnx-tests", "", "the absolute path of backend/test/data of onnx 1.22.0")
	conformanceDevice = flag.String("device", "cpu", "where the conformance cases run")
)

// conformanceCases is how many cases onnx 1.22.0 has in these folders.
const conformanceCases = 1765 + 140

func conformanceFolders(t *testing.T) (folders []string) {
	if *conformanceData == "" {
		t.Skip("needs -onnx-tests: see docs/conformance.md")
	}
	for _, name := range []string{"node", "simple", "pytorch-converted", "pytorch-operator"} {
		folders = append(folders, filepath.Join(*conformanceData, name))
	}
	return folders
}

// checkFailures demands that exactly the cases that the manual lists have failed.
func checkFailures(t *testing.T, failures map[string]string) {
	t.Helper()
	page, err := os.ReadFile("../../docs/conformance.md")
	if err != nil {
		t.Fatal(err)
	}
	for _, row := range regexp.MustCompile("(?m)^\\| `(test_\\w+)` \\|").FindAllStringSubmatch(string(page), -1) {
		if _, failed := failures[row[1]]; !failed {
			t.Errorf("%s does not fail: take it out of docs/conformance.md", row[1])
		}
		delete(failures, row[1])
	}
	for name, why := range failures {
		t.Errorf("%s: %s", name, why)
	}
}

func TestConformance(t *testing.T) {
	folders := conformanceFolders(t)
	for _, mode := range []string{"--no-optimize=false", "--no-optimize"} {
		t.Run(mode, func(t *testing.T) {
			var out bytes.Buffer
			execute(t.Context(), append([]string{"test", mode, "--device", *conformanceDevice}, folders...), &out, &out)
			failures := map[string]string{}
			for _, line := range regexp.MustCompile(`(?m)^FAIL (\S+): (.*)`).FindAllStringSubmatch(out.String(), -1) {
				failures[line[1]] = line[2]
			}
			total := fmt.Sprintf("%d passed, %d failed\n", conformanceCases-len(failures), len(failures))
			if !strings.HasSuffix(out.String(), total) {
				t.Fatalf("the output does not end in %q:\n%s", total, &out)
			}
			t.Log(total)
			checkFailures(t, failures)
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
	var cases []suite.Case
	for _, folder := range conformanceFolders(t) {
		cases = append(cases, ops.Must(suite.Find(folder))...)
	}
	var load loadFlags
	if err := load.device.Set(*conformanceDevice); err != nil {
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
				open := func(string) (*engine.Engine, error) { return openDisguised(c, apply, &load) }
				if err := c.Run(t.Context(), open, compare.Tolerance{Relative: 1e-3, Absolute: 1e-5}); err != nil {
					failures[c.Name()] = err.Error()
				}
			}
			checkFailures(t, failures)
		})
	}
}

// openDisguised also checks that inference claims nothing that the reference kernels' results belie.
func openDisguised(c suite.Case, apply disguise, load *loadFlags) (*engine.Engine, error) {
	model, err := engine.ReadFile(c.Model(), engine.Config{})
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
	return load.prepare(model)
}
