package cpu_test

import (
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/kiln/kiln/cpu"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/compare"
	"github.com/kiln/kiln/internal/host/isa"
	"github.com/kiln/kiln/internal/sample"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/reduction"
	"github.com/kiln/kiln/tensor"
)

// smallShape is shape without the very long axes, for operators that are slow in the reference.
func (c *nodeCase) smallShape(least int) []int {
	shape := c.Shape(c.Between(least, 4), 5)
	if len(shape) > 0 && c.Chance(2) {
		shape[c.IntN(len(shape))] = c.Between(1, sample.Pick(c.Source, 40, 300))
	}
	return shape
}

// alongAxis is an operator of one operand, whose attributes gain an axis.
func (c *nodeCase) alongAxis(opType string, dtype tensor.DType, attrs graph.Attrs) []*graph.Value {
	shape := c.smallShape(1)
	if attrs["axis"] = c.axis(shape); c.Chance(3) {
		shape, attrs["axis"] = []int{sample.Pick(c.Source, 1, 70), c.Between(2, 80), c.Between(1, 3)}, int64(1)
	}
	if !dtype.IsFloat() {
		return c.node(opType, attrs, 1, c.feed(c.Integers(dtype, 0, 9, shape...)))
	}
	return c.node(opType, attrs, 1, c.hardFloats(dtype, shape...))
}

