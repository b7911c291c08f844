package cpu

import (
	"cmp"
	"math"
	"slices"

	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/compound"
	"github.com/kiln/kiln/ops/spatial"
	"github.com/kiln/kiln/tensor"
)

func init() { device.RegisterLowered(registry, checkResize, compileResize) }

func checkResize(_ *session, n *graph.Node, op *spatial.Resize) error {
	switch dtype := n.Inputs[0].Type.DType; {
	case compound.AsLowered(n).Epilogue != nil:
		return device.Refuse("Resize takes no epilogue")
	case op.Mode == "nearest":
		return nil
	case dtype.IsInteger() && dtype.Bits() > 32:
		return device.Refuse("the tuned kernel does not interpolate %s", dtype)
	default:
		return needCasts(n.Inputs[0])
	}
}

func compileResize(s *session, n *graph.Node, op *spatial.Resize) (*device.Kernel, error) {
	lowered := compound.AsLowered(n)
	return s.kernel("resize", func(args *device.Args) (device.Launch, error) {
		x, y, tables := args.In[0], args.Out[0], op.Sampling(lowered.BaseTypes(args.Types))
		for i := 0; lowered.ChannelsLast && i < len(tables); i++ {
			tables[i].Axis = ops.ToChannelsFirst(len(x.Shape))[tables[i].Axis]
		}
		var stages []func()
		switch {
		case len(tables) == 0 || op.Mode == "nearest":
			stages = s.bindNearest(args, y, x, tables)
		case x.DType.IsFloat() && x.DType != tensor.Float64:
			from, convert := s.converted(args, x, tensor.Float32)
			to, finish := s.produced(args, y, tensor.Float32)
			stages = slices.Concat([]func(){convert}, axisByAxis(args, to, from, to.DType, cheapestFirst(tables), s.bindBlend), []func(){finish})
		default:
			stages = s.bindExactBlends(args, y, x, tables)
		}
		return inOrder(append(stages, s.bindOutside(y, tables, op.Extrapolation)...)...), nil
	}, op.ValueInputs()...), nil
}

// cheapestFirst orders the axes. Inner ones move the shortest runs, so each goes when the tensor is
// smallest: last of those that shrink, and first of those that grow.
func cheapestFirst(tables []spatial.AxisSampling) []spatial.AxisSampling {
	turn := func(t spatial.AxisSampling) int {
		if t.Out < t.In {
			return math.MinInt + t.Axis
		}
		return -t.Axis
	}
	return slices.SortedFunc(slices.Values(tables), func(a, b spatial.AxisSampling) int { return cmp.Compare(turn(a), turn(b)) })
}

// axisByAxis returns a stage for each table, with tensors of a type between them.
func axisByAxis(args *device.Args, result, x *device.Buffer, between tensor.DType, tables []spatial.AxisSampling,
	bind func(args *device.Args, y, x *device.Buffer, table spatial.AxisSampling) func(),
) []func() {
	stages := make([]func(), len(tables))
	for i, table := range tables {
		y := result
		if i < len(tables)-1 {
			shape := slices.Clone(x.Shape)
			shape[table.Axis] = table.Out
			y = scratchLike(args, between, shape)
		}
		stages[i], x = bind(args, y, x, table), y
	}
	return stages
}

// bindNearest makes one strided copy if every axis grows or shrinks by a whole factor.
func (s *session) bindNearest(args *device.Args, y, x *device.Buffer, tables []spatial.AxisSampling) []func() {
	var view ops.View
	var shape []int
	for axis, stride := range ops.DenseStrides(x.Shape) {
		first, step, repeats, even := 0, 1, 1, true
		if i := slices.IndexFunc(tables, func(t spatial.AxisSampling) bool { return t.Axis == axis }); i >= 0 {
			first, step, repeats, even = evenSteps(tables[i].Indices)
		}
		if !even {
			return axisByAxis(args, y, x, x.DType, cheapestFirst(tables), func(_ *device.Args, y, x *device.Buffer, table spatial.AxisSampling) func() {
				outer, size, inner := ops.Around(x.Shape, table.Axis)
				return s.taker(y, x, outer, size, inner, func() []int { return table.Indices })
			})
		}
		shape = append(shape, y.Shape[axis]/repeats, repeats)
		view = ops.View{Offset: view.Offset + first*stride, Strides: append(view.Strides, step*stride, 0)}
	}
	return []func(){s.bindCopy(shape, whole(y), place{x, view})}
}

// evenSteps reports whether position i is first + i/repeats*step.
func evenSteps(positions []int) (first, step, repeats int, even bool) {
	first = positions[0]
	if repeats = slices.IndexFunc(positions, func(at int) bool { return at != first }); repeats < 0 {
		return first, 0, len(positions), true
	}
	step, even = positions[repeats]-first, len(positions)%repeats == 0
	for i := 0; even && i < len(positions); i++ {
		even = positions[i] == first+i/repeats*step
	}
	return first, step, repeats, even
}

// bindOutside fills what tf_crop_and_resize takes from beyond the operand.
func (s *session) bindOutside(y *device.Buffer, tables []spatial.AxisSampling, value float64) (stages []func()) {
	strides := ops.DenseStrides(y.Shape)
	for _, table := range tables {
		for start, end := 0, 0; start < len(table.Outside); start = end {
			for end = start + 1; end < table.Out && table.Outside[end] == table.Outside[start]; {
				end++
			}
			if table.Outside[start] {
				shape, fill := slices.Clone(y.Shape), ops.Must(tensor.New(y.DType))
				shape[table.Axis] = end - start
				ops.Must0(fill.Fill(value))
				stages = append(stages, s.bindFill(shape, place{y, ops.View{Offset: start * strides[table.Axis], Strides: strides}}, constantBuffer(fill)))
			}
		}
	}
	return stages
}
