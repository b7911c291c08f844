package cpu

import (
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/kiln/kiln/exec"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/compare"
	"github.com/kiln/kiln/internal/host/isa"
	"github.com/kiln/kiln/internal/testkit/fenced"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/compound"
	"github.com/kiln/kiln/ops/region"
	"github.com/kiln/kiln/passes/rewrite"
	"github.com/kiln/kiln/tensor"
)

// matrixCase builds one random node with its inputs.
type matrixCase struct {
	*rand.Rand
	*ops.Builder
	t  *testing.T
	in []tensor.Value
}

// size is mostly small and odd, sometimes 1, and now and then 0.
func (c *matrixCase) size(limit int) int {
	switch c.IntN(24) {
	case 0:
		return 0
	case 1, 2, 3:
		return 1
	default:
		return 1 + c.IntN(limit)
	}
}

func (c *matrixCase) coin() bool { return c.IntN(2) == 0 }

func (c *matrixCase) ints(n, low, high int) []int64 {
	values := make([]int64, n)
	for i := range values {
		values[i] = int64(low + c.IntN(high-low+1))
	}
	return values
}

func (c *matrixCase) tensor(shape ...int) *tensor.Tensor {
	return ops.Must(tensor.FromSlice(fenced.Integers(c.t, c.Rand, ops.Product(shape)), shape...))
}

func (c *matrixCase) feed(x *tensor.Tensor) *graph.Value {
	c.in = append(c.in, x)
	return c.Input(string(rune('a'+len(c.in))), x.DType(), x.Shape()...)
}

// data is an input that sometimes holds a NaN.
func (c *matrixCase) data(shape ...int) *graph.Value {
	x := c.tensor(shape...)
	if x.Len() > 0 && c.IntN(4) == 0 {
		ops.Must(tensor.Data[float32](x))[c.IntN(x.Len())] = float32(math.NaN())
	}
	return c.feed(x)
}

// weight is a constant or an input.
func (c *matrixCase) weight(shape ...int) *graph.Value {
	if c.coin() {
		return c.Const(c.tensor(shape...))
	}
	return c.feed(c.tensor(shape...))
}

// within returns a shape that broadcasts to the given one.
func (c *matrixCase) within(shape []int) []int {
	switch c.IntN(3) {
	case 0:
		return slices.Clone(shape)
	case 1:
		return slices.Clone(shape[max(len(shape)-1, 0):])
	}
	part := slices.Clone(shape[c.IntN(len(shape)+1):])
	for i := range part {
		if c.coin() {
			part[i] = 1
		}
	}
	return part
}

// lowered adds an operator with a random epilogue, or returns nil if its shapes are invalid.
func (c *matrixCase) lowered(opType string, attrs graph.Attrs, channelsLast bool, inputs ...*graph.Value) *graph.Value {
	return c.withEpilogue(&graph.Node{OpType: opType, Opset: ops.MaxOpset, Attrs: attrs, Inputs: inputs}, channelsLast)
}

func (c *matrixCase) withEpilogue(base *graph.Node, channelsLast bool) *graph.Value {
	base.Outputs = []*graph.Value{{}}
	if err := ops.Resolve(base); err != nil {
		c.t.Fatal(err)
	}
	l, inputs := compound.AsLowered(base), base.Inputs
	l.ChannelsLast = channelsLast
	types, err := l.Infer(base.InputTypes())
	if err != nil {
		return nil
	}
	shape, _ := types[0].Shape.Ints()
	if slices.Min(append(shape, 0)) < 0 {
		return nil
	}
	var b region.Builder
	y := b.Input(tensor.Float32)
	for range c.IntN(6) {
		switch c.IntN(9) {
		case 0, 1, 2, 3:
			operands := []region.Ref{y, b.Input(tensor.Float32)}
			c.Shuffle(2, func(i, j int) { operands[i], operands[j] = operands[j], operands[i] })
			y, inputs = b.Apply(region.Add, operands...), append(inputs, c.weight(c.within(shape)...))
		case 4, 5:
			y = b.Apply(region.Max, y, b.Number(y, float64(c.IntN(20)-12)))
		case 6:
			y = b.Apply(region.Min, b.Number(y, float64(c.IntN(20)-4)), y)
		case 7:
			y = b.Apply(region.Sub, y, b.Apply(region.Max, y, b.Number(y, 1)))
		case 8:
			y, inputs = b.Apply(region.Mul, y, b.Input(tensor.Float32)), append(inputs, c.weight(c.within(shape)...))
		}
	}
	if c.IntN(10) == 0 {
		y = b.Cast(y, tensor.Float64)
	}
	if y != 0 {
		l.Epilogue = ops.Must(b.Finish(y))
	}
	return c.Add(l.Node(base, inputs), 1)[0]
}

