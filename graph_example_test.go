package kiln_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/import/onnx"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/region"
	"github.com/kiln/kiln/passes/rewrite"
	"github.com/kiln/kiln/tensor"
)

// Read a file, walk its graph, add two outputs and write it back.
func Example_editGraph() {
	model := must(onnx.Load("models/digits.onnx"))
	for n := range model.Graph.AllNodes() {
		if n.OpType == "Softmax" {
			logits := n.Inputs[0]
			fmt.Println("the logits are", logits.Type.DType, "from", logits.Producer.OpType)
			b := ops.Edit(model)
			b.Output("logits", logits)
			b.Output("digit", b.Op("ArgMax", graph.Attrs{"axis": 1, "keepdims": 0}, logits))
		}
	}
	folder := must(os.MkdirTemp("", "kiln"))
	defer os.RemoveAll(folder)
	path := filepath.Join(folder, "edited.onnx")
	if err := onnx.Save(path, model); err != nil {
		panic(err)
	}

	edited := must(kiln.Load(path))
	defer edited.Close()
	out := must(edited.Run(context.Background(), kiln.Values{"pixels": must(tensor.FromSlice(seven, 1, 1, 8, 8))}))
	fmt.Println(must(tensor.Data[int64](out["digit"])))
	// Output:
	// the logits are float32 from Gemm
	// [7]
}

func runOn(model *kiln.Model, x []float32, shape ...int) []float32 {
	defer model.Close()
	out := must(model.Run(context.Background(), kiln.Values{"x": must(tensor.FromSlice(x, shape...))}))
	return must(tensor.Data[float32](out["y"]))
}

func ExampleCompile() {
	model := graph.NewModel(21)
	b := ops.Edit(model)
	x := b.Input("x", tensor.Float32, -1, 2)
	w := b.Const(must(tensor.FromSlice([]float32{1, -1, 2, -2}, 2, 2)))
	b.Output("y", b.Op("Relu", nil, b.Op("MatMul", nil, x, w)))

	fmt.Println(runOn(must(kiln.Compile(model)), []float32{3, 4}, 1, 2))
	// Output: [11 0]
}

func ExampleWithPass() {
	formula := rewrite.Op("Add", rewrite.Any("a"), rewrite.Op("Neg", rewrite.Any("b")))
	subtract := rewrite.Pass{Name: "subtract", Summary: "turns a + -b into a - b", Run: func(e *rewrite.Editor) error {
		for n := range e.Nodes() {
			if m := e.Match("add-negated", formula, n); m != nil {
				p := e.Patch("add-negated", n, m.Nodes...)
				p.Replace(n.Outputs[0], p.Op("Sub", nil, m.Value("a"), m.Value("b")))
				fmt.Println("rewritten:", p.Apply())
			}
		}
		return nil
	}}

	model := graph.NewModel(21)
	b := ops.Edit(model)
	x := b.Input("x", tensor.Float32, 2)
	b.Output("y", b.Op("Add", nil, b.Op("Neg", nil, x), b.Op("Abs", nil, x)))

	fmt.Println(runOn(must(kiln.Compile(model, kiln.WithPass(subtract))), []float32{-3, 4}, 2))
	// Output:
	// rewritten: true
	// [6 0]
}

func ExampleOperator_elementwise() {
	hypot := kiln.Operator{
		Domain: "com.example", Name: "Hypot",
		Elementwise: func(b *region.Builder, _ map[string]any, in []region.Ref) ([]region.Ref, error) {
			squares := b.Apply(region.Add, b.Apply(region.Mul, in[0], in[0]), b.Apply(region.Mul, in[1], in[1]))
			return []region.Ref{b.Apply(region.Sqrt, squares)}, nil
		},
	}

	model := graph.NewModel(21)
	b := ops.Edit(model)
	x := b.Input("x", tensor.Float32, 2)
	b.Output("y", b.Op("Neg", nil, b.Op("com.example.Hypot", nil, x, b.Const(tensor.Scalar[float32](12)))))

	compiled := must(kiln.Compile(model, kiln.WithOperator(hypot)))
	fmt.Println(len(compiled.Graph().Nodes), "node")
	fmt.Println(runOn(compiled, []float32{5, 9}, 2))
	// Output:
	// 1 node
	// [-13 -15]
}
