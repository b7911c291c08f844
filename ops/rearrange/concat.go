package rearrange

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/opkit"
	"github.com/kiln/kiln/tensor"
)

func init() {
	ops.Register(
		ops.Def{Name: "Concat", Since: 1, Inputs: ops.Range{Min: 1, Max: ops.Variadic}, Build: func(a *ops.Attrs) graph.Op {
			if a.Opset >= 4 {
				a.Require("axis")
			}
			return &Concat{opkit.OnAxis{Axis: a.Int("axis", 1)}}
		}},
		ops.Def{Name: "Tile", Since: 1, Inputs: ops.Range{Min: 3, Max: 3}, Build: func(*ops.Attrs) graph.Op { return axisTile{} }},
		ops.Def{Name: "Tile", Since: 6, Inputs: ops.Range{Min: 2, Max: 2}, Build: func(*ops.Attrs) graph.Op { return &Tile{} }},
	)
}

// Concat joins its operands along an axis. As in ONNX Runtime, it passes over one that has no length
// along that axis, whatever its other dimensions: merged decoders start their caches that way.
type Concat struct{ opkit.OnAxis }

// Infer implements graph.Op.
func (c *Concat) Infer(in []graph.Type) ([]graph.Type, error) {
	if slices.ContainsFunc(in, func(t graph.Type) bool { return !t.Present() }) {
		return nil, errors.New("an operand is omitted")
	}
	axis, err := ops.Axis(c.Axis, in[0].Rank())
	if err = errors.Join(err, ops.SameDType(in...)); err != nil {
		return nil, err
	}
	shape, agree := concatShape(in, axis)
	if !agree {
		return nil, fmt.Errorf("the operands must have the same shape apart from axis %d", axis)
	}
	out := graph.TensorOf(in[0].DType, shape)
	if opkit.IsTrackable(out) {
		out.Tracked = concatTracked(in, ops.Product(opkit.KnownDims(out)[:axis]))
	}
	return ops.Types(out)
}

// concatShape returns the shape of the result, and false if the operands are known not to agree.
func concatShape(in []graph.Type, axis int) (shape graph.Shape, agree bool) {
	length := graph.Known(0)
	var certain, possible []graph.Shape // the operands that give the result its other dimensions
	for _, t := range in {
		if t.Rank() != in[0].Rank() {
			return nil, false
		}
		switch size, known := t.Shape[axis].Int(); {
		case known && size > 0:
			certain = append(certain, t.Shape)
		case !known || possible == nil: // if all have no length, the first counts
			possible = append(possible, t.Shape)
		}
		length = length.Add(t.Shape[axis])
	}
	merge := opkit.Agree
	if certain == nil {
		certain, merge = possible, func(a, b graph.Dim) (graph.Dim, bool) {
			if !a.Equal(b) {
				return graph.Unknown(), true
			}
			return a, true
		}
	}
	shape = slices.Clone(certain[0])
	for _, other := range certain[1:] {
		for i := range shape {
			if shape[i], agree = merge(shape[i], other[i]); !agree && i != axis {
				return nil, false
			}
		}
	}
	shape[axis] = length
	return shape, true
}

// concatTracked keeps what is known of some operands even if nothing is of the others.
func concatTracked(in []graph.Type, outer int) []graph.Dim {
	if !slices.ContainsFunc(in, func(t graph.Type) bool { return t.Const != nil || t.Tracked != nil }) {
		return nil
	}
	parts := make([][]graph.Dim, len(in))
	for i, t := range in {
		var sized bool
		if parts[i], sized = opkit.ElementsOrSymbols(t); !sized {
			return nil
		}
	}
	tracked := []graph.Dim{}
	for row := 0; row < outer && row < graph.MaxTracked; row++ { // more rows than that are empty
		for _, part := range parts {
			run := len(part) / outer
			tracked = append(tracked, part[row*run:][:run]...)
		}
	}
	return tracked
}