// checkMatrixKernel compares the tuned kernel of random nodes with their reference kernel, at every level.
func checkMatrixKernel(t *testing.T, kernel string, trials int, build func(*matrixCase) *graph.Value) {
	for _, level := range isa.Available() {
		t.Run(level.String(), func(t *testing.T) {
			r := rand.New(rand.NewPCG(5, 6))
			for done := 0; done < trials; {
				c := &matrixCase{Rand: r, Builder: ops.NewBuilder(), t: t}
				if y := build(c); y != nil {
					c.check(ops.Must(At(level).Open(device.Options{Threads: 1 + done%3})), kernel, ops.Must(c.Finish(y.Producer.Outputs...)))
					done++
				}
			}
		})
	}
}

func (c *matrixCase) check(s device.Session, kernel string, g *graph.Graph) {
	t := c.t
	want, err := ops.Interpret(ops.Env{Context: t.Context()}, g, c.in)
	if err != nil {
		t.Fatal(err)
	}
	text := g.String()
	plan, err := exec.New(g, exec.Target{Name: "cpu", Session: s}, exec.Target{})
	if err != nil {
		t.Fatal(err)
	}
	defer plan.Close()
	if placed := plan.Report().Nodes[0]; !strings.HasPrefix(placed.Kernel, kernel) {
		t.Fatalf("%s\nruns on %s: %s", text, placed.Kernel, placed.Fallback)
	}
	got := make([]tensor.Value, len(want))
	run := func() {
		if err := plan.Run(t.Context(), c.in, got, exec.RunOptions{}); err != nil {
			t.Fatalf("%s\n%v", text, err)
		}
	}
	if allocations := fenced.Allocations(run); allocations > 0 {
		t.Errorf("%s\na warm run allocates %v times", text, allocations)
	}
	plan, got = ops.Must(exec.New(g, exec.Target{Name: "cpu", Session: fenced.Session(s)}, exec.Target{})), make([]tensor.Value, len(want))
	defer plan.Close()
	run() // counting allocations allows one thread only
	run() // with the fences on the other side
	if err := compare.Lists(got, want, compare.Tolerance{Relative: 1e-5, Absolute: 1e-5}); err != nil {
		t.Fatalf("%s\n%v", text, err)
	}
}

func TestMatMulMatchesTheReference(t *testing.T) {
	checkMatrixKernel(t, "gemm", 400, func(c *matrixCase) *graph.Value {
		batch, m, n, k := []int{c.size(3), c.size(3)}, c.size(15), c.size(80), c.size(20)
		switch c.IntN(25) {
		case 0:
			batch, m, n, k = []int{2}, 150, 300, 9
		case 1:
			batch, m, n, k = []int{3, 40}, c.size(4), c.size(4), c.size(4)
		case 2:
			batch, m, n, k = nil, c.size(8), 70+c.size(80), 60+c.size(80)
		}
		a, b := append(c.within(batch), m, k), append(c.within(batch), k, n)
		if c.IntN(6) == 0 {
			a = []int{k}
		}
		if c.IntN(6) == 0 {
			b = []int{k}
		}
		return c.lowered("MatMul", nil, false, c.data(a...), c.weight(b...))
	})
}

