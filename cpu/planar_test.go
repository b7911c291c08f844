package cpu

import (
	"slices"
	"testing"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/passes/rewrite"
	"github.com/kiln/kiln/tensor"
)

// plain adds an operator as a file has it, or returns nil if its shapes are invalid.
func (c *matrixCase) plain(opType string, attrs graph.Attrs, outputs int, inputs ...*graph.Value) *graph.Value {
	n := &graph.Node{OpType: opType, Opset: ops.MaxOpset, Attrs: attrs, Inputs: inputs, Outputs: []*graph.Value{{}}}
	if opType == "CDist" {
		n.Domain, n.Opset = ops.MicrosoftDomain, 1
	}
	if err := ops.Resolve(n); err != nil {
		c.t.Fatal(err)
	}
	types, err := ops.Infer(n, n.InputTypes())
	if err != nil || slices.ContainsFunc(types[0].Shape, ops.IsNegative) {
		return nil
	}
	return c.Add(&graph.Node{Domain: n.Domain, OpType: opType, Opset: n.Opset, Attrs: attrs, Inputs: inputs}, outputs)[0]
}

// planarWindow is window, with an image that is not empty, and now and then is cut into pieces.
func (c *matrixCase) planarWindow() (attrs graph.Attrs, kernel, image []int) {
	attrs, kernel, image = c.window()
	for i := range image {
		image[i] = max(image[i], 1)
	}
	if c.IntN(8) == 0 {
		image[c.IntN(len(image))] = 700 >> (2*len(image) - 2)
	}
	return attrs, kernel, image
}

func TestPlanarConvMatchesTheReference(t *testing.T) {
	checkMatrixKernel(t, "conv", 80, func(c *matrixCase) *graph.Value {
		attrs, kernel, image := c.planarWindow()
		groups, in, out := 1, 1+c.IntN(4), 1+c.IntN(40)
		if c.coin() {
			groups, in, out = 1+c.IntN(40), 1+c.IntN(2), 1+c.IntN(2)
		}
		attrs["group"] = int64(groups)
		x := c.data(append([]int{1 + c.IntN(2), groups * in}, image...)...)
		return c.plain("Conv", attrs, 1, x, c.Const(c.tensor(append([]int{groups * out, in}, kernel...)...)), c.weight(groups*out))
	})
}

func TestShiftedConvMatchesTheReference(t *testing.T) {
	checkMatrixKernel(t, "conv-shifted", 40, func(c *matrixCase) *graph.Value {
		in, out, image, kernel := 1+c.IntN(5), 32+c.IntN(30), []int{12 + c.IntN(20), 4 + c.IntN(3)}, []int{1 + c.IntN(3), 1}
		pads, rate := c.ints(2, 0, 9), int64(1+c.IntN(4))
		attrs := graph.Attrs{"pads": []int64{pads[0], 0, pads[1], 0}, "dilations": []int64{rate, 2}}
		if c.IntN(3) == 0 {
			out, image, kernel = 130, []int{150 + c.IntN(99)}, kernel[:1]
			attrs = graph.Attrs{"pads": pads, "dilations": []int64{rate}, "strides": c.ints(1, 1, 3)}
		}
		x := c.data(append([]int{1 + c.IntN(2), in}, image...)...)
		return c.plain("Conv", attrs, 1, x, c.Const(c.tensor(append([]int{out, in}, kernel...)...)), c.weight(out))
	})
}

func TestPlanarPoolsMatchTheReference(t *testing.T) {
	checkMatrixKernel(t, "pool-planar", 150, func(c *matrixCase) *graph.Value {
		attrs, _, image := c.planarWindow()
		opType, outputs := []string{"MaxPool", "AveragePool", "LpPool"}[c.IntN(3)], 1
		if attrs["ceil_mode"] = int64(c.IntN(2)); c.IntN(5) == 0 {
			opType, attrs = "Global"+opType, graph.Attrs{}
		}
		switch opType {
		case "MaxPool":
			attrs["storage_order"], outputs = int64(c.IntN(2)), 1+c.IntN(2)
		case "AveragePool":
			attrs["count_include_pad"] = int64(c.IntN(2))
		case "LpPool", "GlobalLpPool":
			attrs["p"] = int64(1 + c.IntN(3))
		}
		return c.plain(opType, attrs, outputs, c.data(append([]int{c.size(2), c.size(40)}, image...)...))
	})
}

