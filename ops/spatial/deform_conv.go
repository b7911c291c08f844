package spatial

import (
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/linalg"
	"github.com/kiln/kiln/ops/opkit"
	"github.com/kiln/kiln/tensor"
)

func init() {
	ops.Register(ops.Def{Name: "DeformConv", Since: 19, Inputs: ops.Range{Min: 3, Max: 5}, Build: func(a *ops.Attrs) graph.Op {
		return &DeformConv{Conv: BuildConv(a), OffsetGroups: a.Int("offset_group", 1)}
	}})
}

// DeformConv is a convolution whose every tap is moved by an offset and scaled by a mask.
type DeformConv struct {
	Conv         *Conv
	OffsetGroups int
}

// Infer implements graph.Op.
func (op *DeformConv) Infer(in []graph.Type) ([]graph.Type, error) {
	out, err := op.Conv.Infer([]graph.Type{in[0], in[1], in[3]})
	if err != nil {
		return nil, err
	}
	var c opkit.OperandCheck
	c.Keep(ops.SameFloat(in...))
	c.Divide("the number of channels", in[0].Shape[1], graph.Known(op.OffsetGroups))
	y, taps := out[0].Shape, in[1].Shape[2:].Size().Times(op.OffsetGroups)
	c.Shape("offset", in[2], append(graph.Shape{y[0], taps.Times(len(y) - 2)}, y[2:]...)...)
	c.Shape("mask", in[4], append(graph.Shape{y[0], taps}, y[2:]...)...)
	return c.Types(out...)
}

// columns returns what each tap of each window sees of X, as [N,C,taps,windows].
func (op *DeformConv) columns(env *ops.Env, in []*tensor.Tensor, windowShape []int) []float64 {
	g := op.Conv.Geometry(in[0].Shape(), in[1].Shape())
	pixels, windows, tapCount := g.Sizes()
	x, offsets, mask := ops.Floats(in[0]), ops.Floats(in[2]), ops.Floats(in[4])
	image, depth := in[0].Shape()[2:], in[0].Dim(1)/op.OffsetGroups
	env.Need(8, in[0].Dim(0), in[0].Dim(1), tapCount, windows)
	columns, point := make([]float64, in[0].Dim(0)*in[0].Dim(1)*tapCount*windows), make([]float64, len(g))
	var taps []tap
	for i, at := range ops.Positions(slices.Concat([]int{in[0].Dim(0) * op.OffsetGroups}, in[1].Shape()[2:], windowShape)) {
		env.Poll()
		for axis, a := range g {
			pixel := at[1+len(g)+axis]*a.Stride + at[1+axis]*a.Dilation - a.PadBegin
			point[axis] = float64(pixel) + offsets[(i/windows*len(g)+axis)*windows+i%windows]
		}
		taps = sampler{mode: "linear", padding: "zeros"}.taps(taps, image, point)
		for c := range depth {
			plane := at[0]*depth + c
			value := interpolate(x[plane*pixels:], taps)
			if mask != nil {
				value *= mask[i]
			}
			columns[plane*tapCount*windows+i%(tapCount*windows)] = value
		}
	}
	return columns
}

// Eval implements Kernel.
func (op *DeformConv) Eval(env *ops.Env, in, out []*tensor.Tensor) error {
	shape, groups := out[0].Shape(), op.Conv.Group
	columns, w, y := op.columns(env, in, shape[2:]), ops.Floats(in[1]), BiasPlanes(in[3], shape)
	m, n, k := shape[1]/groups, ops.Product(shape[2:]), ops.Product(in[1].Shape()[1:])
	for i := range shape[0] * groups {
		linalg.MultiplyAdd(env, y[i*m*n:], w[i%groups*m*k:], columns[i*k*n:], m, n, k)
	}
	ops.Store(out[0], y)
	return nil
}

// MultiplyAdds implements ops.Multiplier.
func (*DeformConv) MultiplyAdds(in, out []graph.Type) float64 {
	return opkit.Count(out[0].Shape) * opkit.Count(in[1].Shape[1:])
}
