package inspect

import (
	"fmt"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/sample"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

// transformer has layers of attention, named as PyTorch's exporter names them.
func transformer(layers int) *graph.Model {
	const width = 32
	random := sample.New(1)
	return modelOf(func(b *ops.Builder) *graph.Value {
		scope := "/embeddings/"
		op := func(name, kind string, attrs graph.Attrs, inputs ...*graph.Value) *graph.Value {
			return named(scope+name+kind, b.Op(kind, attrs, inputs...))
		}
		weight := func(shape ...int) *graph.Value { return b.Const(random.Tensor(tensor.Float32, shape...)) }
		linear := func(name string, x *graph.Value) *graph.Value {
			return op(name, "Add", nil, op(name, "MatMul", nil, x, weight(width, width)), weight(width))
		}
		x := op("", "LayerNormalization", nil, linear("", b.Input("x", tensor.Float32, 2, 8, width)), weight(width))
		for layer := range layers {
			scope = fmt.Sprintf("/encoder/layer.%d/", layer)
			heads := func(name string, perm ...int64) *graph.Value {
				return op(name, "Transpose", graph.Attrs{"perm": perm}, op(name, "Reshape", nil, linear(name, x), b.Ints(2, 8, 2, width/2)))
			}
			scores := op("scores/", "MatMul", nil, heads("q/", 0, 2, 1, 3), heads("k/", 0, 2, 3, 1))
			mixed := op("", "MatMul", nil, op("", "Softmax", nil, scores), heads("v/", 0, 2, 1, 3))
			mixed = op("", "Reshape", nil, op("", "Transpose", graph.Attrs{"perm": []int64{0, 2, 1, 3}}, mixed), b.Ints(2, 8, width))
			x = op("", "LayerNormalization", nil, op("", "Add", nil, linear("out/", mixed), x), weight(width))
		}
		return x
	})
}

func subgraph(b *ops.Builder, build func() []*graph.Value) *graph.Graph {
	outer := b.Graph
	defer func() { b.Graph = outer }()
	b.Graph = &graph.Graph{}
	return ops.Must(b.Finish(build()...))
}

// withSubgraphs has an If, and then a Loop that captures a value from before the If.
func withSubgraphs() *graph.Model {
	return modelOf(func(b *ops.Builder) *graph.Value {
		w := b.Const(sample.New(1).Tensor(tensor.Float32, 64, 64))
		product := named("product", b.Op("MatMul", nil, b.Input("x", tensor.Float32, 4, 64), w))
		captured := named("captured", b.Op("Relu", nil, product))
		branch := func(op string) *graph.Graph {
			return subgraph(b, func() []*graph.Value { return []*graph.Value{named(op, b.Op(op, nil, product))} })
		}
		chosen := named("if", b.Op("If", graph.Attrs{"then_branch": branch("Sin"), "else_branch": branch("Cos")}, b.Input("c", tensor.Bool)))
		body := subgraph(b, func() []*graph.Value {
			b.Input("i", tensor.Int64)
			more, sum := b.Input("more", tensor.Bool), b.Input("sum", tensor.Float32, 4, 64)
			return []*graph.Value{more, named("last", b.Op("Softmax", nil, named("add", b.Op("Add", nil, sum, captured))))}
		})
		trips := b.Const(ops.Make(tensor.Int64, []int64{3}))
		return named("end", b.Op("Neg", nil, named("loop", b.Op("Loop", graph.Attrs{"body": body}, trips, nil, chosen))))
	})
}

func subgraphInputs() kiln.Values {
	return kiln.Values{"x": sample.New(1).Tensor(tensor.Float32, 4, 64), "c": ops.Must(tensor.FromSlice([]bool{true}))}
}
