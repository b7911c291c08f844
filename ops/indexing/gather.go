package indexing

import (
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
		ops.Def{Name: "Gather", Since: 1, Inputs: ops.Range{Min: 2, Max: 2}, Build: func(a *ops.Attrs) graph.Op {
			return &Gather{opkit.OnAxis{Axis: a.Int("axis", 0)}}
		}},
		ops.Def{Name: "GatherElements", Since: 11, Inputs: ops.Range{Min: 2, Max: 2}, Build: func(a *ops.Attrs) graph.Op {
			return &GatherElements{opkit.OnAxis{Axis: a.Int("axis", 0)}}
		}},
		ops.Def{Name: "GatherND", Since: 11, Inputs: ops.Range{Min: 2, Max: 2}, Build: func(a *ops.Attrs) graph.Op {
			if a.Opset < 12 {
				return &GatherND{}
			}
			return &GatherND{BatchDims: a.Int("batch_dims", 0)}
		}},
	)
}

// Gather takes the slices along an axis that its indices name. Like every gather, it checks
// its indices only if the result has elements.
type Gather struct{ opkit.OnAxis }

// Infer implements graph.Op.
func (g *Gather) Infer(in []graph.Type) ([]graph.Type, error) {
	data := in[0]
	axis, err := ops.Axis(g.Axis, data.Rank())
	if err = errors.Join(err, opkit.CheckIndexType(in[1])); err != nil {
		return nil, err
	}
	out := graph.TensorOf(data.DType, slices.Concat(data.Shape[:axis], in[1].Shape, data.Shape[axis+1:]))
	elements, tracked := opkit.TrackedElements(data)
	if !tracked || !opkit.IsTrackable(out) || in[1].Contents() == nil {
		return ops.Types(out)
	}
	out.Tracked = make([]graph.Dim, ops.Product(opkit.KnownDims(out)))
	if len(out.Tracked) > 0 && g.each(opkit.KnownDims(data), ops.Ints(in[1].Contents()), opkit.RunCopier(out.Tracked, elements, 1)) != nil {
		out.Tracked = nil // the kernel reports the index
	}
	return ops.Types(out)
}

func (g *Gather) each(shape []int, indices []int64, move func(to, from, n int)) error {
	outer, size, inner := ops.Around(shape, g.AxisIn(len(shape)))
	for o := range outer {
		for i, index := range indices {
			at, err := opkit.Index(index, size)
			if err != nil {
				return err
			}
			move((o*len(indices)+i)*inner, (o*size+at)*inner, inner)
		}
	}
	return nil
}

// Eval implements Kernel.
func (g *Gather) Eval(_ *ops.Env, in, out []*tensor.Tensor) error {
	if out[0].Len() == 0 {
		return nil
	}
	return g.each(in[0].Shape(), ops.Ints(in[1]), opkit.Copier(out[0], in[0]))
}

// Carries implements ops.Carrier.
func (*Gather) Carries(int) (count int, exactly bool) { return 1, true }

// FloatRole implements ops.FloatUser.
func (*Gather) FloatRole([]graph.Type) ops.FloatRole { return ops.Selects }

// KeepsRowsApart implements ops.RowKeeper.
func (g *Gather) KeepsRowsApart(r *ops.Rows) bool {
	return r.Only(1) || r.Only(0) && r.FromFront(g.Axis) != r.Of[0].Axis
}

// GatherElements takes one element for each index, which replaces its own coordinate on an axis.
type GatherElements struct{ opkit.OnAxis }

// Infer implements graph.Op.
func (g *GatherElements) Infer(in []graph.Type) ([]graph.Type, error) {
	data, indices := in[0], in[1]
	axis, err := ops.Axis(g.Axis, data.Rank())
	if err = errors.Join(err, opkit.CheckIndexType(indices)); err != nil {
		return nil, err
	}
	if indices.Rank() != data.Rank() {
		return nil, errors.New("data and indices must have the same rank")
	}
	for i, d := range indices.Shape {
		if i != axis && ops.IsNegative(data.Shape[i].Sub(d)) {
			return nil, fmt.Errorf("the indices are longer than the data on axis %d", i)
		}
	}
	return ops.Types(indices.As(data.DType))
}

