package cpu_test

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/kiln/kiln/cpu"
	"github.com/kiln/kiln/exec"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/compare"
	"github.com/kiln/kiln/internal/host/isa"
	"github.com/kiln/kiln/internal/sample"
	"github.com/kiln/kiln/internal/testkit/devicetest"
	"github.com/kiln/kiln/internal/testkit/fenced"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/compound"
	"github.com/kiln/kiln/ops/reduction"
	"github.com/kiln/kiln/tensor"
)

// nodeCase builds a graph of one node, with its inputs.
type nodeCase struct {
	sample.Source
	*ops.Builder
	tb testing.TB
	in []tensor.Value
}

func newNodeCase(tb testing.TB, seed uint64) *nodeCase {
	return &nodeCase{Source: sample.New(seed), Builder: ops.NewBuilder(), tb: tb}
}

func (c *nodeCase) feed(x *tensor.Tensor) *graph.Value {
	c.give(x)
	return c.Input(fmt.Sprint("x", len(c.in)), x.DType(), x.Shape()...)
}

// give sets the next input to a copy that ends at an unreadable page, and so mostly starts unaligned.
func (c *nodeCase) give(x *tensor.Tensor) {
	if x.DType() == tensor.Float32 {
		data := fenced.Floats(c.tb, x.Len())
		copy(data, ops.Must(tensor.Data[float32](x)))
		x = ops.Must(tensor.FromSlice(data, x.Shape()...))
	}
	c.in = append(c.in, x)
}

// shape has at least a rank, and often one axis long enough for several vectors, blocks or threads.
func (c *nodeCase) shape(least int) []int {
	shape := c.Shape(c.Between(least, 4), 6)
	if len(shape) > 0 && !c.Chance(3) {
		shape[c.IntN(len(shape))] = c.Between(1, sample.Pick(c.Source, 40, 40, 300, 40000/(1+ops.Product(shape))))
	}
	return shape
}

func (c *nodeCase) axis(shape []int) int64 { return int64(c.Between(-len(shape), len(shape)-1)) }

// floats sometimes holds a few values that are not finite.
func (c *nodeCase) floats(shape ...int) *graph.Value { return c.hardFloats(tensor.Float32, shape...) }

func (c *nodeCase) hardFloats(dtype tensor.DType, shape ...int) *graph.Value {
	values := ops.Floats(c.Tensor(dtype, shape...))
	for len(values) > 0 && c.Chance(4) {
		values[c.IntN(len(values))] = sample.Pick(c.Source, math.NaN(), math.Inf(1), math.Inf(-1), math.Inf(-1))
	}
	return c.feed(ops.Make(dtype, values, shape...))
}

func (c *nodeCase) fullFloat() tensor.DType {
	return sample.Pick(c.Source, tensor.Float32, tensor.Float64)
}

func (c *nodeCase) anyType() tensor.DType {
	return sample.Pick(c.Source, tensor.Float32, tensor.Float32, tensor.Bool, tensor.Float16, tensor.Int64)
}

func (c *nodeCase) node(opType string, attrs graph.Attrs, outputs int, inputs ...*graph.Value) []*graph.Value {
	return c.Add(&graph.Node{OpType: opType, Attrs: attrs, Inputs: inputs}, outputs)
}

// plan returns the function that runs g into the same outputs every time.
func (c *nodeCase) plan(g *graph.Graph, d device.Device, threads int) (run func() error, out []tensor.Value) {
	plan, err := exec.New(g, exec.Target{Name: "cpu", Session: ops.Must(d.Open(device.Options{Threads: threads}))}, exec.Target{})
	if err != nil {
		c.tb.Fatal(err)
	}
	c.tb.Cleanup(func() { plan.Close() })
	for _, placed := range plan.Report().Nodes {
		if placed.Fallback != "" {
			c.tb.Fatalf("%s\nhas no tuned kernel: %s", g, placed.Fallback)
		}
	}
	out = make([]tensor.Value, len(g.Outputs))
	return func() error { return plan.Run(c.tb.Context(), c.in, out, exec.RunOptions{}) }, out
}