func TestGemmMatchesTheReference(t *testing.T) {
	checkMatrixKernel(t, "gemm", 200, func(c *matrixCase) *graph.Value {
		m, n, k := c.size(15), c.size(80), c.size(20)
		a, b, transposed := []int{m, k}, []int{k, n}, c.ints(2, 0, 1)
		for i, shape := range [][]int{a, b} {
			if transposed[i] == 1 {
				slices.Reverse(shape)
			}
		}
		scales, inputs := []float32{1, 1, 0, -0.5}, []*graph.Value{c.data(a...), c.weight(b...)}
		if c.IntN(4) > 0 {
			inputs = append(inputs, c.weight(c.within([]int{m, n})...))
		}
		attrs := graph.Attrs{"transA": transposed[0], "transB": transposed[1], "alpha": scales[c.IntN(4)], "beta": scales[c.IntN(4)]}
		return c.lowered("Gemm", attrs, false, inputs...)
	})
}

// window returns random attributes of up to three spatial axes, with the kernel's shape and the image's.
func (c *matrixCase) window() (attrs graph.Attrs, kernel, image []int) {
	axes := 1 + c.IntN(5)/2
	sizes := c.ints(axes, 1, 3)
	attrs = graph.Attrs{"kernel_shape": sizes, "strides": c.ints(axes, 1, 1+c.IntN(3)), "dilations": c.ints(axes, 1, 1+c.IntN(2))}
	if c.IntN(4) == 0 {
		attrs["auto_pad"] = []string{"SAME_UPPER", "SAME_LOWER", "VALID"}[c.IntN(3)]
	} else {
		attrs["pads"] = c.ints(2*axes, 0, c.IntN(4))
	}
	for _, size := range sizes {
		kernel, image = append(kernel, int(size)), append(image, c.size(9-axes/3*4))
	}
	return attrs, kernel, image
}

func (c *matrixCase) convolution(opType string) *graph.Value {
	attrs, kernel, image := c.window()
	groups, in, out := 1+c.IntN(2)*c.IntN(4), c.size(6), c.size(20)
	if c.IntN(4) == 0 {
		groups, in, out = 1+c.IntN(40), 1, 1
	}
	attrs["group"] = int64(groups)
	inputs := []*graph.Value{c.data(slices.Concat([]int{c.size(2)}, image, []int{groups * in})...), nil, nil}
	if opType == "Conv" {
		inputs[1] = c.weight(append([]int{groups * out, in}, kernel...)...)
	} else {
		attrs["output_padding"] = c.ints(len(kernel), 0, c.IntN(2))
		inputs[1] = c.weight(append([]int{groups * in, out}, kernel...)...)
	}
	if c.coin() {
		inputs[2] = c.weight(groups * out)
	}
	return c.lowered(opType, attrs, true, inputs...)
}

func TestConvMatchesTheReference(t *testing.T) {
	checkMatrixKernel(t, "conv", 400, func(c *matrixCase) *graph.Value { return c.convolution("Conv") })
}

func TestConvTransposeMatchesTheReference(t *testing.T) {
	checkMatrixKernel(t, "conv-transposed", 200, func(c *matrixCase) *graph.Value { return c.convolution("ConvTranspose") })
}

func TestPoolsMatchTheReference(t *testing.T) {
	checkMatrixKernel(t, "pool", 400, func(c *matrixCase) *graph.Value {
		attrs, _, image := c.window()
		opType := []string{"MaxPool", "AveragePool"}[c.IntN(2)]
		if attrs["ceil_mode"] = int64(c.IntN(2)); opType == "AveragePool" {
			attrs["count_include_pad"] = int64(c.IntN(2))
		}
		if c.IntN(5) == 0 {
			opType, attrs = "Global"+opType, nil
		}
		return c.lowered(opType, attrs, true, c.data(slices.Concat([]int{c.size(2)}, image, []int{c.size(70)})...))
	})
}

