package kernels

import (
	"fmt"
	"slices"
	"strings"

	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/rearrange"
)

func init() {
	device.Register(registry, nil, compileConcat)
	device.Register(registry, nil, compilePad)
	device.Register(registry, nil, compileAsView[*rearrange.Tile])
	device.Register(registry, nil, compileAsView[rearrange.DepthToSpace])
	device.Register(registry, nil, compileAsView[rearrange.SpaceToDepth])
	device.Register(registry, nil, compileTrilu)
}

// plainKernel is a kernel whose binding cannot fail.
func plainKernel(name string, absorbed []int, bind func(stream, *device.Args) device.Launch) (*device.Kernel, error) {
	return &device.Kernel{Name: name, Absorbed: absorbed, Bind: func(args *device.Args) (device.Launch, error) {
		return bind(streamOf(args), args), nil
	}}, nil
}

// cacheAxis returns the axis along which a Concat extends an input of the graph, which may be a cache.
func cacheAxis(n *graph.Node) (axis int, extends bool) {
	op, isConcat := n.Op.(*rearrange.Concat)
	if !isConcat || len(n.Inputs) != 2 {
		return 0, false
	}
	past := n.Inputs[0]
	if past.Producer != nil || past.Const() != nil || past.Type.Rank() < 2 {
		return 0, false
	}
	axis = op.AxisIn(past.Type.Rank())
	return axis, axis < past.Type.Rank()-1
}

// growsInPlace reports whether a result has the memory of the cache that it extends. Either may be nil.
func growsInPlace(past, present *device.Buffer) bool {
	return past != nil && present != nil && past.Room != nil && past.Room == present.Room
}

func appendKernel(axis int) *device.Kernel {
	return &device.Kernel{Name: "append", Appends: []device.Append{{Axis: axis}}, Bind: func(args *device.Args) (device.Launch, error) {
		past, x, y := args.In[0], args.In[1], args.Out[0]
		rows, _, inner := ops.Around(y.Shape, axis)
		width := vectorWidth(16/y.DType.Size(), inner)
		vectors, bytes := inner/width, width*y.DType.Size()
		fresh := x.Shape[axis] * vectors
		return streamOf(args).call("append").InBits("past", past, bytes).InBits("x", x, bytes).OutBits("y", y, bytes).
			Varying("past_pitch", func() int { return past.Extent(axis) * vectors }).Varying("y_pitch", func() int { return y.Extent(axis) * vectors }).
			Flag("in_place", func() bool { return growsInPlace(past, y) }).Int("vectors", y.Len()/width).Int("held", past.Shape[axis]*vectors).
			Int("new_vectors", rows*fresh).Divisor("fresh", fresh).Divisor("whole", y.Shape[axis]*vectors).Over(y.Len() / width), nil
	}}
}

func compileConcat(_ *session, n *graph.Node, op *rearrange.Concat) (*device.Kernel, error) {
	const partsPerLaunch = 32
	if axis, extends := cacheAxis(n); extends {
		return appendKernel(axis), nil
	}
	return plainKernel("concat", nil, func(st stream, args *device.Args) device.Launch {
		y := args.Out[0]
		rows := ops.Product(y.Shape[:op.AxisIn(len(y.Shape))])
		var launches []device.Launch
		first := 0
		for parts := range slices.Chunk(args.In, partsPerLaunch) {
			starts := []int{0}
			for i, part := range parts {
				starts = append(starts, starts[i]+part.Len()/rows)
			}
			if span := starts[len(parts)]; span > 0 {
				launches = append(launches, st.concat(y, parts, rows, first, starts))
				first += span
			}
		}
		return inOrder(launches...)
	})
}