// check compares a run into dirty outputs with the reference, at every level.
func (c *nodeCase) check(tol compare.Tolerance, g *graph.Graph) {
	want := ops.Must(ops.Interpret(ops.Env{Context: c.tb.Context()}, g, c.in))
	for _, level := range isa.Available() {
		threads := c.Between(1, 2)
		run, got := c.plan(g, fenced.Device(cpu.At(level)), threads)
		for i, w := range want {
			dirty := ops.Must(w.(*tensor.Tensor).Clone())
			ops.Must0(dirty.Fill(77))
			got[i] = dirty
		}
		ops.Must0(run())
		if err := compare.Lists(got, want, tol); err != nil {
			c.tb.Fatalf("%s\nat %s: %v", g, level, err)
		}
		ops.Must0(run()) // with the fences on the other side
		run, _ = c.plan(g, cpu.At(level), threads)
		if allocations := fenced.Allocations(func() { ops.Must0(run()) }); allocations > 0 {
			c.tb.Fatalf("%s\na warm run allocates %v times", g, allocations)
		}
	}
}

var (
	exact   = compare.Tolerance{}
	rounded = compare.Tolerance{Relative: 1e-5, Absolute: 2e-6}
)

// vectorCases go beyond the families that every device shares: to old opsets, values that are not
// finite, empty rows, broadcast scales, cropping pads, and channels last on any axis.
var vectorCases = []struct {
	name  string
	tol   compare.Tolerance
	build func(*nodeCase) []*graph.Value
}{
	{"Softmax", compare.Tolerance{Relative: 2e-6}, func(c *nodeCase) []*graph.Value { return c.softmax("Softmax") }},
	{"LogSoftmax", rounded, func(c *nodeCase) []*graph.Value { return c.softmax("LogSoftmax") }},
	{"LayerNorm", rounded, (*nodeCase).layerNorm},
	{"GroupNorm", rounded, (*nodeCase).groupNorm},
	// A sum's error follows the size of its terms, not its own.
	{"Reduce", compare.Tolerance{Relative: 1e-5, Absolute: 1e-4}, (*nodeCase).reduce},
	{"Pad", exact, (*nodeCase).pad},
	{"Resize", rounded, (*nodeCase).resize},
	{"Dropout", exact, func(c *nodeCase) []*graph.Value {
		c.Opset = sample.Pick(c.Source, 7, 13)
		return c.node("Dropout", nil, c.Between(1, 2), c.floats(c.shape(0)...))
	}},
}

func (c *nodeCase) softmax(opType string) []*graph.Value {
	shape := c.shape(1)
	c.Opset = sample.Pick(c.Source, 11, 13, 13)
	return c.node(opType, graph.Attrs{"axis": c.axis(shape)}, 1, c.floats(shape...))
}

func (c *nodeCase) layerNorm() []*graph.Value {
	shape := c.shape(1)
	axis := c.IntN(len(shape))
	parameter := func() *graph.Value {
		return c.feed(c.Tensor(tensor.Float32, sample.Pick(c.Source, shape[axis:], c.Broadcastable(shape))...))
	}
	attrs, inputs := graph.Attrs{"axis": int64(axis)}, []*graph.Value{c.floats(shape...), parameter()}
	if c.Chance(3) {
		return c.node("SimplifiedLayerNormalization", attrs, c.Between(1, 2), inputs...)
	}
	if !c.Chance(3) {
		inputs = append(inputs, parameter())
	}
	return c.node("LayerNormalization", attrs, c.Between(1, 3), inputs...)
}

func (c *nodeCase) groupNorm() []*graph.Value {
	shape, groups := c.shape(2), c.Between(1, 3)
	shape[1] *= groups
	opType, attrs, scales := "GroupNormalization", graph.Attrs{"num_groups": int64(groups)}, shape[1]
	if c.Chance(2) {
		opType, attrs = "InstanceNormalization", nil
	} else if c.Chance(2) {
		c.Opset, scales = 18, groups
	}
	return c.node(opType, attrs, 1, c.floats(shape...), c.feed(c.Tensor(tensor.Float32, scales)), c.feed(c.Tensor(tensor.Float32, scales)))
}