func TestAttentionMatchesTheReference(t *testing.T) {
	checkMatrixKernel(t, "attention", 200, func(c *matrixCase) *graph.Value {
		batch, heads, queries, keys, depth := c.size(2), c.size(3), c.size(20), c.size(70), c.size(20)
		if c.IntN(20) == 0 {
			batch, queries, keys = 1, 70, 530
		}
		attrs := graph.Attrs{"scale": float32(0.125), "zero_masked_rows": int64(c.IntN(2))}
		operand := func(name string, shuffled, rows, cols int) *graph.Value {
			logical, perm, stored := []int{batch, heads, rows, cols}, []int64{0, 1, 2, 3}, make([]int, 4)
			if c.IntN(4) == 0 {
				logical[c.IntN(2)] = 1
			}
			if c.IntN(4) == 0 {
				attrs[name+"_heads"] = []int64{2, int64(logical[1])}
				logical[1] += 3
			}
			c.Shuffle(shuffled, func(i, j int) { perm[i], perm[j] = perm[j], perm[i] })
			for axis, from := range perm {
				stored[from] = logical[axis]
			}
			attrs[name+"_perm"] = perm
			return c.feed(c.tensor(stored...))
		}
		inputs := []*graph.Value{operand("q", 3, queries, depth), operand("k", 4, keys, depth), operand("v", 4, keys, c.size(70))}
		if c.coin() {
			attrs["out_perm"] = []int64{0, 2, 1, 3}
		}
		if c.IntN(4) > 0 {
			mask := c.tensor(c.within([]int{batch, heads, queries, keys})...)
			values, hidden := ops.Must(tensor.Data[float32](mask)), []float32{float32(math.Inf(-1)), -math.MaxFloat32}[c.IntN(2)]
			for i, v := range values {
				if v < 0 || i < len(values)/4 {
					values[i] = hidden
				}
			}
			inputs = append(inputs, c.feed(mask))
		}
		return c.Add(&graph.Node{Domain: ops.KilnDomain, OpType: "FusedAttention", Attrs: attrs, Inputs: inputs}, 1)[0]
	})
}

func TestWinogradPassChoosesOnlyWhatTheMethodSuits(t *testing.T) {
	for _, test := range []struct {
		side, channels int
		attrs          graph.Attrs
		skip           []string
		want           bool
	}{
		{side: 11, channels: 32, want: true},
		{side: 11, channels: 32, skip: []string{"winograd"}},
		{side: 11, channels: 24},
		{side: 5, channels: 32},
		{side: 21, channels: 32, attrs: graph.Attrs{"strides": []int64{1, 2}}},
		{side: 21, channels: 32, attrs: graph.Attrs{"dilations": []int64{2, 1}}, want: true},
		{side: 21, channels: 32, attrs: graph.Attrs{"dilations": []int64{1, 5}}},
	} {
		for _, level := range isa.Available() {
			c := &matrixCase{Rand: rand.New(rand.NewPCG(7, uint64(level))), Builder: ops.NewBuilder(), t: t}
			// Small weights keep the results near 1, where the tolerance is meant to apply.
			weights := c.tensor(test.channels, test.channels, 3, 3)
			for i, w := range ops.Must(tensor.Data[float32](weights)) {
				ops.Must(tensor.Data[float32](weights))[i] = w / 256
			}
			x := c.feed(c.tensor(1, test.side, test.side, test.channels))
			g := ops.Must(c.Finish(c.lowered("Conv", test.attrs, true, x, c.Const(weights))))
			s := ops.Must(At(level).Open(device.Options{}))
			if _, err := rewrite.Run(g, s.Passes(), rewrite.Options{Skip: test.skip}); err != nil {
				t.Fatal(err)
			}
			kernel := "conv-indirect"
			if test.want && level != isa.Generic {
				kernel = "conv-winograd4"
			}
			c.check(s, kernel, g)
		}
	}
}
