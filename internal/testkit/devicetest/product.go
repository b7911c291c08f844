package devicetest

import (
	"math"
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/sample"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

// filter returns weights that keep a sum of so many products near 1.
func (d *draw) filter(terms int, shape ...int) *graph.Value {
	d.accuracy = summed
	limit := 1 / math.Sqrt(float64(max(terms, 1)))
	return d.weight(-limit, limit, shape...)
}

func (d *draw) productSizes() (m, n, k int) {
	switch d.IntN(10) {
	case 0:
		return d.size(4), d.size(20), d.Between(1000, 3000)
	case 1:
		return d.size(4), d.Between(1000, 3000), d.size(20)
	case 2:
		return d.width(140), d.width(140), d.width(70)
	default:
		return d.size(20), d.width(80), d.width(48)
	}
}

func matMul(d *draw) *graph.Value {
	m, n, k := d.productSizes()
	batch := d.Shape(d.IntN(3), 3)
	a := slices.Concat(pick(d, batch, d.Broadcastable(batch)), []int{m, k})
	b := slices.Concat(pick(d, nil, batch, d.Broadcastable(batch)), []int{k, n})
	if d.Chance(8) {
		a = []int{k}
	}
	if d.Chance(8) {
		b = []int{k}
	}
	return d.op("MatMul", nil, d.input(d.float, a...), d.filter(k, b...))
}

func gemm(d *draw) *graph.Value {
	m, n, k := d.productSizes()
	attrs := graph.Attrs{"alpha": pick[float32](d, 1, 1, -0.5), "beta": pick[float32](d, 1, 1, 0, 0.25)}
	stored := func(name string, rows, columns int) []int {
		if d.Chance(2) {
			attrs[name] = int64(1)
			return []int{columns, rows}
		}
		return []int{rows, columns}
	}
	batch := d.Shape(pick(d, 0, 0, 1, 2), 3)
	a, result := slices.Concat(batch, stored("transA", m, k)), slices.Concat(batch, []int{m, n})
	if d.Chance(8) {
		a, result = []int{k}, []int{n}
	}
	return d.op("Gemm", attrs, d.input(d.float, a...), d.filter(k, stored("transB", k, n)...),
		d.maybe(func() *graph.Value { return d.weight(-1, 1, pick(d, []int{n}, d.Broadcastable(result))...) }))
}

func lastAxis(rank int) int { return rank - 1 }
func channelAxis(int) int   { return 1 }

// withEpilogue follows a product with the elementwise nodes that a device may take into its kernel.
func withEpilogue(product func(*draw) *graph.Value, biasAxis func(rank int) int) func(*draw) *graph.Value {
	return func(d *draw) *graph.Value {
		y := product(d)
		shape, biasShape := shapeOf(y), []int{}
		if len(shape) > 0 {
			axis := biasAxis(len(shape))
			biasShape = with(slices.Repeat([]int{1}, len(shape)-axis), 0, shape[axis])
		}
		combine := func(opType string, other *graph.Value) {
			operands := pick(d, []*graph.Value{y, other}, []*graph.Value{other, y})
			y = d.op(opType, nil, operands...)
		}
		steps := []func(){
			func() { combine("Add", d.weight(-1, 1, biasShape...)) },
			func() { combine("Add", d.input(d.float, shape...)) },
			pick(d,
				func() { y = d.op("Relu", nil, y) },
				func() { y = d.op("Clip", nil, y, d.number(pick(d, 0, -0.5)), d.number(pick(d, 6, 0.75))) },
				func() { y = d.op("Gelu", graph.Attrs{"approximate": pick(d, "none", "tanh")}, y) },
				func() { combine("Mul", d.op("Sigmoid", nil, y)) }),
			func() { combine(pick(d, "Mul", "Sub", "Add", "Max"), d.weight(-1, 1, d.Broadcastable(shape)...)) },
		}
		if d.Chance(4) {
			d.Shuffle(len(steps), func(i, j int) { steps[i], steps[j] = steps[j], steps[i] })
		}
		chosen := d.Between(1, 1<<len(steps)-1)
		for i, step := range steps {
			if chosen>>i&1 == 1 {
				step()
			}
		}
		return y
	}
}

func attention(d *draw) *graph.Value {
	d.accuracy = summed
	batch, heads, queries, keys := d.size(2), d.size(3), d.size(24), d.Between(1, 70)
	if d.Chance(4) {
		batch, heads, queries, keys = 1, d.Between(1, 2), pick(d, 1, d.Between(60, 200)), d.Between(60, 200)
	}
	depth := pick(d, 8, 16, 32, 64, 64, 80, 128, d.Between(1, 40))
	attrs := graph.Attrs{"scale": float32(1 / math.Sqrt(float64(depth))), "zero_masked_rows": d.flag()}
	perms := [][]int{{0, 1, 2, 3}, {0, 2, 1, 3}, {0, 2, 1, 3}, {1, 2, 0, 3}}
	operand := func(name string, perm []int, rows, columns int) *graph.Value {
		logical, stored := []int{batch, heads, rows, columns}, make([]int, 4)
		if name != "q" && d.Chance(6) {
			logical[d.IntN(2)] = 1
		}
		if d.Chance(4) {
			attrs[name+"_heads"] = list([]int{d.IntN(3), logical[1]})
			logical[1] += 2
		}
		for axis, from := range perm {
			stored[from] = logical[axis]
		}
		attrs[name+"_perm"] = list(perm)
		return d.input(d.float, stored...)
	}
	attrs["out_perm"] = list(pick(d, perms...))
	if d.Chance(16) { // the mask widens the scores of one key
		return d.add(ops.KilnDomain, "FusedAttention", attrs, 1, operand("q", perms[0], queries, depth),
			operand("k", perms[1], 1, depth), operand("v", perms[1], keys, depth), d.input(d.float, queries, keys))[0]
	}
	var seen *graph.Value
	if scores := []int{batch, heads, queries, keys}; d.Chance(3) {
		seen = d.op("Cast", graph.Attrs{"to": int64(tensor.Float32)}, d.input(tensor.Bool, pick(d, d.Broadcastable(scores), scores[2:])...))
		attrs["fill"] = pick(d, float32(math.Inf(-1)), -1)
	}
	return d.add(ops.KilnDomain, "FusedAttention", attrs, 1,
		operand("q", pick(d, perms...), queries, depth),
		operand("k", pick(d, append(perms, []int{0, 1, 3, 2})...), keys, depth),
		operand("v", pick(d, perms...), keys, pick(d, depth, depth, d.width(72))),
		d.maybe(func() *graph.Value { return d.mask([]int{batch, heads, queries, keys}) }), seen)[0]
}

// mask hides some scores: at random, or in each row up to or from a point, which may be all of them.
func (d *draw) mask(scores []int) *graph.Value {
	shape := pick(d, d.Broadcastable(scores), d.Broadcastable(scores), []int{scores[0], 1, 1, scores[3]}, scores[2:])
	hidden, pattern, biased := math.Inf(-1), d.IntN(3), d.Chance(3)
	if d.Chance(2) {
		hidden = map[tensor.DType]float64{tensor.Float32: -math.MaxFloat32, tensor.Float16: -65504}[d.float]
	}
	width := 1
	if len(shape) > 0 {
		width = max(shape[len(shape)-1], 1)
	}
	return d.fed(d.float, shape, func(s sample.Source) *tensor.Tensor {
		values := ops.Floats(s.Tensor(d.float, shape...))
		for row := range slices.Chunk(values, width) {
			point := s.Between(0, width)
			for i := range row {
				if []bool{s.Chance(3), i < point, i >= point}[pattern] {
					row[i] = hidden
				} else if !biased {
					row[i] = 0
				}
			}
		}
		return ops.Make(d.float, values, shape...)
	})
}
