package kernels_test

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"testing"

	"github.com/kiln/kiln/cuda/internal/gputest"
	"github.com/kiln/kiln/cuda/internal/offline"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/sample"
	"github.com/kiln/kiln/tensor"
)

// draw is the source of one seeded corner.
type draw struct {
	sample.Source
	seed int
}

// drawn has generators of single nodes. They compile far fewer kernels than a family of devicetest would.
var drawn = map[string]func(draw) corner{
	"MatMulNBits": blockProduct, "GatherBlockQuantized": blockGather, "RotaryEmbedding": rotary, "GroupQueryAttention": groupQuery,
	"QuantizeLinear": quantize, "DequantizeLinear": dequantize, "DynamicQuantizeLinear": dynamicQuantize, "integer product": integerProduct,
	"TopK": topK, "scatter": scatter, "GridSample": gridSample, "RoiAlign": roiAlign, "blocks of pixels": pixelBlocks, "Conv of a volume": volumeConv,
}

func pick[T any](d draw, choices ...T) T { return sample.Pick(d.Source, choices...) }

// inTurn returns each choice for one seed in so many, so that a few seeds leave none out.
func inTurn[T any](d draw, choices ...T) T { return choices[d.seed%len(choices)] }

func (d draw) flag() int64 { return d.Int64N(2) }

// float returns a type, and what a sum near 1 may be off by in it.
func (d draw) float() (tensor.DType, float64) {
	dtype := pick(d, tensor.Float32, tensor.Float32, tensor.Float32, tensor.Float16, tensor.Float16, tensor.BFloat16)
	return dtype, map[tensor.DType]float64{tensor.Float32: 1e-5, tensor.Float16: 2e-3, tensor.BFloat16: 2e-2}[dtype]
}

func (d draw) maybe(t *tensor.Tensor) *tensor.Tensor { return pick(d, t, nil) }

func eachDrawn(t *testing.T, count int, test func(*testing.T, corner)) {
	for _, name := range slices.Sorted(maps.Keys(drawn)) {
		for seed := range count {
			t.Run(fmt.Sprint(name, "/", seed), func(t *testing.T) {
				t.Parallel()
				c := drawn[name](draw{sample.New(uint64(seed)), seed})
				if test(t, c); t.Failed() {
					t.Log(c.graph())
				}
			})
		}
	}
}

func TestDrawnKernelsMatchTheReference(t *testing.T) {
	card := gputest.Card(t)
	eachDrawn(t, seeds(gputest.Scaled(40, 3)), func(t *testing.T, c corner) { c.check(t, card) })
}

func TestDrawnKernelsCompile(t *testing.T) {
	for _, context := range []*offline.Context{offline.Turing(), offline.Hopper()} {
		card := gputest.Offline(t, context)
		t.Run(context.Card.Name, func(t *testing.T) {
			eachDrawn(t, seeds(2), func(t *testing.T, c corner) {
				if _, _, err := c.load(t, card)(c.in...); err != nil {
					t.Error(err)
				}
			})
		})
	}
}

func topK(d draw) corner {
	shape := inTurn(d, []int{2, 1500, 1}, []int{3, 9, 5}, []int{1, 257, 2}, []int{1, 5000, 1}, []int{40, 1, 1})
	x := inTurn(d,
		spiked(d.Source, d.Tensor(pick(d, tensor.Float32, tensor.Float16, tensor.Float64), shape...), math.NaN(), math.Inf(1), math.Inf(-1), 0, math.Copysign(0, -1)),
		d.Tensor(pick(d, tensor.Int64, tensor.Int8, tensor.Uint64, tensor.Uint8), shape...))
	k := pick(d, 1, shape[1], d.Between(1, shape[1]))
	return corner{opType: "TopK", attrs: graph.Attrs{"axis": int64(1), "largest": d.flag()}, in: operandList(x, int64List(int64(k))), outputs: d.Between(1, 2)}
}