// Each calls visit with the position of each index and of the element that it names in data of a shape.
func (g *GatherElements) Each(shape []int, indices *tensor.Tensor, visit func(index, element int)) error {
	axis, strides, values := g.AxisIn(len(shape)), ops.DenseStrides(shape), ops.Ints(indices)
	for i, at := range ops.Positions(indices.Shape()) {
		position, err := opkit.Index(values[i], shape[axis])
		if err != nil {
			return err
		}
		visit(i, ops.Offset(at, strides)+(position-at[axis])*strides[axis])
	}
	return nil
}

// Eval implements Kernel.
func (g *GatherElements) Eval(_ *ops.Env, in, out []*tensor.Tensor) error {
	move := opkit.Copier(out[0], in[0])
	return g.Each(in[0].Shape(), in[1], func(index, element int) { move(index, element, 1) })
}

// FloatRole implements ops.FloatUser.
func (*GatherElements) FloatRole([]graph.Type) ops.FloatRole { return ops.Selects }

// KeepsRowsApart implements ops.RowKeeper.
func (g *GatherElements) KeepsRowsApart(r *ops.Rows) bool {
	return r.AllPerRow() && r.FromFront(g.Axis) != r.Axis
}

// GatherND takes the slices whose leading coordinates, after BatchDims shared axes, lie along the
// last axis of its indices.
type GatherND struct{ BatchDims int }

// Infer implements graph.Op.
func (g *GatherND) Infer(in []graph.Type) ([]graph.Type, error) {
	data, indices := in[0], in[1]
	if err := opkit.CheckIndexType(indices); err != nil {
		return nil, err
	}
	if g.BatchDims < 0 || g.BatchDims >= min(data.Rank(), indices.Rank()) {
		return nil, fmt.Errorf("data and indices need more axes than the %d of the batch", g.BatchDims)
	}
	last := indices.Rank() - 1
	if data.Shape[:g.BatchDims].Differs(indices.Shape[:g.BatchDims]) {
		return nil, errors.New("data and indices differ in their batch dimensions")
	}
	depth, known := indices.Shape[last].Int()
	if !known {
		return ops.Types(graph.Unranked(data.DType))
	}
	if depth > data.Rank()-g.BatchDims {
		return nil, fmt.Errorf("an index has %d coordinates, more than the data has axes", depth)
	}
	return ops.Types(graph.TensorOf(data.DType, slices.Concat(indices.Shape[:last], data.Shape[g.BatchDims+depth:])))
}

// Each calls visit for each index with the position of its slice among all the slices, the
// position of that slice in data of a shape, and its length.
func (g *GatherND) Each(shape []int, indices *tensor.Tensor, visit func(slice, element, n int)) error {
	last, values := indices.Rank()-1, ops.Ints(indices)
	depth, perBatch := indices.Dim(last), ops.Product(indices.Shape()[g.BatchDims:last])
	run := ops.Product(shape[g.BatchDims+depth:])
	for i := range ops.Product(indices.Shape()[:last]) {
		position := i / perBatch
		for k, size := range shape[g.BatchDims:][:depth] {
			at, err := opkit.Index(values[i*depth+k], size)
			if err != nil {
				return err
			}
			position = position*size + at
		}
		visit(i*run, position*run, run)
	}
	return nil
}

// Eval implements Kernel.
func (g *GatherND) Eval(_ *ops.Env, in, out []*tensor.Tensor) error {
	if out[0].Len() == 0 {
		return nil
	}
	return g.Each(in[0].Shape(), in[1], opkit.Copier(out[0], in[0]))
}

// FloatRole implements ops.FloatUser.
func (*GatherND) FloatRole([]graph.Type) ops.FloatRole { return ops.Selects }
