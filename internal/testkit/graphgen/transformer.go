package graphgen

import (
	"math"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/sample"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

func (g *generator) tokens() *graph.Value { return g.operand(2, g.batch, g.length, fixed(8)) }

func (g *generator) project(x *graph.Value, width int) *graph.Value {
	y := g.op("MatMul", x, g.weights(0.5, g.dim(x, -1), width))
	if g.Chance(5) {
		return y
	}
	return g.either("Add", y, g.weights(1, miss(g, []int{width}, []int{1}, []int{1, 1, width}, []int{2, 1, 1, width})...))
}

// linear is a product with what usually follows it.
func (g *generator) linear() *graph.Value {
	x := g.tokens()
	depth := g.dim(x, -1)
	var y *graph.Value
	if g.Chance(2) {
		y = g.project(x, depth)
	} else {
		attrs := graph.Attrs{"transB": int64(g.IntN(2)), "alpha": miss[float32](g, 1, 0.5), "beta": miss[float32](g, 1, 0.5)}
		y = g.with("Gemm", attrs, g.op("Reshape", x, g.ints(-1, depth)), g.weights(0.5, depth, depth), g.weights(1, depth))
		first := miss(g, 0, 1)
		y = g.reshape(y, g.extent(x, first), g.extent(x, 1-first), g.ints(depth))
	}
	if g.Chance(2) {
		y = g.activation(y)
	}
	return g.either("Add", y, sample.Pick(g.Source, x, g.partner(y)))
}

// oneRow is the end of a classifier, which reads one token.
func (g *generator) oneRow() *graph.Value {
	x := g.linear()
	if g.Chance(2) {
		axis := miss(g, -1, -2)
		x = g.with("LayerNormalization", graph.Attrs{"axis": int64(axis)}, x, g.weights(1, g.dim(x, -1)))
	}
	axis, row := miss(g, 1, -2, 0, -1), sample.Pick(g.Source, 0, -1, 1)
	if g.Chance(2) {
		return g.op("Slice", x, g.ints(row), g.ints(miss(g, row+1, 1<<40, row+2)), g.ints(axis), miss(g, nil, g.ints(1), g.ints(-1)))
	}
	index := g.b.Const(ops.Make(tensor.Int64, list(row), miss(g, nil, []int{1}, []int{1, 1})...))
	return g.with("Gather", graph.Attrs{"axis": int64(axis)}, x, index)
}

// normalization is LayerNormalization or RMSNormalization, spelled out.
func (g *generator) normalization() *graph.Value {
	x := g.operand(2, g.batch, fixed(4), fixed(4))
	axes := miss(g, []int{-1}, []int{1}, []int{2, 1}, []int{0, 2})
	mean := func(v *graph.Value) *graph.Value {
		return g.with("ReduceMean", graph.Attrs{"keepdims": miss[int64](g, 1, 1, 0)}, v, g.ints(miss(g, axes, []int{2}, []int{1})...))
	}
	if !g.Chance(3) {
		x = g.op("Sub", x, mean(miss(g, x, g.op("Neg", x))))
	}
	square := g.op("Pow", x, g.number(miss[float64](g, 2, 4)))
	if g.Chance(2) {
		square = g.op("Mul", x, x)
	}
	root := g.op("Sqrt", g.either("Add", mean(square), miss(g, g.number(0.1), g.op("Abs", g.weights(2, 1, 1, 1, 1)))))
	var y *graph.Value
	switch g.IntN(3) {
	case 0:
		y = g.either("Mul", x, g.op("Reciprocal", root))
	case 1:
		y = g.either("Mul", x, g.op("Div", g.number(miss[float64](g, 1, 2)), root))
	default:
		y = g.op("Div", x, root)
	}
	for _, opType := range []string{"Mul", "Add"} {
		if width := g.dim(x, -1); !g.Chance(4) {
			y = g.either(opType, y, g.weights(1, miss(g, []int{width}, []int{width, 1}, []int{width, width}, nil)...))
		}
	}
	return y
}

const heads, depth = 2, 4

// attention is multi-head attention in the forms that PyTorch's exporters write.
func (g *generator) attention() *graph.Value {
	x := g.tokens()
	memory := x
	if g.Chance(4) {
		memory = g.input(g.sizes(x)[0], size{2, 3, 1}, fixed(6))
	}
	split := func(v *graph.Value) *graph.Value {
		rows := v
		if g.Chance(8) {
			rows = g.input(g.sizes(v)...)
		}
		return g.reshape(g.project(v, heads*depth), g.extent(rows, 0), g.extent(rows, 1), g.ints(sample.Pick(g.Source, heads, heads, -1), depth))
	}
	var q, k, v *graph.Value
	if g.Chance(3) {
		q, k, v = g.jointProjection(x)
	} else {
		q, k, v = g.transpose(split(x), 0, 2, 1, 3), g.transposedKeys(split(memory)), g.transpose(split(memory), 0, 2, 1, 3)
	}
	scale := func(v *graph.Value) *graph.Value {
		switch g.IntN(4) {
		case 0:
			return g.either("Mul", v, miss(g, g.number(0.7), g.number(-0.7), g.weights(1, heads, 1, 1)))
		case 1:
			return g.op("Div", v, g.number(2))
		default:
			return v
		}
	}
	scores := scale(g.op("MatMul", scale(q), scale(k)))
	if dims := g.sizes(scores); len(dims) == 4 && g.Chance(4) {
		fill := g.number(sample.Pick(g.Source, math.Inf(-1), -math.MaxFloat32, -1e4, 0.5))
		choices := ops.Permute([]*graph.Value{scores, fill}, g.Perm(2))
		scores = g.op("Where", g.above(g.input(dims[2], dims[3])), choices[0], choices[1])
	}
	if !g.Chance(3) {
		scores = g.either("Add", scores, g.mask(scores))
	}
	weights := g.with("Softmax", graph.Attrs{"axis": miss[int64](g, -1, 3, 2, 1)}, scores)
	if g.Chance(2) {
		weights = g.op("Where", g.op("IsNaN", weights), g.number(miss(g, 0, 0.5)), weights)
	}
	y := g.op("MatMul", weights, v)
	if g.Chance(5) {
		return y
	}
	y = g.reshape(g.transpose(y, 0, 2, 1, 3), g.extent(x, 0), g.extent(x, 1), g.ints(sample.Pick(g.Source, heads*depth, -1)))
	return g.either("Add", g.project(y, g.dim(x, -1)), x)
}

// jointProjection takes Q, the transposed K, and V from one product.
func (g *generator) jointProjection(x *graph.Value) (q, k, v *graph.Value) {
	y := g.project(x, 3*heads*depth)
	thirds := func(whole *graph.Value, axis int64) []*graph.Value {
		attrs := graph.Attrs{"axis": axis, "num_outputs": int64(3)}
		return g.add(&graph.Node{OpType: "Split", Opset: g.b.Opset, Attrs: attrs, Inputs: []*graph.Value{whole}}, 3)
	}
	var parts []*graph.Value
	if g.Chance(2) {
		for _, part := range thirds(y, -1) {
			first := miss(g, 0, 1)
			parts = append(parts, g.transpose(g.reshape(part, g.extent(x, first), g.extent(x, 1-first), g.ints(heads, depth)), 0, 2, 1, 3))
		}
	} else {
		stack := g.reshape(y, g.extent(x, 0), g.extent(x, 1), g.ints(3, heads, depth))
		stack = g.transpose(stack, miss(g, []int{2, 0, 3, 1, 4}, []int{2, 0, 1, 3, 4})...)
		for i, part := range thirds(stack, 0) {
			parts = append(parts, sample.Pick(g.Source, g.op("Squeeze", part, g.ints(0)), g.op("Gather", stack, g.b.Const(tensor.Scalar(int64(i))))))
		}
	}
	parts = ops.Permute(parts, g.Perm(3))
	return parts[0], g.transpose(parts[1], 0, 1, 3, 2), parts[2]
}

// transposedKeys turns [B,S,H,D] into [B,H,D,S].
func (g *generator) transposedKeys(k *graph.Value) *graph.Value {
	if g.Chance(2) {
		return g.transpose(k, 0, 2, 3, 1)
	}
	k = g.transpose(k, 0, 2, 1, 3)
	rows := miss(g, 2, 3)
	flat := g.reshape(k, g.op("Mul", g.extent(k, 0), g.extent(k, 1)), g.extent(k, rows), g.extent(k, 5-rows))
	flat = g.transpose(flat, miss(g, []int{0, 2, 1}, []int{2, 0, 1})...)
	return g.reshape(flat, g.extent(k, 0), g.extent(k, 1), g.extent(k, 3), g.extent(k, 2))
}

func (g *generator) mask(scores *graph.Value) *graph.Value {
	dims := g.sizes(scores)
	need(len(dims) == 4)
	switch g.IntN(4) {
	case 0:
		return g.op("Expand", g.number(miss[float64](g, 0, 1)), g.op("Shape", sample.Pick(g.Source, scores, g.partner(scores))))
	case 1:
		return g.partner(scores)
	default:
		hidden := g.above(g.input(dims[0], fixed(1), sample.Pick(g.Source, dims[2], fixed(1)), dims[3]))
		return g.op("Where", hidden, g.number(sample.Pick(g.Source, math.Inf(-1), -math.MaxFloat32)), g.number(0))
	}
}