// recipeCases build nodes of a type of float, whose tolerance follows it unless the case is exact.
var recipeCases = map[string]func(c *nodeCase, dtype tensor.DType) []*graph.Value{
	"Softmax": func(c *nodeCase, dtype tensor.DType) []*graph.Value {
		return c.alongAxis(sample.Pick(c.Source, "Softmax", "LogSoftmax"), dtype, graph.Attrs{})
	},
	"exact Hardmax": func(c *nodeCase, dtype tensor.DType) []*graph.Value {
		c.Opset = sample.Pick(c.Source, 11, 13, 13)
		return c.alongAxis("Hardmax", dtype, graph.Attrs{})
	},
	"exact ArgMax": func(c *nodeCase, dtype tensor.DType) []*graph.Value {
		dtype = sample.Pick(c.Source, dtype, tensor.Uint8, tensor.Int64)
		return c.alongAxis(sample.Pick(c.Source, "ArgMax", "ArgMin"), dtype, graph.Attrs{"select_last_index": c.flag()})
	},
	"exact CumSum": func(c *nodeCase, dtype tensor.DType) []*graph.Value {
		shape, attrs := c.smallShape(1), graph.Attrs{"exclusive": c.flag(), "reverse": c.flag()}
		if c.Chance(2) {
			shape = append(c.Shape(2, 5), c.Between(60, 300))
		}
		x := c.Tensor(sample.Pick(c.Source, dtype, dtype, tensor.Int32, tensor.Int64), shape...)
		return c.node(sample.Pick(c.Source, "CumSum", "CumProd"), attrs, 1, c.feed(x), c.Const(tensor.Scalar(c.axis(shape))))
	},
	"LpNormalization": func(c *nodeCase, dtype tensor.DType) []*graph.Value {
		return c.alongAxis("LpNormalization", dtype, graph.Attrs{"p": 1 + c.flag()})
	},
	"MeanVarianceNormalization": func(c *nodeCase, dtype tensor.DType) []*graph.Value {
		shape := c.smallShape(1)
		axes := asInt64(c.Perm(len(shape)))
		return c.node("MeanVarianceNormalization", graph.Attrs{"axes": axes[:c.Between(1, len(axes))]}, 1, c.hardFloats(dtype, shape...))
	},
	"LRN": func(c *nodeCase, dtype tensor.DType) []*graph.Value {
		attrs := graph.Attrs{"size": int64(c.Between(1, 9)), "alpha": float32(0.3), "beta": sample.Pick[float32](c.Source, 0.75, 0.5, 1, 0.3)}
		return c.node("LRN", attrs, 1, c.hardFloats(dtype, c.smallShape(2)...))
	},
	"BatchNormalization": func(c *nodeCase, dtype tensor.DType) []*graph.Value {
		shape, training := c.smallShape(2), c.flag()
		inputs := []*graph.Value{c.hardFloats(dtype, shape...)}
		for range 4 {
			inputs = append(inputs, c.feed(c.Uniform(dtype, 0.1, 2, shape[1])))
		}
		return c.node("BatchNormalization", graph.Attrs{"training_mode": training}, 1+2*int(training), inputs...)
	},
	"LayerNormalization": func(c *nodeCase, dtype tensor.DType) []*graph.Value {
		shape := c.smallShape(1)
		attrs := graph.Attrs{"axis": c.axis(shape), "stash_type": int64(tensor.Float64)}
		inputs := []*graph.Value{c.hardFloats(dtype, shape...), c.feed(c.Tensor(dtype, c.Broadcastable(shape)...))}
		if c.Chance(3) {
			return c.node("SimplifiedLayerNormalization", attrs, c.Between(1, 2), inputs...)
		}
		return c.node("LayerNormalization", attrs, c.Between(1, 3), append(inputs, c.feed(c.Tensor(dtype, c.Broadcastable(shape)...)))...)
	},
	"GroupNormalization": func(c *nodeCase, dtype tensor.DType) []*graph.Value {
		shape, groups := c.smallShape(2), c.Between(1, 3)
		shape[1] *= groups
		return c.node("GroupNormalization", graph.Attrs{"num_groups": int64(groups)}, 1,
			c.hardFloats(dtype, shape...), c.feed(c.Tensor(dtype, shape[1])), c.feed(c.Tensor(dtype, shape[1])))
	},
	"exact QuantizeLinear":   func(c *nodeCase, _ tensor.DType) []*graph.Value { return c.scaling(true) },
	"exact DequantizeLinear": func(c *nodeCase, _ tensor.DType) []*graph.Value { return c.scaling(false) },
	"losses":                 (*nodeCase).loss,
	"DFT":                    (*nodeCase).dft,
	"STFT": func(c *nodeCase, dtype tensor.DType) []*graph.Value {
		length, parts := c.Between(1, 90), c.Between(1, 2)
		inputs := []*graph.Value{c.signal(dtype, c.Between(1, 2), length+c.IntN(60), parts), c.Const(tensor.Scalar(int64(c.Between(1, 20)))), nil, nil}
		if c.Chance(2) {
			inputs[2] = c.feed(c.Tensor(dtype, length))
		}
		if c.Chance(2) {
			inputs[3] = c.Const(tensor.Scalar(int64(length)))
		}
		return c.node("STFT", graph.Attrs{"onesided": c.flag() * int64(2-parts)}, 1, inputs...)
	},
	"exact RandomUniformLike": func(c *nodeCase, dtype tensor.DType) []*graph.Value {
		high := sample.Pick[float32](c.Source, 7, 1.000001, -2)
		return c.node("RandomUniformLike", graph.Attrs{"low": float32(1), "high": high}, 1, c.hardFloats(dtype, c.shape(0)...))
	},
	"RandomNormalLike": func(c *nodeCase, dtype tensor.DType) []*graph.Value {
		return c.node("RandomNormalLike", graph.Attrs{"mean": float32(1), "scale": float32(3)}, 1, c.hardFloats(dtype, c.smallShape(0)...))
	},
	"exact Bernoulli": func(c *nodeCase, dtype tensor.DType) []*graph.Value {
		return c.node("Bernoulli", graph.Attrs{"dtype": int64(sample.Pick(c.Source, dtype, tensor.Bool))}, 1, c.hardFloats(dtype, c.smallShape(0)...))
	},
	"exact Dropout": func(c *nodeCase, dtype tensor.DType) []*graph.Value {
		training := c.feed(tensor.Scalar(!c.Chance(3)))
		return c.node("Dropout", nil, c.Between(1, 2), c.hardFloats(dtype, c.smallShape(0)...), c.Const(tensor.Scalar[float32](0.3)), training)
	},
	"exact Multinomial": func(c *nodeCase, dtype tensor.DType) []*graph.Value {
		attrs := graph.Attrs{"sample_size": int64(c.IntN(50)), "dtype": int64(sample.Pick(c.Source, tensor.Int32, tensor.Int64))}
		return c.node("Multinomial", attrs, 1, c.feed(c.Uniform(dtype, sample.Pick(c.Source, -3.0, -99), 3, c.IntN(5), c.Between(1, 900))))
	},
}

func asInt64(values []int) (wide []int64) {
	for _, v := range values {
		wide = append(wide, int64(v))
	}
	return wide
}