func TestCol2ImMatchesTheReference(t *testing.T) {
	checkMatrixKernel(t, "col2im", 60, func(c *matrixCase) *graph.Value {
		attrs, kernel, image := c.planarWindow()
		delete(attrs, "auto_pad")
		windows := c.windowsOf(attrs, image)
		if delete(attrs, "kernel_shape"); windows == nil {
			return nil
		}
		return c.plain("Col2Im", attrs, 1, c.data(c.size(2), c.size(3)*ops.Product(kernel), ops.Product(windows)), c.list(image), c.list(kernel))
	})
}

func (c *matrixCase) list(values []int) *graph.Value {
	return c.Const(ops.Make(tensor.Int64, rewrite.Int64s(values), len(values)))
}

// windowsOf returns the number of windows along each axis, or nil if they do not fit.
func (c *matrixCase) windowsOf(attrs graph.Attrs, image []int) []int {
	other := &matrixCase{Rand: c.Rand, Builder: ops.NewBuilder(), t: c.t}
	y := other.plain("MaxPool", attrs, 1, other.data(append([]int{1, 1}, image...)...))
	if y == nil {
		return nil
	}
	windows, _ := y.Type.Shape[2:].Ints()
	return windows
}

func TestMaxUnpoolMatchesTheReference(t *testing.T) {
	checkMatrixKernel(t, "unpool", 40, func(c *matrixCase) *graph.Value {
		side, stride, planes := 2+c.IntN(2), 1+c.IntN(2), []int{1 + c.IntN(2), 1 + c.IntN(3)}
		pooled := append(slices.Clone(planes), 1+c.IntN(5), 1+c.IntN(5))
		shape := append(slices.Clone(planes), (pooled[2]-1)*stride+side+c.IntN(2), (pooled[3]-1)*stride+side+c.IntN(2))
		indices := make([]int64, ops.Product(pooled))
		for i, at := range ops.Positions(pooled) {
			indices[i] = int64(ops.Offset([]int{at[0], at[1], at[2]*stride + c.IntN(side), at[3]*stride + c.IntN(side)}, ops.DenseStrides(shape)))
		}
		attrs := graph.Attrs{"kernel_shape": c.ints(2, side, side), "strides": c.ints(2, stride, stride)}
		return c.plain("MaxUnpool", attrs, 1, c.data(pooled...), c.feed(ops.Make(tensor.Int64, indices, pooled...)), c.list(shape))
	})
}

func TestDeformConvMatchesTheReference(t *testing.T) {
	checkMatrixKernel(t, "conv-deformed", 60, func(c *matrixCase) *graph.Value {
		attrs, kernel, image := c.window()
		windows := c.windowsOf(attrs, image)
		if len(windows) != 2 {
			return nil
		}
		batch, groups, offsetGroups, out := c.size(2), 1+c.IntN(3), 1+c.IntN(2), 1+c.IntN(20)
		in, taps := offsetGroups*c.size(10), offsetGroups*ops.Product(kernel)
		attrs["group"], attrs["offset_group"] = int64(groups), int64(offsetGroups)
		offsets := c.data(append([]int{batch, 2 * taps}, windows...)...)
		for i, v := range ops.Must(tensor.Data[float32](c.in[0].(*tensor.Tensor))) {
			ops.Must(tensor.Data[float32](c.in[0].(*tensor.Tensor)))[i] = v * 0.75
		}
		inputs := []*graph.Value{
			c.data(append([]int{batch, groups * in}, image...)...), c.weight(append([]int{groups * out, in}, kernel...)...),
			offsets, c.weight(groups * out), c.data(append([]int{batch, taps}, windows...)...),
		}
		return c.plain("DeformConv", attrs, 1, inputs[:3+c.IntN(3)]...)
	})
}
