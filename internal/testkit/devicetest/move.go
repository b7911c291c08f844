package devicetest

import (
	"math"
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/sample"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

func slice(d *draw) *graph.Value {
	shape := d.dims(1)
	axes := d.Perm(len(shape))[:d.Between(1, len(shape))]
	var starts, ends, steps []int
	for _, axis := range axes {
		n := shape[axis]
		start, end, step := d.Between(0, n/3), pick(d, math.MaxInt32, n-d.Between(0, n/3)), pick(d, 1, 1, 2, 3, -1, -1, -2)
		if step < 0 {
			start, end = -1-start, pick(d, math.MinInt32, d.Between(0, n/3))
		}
		starts, ends, steps = append(starts, start), append(ends, end), append(steps, step)
	}
	return d.op("Slice", nil, d.input(d.anyType(), shape...), d.either(intTensor(starts)), d.ints(ends...), d.ints(axes...), d.ints(steps...))
}

func transpose(d *draw) *graph.Value {
	shape := pick(d, d.dims(0), d.Shape(d.Between(5, 6), 4), []int{d.size(3), d.width(130), d.width(130)})
	return d.op("Transpose", graph.Attrs{"perm": list(d.Perm(len(shape)))}, d.input(d.anyType(), shape...))
}

func expand(d *draw) *graph.Value {
	shape := d.dims(0)
	return d.op("Expand", nil, d.input(d.anyType(), d.Broadcastable(shape)...), d.either(intTensor(shape)))
}

func split(d *draw) []*graph.Value {
	shape := d.dims(1)
	axis, spelled := d.axis(shape)
	sizes := []int{shape[axis]}
	for i := range d.IntN(4) {
		sizes = append(sizes, d.Between(0, sizes[i]))
		sizes[i] -= sizes[i+1]
	}
	return d.add("", "Split", graph.Attrs{"axis": spelled}, len(sizes), d.input(d.anyType(), shape...), d.ints(sizes...))
}

// indices adds an operand whose element i is valid, and maybe negative, for an axis of sizes[i%len(sizes)].
func (d *draw) indices(dtype tensor.DType, shape []int, sizes ...int) *graph.Value {
	fill := func(s sample.Source) *tensor.Tensor {
		values := make([]int64, ops.Product(shape))
		for i := range values {
			size := sizes[i%len(sizes)]
			values[i] = int64(s.Between(-size, size-1))
		}
		return ops.Make(dtype, values, shape...)
	}
	if d.Chance(4) {
		return d.b.Const(fill(d.Source))
	}
	return d.fed(dtype, shape, fill)
}

// table is the data of a gather, which is sometimes a constant.
func (d *draw) table(shape []int) *graph.Value {
	if d.Chance(4) {
		return d.b.Const(d.Tensor(d.anyType(), shape...))
	}
	return d.input(d.anyType(), shape...)
}

func gather(d *draw) *graph.Value {
	shape := d.dims(1)
	axis, spelled := d.axis(shape)
	shape[axis] = max(shape[axis], 1)
	indices := d.indices(pick(d, tensor.Int64, tensor.Int32), d.Shape(d.IntN(3), 5), shape[axis])
	return d.op("Gather", graph.Attrs{"axis": spelled}, d.table(shape), indices)
}

func gatherElements(d *draw) *graph.Value {
	shape := d.dims(1)
	axis, spelled := d.axis(shape)
	shape[axis] = max(shape[axis], 1)
	picked := slices.Clone(shape)
	for i, n := range shape {
		if d.Chance(4) {
			picked[i] = d.Between(min(n, 1), n)
		}
	}
	picked[axis] = d.size(9)
	indices := d.indices(pick(d, tensor.Int64, tensor.Int32), picked, shape[axis])
	return d.op("GatherElements", graph.Attrs{"axis": spelled}, d.table(shape), indices)
}

func gatherND(d *draw) *graph.Value {
	shape := d.dims(1)
	batch := pick(d, 0, d.IntN(len(shape)))
	indexed := shape[batch:d.Between(batch+1, len(shape))]
	for i := range indexed {
		indexed[i] = max(indexed[i], 1)
	}
	indices := d.indices(tensor.Int64, slices.Concat(shape[:batch], d.Shape(d.IntN(3), 4), []int{len(indexed)}), indexed...)
	return d.op("GatherND", graph.Attrs{"batch_dims": int64(batch)}, d.table(shape), indices)
}

func concat(d *draw) *graph.Value {
	shape, dtype := d.dims(1), d.anyType()
	axis, spelled := d.axis(shape)
	parts := []*graph.Value{d.input(dtype, shape...)}
	for range pick(d, 1, 1, 2, 3, d.IntN(12)) {
		parts = append(parts, d.input(dtype, with(shape, axis, pick(d, shape[axis], d.size(9)))...))
	}
	return d.op("Concat", graph.Attrs{"axis": spelled}, parts...)
}

func pad(d *draw) *graph.Value {
	shape, dtype, mode := d.dims(1), d.anyType(), inTurn(d, "constant", "reflect", "edge", "constant", "wrap")
	pads := make([]int, 2*len(shape))
	for i := range pads {
		switch n := shape[i%len(shape)]; {
		case d.Chance(2):
		case mode == "constant":
			pads[i] = d.Between(-min(n/2, 1), 3)
		case n > 0:
			pads[i] = d.Between(0, min(n-1, 3))
		}
	}
	var value *graph.Value
	if mode == "constant" && !d.Chance(3) {
		value = d.either(d.Tensor(dtype))
	}
	return d.op("Pad", graph.Attrs{"mode": mode}, d.input(dtype, shape...), d.either(intTensor(pads)), value)
}

func tile(d *draw) *graph.Value {
	shape := d.dims(1)
	return d.op("Tile", nil, d.input(d.anyType(), shape...), d.either(intTensor(d.Shape(len(shape), 3))))
}

func trilu(d *draw) *graph.Value {
	x := d.input(d.anyType(), d.dims(2)...)
	return d.op("Trilu", graph.Attrs{"upper": d.flag()}, x, d.maybe(func() *graph.Value { return d.either(d.Tensor(tensor.Int64)) }))
}

func constantOfShape(d *draw) *graph.Value {
	return d.op("ConstantOfShape", graph.Attrs{"value": d.Tensor(d.anyType(), 1)}, d.fixed(intTensor(d.dims(0))))
}

// sequence is a Range whose every element is exact in its type.
func sequence(d *draw) *graph.Value {
	dtype, count := pick(d, d.float, tensor.Int32, tensor.Int64), pick(d, d.size(9), d.size(400))
	start, step := float64(d.Between(-9, 9)), float64(pick(d, 1, 1, 2, 3, -1, -2))
	if dtype.IsFloat() {
		step /= 2
	}
	scalar := func(x float64) *tensor.Tensor { return ops.Make(dtype, []float64{x}) }
	return d.op("Range", nil, d.either(scalar(start)), d.fixed(scalar(start+step*float64(count))), d.either(scalar(step)))
}
