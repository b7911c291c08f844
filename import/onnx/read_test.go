package onnx

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

func TestNodesAreSortedNamedAndNumbered(t *testing.T) {
	g := mustRead(t, header+`graph {
		inputs {name: "x"} outputs {name: "y"}
		nodes {op_type: "C" inputs: ["b", "", "a"] outputs: ["", "y"]}
		nodes {op_type: "B" inputs: "a" outputs: "b" name: "C_1" domain: "ai.onnx"}
		nodes {op_type: "A" inputs: "x" outputs: "a" name: "C_1" domain: "other"}
	}`, Options{})
	wantNodes(t, g, "C_1#3: %a = other.A(%x)", "C_1: %b = B(%a)", "C_1#2: _, %y = C(%b, _, %a)")
	for i, n := range g.Nodes {
		if want := uint64(3 - i); n.Stream != want {
			t.Errorf("node %s has stream %d, want %d", n.Name, n.Stream, want)
		}
	}
}

func TestDeclaredTypes(t *testing.T) {
	g := mustRead(t, header+`graph {
		inputs {name: "x" type {tensor {data_type: 1 shape {dims {name: "n"} dims {name: "n"} dims {size: -1} dims {} dims {size: 0}}}}}
		inputs {name: "unranked" type {tensor {data_type: 7}}}
		inputs {name: "scalar" type {optional {element {tensor {data_type: 9 shape {}}}}}}
		inputs {name: "maps" type {sequence {element {map {key_type: 8 value {tensor {data_type: 1 shape {}}}}}}}}
		outputs {name: "x" type {tensor {data_type: 1 shape {dims {size: 7}}}}}
	}`, Options{})
	for i, want := range []string{"float32[n,n,?,?,0]", "int64[...]", "optional<bool[]>", "sequence<map<string,float32[]>>"} {
		if got := g.Inputs[i].Declared.String(); got != want {
			t.Errorf("input %d is %s, want %s", i, got, want)
		}
	}
	if shape := g.Inputs[0].Value.Type.Shape; shape[0].Equal(shape[1]) || shape[2].Equal(shape[3]) {
		t.Error("dynamic dimensions share a symbol")
	}
	if out := g.Outputs[0]; out.Declared.String() != "float32[7]" || out.Value.Type.Rank() != 5 {
		t.Errorf("the output is declared %s and typed %s", out.Declared, out.Value.Type)
	}
}

func TestInitializerThatIsAnInput(t *testing.T) {
	const body = `opsets {version: 9} graph {inputs {name: "w"} outputs {name: "w"} initializers {name: "w" data_type: 1 floats: 2}}`
	old := mustRead(t, "ir_version: 3 "+body, Options{})
	if len(old.Inputs) != 0 || old.Outputs[0].Value.Const() == nil {
		t.Errorf("at IR 3 it should be a constant: %s", old)
	}
	current := mustRead(t, "ir_version: 4 "+body, Options{})
	if current.Outputs[0].Value.Const() != nil {
		t.Error("at IR 4 it should not be a constant")
	}
	wantValue(t, current.Inputs[0].Default, tensor.Scalar[float32](2))
}

func TestSubgraphsCaptureAndShadow(t *testing.T) {
	g := mustRead(t, header+`graph {
		inputs {name: "x"} outputs {name: "y"}
		nodes {op_type: "Each" outputs: "y" attributes {name: "body" graph {
			inputs {name: "x"} outputs {name: "y"}
			nodes {op_type: "Inner" inputs: ["x", "late"] outputs: "y"}
		}}}
		nodes {op_type: "Late" inputs: "x" outputs: "late"}
	}`, Options{})
	body := g.Nodes[1].Subgraphs()[0]
	if !slices.Equal(body.Captures(), g.Nodes[0].Outputs) || body.Nodes[0].Inputs[0] != body.Inputs[0].Value {
		t.Errorf("the body should capture late alone: %s", g)
	}
	if got, want := Unsupported(g), []string{"Each (opset 21)", "Inner (opset 21)", "Late (opset 21)"}; !slices.Equal(got, want) {
		t.Errorf("unsupported: got %q, want %q", got, want)
	}
}

