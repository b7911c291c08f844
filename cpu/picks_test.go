package cpu_test

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/kiln/kiln/cpu"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/compare"
	"github.com/kiln/kiln/internal/host/isa"
	"github.com/kiln/kiln/internal/sample"
	"github.com/kiln/kiln/internal/testkit/fenced"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

// agreeOnSeeds is checkSeeds for nodes that may fail, allocate, or make values other than numbers.
func agreeOnSeeds(t *testing.T, seeds uint64, tol compare.Tolerance, build func(*nodeCase) []*graph.Value) {
	for seed := range seeds {
		c := newNodeCase(t, seed)
		g := ops.Must(c.Finish(build(c)...))
		want, failure := ops.Interpret(ops.Env{Context: t.Context()}, g, c.in)
		for _, level := range isa.Available() {
			run, got := c.plan(g, fenced.Device(cpu.At(level)), c.Between(1, 2))
			err := run()
			if err == nil && failure == nil {
				err = compare.Lists(got, want, tol)
			}
			if fmt.Sprint(err) != fmt.Sprint(failure) {
				t.Fatalf("seed %d: %s\nat %s: %v, want %v", seed, g, level, err, failure)
			}
		}
	}
}

// tied has few different values or many, and if they are floats sometimes zeros, infinities and NaN.
func (c *nodeCase) tied(dtype tensor.DType, shape ...int) *tensor.Tensor {
	limit := sample.Pick(c.Source, 1, 20, 100000)
	values := ops.Floats(c.Integers(tensor.Int64, -limit, limit, shape...))
	for dtype.IsFloat() && len(values) > 0 && c.Chance(2) {
		values[c.IntN(len(values))] = sample.Pick(c.Source, math.NaN(), -math.NaN(), math.Inf(1), math.Inf(-1), math.Copysign(0, -1), 0)
	}
	if c.Chance(6) {
		slices.Sort(values)
	}
	return ops.Make(dtype, values, shape...)
}

func (c *nodeCase) numberType() tensor.DType {
	return sample.Pick(c.Source, tensor.Float32, tensor.Float32, tensor.Float32, tensor.Float64, tensor.Float16, tensor.Int64, tensor.Int32, tensor.Int8, tensor.Uint8)
}

func TestTopKMatchesTheReference(t *testing.T) {
	checkSeeds(t, 150, exact, func(c *nodeCase) []*graph.Value {
		shape := c.shape(1)
		axis := c.IntN(len(shape))
		if c.Chance(2) {
			shape, axis = []int{c.Between(1, 2), c.Between(1, 3000)}, 1
		}
		k := min(shape[axis], c.Between(0, sample.Pick(c.Source, 8, 60, shape[axis])))
		return c.node("TopK", graph.Attrs{"axis": int64(axis), "largest": c.flag()}, c.Between(1, 2), c.feed(c.tied(c.numberType(), shape...)), c.Ints(int64(k)))
	})
}

func TestUniqueMatchesTheReference(t *testing.T) {
	checkSeeds(t, 80, exact, func(c *nodeCase) []*graph.Value {
		shape, attrs := c.shape(0), graph.Attrs{"sorted": c.flag()}
		if len(shape) > 0 && c.Chance(2) {
			attrs["axis"] = c.axis(shape)
		}
		out := c.node("Unique", attrs, c.Between(1, 4), c.feed(c.tied(c.numberType(), shape...)))
		return out[c.IntN(len(out)):]
	})
}

func TestNonZeroMatchesTheReference(t *testing.T) {
	checkSeeds(t, 60, exact, func(c *nodeCase) []*graph.Value {
		shape := sample.Pick(c.Source, c.shape(0), c.shape(0), c.shape(2), []int{3, 25000})
		return c.node("NonZero", nil, 1, c.feed(c.tied(sample.Pick(c.Source, tensor.Bool, c.numberType()), shape...)))
	})
}

func TestCompressMatchesTheReference(t *testing.T) {
	agreeOnSeeds(t, 80, exact, func(c *nodeCase) []*graph.Value {
		shape, attrs := sample.Pick(c.Source, c.shape(1), c.shape(1), c.shape(2), []int{2, 35000}), graph.Attrs{}
		size := ops.Product(shape)
		if axis := c.IntN(len(shape)); c.Chance(2) {
			attrs["axis"], size = int64(axis-len(shape)*c.IntN(2)), shape[axis]
		}
		return c.node("Compress", attrs, 1, c.feed(c.Tensor(c.anyType(), shape...)), c.feed(c.Tensor(tensor.Bool, max(0, size+sample.Pick(c.Source, 0, 0, 0, -2, 3)))))
	})
}