// scatter has many updates for most elements, so their order shows.
func scatter(d draw) corner {
	reduction := inTurn(d, "add", "none", "max", "mul", "min")
	dtype, index, updates := pick(d, tensor.Float32, tensor.Float16, tensor.Int32, tensor.Uint8), pick(d, tensor.Int32, tensor.Int64), pick(d, 3, 40, 400)
	c, data := corner{attrs: graph.Attrs{"reduction": reduction}}, d.Tensor(dtype, 5, 7, 4)
	if d.seed%2 == 0 {
		c.opType, c.attrs["axis"] = "ScatterElements", int64(-2)
		c.in = operandList(data, d.Integers(index, -7, 6, 2, updates, 3), d.Tensor(dtype, 2, updates, 3))
		return c
	}
	depth := d.Between(0, 3)
	c.opType, c.in = "ScatterND", operandList(data, d.Integers(index, -4, 3, updates, depth), d.Tensor(dtype, append([]int{updates}, data.Shape()[depth:]...)...))
	return c
}

func gridSample(d draw) corner {
	dtype, within := d.float()
	image := pick(d, []int{6, 9}, []int{4, 1}, []int{3, 4, 5}, []int{8})
	axes := len(image)
	grid := d.Uniform(dtype, -2.5, 2.5, slices.Concat([]int{2}, []int{7, 5, 2}[:axes], []int{axes})...)
	attrs := graph.Attrs{"mode": inTurn(d, "linear", "nearest", "cubic"), "padding_mode": pick(d, "zeros", "border", "reflection"), "align_corners": d.flag()}
	x := d.Tensor(dtype, append([]int{2, pick(d, 1, 11)}, image...)...)
	return corner{opType: "GridSample", attrs: attrs, in: operandList(x, spiked(d.Source, grid, math.NaN(), -1, 0, 0.25, 1, math.Inf(1))), within: within}
}

func roiAlign(d draw) corner {
	dtype, within := d.float()
	attrs := graph.Attrs{
		"mode": inTurn(d, "avg", "max"), "coordinate_transformation_mode": pick(d, "half_pixel", "output_half_pixel"),
		"output_height": int64(3), "output_width": int64(2), "sampling_ratio": pick[int64](d, 0, 2), "spatial_scale": pick[float32](d, 1, 0.3),
	}
	in := operandList(d.Tensor(dtype, 2, 3, 9, 12), d.Uniform(dtype, -4, 18, 10, 4), d.Integers(tensor.Int64, 0, 1, 10))
	return corner{opType: "RoiAlign", attrs: attrs, in: in, within: within}
}

func pixelBlocks(d draw) corner {
	attrs := graph.Attrs{"blocksize": int64(d.Between(2, 3)), "mode": pick(d, "DCR", "CRD")}
	return corner{opType: inTurn(d, "DepthToSpace", "SpaceToDepth"), attrs: attrs, in: operandList(d.Tensor(pick(d, tensor.Float32, tensor.Uint8), 2, 36, 6, 12))}
}

func volumeConv(d draw) corner {
	dtype, within := d.float()
	groups, depth, frames := inTurn(d, 1, 2, 6), inTurn(d, 3, 8, 1), pick(d, 1, 2, 3, 3)
	attrs := graph.Attrs{
		"group": int64(groups), "strides": []int64{1 + d.flag(), 2, 1}, "dilations": []int64{1 + d.flag(), 1, 1}, "pads": []int64{d.flag(), 1, 0, 2 * d.flag(), 0, 1},
	}
	filters := groups * pick(d, 1, 8)
	in := operandList(d.Tensor(dtype, 2, groups*depth, 6, 5, 4), d.Uniform(dtype, -0.2, 0.2, filters, depth, frames, 3, 2), d.maybe(d.Tensor(dtype, filters)))
	return corner{opType: "Conv", attrs: attrs, in: in, constants: pick(d, nil, []int{1}), within: within}
}

