package graphgen

import (
	"math"
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/sample"
	"github.com/kiln/kiln/tensor"
)

// views is a chain of nodes that move elements, or seem to.
func (g *generator) views() *graph.Value {
	x := g.recent()
	if g.Chance(3) {
		x = g.input(g.batch, g.length, fixed(sample.Pick(g.Source, 1, 4, 6)))
	}
	for range g.Between(1, 4) {
		x = g.offer(g.view(x))
	}
	return x
}

func (g *generator) transpose(x *graph.Value, perm ...int) *graph.Value {
	return g.with("Transpose", graph.Attrs{"perm": list(perm...)}, x)
}

// extent returns a dimension of x as a list of one, the way exporters compute it.
func (g *generator) extent(x *graph.Value, axis int) *graph.Value {
	index := g.b.Const(tensor.Scalar(int64(axis)))
	return g.op("Unsqueeze", g.op("Gather", g.op("Shape", x), index), g.ints(0))
}

func (g *generator) reshape(x *graph.Value, parts ...*graph.Value) *graph.Value {
	target := g.with("Concat", graph.Attrs{"axis": int64(0)}, parts...)
	return g.with("Reshape", graph.Attrs{"allowzero": int64(g.IntN(2))}, x, target)
}

func (g *generator) view(x *graph.Value) *graph.Value {
	rank := x.Type.Rank()
	need(rank > 0)
	axis := g.IntN(rank) - rank*g.IntN(2)
	switch g.IntN(12) {
	case 0, 1:
		return g.transpose(x, g.Perm(rank)...)
	case 2, 3, 4:
		return g.computedReshape(x)
	case 5:
		return g.op("Unsqueeze", x, g.ints(axis))
	case 6:
		return g.op("Squeeze", x, g.ints(slices.Index(g.sizes(x), fixed(1))))
	case 7:
		return g.with("Flatten", graph.Attrs{"axis": int64(axis)}, x)
	case 8: // all of an axis, forwards or backwards, or a part
		bounds := sample.Pick(g.Source, [3]int{0, math.MaxInt32, 1}, [3]int{-1, math.MinInt32, -1}, [3]int{0, 2, 1}, [3]int{0, 9, 2})
		return g.op("Slice", x, g.ints(bounds[0]), g.ints(bounds[1]), g.ints(axis), g.ints(bounds[2]))
	case 9:
		return g.op("Expand", x, g.op("Shape", g.partner(x)))
	case 10:
		pads := make([]int, 2*rank)
		pads[g.IntN(2*rank)] = g.IntN(2)
		return g.op("Pad", x, g.ints(pads...))
	default:
		return g.op("Identity", g.cast(g.cast(x, sample.Pick(g.Source, tensor.Float32, tensor.Float64)), tensor.Float32))
	}
}

// computedReshape builds its target from the dimensions of x, in place or shuffled, merged or left to -1.
func (g *generator) computedReshape(x *graph.Value) *graph.Value {
	source := x
	if g.Chance(4) {
		source = g.input(g.sizes(x)...)
	}
	parts := make([]*graph.Value, x.Type.Rank())
	for i := range parts {
		parts[i] = g.extent(source, i)
	}
	at, other := g.IntN(len(parts)), g.IntN(len(parts))
	switch g.IntN(4) {
	case 0:
		parts[at], parts[other] = parts[other], parts[at]
	case 1:
		need(at > 0)
		parts = slices.Replace(parts, at-1, at+1, g.op("Mul", parts[at-1], parts[at]))
	case 2:
		need(g.dim(x, at)%2 == 0)
		parts = slices.Replace(parts, at, at+1, g.ints(2), g.ints(g.dim(x, at)/2))
	}
	if g.Chance(3) {
		parts[g.IntN(len(parts))] = g.ints(-1)
	}
	return g.reshape(x, parts...)
}
