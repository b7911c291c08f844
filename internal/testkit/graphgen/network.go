package graphgen

import (
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/sample"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

// network is convolutions, with the nodes that come between them in vision and audio models.
func (g *generator) network() *graph.Value {
	image := sample.Pick(g.Source, []size{fixed(4), fixed(4)}, []size{fixed(5), {3, 4, 2}}, []size{{6, 3, 4}}, []size{fixed(2), fixed(3), fixed(2)})
	var x *graph.Value
	if g.Chance(4) {
		x = g.input(slices.Concat([]size{g.batch}, image, []size{fixed(4)})...)
		x = g.transpose(x, ops.ToChannelsFirst(len(image)+2)...)
	} else {
		x = g.operand(1, append([]size{g.batch, fixed(4)}, image...)...)
	}
	for range g.Between(1, 3) {
		x = g.offer(g.convolution(x))
		for range g.IntN(3) {
			x = g.offer(g.between(x))
		}
	}
	switch rank := x.Type.Rank(); g.IntN(5) {
	case 0:
		return g.op("Flatten", g.op("GlobalAveragePool", x))
	case 1:
		return g.transpose(x, ops.ToChannelsLast(rank)...)
	case 2:
		return g.transpose(g.reshape(x, g.extent(x, 0), g.extent(x, 1), g.ints(-1)), 0, 2, 1)
	default:
		return x
	}
}

func (g *generator) convolution(x *graph.Value) *graph.Value {
	axes, channels := x.Type.Rank()-2, g.dim(x, 1)
	need(axes > 0)
	group, filters, kernel := sample.Pick(g.Source, 1, 1, 2, channels), sample.Pick(g.Source, 4, channels), sample.Pick(g.Source, 1, 3)
	opType, shape := "Conv", []int{filters, channels / group}
	if g.Chance(5) {
		opType, shape = "ConvTranspose", []int{channels, filters / group}
	}
	if g.Chance(6) {
		pads := make([]int, 2*axes+4)
		pads[2], pads[len(pads)-1], pads[0] = g.IntN(2), miss(g, 1, -1), miss(g, 0, 1)
		x = g.with("Pad", graph.Attrs{"mode": miss(g, "constant", "edge")}, x, g.ints(pads...), miss(g, nil, g.number(0), g.number(1)))
	}
	var bias *graph.Value
	if g.Chance(2) {
		bias = g.weights(1, filters)
	}
	attrs := graph.Attrs{
		"group": int64(group), "pads": slices.Repeat(list(kernel/2), 2*axes), "strides": slices.Repeat(list(miss(g, 1, 2)), axes),
	}
	y := g.with(opType, attrs, x, g.weights(0.4, append(shape, slices.Repeat([]int{kernel}, axes)...)...), bias)
	perChannel := append([]int{filters}, slices.Repeat([]int{1}, axes)...)
	for range g.IntN(3) {
		if g.Chance(2) {
			y = g.batchNorm(y)
		} else {
			y = g.either(sample.Pick(g.Source, "Mul", "Add"), y, g.weights(1, miss(g, perChannel, []int{filters}, perChannel[:axes], nil)...))
		}
	}
	if g.Chance(3) && slices.Equal(g.sizes(x), g.sizes(y)) {
		y = g.either("Add", x, y)
	}
	return g.activation(y)
}

func (g *generator) batchNorm(x *graph.Value) *graph.Value {
	c := g.dim(x, 1)
	variance := g.b.Const(g.Uniform(tensor.Float32, 0.5, 2, c))
	return g.with("BatchNormalization", graph.Attrs{"epsilon": float32(0.1)}, x, g.weights(1, c), g.weights(1, c), g.weights(1, c), variance)
}

func (g *generator) between(x *graph.Value) *graph.Value {
	rank := x.Type.Rank()
	need(rank > 2)
	axis := int64(g.IntN(rank) - rank*g.IntN(2))
	switch g.IntN(11) {
	case 0:
		return g.with(sample.Pick(g.Source, "MaxPool", "AveragePool"), graph.Attrs{"kernel_shape": slices.Repeat(list(2), rank-2)}, x)
	case 1: // squeeze and excite
		return g.either("Mul", x, g.op("Sigmoid", g.convolution(g.op("GlobalAveragePool", x))))
	case 2:
		return g.with("Concat", graph.Attrs{"axis": axis}, x, sample.Pick(g.Source, g.activation(x), g.input(g.sizes(x)...)))
	case 3:
		attrs := graph.Attrs{"axis": axis, "num_outputs": int64(2)}
		return sample.Pick(g.Source, g.add(&graph.Node{OpType: "Split", Opset: g.b.Opset, Attrs: attrs, Inputs: []*graph.Value{x}}, 2)...)
	case 4:
		return g.resize(x)
	case 5:
		axes := g.Perm(rank)[:g.Between(1, rank-1)]
		return g.with(sample.Pick(g.Source, "ReduceMean", "ReduceMax", "ReduceL2"), graph.Attrs{"keepdims": int64(g.IntN(2))}, x, g.ints(axes...))
	case 6:
		return g.batchNorm(x)
	case 7: // a shuffle of the channels
		image, channels := g.with("Shape", graph.Attrs{"start": int64(2)}, x), g.dim(x, 1)
		y := g.reshape(x, g.extent(x, 0), g.ints(2, channels/2), image)
		perm := miss(g, []int{0, 2, 1}, []int{1, 0, 2})
		for axis := 3; axis <= rank; axis++ {
			perm = append(perm, axis)
		}
		return g.reshape(g.transpose(y, perm...), g.extent(x, 0), g.ints(channels), image)
	case 8:
		return g.elementwise(x)
	default:
		return g.view(x)
	}
}

func (g *generator) resize(x *graph.Value) *graph.Value {
	attrs, rank := graph.Attrs{"mode": sample.Pick(g.Source, "nearest", "linear")}, x.Type.Rank()
	scales := slices.Repeat([]float64{1}, rank)
	scales[rank-1] = 2
	switch g.IntN(3) {
	case 0:
		return g.with("Resize", attrs, x, nil, g.b.Const(ops.Make(tensor.Float32, scales, rank)))
	case 1:
		attrs["axes"] = list(-1)
		return g.with("Resize", attrs, x, nil, nil, g.ints(5))
	default:
		kept := g.with("Shape", graph.Attrs{"end": int64(-1)}, x)
		return g.with("Resize", attrs, x, nil, nil, g.with("Concat", graph.Attrs{"axis": int64(0)}, kept, g.ints(5)))
	}
}