func (c *nodeCase) scaling(quantizes bool) []*graph.Value {
	shape, levels := c.smallShape(1), sample.Pick(c.Source, tensor.Int8, tensor.Uint8, tensor.Int16, tensor.Uint16)
	axis := c.IntN(len(shape))
	attrs, scales := graph.Attrs{"axis": int64(axis)}, sample.Pick(c.Source, nil, shape[axis:axis+1])
	if block := c.Between(1, 5); c.Chance(2) {
		attrs["block_size"], scales = int64(block), slices.Clone(shape)
		scales[axis] = (shape[axis] + block - 1) / block
	}
	opType, x := "DequantizeLinear", c.feed(c.Integers(levels, -40000, 40000, shape...))
	if quantizes {
		opType, x = "QuantizeLinear", c.floats(shape...)
	}
	inputs := []*graph.Value{x, c.feed(c.Uniform(tensor.Float32, 0, sample.Pick(c.Source, 1e-4, 0.1), scales...)), c.feed(c.Integers(levels, 0, 99, scales...))}
	return c.node(opType, attrs, 1, inputs[:c.Between(2, 3)]...)
}

func (c *nodeCase) loss(dtype tensor.DType) []*graph.Value {
	shape := c.smallShape(2)
	if shape[1] = max(shape[1], 1); c.Chance(8) {
		shape = []int{3, 2, 3000}
	}
	labels := c.Integers(sample.Pick(c.Source, tensor.Int32, tensor.Int64), -1, shape[1]-1, slices.Concat(shape[:1], shape[2:])...)
	inputs := []*graph.Value{c.hardFloats(dtype, shape...), c.feed(labels)}
	if c.Chance(2) {
		inputs = append(inputs, c.feed(c.Uniform(dtype, 0, 2, shape[1])))
	}
	attrs := graph.Attrs{"reduction": sample.Pick(c.Source, "mean", "sum", "none"), "ignore_index": int64(-1)}
	if c.Chance(2) {
		return c.node("NegativeLogLikelihoodLoss", attrs, 1, inputs...)
	}
	return c.node("SoftmaxCrossEntropyLoss", attrs, c.Between(1, 2), inputs...)
}

// signal is small, since the error of a transform follows the size of all its terms.
func (c *nodeCase) signal(dtype tensor.DType, shape ...int) *graph.Value {
	return c.feed(c.Uniform(dtype, -0.1, 0.1, shape...))
}

func (c *nodeCase) dft(dtype tensor.DType) []*graph.Value {
	shape, inverse, oneSided, parts := c.Shape(c.Between(1, 3), 3), c.flag(), c.flag(), c.Between(1, 2)
	if oneSided == 1 {
		parts = 1 + int(inverse)
	}
	axis := c.IntN(len(shape))
	shape[axis] = sample.Pick(c.Source, c.Between(2, 12), c.Between(2, 200), 2*3*4*5*7, 2*11*31, 37, 2*83, 256)
	inputs := []*graph.Value{c.signal(dtype, append(shape, parts)...), nil, c.Const(tensor.Scalar(int64(axis)))}
	if c.Chance(3) {
		inputs[1] = c.Const(tensor.Scalar(int64(c.Between(1, 2*shape[axis]))))
	}
	return c.node("DFT", graph.Attrs{"inverse": inverse, "onesided": oneSided}, 1, inputs...)
}

func TestRecipesMatchTheReference(t *testing.T) {
	const trials = 30
	for name, build := range recipeCases {
		t.Run(name, func(t *testing.T) {
			valid := 0
			for seed := range uint64(trials) {
				c, dtype, tol := newNodeCase(t, seed), tensor.Float32, rounded
				if seed%2 == 1 {
					dtype, tol = tensor.Float64, compare.Tolerance{Relative: 1e-12, Absolute: 1e-12}
				}
				if strings.HasPrefix(name, "exact") {
					tol = exact
				}
				if g, err := c.Finish(build(c, dtype)...); err == nil {
					c.check(tol, g)
					valid++
				}
			}
			if valid < trials/2 {
				t.Errorf("only %d of %d cases are valid nodes", valid, trials)
			}
		})
	}
}

func TestFoldsOfEveryLength(t *testing.T) {
	for seed := range uint64(80) {
		c := newNodeCase(t, seed)
		shape := sample.Pick(c.Source, []int{3, c.Between(120, 1700)}, []int{2, c.Between(1, 9), c.Between(60, 300)},
			[]int{c.Between(60, 300), c.Between(1, 20)}, []int{c.Between(1, 40), c.Between(1, 40), c.Between(2, 9)})
		var x *graph.Value
		if dtype := sample.Pick(c.Source, tensor.Float32, tensor.Float32, tensor.Float64, tensor.Int32, tensor.Int64); dtype.IsFloat() {
			x = c.hardFloats(dtype, shape...)
		} else {
			x = c.feed(c.Integers(dtype, -1<<30, 1<<30, shape...))
		}
		y := c.Op([]string{"ReduceSum", "ReduceMax", "ReduceMin", "ReduceMean", "ReduceL1", "ReduceSumSquare"}[seed%6], nil, x, c.Ints(1))
		c.check(compare.Tolerance{Relative: 1e-5, Absolute: 2e-5}, ops.Must(c.Finish(y)))
	}
}