// concat copies each row of part k to the columns of y from first+starts[k] to first+starts[k+1].
func (st stream) concat(y *device.Buffer, parts []*device.Buffer, rows, first int, starts []int) device.Launch {
	pitch := y.Len() / rows
	width := vectorWidth(16/y.DType.Size(), append([]int{first, pitch}, starts...)...)
	bytes := width * y.DType.Size()
	c := st.call("concat").OutBits("y", y, bytes)
	names, bounds := make([]string, len(parts)), make([]int, len(starts))
	for k, part := range parts {
		names[k], bounds[k+1] = fmt.Sprintf("x%d", k), starts[k+1]/width
		c.InBits(names[k], part, bytes)
	}
	span := bounds[len(parts)]
	return c.Define("PARTS", len(parts)).Define("POINTERS", "a."+strings.Join(names, ", a.")).Ints("starts", bounds).
		Divisor("span", span).Int("first", first/width).Int("pitch", pitch/width).Int("count", rows*span).Over(rows * span)
}

func compilePad(_ *session, _ *graph.Node, op *rearrange.Pad) (*device.Kernel, error) {
	return plainKernel("pad", op.ValueInputs(), func(st stream, args *device.Args) device.Launch {
		x, y := args.In[0], args.Out[0]
		before, after, _ := op.Amounts(args.Types)
		axes := paddedAxes(x.Shape, before, after)
		width := 1
		if last := &axes[len(axes)-1]; last.isPlain() {
			width = vectorWidth(16/y.DType.Size(), last.size)
			last.size /= width
		}
		var shape, sizes, added, removed, kept []int
		for _, a := range axes {
			shape, sizes = append(shape, a.before+a.size+a.after), append(sizes, a.size)
			added, removed = append(added, max(a.before, 0)), append(removed, max(-a.before, 0))
			kept = append(kept, max(a.size+min(a.before, 0)+min(a.after, 0), 0))
		}
		var fill *device.Buffer
		switch {
		case op.Mode != rearrange.PadConstant:
		case len(args.In) > 2 && args.In[2] != nil && args.In[2].Len() > 0:
			fill = args.In[2]
		default:
			fill = args.Literal(op.Fill(args.Types))
		}
		size, count := y.DType.Size(), y.Len()/width
		return st.call("pad").InBits("x", x, size).InBits("fill", fill, size).OutBits("y", y, size).
			Define("MODE", "pad_"+op.Mode).Define("WIDTH", width).Define("RANK", len(axes)).Divisors("shape", shape).
			Ints("strides", ops.DenseStrides(sizes)).Ints("added", added).Ints("removed", removed).Ints("kept", kept).
			Int("count", count).Over(count)
	})
}

type paddedAxis struct{ before, size, after int }

func (a paddedAxis) isPlain() bool { return a.before == 0 && a.after == 0 }

// paddedAxes joins neighbouring axes that get no padding. It returns at least one.
func paddedAxes(shape, before, after []int) []paddedAxis {
	axes := []paddedAxis{{size: 1}}
	for i, size := range shape {
		if a, last := (paddedAxis{before[i], size, after[i]}), &axes[len(axes)-1]; a.isPlain() && last.isPlain() {
			last.size *= size
		} else {
			axes = append(axes, a)
		}
	}
	return axes
}

// finerView is an operator whose result is a view of its operand, in a shape of more axes.
type finerView interface {
	graph.Op
	AsView(in, out []int) (ops.View, []int)
}

func compileAsView[Op finerView](_ *session, _ *graph.Node, op Op) (*device.Kernel, error) {
	return plainKernel("copy", ops.ValueInputs(op), func(st stream, args *device.Args) device.Launch {
		view, shape := op.AsView(args.In[0].Shape, args.Out[0].Shape)
		return st.copyShaped(args.Out[0], args.In[0], shape, view)
	})
}

func compileTrilu(_ *session, _ *graph.Node, op *rearrange.Trilu) (*device.Kernel, error) {
	return plainKernel("trilu", op.ValueInputs(), func(st stream, args *device.Args) device.Launch {
		y := args.Out[0]
		matrix, size := y.Shape[len(y.Shape)-2:], y.DType.Size()
		width := vectorWidth(16/size, matrix[1])
		return st.call("trilu").InBits("x", args.In[0], size).OutBits("y", y, size).
			Define("UPPER", op.Upper).Define("WIDTH", width).Divisor("rows", matrix[0]).Divisor("columns", matrix[1]).
			Int("diagonal", op.Diagonal(args.Types)).Int("count", y.Len()/width).Over(y.Len() / width)
	})
}