func (c *nodeCase) reduce() []*graph.Value {
	shape, kind := c.shape(0), reduction.ReduceKind(c.Between(0, int(reduction.ReduceLogSumExp)))
	var axes []int64
	for axis := range shape {
		if c.Chance(2) {
			axes = append(axes, int64(axis))
		}
	}
	var x *graph.Value
	switch {
	case kind == reduction.ReduceProd && c.Chance(2):
		x = c.feed(c.Uniform(c.fullFloat(), 0.9, 1.1, shape...))
	case kind == reduction.ReduceProd, kind < reduction.ReduceLogSum && c.Chance(3):
		x = c.feed(c.Tensor(sample.Pick(c.Source, tensor.Int32, tensor.Int64, tensor.Int8, tensor.Uint8, tensor.Uint32), shape...))
	case kind != reduction.ReduceLogSum && c.Chance(3):
		x = c.hardFloats(tensor.Float64, shape...)
	case kind == reduction.ReduceLogSum:
		x = c.feed(c.Uniform(tensor.Float32, 0, 2, shape...))
	default:
		x = c.floats(shape...)
	}
	return c.node(kind.String(), graph.Attrs{"keepdims": int64(c.IntN(2)), "noop_with_empty_axes": int64(c.IntN(2))}, 1, x, c.Ints(axes...))
}

func (c *nodeCase) pad() []*graph.Value {
	shape, dtype := c.shape(0), c.anyType()
	inputs := []*graph.Value{c.feed(c.Tensor(dtype, shape...)), c.Const(c.Integers(tensor.Int64, -c.IntN(3), 3, 2*len(shape)))}
	if c.Chance(2) {
		inputs = append(inputs, c.feed(c.Tensor(dtype)))
	}
	return c.node("Pad", graph.Attrs{"mode": sample.Pick(c.Source, "constant", "constant", "edge", "reflect", "wrap")}, 1, inputs...)
}

func (c *nodeCase) resize() []*graph.Value {
	shape := c.Shape(c.Between(3, 4), 12)
	scales := make([]float32, len(shape))
	for i := range scales {
		scales[i] = sample.Pick[float32](c.Source, 1, 1, 1, 2, 1.5, 0.6)
	}
	attrs := graph.Attrs{
		"mode": sample.Pick(c.Source, "nearest", "linear", "cubic"), "antialias": int64(c.IntN(2)),
		"coordinate_transformation_mode": sample.Pick(c.Source, "half_pixel", "asymmetric", "align_corners"),
	}
	base := &graph.Node{OpType: "Resize", Opset: ops.MaxOpset, Attrs: attrs, Outputs: []*graph.Value{{}}}
	base.Inputs = []*graph.Value{c.floats(shape...), nil, c.Const(ops.Make(tensor.Float32, scales, len(scales)))}
	ops.Must0(ops.Resolve(base))
	lowered := compound.AsLowered(base)
	lowered.ChannelsLast = c.Chance(2)
	return c.Add(lowered.Node(base, base.Inputs), 1)
}

func TestVectorFamiliesAreTunedAndAllocateNothing(t *testing.T) {
	families := []string{
		"functions", "types", "casts", "programs", "slice", "transpose", "expand", "split", "softmax", "layer-norm",
		"instance-norm", "group-norm", "gather", "gather-nd", "concat", "pad", "tile", "constant-of-shape", "range",
	}
	for shared := range devicetest.Cases(devicetest.Options{Families: families, Seeds: 20}) {
		t.Run(shared.String(), func(t *testing.T) {
			c := newNodeCase(t, shared.Seed)
			for _, x := range shared.Inputs[0] {
				c.give(x.(*tensor.Tensor))
			}
			c.check(shared.Tolerance(device.FP32), shared.Model().Graph)
		})
	}
}

func TestVectorKernelsMatchTheReference(t *testing.T) {
	const trials = 80
	for _, test := range vectorCases {
		t.Run(test.name, func(t *testing.T) {
			valid := 0
			for seed := range uint64(trials) {
				c := newNodeCase(t, seed)
				if g, err := c.Finish(test.build(c)...); err == nil {
					c.check(test.tol, g)
					valid++
				}
			}
			if valid < trials/2 {
				t.Errorf("only %d of %d cases are valid nodes", valid, trials)
			}
		})
	}
}

