package graphgen

import (
	"math"
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/sample"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

// chain is elementwise nodes that read each other and earlier values.
func (g *generator) chain() *graph.Value {
	for range g.Between(1, 8) {
		g.offer(g.elementwise(g.recent()))
	}
	return g.activation(g.recent())
}

func (g *generator) activation(x *graph.Value) *graph.Value {
	switch g.IntN(5) {
	case 0:
		return g.op("Clip", x, g.number(0), g.number(6))
	case 1:
		gate := g.op("Add", g.op("Erf", g.op("Div", x, g.number(math.Sqrt2))), g.number(1))
		return g.op("Mul", g.either("Mul", x, gate), g.number(0.5))
	default:
		return g.op(sample.Pick(g.Source, "Relu", "Tanh", "Sigmoid", "HardSwish", "LeakyRelu", "Abs", "Neg", "Gelu", "Softplus"), x)
	}
}

func (g *generator) elementwise(x *graph.Value) *graph.Value {
	switch g.IntN(12) {
	case 0, 1, 2, 3:
		return g.either(sample.Pick(g.Source, "Add", "Add", "Sub", "Mul", "Min", "Max"), x, g.partner(x))
	case 4:
		return g.op("Pow", g.op("Tanh", x), g.number(sample.Pick(g.Source, 2.0, 3, 4)))
	case 5:
		return g.op("Where", g.above(g.partner(x)), x, g.partner(x))
	case 6:
		return g.op("Mul", x, g.op("CastLike", g.cast(g.above(x), sample.Pick(g.Source, tensor.Int32, tensor.Int64, tensor.Float64)), x))
	case 7:
		results := g.add(&graph.Node{OpType: "Dropout", Opset: g.b.Opset, Inputs: []*graph.Value{x, g.number(0.5)}}, g.Between(1, 2))
		if len(results) == 1 {
			return results[0]
		}
		return g.op("Add", results[0], g.cast(results[1], tensor.Float32))
	case 8: // twins, or look-alikes
		leaky := func(alpha float32) *graph.Value { return g.with("LeakyRelu", graph.Attrs{"alpha": alpha}, x) }
		return g.op("Add", leaky(0.5), leaky(sample.Pick[float32](g.Source, 0.5, 0.25)))
	case 9: // random nodes that look like twins, with operands that look constant
		like := sample.Pick(g.Source, x, g.number(1))
		return g.op("Add", x, g.op("Sub", g.op("RandomUniformLike", like), g.op("RandomUniformLike", like)))
	default:
		return g.activation(x)
	}
}

func (g *generator) cast(x *graph.Value, to tensor.DType) *graph.Value {
	return g.with("Cast", graph.Attrs{"to": int64(to)}, x)
}

// above compares x with a threshold that no element is close to, so that rounding decides nothing.
func (g *generator) above(x *graph.Value) *graph.Value {
	need(!g.drawn[x])
	threshold := 0.1 + g.Float64()/2
	for set := range dataSets {
		need(!slices.ContainsFunc(ops.Floats(g.example(x, set)), func(v float64) bool { return math.Abs(v-threshold) < 1e-4 }))
	}
	return g.op("Greater", x, g.number(threshold))
}

// partner returns a value that is likely to broadcast with x, and may enlarge it.
func (g *generator) partner(x *graph.Value) *graph.Value {
	dims := g.sizes(x)
	dims = dims[g.Between(0, len(dims))*g.IntN(2):]
	shape := make([]int, len(dims))
	for i, d := range dims {
		if g.Chance(3) {
			dims[i] = fixed(1)
		} else if d == fixed(1) && g.Chance(3) {
			dims[i] = sample.Pick(g.Source, fixed(2), size{1, 2, 2})
		}
		if shape[i] = dims[i][0]; dims[i] != fixed(shape[i]) {
			shape[i] = 1
		}
	}
	switch g.IntN(7) {
	case 0:
		return g.b.Const(ops.Make(tensor.Float32, []float64{sample.Pick(g.Source, 1, 0, -0.5)}, slices.Repeat([]int{1}, g.IntN(5))...))
	case 1:
		return g.op("Neg", g.weights(1, shape...))
	case 2:
		return g.weights(1, shape...)
	case 3:
		return g.activation(g.input(dims...))
	case 4:
		return g.input(dims...)
	default:
		alike := slices.DeleteFunc(slices.Clone(g.pool), func(v *graph.Value) bool { return !slices.Equal(g.sizes(v), g.sizes(x)) })
		return sample.Pick(g.Source, append(alike, x)...)
	}
}

// branch is an If on a constant or on data, whose branches capture values.
func (g *generator) branch() *graph.Value {
	need(g.depth < 2)
	x := g.recent()
	condition := g.op("Not", g.b.Const(tensor.Scalar(g.Chance(2))))
	if g.Chance(2) {
		condition = g.above(g.with("ReduceSum", graph.Attrs{"keepdims": int64(0)}, x))
	}
	yes, no := g.subgraph(x), g.subgraph(x)
	n := &graph.Node{OpType: "If", Attrs: graph.Attrs{"then_branch": yes, "else_branch": no}, Inputs: []*graph.Value{condition}}
	var examples [dataSets]*tensor.Tensor
	for set := range examples {
		taken := no
		if ops.Ints(g.example(condition, set))[0] != 0 {
			taken = yes
		}
		examples[set] = g.example(taken.Outputs[0].Value, set)
	}
	y := g.b.Add(n, 1)[0]
	g.examples[y], g.drawn[y] = examples, g.drawn[yes.Outputs[0].Value] || g.drawn[no.Outputs[0].Value]
	return y
}

func (g *generator) subgraph(x *graph.Value) *graph.Graph {
	outer, pool := g.b.Graph, g.pool
	sub := &graph.Graph{}
	g.b.Graph, g.pool, g.depth = sub, append(slices.Clone(pool), x), g.depth+1
	for range g.IntN(3) {
		g.motif()
	}
	sub.AddOutput("result", g.pool[len(g.pool)-1])
	g.b.Graph, g.pool, g.depth = outer, pool, g.depth-1
	return sub
}