func TestFunctionsAreInlined(t *testing.T) {
	g := mustRead(t, header+`graph {
		inputs {name: "x"} outputs {name: "z"}
		nodes {name: "p" domain: "f" op_type: "Outer" inputs: "x" outputs: "y" attributes {name: "k" int: 5}}
		nodes {name: "q" domain: "f" op_type: "Outer" inputs: ["y", "x"] outputs: ["", "z"]}
		nodes {name: "r" domain: "f" op_type: "Inner" overload: "same" inputs: "x" outputs: "w"}
	}
	functions {domain: "f" name: "Outer" inputs: ["a", "b"] outputs: ["c", "d"]
		nodes {name: "i" domain: "f" op_type: "Inner" inputs: ["a", "b"] outputs: "c" attributes {name: "n" reference: "k"}}
		nodes {name: "t" op_type: "T" inputs: "c" outputs: "d" attributes {name: "m" reference: "k"}}
	}
	functions {domain: "f" name: "Inner" inputs: ["a", "b"] outputs: "c" opsets {version: 13} defaults {name: "n" int: 9}
		nodes {name: "u" op_type: "U" inputs: ["a", "b"] outputs: "c" attributes {name: "v" reference: "n"}}
	}
	functions {domain: "f" name: "Inner" overload: "same" inputs: "a" outputs: "a"}`, Options{})
	wantNodes(t, g,
		"p/i/u: %y = U(%x) v=5", "p/t: %p/d = T(%y) m=5",
		"q/i/u: %q/c = U(%y, %x) v=9", "q/t: %z = T(%q/c)",
		"r/Identity: %w = Identity(%x)")
	if inner, outer := g.Nodes[0].Opset, g.Nodes[1].Opset; inner != 13 || outer != 21 {
		t.Errorf("got opsets %d and %d, want 13 and 21", inner, outer)
	}
}

func TestGraphPassedToFunctionReadsItsCaller(t *testing.T) {
	g := mustRead(t, header+`graph {
		inputs {name: "a"} inputs {name: "b"}
		nodes {op_type: "Apply" inputs: "b" outputs: "y" attributes {name: "g" graph {outputs {name: "a"}}}}
	}
	functions {name: "Apply" inputs: "a" outputs: "c"
		nodes {op_type: "Each" inputs: "a" outputs: "c" attributes {name: "body" reference: "g"}}
	}`, Options{})
	if got := g.Nodes[0].Subgraphs()[0].Outputs[0].Value; got != g.Inputs[0].Value {
		t.Errorf("the subgraph returns %s, want a", got.Name)
	}
}

type marker int

func (marker) Infer([]graph.Type) ([]graph.Type, error) { return nil, nil }

func TestCustomOperatorsComeFirst(t *testing.T) {
	def := func(since int) ops.Def {
		return ops.Def{Name: "Relu", Since: since, Build: func(*ops.Attrs) graph.Op { return marker(since) }}
	}
	opts := Options{Custom: []ops.Def{def(1), def(20), def(5), def(22)}}
	g := mustRead(t, header+`graph {nodes {op_type: "Relu" outputs: "y"}}`, opts)
	if g.Nodes[0].Op != marker(20) {
		t.Errorf("got operator %v, want that of opset 20", g.Nodes[0].Op)
	}
	_, err := Read(modelFile(t, header+`graph {nodes {op_type: "Relu" outputs: "y" attributes {name: "odd" int: 1}}}`), opts)
	wantError(t, err, `node "Relu_1" (Relu): attribute "odd" is not understood`)
}