func TestStatisticsSurviveHardRows(t *testing.T) {
	for _, row := range []struct {
		size      int
		low, high float64
	}{
		{768, 1e4, 1e4 + 1}, {768, 1e6, 1e6 + 2}, {100, 3, 3}, {100, -1e25, 1e25}, {100, -1e-25, 1e-25}, {300_000, 0.1, 0.1001},
	} {
		for _, opType := range []string{"LayerNormalization", "RMSNormalization", "LogSoftmax", "ReduceMean", "ReduceL2"} {
			c := newNodeCase(t, 1)
			attrs, inputs := graph.Attrs{}, []*graph.Value{c.feed(c.Uniform(tensor.Float32, row.low, row.high, 1, row.size))}
			if strings.HasSuffix(opType, "Normalization") {
				attrs["epsilon"], inputs = float32(0), append(inputs, c.feed(c.Uniform(tensor.Float32, 1, 1, row.size)))
			}
			tol := rounded
			if strings.HasPrefix(opType, "Reduce") {
				tol.Absolute = 1e-7 * row.high
			}
			c.check(tol, ops.Must(c.Finish(c.Op(opType, attrs, inputs...))))
		}
	}
}

func TestGatherNamesAnIndexOutOfRange(t *testing.T) {
	for _, index := range []int64{5, -6, math.MaxInt64, math.MinInt64} {
		c := newNodeCase(t, 1)
		y := c.Op("Gather", nil, c.floats(5, 3), c.feed(ops.Make(tensor.Int64, []int64{0, index}, 2)))
		run, _ := c.plan(ops.Must(c.Finish(y)), cpu.At(isa.Generic), 1)
		if err := run(); err == nil || !strings.Contains(err.Error(), fmt.Sprint(index)) {
			t.Errorf("index %d: got error %v", index, err)
		}
	}
}

func BenchmarkVectorKernels(b *testing.B) {
	x := func(c *nodeCase, shape ...int) *graph.Value { return c.feed(c.Tensor(tensor.Float32, shape...)) }
	double := func(c *nodeCase) *graph.Value { return c.Const(ops.Make(tensor.Float32, []float32{1, 1, 2, 2}, 4)) }
	for _, test := range []struct {
		name, opType string
		attrs        graph.Attrs
		inputs       func(c *nodeCase) []*graph.Value
	}{
		{"rows", "Softmax", nil, func(c *nodeCase) []*graph.Value { return []*graph.Value{x(c, 1536, 128)} }},
		{"channels", "Softmax", graph.Attrs{"axis": int64(1)}, func(c *nodeCase) []*graph.Value { return []*graph.Value{x(c, 1, 16, 8400)} }},
		{"rows", "LayerNormalization", nil, func(c *nodeCase) []*graph.Value { return []*graph.Value{x(c, 128, 768), x(c, 768), x(c, 768)} }},
		{"planes", "InstanceNormalization", nil, func(c *nodeCase) []*graph.Value { return []*graph.Value{x(c, 1, 32, 64, 64), x(c, 32), x(c, 32)} }},
		{"rows", "ReduceMean", nil, func(c *nodeCase) []*graph.Value { return []*graph.Value{x(c, 128, 768), c.Ints(1)} }},
		{"columns", "ReduceMean", nil, func(c *nodeCase) []*graph.Value { return []*graph.Value{x(c, 128, 768), c.Ints(0)} }},
		{"image", "Transpose", graph.Attrs{"perm": []int64{0, 2, 1}}, func(c *nodeCase) []*graph.Value { return []*graph.Value{x(c, 1, 3, 50176)} }},
		{"matrix", "Transpose", nil, func(c *nodeCase) []*graph.Value { return []*graph.Value{x(c, 196, 768)} }},
		{"nearest", "Resize", nil, func(c *nodeCase) []*graph.Value { return []*graph.Value{x(c, 1, 32, 40, 40), nil, double(c)} }},
		{"linear", "Resize", graph.Attrs{"mode": "linear"}, func(c *nodeCase) []*graph.Value { return []*graph.Value{x(c, 1, 32, 40, 40), nil, double(c)} }},
		{"image", "Pad", nil, func(c *nodeCase) []*graph.Value { return []*graph.Value{x(c, 32, 56, 56), c.Ints(0, 1, 1, 0, 1, 1)} }},
	} {
		b.Run(test.opType+"/"+test.name, func(b *testing.B) {
			c := newNodeCase(b, 1)
			run, _ := c.plan(ops.Must(c.Finish(c.Op(test.opType, test.attrs, test.inputs(c)...))), cpu.At(slices.Max(isa.Available())), 1)
			for b.Loop() {
				ops.Must0(run())
			}
		})
	}
}