// Few lines are cut into pieces for the threads, by their shape alone.
func TestLongLinesAreFoldedInPieces(t *testing.T) {
	for kind := range reduction.ReduceLogSumExp + 1 {
		c := newNodeCase(t, uint64(kind))
		shape := [][]int{{1, 66001, 1}, {1, 300, 257}, {2, 22001, 3}}[kind%3]
		x := c.feed(c.Uniform([]tensor.DType{tensor.Float32, tensor.Float32, tensor.Float32, tensor.Float64}[kind%4], 0.99, 1.01, shape...))
		g := ops.Must(c.Finish(c.Op(kind.String(), nil, x, c.Ints(1))))
		c.check(rounded, g)
		alone, want := c.plan(g, cpu.At(slices.Max(isa.Available())), 1)
		shared, got := c.plan(g, cpu.At(slices.Max(isa.Available())), 2)
		ops.Must0(alone())
		ops.Must0(shared())
		if err := compare.Lists(got, want, exact); err != nil {
			t.Errorf("%s depends on the threads: %v", kind, err)
		}
	}
}

// A slope between 0 and 1 runs as a maximum.
func TestLeakyReluOfEverySlope(t *testing.T) {
	values := slices.Repeat([]float64{-3, 2, 0, 1e-44, -3e38, 3e38, math.Inf(1), math.Inf(-1), math.NaN()}, 31)
	for _, slope := range []float32{-0.5, 0, 0.01, 1, 2} {
		c := newNodeCase(t, 1)
		x := c.feed(ops.Make(tensor.Float32, values, len(values)))
		c.check(exact, ops.Must(c.Finish(c.Op("LeakyRelu", graph.Attrs{"alpha": slope}, x))))
	}
}

func TestRecipesSurviveExtremes(t *testing.T) {
	for _, test := range []struct {
		opType string
		dtype  tensor.DType
		values []float64
	}{
		{"ReduceProd", tensor.Float64, []float64{0, 1e200, 1, 1, 1, 1e200, 1, 1}},
		{"LpNormalization", tensor.Float64, []float64{3e200, 4e200}},
		{"LpNormalization", tensor.Float64, []float64{3e-200, 4e-200}},
		{"LpNormalization", tensor.Float32, slices.Repeat([]float64{3e38, 1e38}, 20)},
		{"LpNormalization", tensor.Float32, slices.Repeat([]float64{3e-44, 0}, 20)},
		{"LpNormalization", tensor.Float32, []float64{0, 0}},
		{"LogSoftmax", tensor.Float64, []float64{0, -60, math.Inf(-1)}},
		{"ReduceMax", tensor.Int8, nil},
		{"ReduceMin", tensor.Bool, nil},
	} {
		c := newNodeCase(t, 1)
		x := c.feed(ops.Make(test.dtype, test.values, 1, len(test.values)))
		c.check(compare.Tolerance{Relative: 1e-6}, ops.Must(c.Finish(c.Op(test.opType, nil, x))))
	}
}

func TestRecipesFailAsTheReferenceDoes(t *testing.T) {
	for want, build := range map[string]func(c *nodeCase) *graph.Value{
		"label 3 is out of range": func(c *nodeCase) *graph.Value {
			return c.Op("NegativeLogLikelihoodLoss", nil, c.floats(3, 3), c.feed(ops.Make(tensor.Int64, []int64{0, 3, -1}, 3)))
		},
		"division by zero": func(c *nodeCase) *graph.Value {
			x := c.feed(ops.Make(tensor.Int32, append(slices.Repeat([]int64{256}, 20000), 0), 20001))
			return c.Op("Div", nil, x, x)
		},
		"row 1 of the logits": func(c *nodeCase) *graph.Value {
			return c.Op("Multinomial", nil, c.feed(ops.Make(tensor.Float32, []float64{0, math.NaN(), math.Inf(-1)}, 3, 1)))
		},
	} {
		c := newNodeCase(t, 1)
		run, _ := c.plan(ops.Must(c.Finish(build(c))), cpu.At(isa.Generic), 1)
		if err := run(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got error %v, want %q", err, want)
		}
	}
}