// indices are sometimes out of range, in several places.
func (c *nodeCase) indices(size int, shape ...int) *graph.Value {
	values := ops.Ints(c.Integers(tensor.Int64, -size, size-1, shape...))
	for bad := c.Chance(6); bad && len(values) > 0; bad = c.Chance(2) {
		values[c.IntN(len(values))] = int64(sample.Pick(c.Source, 1, -1) * c.Between(100000, 200000))
	}
	return c.feed(ops.Make(sample.Pick(c.Source, tensor.Int32, tensor.Int64), values, shape...))
}

func TestLargeGathersMatchTheReference(t *testing.T) {
	agreeOnSeeds(t, 60, exact, func(c *nodeCase) []*graph.Value {
		sizes := sample.Pick(c.Source, []int{1, 50, 3, 20000}, []int{9000, 5, 1, 3}, []int{2, 3, 40000, 2}, []int{3, 700, 2, 9000}, []int{2, 9, c.Between(1, 20), 30}, []int{1, 9, c.Between(1, 20), 30})
		if sizes[3] < 100 && c.Chance(3) {
			return c.node("GatherElements", graph.Attrs{"axis": int64(1)}, 1, c.feed(c.Tensor(c.anyType(), sizes[:3]...)), c.indices(sizes[1], sizes[0], 3, sizes[2]))
		}
		return c.node("Gather", graph.Attrs{"axis": int64(1)}, 1, c.feed(c.Tensor(c.anyType(), sizes[:3]...)), c.indices(sizes[1], sizes[3]))
	})
}

func TestReducingScattersMatchTheReference(t *testing.T) {
	agreeOnSeeds(t, 150, exact, func(c *nodeCase) []*graph.Value {
		how, dtype := sample.Pick(c.Source, "none", "add", "mul", "max", "min", "mean"), sample.Pick(c.Source, c.numberType(), tensor.Bool)
		if how == "mean" {
			dtype = tensor.Float32
		}
		values := func(shape ...int) *graph.Value { // so small that the sums and products are exact
			x := ops.Floats(c.Integers(tensor.Int64, -1, 1, shape...))
			for dtype.IsFloat() && len(x) > 0 && c.Chance(3) {
				x[c.IntN(len(x))] = sample.Pick(c.Source, math.NaN(), math.Inf(1))
			}
			return c.feed(ops.Make(dtype, x, shape...))
		}
		shape := sample.Pick(c.Source, []int{c.Between(1, 9)}, []int{3, 4, 5}, []int{2, 5}, []int{40, c.Between(128, 200)}, []int{3, 2500})
		attrs, picked := graph.Attrs{"reduction": how}, slices.Clone(shape)
		if c.Chance(2) {
			count := c.Between(0, 40000/max(ops.Product(shape[1:]), 100))
			return c.node("ScatterND", attrs, 1, values(shape...), c.indices(shape[0], count, 1), values(append([]int{count}, shape[1:]...)...))
		}
		axis := c.IntN(len(shape))
		attrs["axis"], picked[axis] = int64(axis), c.Between(0, min(120, 20000*shape[axis]/ops.Product(shape)))
		return c.node("ScatterElements", attrs, 1, values(shape...), c.indices(shape[axis], picked...), values(picked...))
	})
}

func TestExpandedIndicesMatchTheReference(t *testing.T) {
	agreeOnSeeds(t, 60, exact, func(c *nodeCase) []*graph.Value {
		shape, axis := []int{c.Between(1, 9), c.Between(1, 4), c.Between(2, 60)}, c.IntN(3)
		picked := []int{shape[0], shape[1], shape[2] - c.IntN(2)}
		picked[axis] = c.Between(0, 300)
		list := []int{picked[0], sample.Pick(c.Source, 1, picked[1]), 1}
		indices := c.node("Expand", nil, 1, c.indices(shape[axis], list...), c.Ints(int64(picked[0]), int64(picked[1]), int64(picked[2])))[0]
		attrs, x := graph.Attrs{"axis": int64(axis)}, c.feed(c.Integers(tensor.Float32, -1, 1, shape...))
		if c.Chance(3) {
			return c.node("GatherElements", attrs, 1, x, indices)
		}
		attrs["reduction"] = sample.Pick(c.Source, "none", "add", "mul", "max", "min", "mean")
		return c.node("ScatterElements", attrs, 1, x, indices, c.feed(c.Integers(tensor.Float32, -1, 1, picked...)))
	})
}