func TestInvalidModels(t *testing.T) {
	deep := strings.Repeat(`nodes {op_type: "A" attributes {name: "g" graph {`, 200) + strings.Repeat("}}}", 200)
	for text, want := range map[string]string{
		`graph {nodes {op_type: "A" inputs: "b" outputs: "a"} nodes {op_type: "B" inputs: "a" outputs: "b"}}`: `cycle through nodes "A_1" (A), "B_2" (B)`,
		`graph {nodes {op_type: "A" inputs: "b"}}`:                                                            `node "A_1" (A): its input "b" is not defined`,
		`graph {outputs {name: "y"}}`:                                                                         `output "y" is not defined`,
		`graph {inputs {name: "x"} nodes {op_type: "A" outputs: "x"}}`:                                        `value "x" is defined twice`,
		`graph {inputs {name: "x" type {tensor {data_type: 99}}}}`:                                            `input "x": element type 99`,
		`graph {nodes {op_type: "A" attributes {name: "k" reference: "r"}}}`:                                  `outside any function`,
		`graph {nodes {op_type: "F"}} functions {name: "F" nodes {op_type: "F"}}`:                             `function F is recursive`,
		`graph {nodes {op_type: "F" outputs: "y"}} functions {name: "F" outputs: "o"}`:                        `does not define its output "o"`,
		`opsets {version: 99} graph {nodes {op_type: "A"}}`:                                                   `opset 99 of ai.onnx is newer than Kiln knows`,
		`graph {` + deep + `}`: `deeper than the nesting limit of 100`,
		`graph {initializers {name: "w" data_type: 1 dims: [1000000, 1000000]}}`: `tensor "w": float32 of shape [1000000 1000000] needs 4000000000000 bytes of data, but has 0`,
	} {
		_, err := Read(modelFile(t, header+text), Options{})
		wantError(t, err, want)
	}
}

func TestFunctionsCannotExpandWithoutBound(t *testing.T) {
	text := header + `graph {nodes {op_type: "F0"}} functions {name: "F60"}`
	for i := range 60 {
		text += fmt.Sprintf(` functions {name: "F%d" nodes {op_type: "F%d"} nodes {op_type: "F%[2]d"}}`, i, i+1)
	}
	_, err := Read(modelFile(t, text), Options{})
	wantError(t, err, "expand to more than the limit")
}

func TestFilesThatAreNotModels(t *testing.T) {
	for data, want := range map[string]string{
		"": "empty",
		"version https://git-lfs.github.com/spec/v1\noid sha256:00\n": "Git LFS pointer",
		"\n<!DOCTYPE html>":                      "HTML",
		"PK\x03\x04\x00\x00":                     "PyTorch checkpoint",
		"\ufeff<html>":                           "HTML",
		"Entry not found\n":                      `it starts with "Entry not found"`,
		"GGUF\x03\x00":                           "GGUF",
		"\x80\x01\x00\x00\x00\x00\x00\x00{\"a\"": "safetensors",
		"\x01\x02\x03":                           "not an ONNX model, or is corrupt",
	} {
		_, err := Read([]byte(data), Options{})
		wantError(t, err, want)
	}
	whole := modelFile(t, header+`graph {inputs {name: "x"} outputs {name: "x"}}`)
	for size := 3; size < len(whole); size++ {
		_, err := Read(whole[:size], Options{})
		wantError(t, err, "truncated")
	}
}

func TestAnInitializerMayRepeatButNotChange(t *testing.T) {
	const weight = `initializers {name: "w" data_type: 1 floats: 2} `
	g := mustRead(t, header+`graph {`+weight+weight+`outputs {name: "w"}}`, Options{})
	wantValue(t, g.Outputs[0].Value.Const(), ops.Make(tensor.Float32, []float64{2}))
	_, err := Read(modelFile(t, header+`graph {`+weight+`initializers {name: "w" data_type: 1 floats: 3}}`), Options{})
	wantError(t, err, "different values")
}