// Eval implements Kernel.
func (c *Concat) Eval(_ *ops.Env, in, out []*tensor.Tensor) error {
	axis, start := c.AxisIn(out[0].Rank()), 0
	for _, part := range in {
		if part.Len() == 0 {
			continue
		}
		end := start + part.Dim(axis)
		ops.Must0(ops.Must(out[0].Slice(axis, start, end)).CopyFrom(part))
		start = end
	}
	return nil
}

// Carries implements ops.Carrier.
func (*Concat) Carries(operands int) (count int, exactly bool) { return operands, true }

// FloatRole implements ops.FloatUser.
func (*Concat) FloatRole([]graph.Type) ops.FloatRole { return ops.Moves }

// KeepsRowsApart implements ops.RowKeeper.
func (*Concat) KeepsRowsApart(r *ops.Rows) bool { return r.AllPerRow() }

// Tile repeats its first operand along each axis as often as its second says.
type Tile struct{}

// ValueInputs implements ValueReader.
func (*Tile) ValueInputs() []int { return []int{1} }

// Infer implements graph.Op.
func (*Tile) Infer(in []graph.Type) ([]graph.Type, error) {
	repeats, err := opkit.ListOperand("repeats", in[1])
	if err != nil {
		return nil, err
	}
	if repeats.Sized && len(repeats.Dims) != in[0].Rank() {
		return nil, fmt.Errorf("cannot repeat shape %s by %s", in[0].Shape, graph.Shape(repeats.Dims))
	}
	if err := opkit.CheckExtent(slices.Concat(repeats.Dims, in[0].Shape)); err != nil {
		return nil, fmt.Errorf("cannot repeat shape %s by %s: %w", in[0].Shape, graph.Shape(repeats.Dims), err)
	}
	shape := make(graph.Shape, in[0].Rank())
	for i, d := range in[0].Shape {
		shape[i] = d.Mul(repeats.At(i, 1))
	}
	return ops.Types(graph.TensorOf(in[0].DType, shape))
}

// AsView returns the view of the operand, of twice its rank, whose elements in row-major order
// are those of the result. Neither shape may be empty.
func (*Tile) AsView(in, out []int) (view ops.View, shape []int) {
	for axis, stride := range ops.DenseStrides(in) {
		shape = append(shape, out[axis]/in[axis], in[axis])
		view.Strides = append(view.Strides, 0, stride)
	}
	return view, shape
}

// Eval implements Kernel.
func (t *Tile) Eval(_ *ops.Env, in, out []*tensor.Tensor) error {
	if out[0].Len() == 0 {
		return nil
	}
	view, shape := t.AsView(in[0].Shape(), out[0].Shape())
	return ops.Must(out[0].Reshape(shape...)).CopyFrom(view.Of(in[0], shape))
}

// KeepsRowsApart implements ops.RowKeeper.
func (*Tile) KeepsRowsApart(r *ops.Rows) bool { return repeatsWithinRows(r) }

// axisTile is Tile before opset 6. Its operands are the data, a count and the one axis to repeat.
type axisTile struct{}

func (axisTile) ValueInputs() []int { return []int{1, 2} }

func (axisTile) Infer(in []graph.Type) ([]graph.Type, error) {
	count, errCount := opkit.IntOperand("tiles", opkit.AsIntegers(in[1]), 0)
	given, errAxis := opkit.IntOperand("axis", opkit.AsIntegers(in[2]), 0)
	if err := cmp.Or(errCount, errAxis, opkit.CheckExtent(append(graph.Shape{count}, in[0].Shape...))); err != nil {
		return nil, err
	}
	axis, known := given.Int()
	if !known {
		return ops.Types(graph.TensorOf(in[0].DType, graph.UnknownShape(in[0].Rank())))
	}
	axis, err := ops.Axis(axis, in[0].Rank())
	if err != nil {
		return nil, err
	}
	return ops.Types(opkit.WithDim(in[0], axis, in[0].Shape[axis].Mul(count)))
}

func (axisTile) Eval(env *ops.Env, in, out []*tensor.Tensor) error {
	return new(Tile).Eval(env, in, out)
}