func TestRearrangementsMatchTheReference(t *testing.T) {
	for name, build := range map[string]func(c *nodeCase, dtype tensor.DType) []*graph.Value{
		"blocks": func(c *nodeCase, dtype tensor.DType) []*graph.Value {
			b := c.Between(1, 4)
			x := c.feed(c.Tensor(dtype, c.Between(0, 2), b*b*c.Between(1, 3), b*c.Between(1, 3), b*c.Between(1, 20)))
			return c.node(sample.Pick(c.Source, "DepthToSpace", "SpaceToDepth"), graph.Attrs{"blocksize": int64(b), "mode": sample.Pick(c.Source, "DCR", "CRD")}, 1, x)
		},
		"CenterCropPad": func(c *nodeCase, dtype tensor.DType) []*graph.Value {
			shape := c.shape(1)
			sizes := make([]int64, len(shape))
			for i, size := range shape {
				sizes[i] = int64(max(0, size+c.Between(-3, 3)))
			}
			return c.node("CenterCropPad", nil, 1, c.feed(c.Tensor(dtype, shape...)), c.Ints(sizes...))
		},
		"Concat of short rows": func(c *nodeCase, dtype tensor.DType) []*graph.Value {
			parts, rows, width := make([]*graph.Value, c.Between(2, 5)), c.Between(1, 3000), c.Between(1, 3)
			for i := range parts {
				parts[i] = c.feed(c.Tensor(dtype, rows, sample.Pick(c.Source, width, width, width, width, width, 0, 7)))
			}
			return c.node("Concat", graph.Attrs{"axis": int64(1)}, 1, parts...)
		},
		"wide Pad": func(c *nodeCase, dtype tensor.DType) []*graph.Value {
			shape := sample.Pick(c.Source, []int{2, 20000}, []int{30, 5, 3}, []int{2, 70, 90})
			pads := make([]int64, 2*len(shape))
			for i := range pads {
				pads[i] = int64(c.IntN(2) * c.Between(0, min(40, shape[i%len(shape)]+1)))
			}
			return c.node("Pad", graph.Attrs{"mode": sample.Pick(c.Source, "constant", "edge", "reflect", "wrap")}, 1, c.feed(c.Tensor(dtype, shape...)), c.Ints(pads...))
		},
		"ReverseSequence": func(c *nodeCase, dtype tensor.DType) []*graph.Value {
			shape, time := c.shape(2), c.IntN(2)
			shape = append(shape, 1)
			lengths := c.Integers(tensor.Int64, 0, shape[time]+sample.Pick(c.Source, 0, 0, min(1, ops.Product(shape))), shape[1-time])
			return c.node("ReverseSequence", graph.Attrs{"time_axis": int64(time), "batch_axis": int64(1 - time)}, 1, c.feed(c.Tensor(dtype, shape...)), c.feed(lengths))
		},
		"TensorScatter": func(c *nodeCase, dtype tensor.DType) []*graph.Value {
			batch, heads, size, inner := c.Between(1, 3), c.Between(1, 3), c.Between(1, 9), c.Between(1, 9)
			in := []*graph.Value{c.feed(c.Tensor(dtype, batch, heads, size, inner)), c.feed(c.Tensor(dtype, batch, heads, c.Between(0, size), inner))}
			if !c.Chance(4) {
				in = append(in, c.feed(c.Integers(tensor.Int64, -c.IntN(2), size/2, batch)))
			}
			return c.node("TensorScatter", graph.Attrs{"mode": sample.Pick(c.Source, "linear", "circular")}, 1, in...)
		},
		"OneHot": func(c *nodeCase, dtype tensor.DType) []*graph.Value {
			shape := c.Shape(c.Between(0, 3), 12)
			c.Opset = sample.Pick(c.Source, 9, 11)
			indices := ops.Must(c.Integers(tensor.Int64, -8, 8, shape...).Convert(c.numberType()))
			return c.node("OneHot", graph.Attrs{"axis": int64(c.Between(-1, len(shape)))}, 1, c.feed(indices), c.Ints(int64(c.Between(1, 7))), c.feed(c.Tensor(dtype, 2)))
		},
		"EyeLike": func(c *nodeCase, dtype tensor.DType) []*graph.Value {
			return c.node("EyeLike", graph.Attrs{"k": int64(c.Between(-9, 9))}, 1, c.feed(c.Tensor(dtype, c.Shape(2, 9)...)))
		},
	} {
		t.Run(name, func(t *testing.T) {
			agreeOnSeeds(t, 30, exact, func(c *nodeCase) []*graph.Value { return build(c, c.anyType()) })
		})
	}
}