// scaled returns the attributes, and the shape of the scales, of a [de]quantisation.
func (d draw) scaled() (shape []int, attrs graph.Attrs, scales []int) {
	shape, axis := pick(d, []int{3, 24, 8}, []int{2, 5, 7}, []int{4, 12, 20}), d.IntN(3)
	attrs = graph.Attrs{"axis": int64(axis)}
	switch d.seed % 3 {
	case 0:
		scales = shape[axis : axis+1]
	case 1:
		block := pick(d, 2, 3, 8)
		attrs["block_size"], scales = int64(block), slices.Clone(shape)
		scales[axis] = (shape[axis] + block - 1) / block
	}
	return shape, attrs, scales
}

func quantize(d draw) corner {
	shape, attrs, scales := d.scaled()
	dtype, _ := d.float()
	x := spiked(d.Source, d.Uniform(dtype, -50, 50, shape...), math.NaN(), math.Inf(-1), 0.125, 0.375, 1e4)
	zeros := d.maybe(d.Tensor(pick(d, tensor.Int8, tensor.Uint8, tensor.Int16, tensor.Uint16), scales...))
	return corner{opType: "QuantizeLinear", attrs: attrs, in: operandList(x, spiked(d.Source, d.Uniform(dtype, 0.1, 1, scales...), 0.25), zeros)}
}

// levels returns integers from all of a type's range.
func (d draw) levels(dtype tensor.DType, shape ...int) *tensor.Tensor {
	low, count := 0, 1<<dtype.Bits()
	if !dtype.IsUnsigned() {
		low = -count / 2
	}
	return d.Integers(dtype, low, low+count-1, shape...)
}

func dequantize(d draw) corner {
	shape, attrs, scales := d.scaled()
	dtype, _ := d.float()
	levels := pick(d, tensor.Int8, tensor.Uint8, tensor.Int4, tensor.Uint4, tensor.Int32)
	return corner{opType: "DequantizeLinear", attrs: attrs, in: operandList(d.levels(levels, shape...), d.Uniform(dtype, 0.1, 1, scales...), d.maybe(d.levels(levels, scales...)))}
}

func dynamicQuantize(d draw) corner {
	low := pick[float64](d, -3, 1, -9)
	x := d.Uniform(tensor.Float32, low, low+5, inTurn(d, []int{3, 1000}, []int{7, 11}, []int{140001})...)
	return corner{opType: "DynamicQuantizeLinear", in: operandList(x), outputs: pick(d, 1, 3, 3)}
}

// integerProduct must be exact, so some have sums that float32 would round.
func integerProduct(d draw) corner {
	bytes := func() tensor.DType { return pick(d, tensor.Int8, tensor.Uint8) }
	xType, wType, columns := bytes(), bytes(), pick(d, 8, 13)
	xZero, wZero := d.levels(xType), d.levels(wType, pick(d, nil, []int{columns})...)
	switch d.seed % 4 {
	case 0:
		in := operandList(d.Integers(tensor.Uint8, 200, 255, 3, 700), d.Integers(tensor.Uint8, 200, 255, 700, columns))
		return corner{opType: "MatMulInteger", in: in, constants: pick(d, nil, []int{1})}
	case 1:
		depth := pick(d, 3, 16)
		scale := tensor.Scalar[float32] // powers of two, which round alike in any order
		return corner{opType: "QLinearConv", attrs: graph.Attrs{"pads": []int64{1, 1, 0, 2}}, constants: []int{1, 2, 3, 4, 5, 6, 7, 8}, in: operandList(
			d.levels(xType, 2, depth, 6, 5), scale(1./256), xZero, d.levels(wType, columns, depth, 3, 3), scale(1./8), wZero,
			scale(0.5), d.levels(xType), d.Integers(tensor.Int32, -9999, 9999, columns))}
	case 2:
		depth := pick(d, 37, 400)
		in := operandList(d.levels(xType, 2, 5, depth), d.levels(wType, depth, columns), xZero, wZero)
		return corner{opType: "MatMulInteger", in: in, constants: pick(d, nil, []int{1, 3})}
	default:
		in := operandList(d.levels(xType, 1, columns, 7, 6), d.levels(wType, columns, 1, 3, 3), xZero, wZero)
		return corner{opType: "ConvInteger", attrs: graph.Attrs{"group": int64(columns), "pads": []int64{1, 1, 1, 1}}, in: in}
	}
}
