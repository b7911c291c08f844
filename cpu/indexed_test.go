package cpu_test

import (
	"math"
	"slices"
	"testing"

	"github.com/kiln/kiln/cpu"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/compare"
	"github.com/kiln/kiln/internal/host/isa"
	"github.com/kiln/kiln/internal/sample"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

func checkSeeds(t *testing.T, seeds uint64, tol compare.Tolerance, build func(*nodeCase) []*graph.Value) {
	for seed := range seeds {
		c := newNodeCase(t, seed)
		c.check(tol, ops.Must(c.Finish(build(c)...)))
	}
}

func (c *nodeCase) flag() int64 { return c.Int64N(2) }

func (c *nodeCase) signedType() tensor.DType {
	return sample.Pick(c.Source, tensor.Float32, tensor.Float32, tensor.Float64, tensor.Int32, tensor.Int64)
}

func TestArgMaxMatchesTheReference(t *testing.T) {
	checkSeeds(t, 150, exact, func(c *nodeCase) []*graph.Value {
		shape := c.shape(1)
		axis, limit := sample.Pick(c.Source, c.IntN(len(shape)), len(shape)-1), sample.Pick(c.Source, 2, 300, 100000)
		shape[axis] = max(shape[axis], 1)
		if c.Chance(3) {
			shape, axis = []int{c.Between(1, 3), sample.Pick(c.Source, 256, 512, c.Between(250, 3000))}, 1
		}
		if c.Chance(4) {
			shape, axis = []int{c.Between(1, 2), c.Between(1, 9), c.Between(8, 600)}, 1
		}
		if c.Chance(5) {
			shape, axis = []int{c.Between(200, 800), c.Between(2, 127)}, 1
		}
		x := ops.Must(c.Integers(tensor.Int64, -limit, limit, shape...).Convert(c.signedType()))
		for values, _ := tensor.Data[float32](x); len(values) > 0 && c.Chance(2); {
			values[c.IntN(len(values))] = float32(sample.Pick(c.Source, math.NaN(), math.NaN(), math.Inf(1), math.Inf(-1)))
		}
		attrs := graph.Attrs{"axis": int64(axis), "keepdims": c.flag(), "select_last_index": c.flag()}
		return c.node(sample.Pick(c.Source, "ArgMax", "ArgMin"), attrs, 1, c.feed(x))
	})
}

func TestIntegerRangesMatchTheReference(t *testing.T) {
	checkSeeds(t, 40, exact, func(c *nodeCase) []*graph.Value {
		dtype, start, delta := sample.Pick(c.Source, tensor.Int32, tensor.Int64), c.Between(-99, 99), sample.Pick(c.Source, 1, 7, -3)
		count := sample.Pick(c.Source, c.IntN(12), c.Between(70000, 70010))
		scalar := func(n int) *graph.Value { return c.feed(ops.Make(dtype, []float64{float64(n)})) }
		return c.node("Range", nil, 1, scalar(start), scalar(start+count*delta), scalar(delta))
	})
}

func TestCumulativeMatchesTheReference(t *testing.T) {
	checkSeeds(t, 80, exact, func(c *nodeCase) []*graph.Value {
		shape := c.shape(1)
		return c.node(sample.Pick(c.Source, "CumSum", "CumSum", "CumProd"), graph.Attrs{"exclusive": c.flag(), "reverse": c.flag()}, 1,
			c.feed(c.Tensor(c.signedType(), shape...)), c.Const(tensor.Scalar(c.axis(shape))))
	})
}

func TestTriluMatchesTheReference(t *testing.T) {
	checkSeeds(t, 60, exact, func(c *nodeCase) []*graph.Value {
		return c.node("Trilu", graph.Attrs{"upper": c.flag()}, 1,
			c.feed(c.Tensor(c.anyType(), c.shape(2)...)), c.Const(tensor.Scalar(int64(c.Between(-8, 8)))))
	})
}

func TestElementIndexingMatchesTheReference(t *testing.T) {
	checkSeeds(t, 100, exact, func(c *nodeCase) []*graph.Value {
		shape, dtype := c.shape(1), c.anyType()
		axis, picked := c.IntN(len(shape)), slices.Clone(shape)
		shape[axis] = max(shape[axis], 1)
		for i, size := range shape {
			picked[i] = sample.Pick(c.Source, size, size, c.Between(0, size))
		}
		picked[axis] = c.Between(1, 7)
		indices := c.Integers(sample.Pick(c.Source, tensor.Int32, tensor.Int64), -shape[axis], shape[axis]-1, picked...)
		attrs, in := graph.Attrs{"axis": int64(axis)}, []*graph.Value{c.feed(c.Tensor(dtype, shape...)), c.feed(indices)}
		if c.Chance(2) {
			return c.node("GatherElements", attrs, 1, in...)
		}
		return c.node("ScatterElements", attrs, 1, append(in, c.feed(c.Tensor(dtype, picked...)))...)
	})
}

func TestScatterNDMatchesTheReference(t *testing.T) {
	checkSeeds(t, 80, exact, func(c *nodeCase) []*graph.Value {
		shape, dtype, outer := c.shape(1), c.anyType(), c.Shape(c.Between(0, 2), 4)
		depth := c.Between(1, len(shape))
		for i := range depth {
			shape[i] = max(shape[i], 1)
		}
		limit := slices.Min(shape[:depth])
		return c.node("ScatterND", nil, 1, c.feed(c.Tensor(dtype, shape...)),
			c.feed(c.Integers(tensor.Int64, -limit, limit-1, append(slices.Clone(outer), depth)...)),
			c.feed(c.Tensor(dtype, slices.Concat(outer, shape[depth:])...)))
	})
}

func TestAnIndexOutOfRangeIsAnError(t *testing.T) {
	for opType, operands := range map[string]int{"GatherElements": 2, "ScatterElements": 3, "ScatterND": 3} {
		for _, index := range []int64{1, -2, 1 << 40} {
			c := newNodeCase(t, 0)
			in := []*graph.Value{c.floats(1, 1), c.feed(ops.Make(tensor.Int64, []int64{index}, 1, 1))}
			if operands == 3 {
				in = append(in, c.floats(1, 1))
			}
			if run, _ := c.plan(ops.Must(c.Finish(c.node(opType, nil, 1, in...)...)), cpu.At(isa.Available()[0]), 1); run() == nil {
				t.Errorf("%s took index %d of an axis of 1", opType, index)
			}
		}
	}
}
