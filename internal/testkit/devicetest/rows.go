package devicetest

import (
	"math"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/sample"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

func softmax(d *draw) *graph.Value {
	d.accuracy = rounded
	shape := d.dims(1)
	_, axis := d.axis(shape)
	x := pick(d,
		func() *graph.Value { return d.input(d.float, shape...) },
		func() *graph.Value { return d.uniform(90, 110, shape...) }, // overflows unless the peak is subtracted
		func() *graph.Value { return d.sprinkled(d.float, shape, 4, math.Inf(-1)) })()
	return d.op(inTurn(d, "Softmax", "Softmax", "LogSoftmax"), graph.Attrs{"axis": axis}, x)
}

// certainLogSoftmax has one value in each row far above the rest, so that its result is tiny.
func certainLogSoftmax(d *draw) *graph.Value {
	d.accuracy = relative
	shape := []int{d.Between(1, 3), pick(d, 2, 37, 700, 40000), pick(d, 1, 1, 3)}
	x := d.fed(d.float, shape, func(s sample.Source) *tensor.Tensor {
		values, size, inner := ops.Floats(s.Uniform(d.float, -30, -20, shape...)), shape[1], shape[2]
		for row := range shape[0] * inner {
			values[(row/inner*size+s.IntN(size))*inner+row%inner] = 0
		}
		return ops.Make(d.float, values, shape...)
	})
	return d.op("LogSoftmax", graph.Attrs{"axis": int64(1)}, x)
}

// normalized is the data of a normalisation, which is sometimes far from 0 beside its spread.
func (d *draw) normalized(shape []int) *graph.Value {
	d.accuracy = summed
	centre := pick[float64](d, 0, 0, 10)
	return d.uniform(centre-2, centre+2, shape...)
}

// epsilon is large enough that a short row of nearly equal values is well conditioned.
const epsilon = float32(1e-2)

func layerNorm(d *draw) []*graph.Value {
	shape := d.dims(1)
	axis, spelled := d.axis(shape)
	for i := axis; i < len(shape); i++ {
		shape[i] = max(shape[i], 1)
	}
	attrs := graph.Attrs{"axis": spelled, "epsilon": epsilon}
	x, scale := d.normalized(shape), d.weight(-2, 2, shape[axis:]...)
	if inTurn(d, false, false, true) {
		return d.add("", "RMSNormalization", attrs, 1, x, scale)
	}
	bias := d.maybe(func() *graph.Value { return d.weight(-1, 1, shape[axis:]...) })
	return d.add("", "LayerNormalization", attrs, pick(d, 1, 1, 1, 3), x, scale, bias)
}

func (d *draw) channelled(channels int) []int {
	spatial := pick(d, d.several(1, 1, 40), d.several(2, 1, 9), d.several(2, 1, 9), d.several(3, 1, 4))
	if channels <= 16 && d.Chance(3) {
		spatial = d.several(2, 30, 50)
	}
	return append([]int{d.size(3), channels}, spatial...)
}

func instanceNorm(d *draw) *graph.Value {
	c := d.width(40)
	return d.op("InstanceNormalization", graph.Attrs{"epsilon": epsilon}, d.normalized(d.channelled(c)), d.weight(-2, 2, c), d.weight(-1, 1, c))
}

func groupNorm(d *draw) *graph.Value {
	groups := d.Between(1, 8)
	c, attrs := groups*d.Between(1, 8), graph.Attrs{"num_groups": int64(groups), "epsilon": epsilon}
	return d.op("GroupNormalization", attrs, d.normalized(d.channelled(c)), d.weight(-2, 2, c), d.weight(-1, 1, c))
}

func batchNorm(d *draw) *graph.Value {
	d.accuracy = summed
	c := d.width(40)
	x := d.input(d.float, pick(d, d.channelled(c), d.channelled(c), []int{d.size(9), c})...)
	return d.op("BatchNormalization", nil, x, d.weight(-2, 2, c), d.weight(-1, 1, c), d.weight(-1, 1, c), d.weight(0.5, 2, c))
}

func reduce(d *draw) *graph.Value {
	kind := inTurn(d, "Sum", "Mean", "Max", "Min", "Prod", "L1", "L2", "SumSquare", "LogSum", "LogSumExp", "Sum", "Mean")
	shape := d.dims(0)
	var x *graph.Value
	switch extreme := kind == "Max" || kind == "Min"; {
	case (extreme || kind == "Sum") && d.Chance(4):
		x = d.input(pick(d, tensor.Int32, tensor.Int64), shape...)
	case extreme:
		x = d.input(d.float, shape...)
	case kind == "Prod":
		x, d.accuracy = d.uniform(0.98, 1.02, shape...), summed
	case kind == "LogSum":
		x, d.accuracy = d.uniform(0.01, 0.4, shape...), summed
	default:
		x, d.accuracy = d.uniform(-0.4, 0.5, shape...), summed
	}
	var axes *graph.Value
	if len(shape) > 0 && !d.Chance(6) {
		axes = d.ints(pick(d, []int{-1}, d.Perm(len(shape))[:d.Between(1, len(shape))])...)
	}
	return d.op("Reduce"+kind, graph.Attrs{"keepdims": d.flag()}, x, axes)
}

func argMax(d *draw) *graph.Value {
	shape, dtype := d.dims(1), pick(d, d.float, d.float, d.float, tensor.Int32, tensor.Int64)
	axis, spelled := d.axis(shape)
	shape[axis] = max(shape[axis], 1)
	limit := pick(d, 3, 1000) // the first gives many ties
	x := d.fed(dtype, shape, func(s sample.Source) *tensor.Tensor {
		return ops.Must(s.Integers(tensor.Int64, -limit, limit, shape...).Convert(dtype))
	})
	return d.op(inTurn(d, "ArgMax", "ArgMin"), graph.Attrs{"axis": spelled, "keepdims": d.flag(), "select_last_index": d.flag()}, x)
}
