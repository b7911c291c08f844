package rearrange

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
		ops.Def{Name: "Pad", Since: 1, Inputs: ops.Range{Min: 1, Max: 1}, Build: buildPad},
		ops.Def{Name: "Pad", Since: 11, Inputs: ops.Range{Min: 2, Max: 3}, Build: buildPad},
		ops.Def{Name: "Pad", Since: 18, Inputs: ops.Range{Min: 2, Max: 4}, Build: buildPad},
		ops.Def{Name: "Trilu", Since: 14, Inputs: ops.Range{Min: 1, Max: 2}, Build: func(a *ops.Attrs) graph.Op {
			return &Trilu{Upper: a.Bool("upper", true)}
		}},
	)
}

// PadMode says what a Pad adds. Its values are those of the attribute.
type PadMode string

// The modes.
const (
	PadConstant PadMode = "constant"
	PadReflect  PadMode = "reflect"
	PadEdge     PadMode = "edge"
	PadWrap     PadMode = "wrap"
)

// Pad adds elements at the ends of each axis. A negative amount removes them, before any are added.
type Pad struct {
	Mode  PadMode
	Pads  []int   // before opset 11; nil if they are the second operand. See Amounts
	Value float64 // before opset 11. See Fill

	valueInputs []int
}

func buildPad(a *ops.Attrs) graph.Op {
	modes := []string{string(PadReflect), string(PadEdge), string(PadWrap)}
	p := &Pad{Mode: PadMode(a.Choice("mode", string(PadConstant), modes...))}
	if a.Opset < 11 {
		name := "pads"
		if a.Opset == 1 {
			name = "paddings"
		}
		a.Require(name)
		p.Pads, p.Value = a.Ints(name), a.Float("value", 0)
	}
	p.valueInputs = slices.DeleteFunc([]int{1, 3}, func(index int) bool { return index >= a.Inputs })
	return p
}

// ValueInputs implements ValueReader.
func (p *Pad) ValueInputs() []int { return p.valueInputs }

// amounts returns what is added before and after every axis.
func (p *Pad) amounts(in []graph.Type) (before, after graph.Shape, err error) {
	rank := in[0].Rank()
	pads, errPads := opkit.ListAt("pads", p.Pads, in, 1)
	axisList, errAxes := opkit.ListAt("axes", nil, in, 3)
	if err := errors.Join(errPads, errAxes); err != nil {
		return nil, nil, err
	}
	axes, known := axisList.Ints()
	if !known {
		axes = leadingAxes(rank)
	}
	if axisList.Given && !known {
		pads = opkit.IntList{Given: true}
	}
	if axes, err = ops.Axes(axes, rank); err != nil {
		return nil, nil, err
	}
	if pads.Sized && len(pads.Dims) != 2*len(axes) {
		return nil, nil, fmt.Errorf("has %d pads for %d axes", len(pads.Dims), len(axes))
	}
	for _, pad := range pads.Dims {
		if n, _ := pad.Int(); n < -ops.MaxExtent || n > ops.MaxExtent {
			return nil, nil, fmt.Errorf("a pad of %d is too large", n)
		}
	}
	before, after = make(graph.Shape, rank), make(graph.Shape, rank)
	for i, axis := range axes {
		before[axis], after[axis] = pads.At(i, 0), pads.At(len(axes)+i, 0)
	}
	return before, after, nil
}

// Amounts returns what is added before and after every axis of a ranked operand, if that is known.
func (p *Pad) Amounts(in []graph.Type) (before, after []int, known bool) {
	starts, ends, err := p.amounts(in)
	before, knownBefore := starts.Ints()
	after, knownAfter := ends.Ints()
	return before, after, err == nil && knownBefore && knownAfter
}

// Fill returns the element that PadConstant adds, in the operand's type. It returns nil if that
// is operand 2 and its contents are not known, which may still be so when a plan is bound.
func (p *Pad) Fill(in []graph.Type) *tensor.Tensor {
	if len(in) > 2 && in[2].Present() && !in[2].Shape.Size().Is(0) {
		return in[2].Contents()
	}
	zero := ops.Must(tensor.New(in[0].DType))
	if p.Pads != nil && zero.Fill(p.Value) != nil {
		return nil
	}
	return zero
}

// Infer implements graph.Op.
func (p *Pad) Infer(in []graph.Type) ([]graph.Type, error) {
	before, after, err := p.amounts(in)
	if err = errors.Join(err, p.checkFill(in)); err != nil {
		return nil, err
	}
	shape := slices.Clone(in[0].Shape)
	for axis := range shape {
		shape[axis] = shape[axis].Add(before[axis]).Add(after[axis])
	}
	if dims, static := shape.Ints(); static && p.Mode != PadConstant && ops.Product(dims) != 0 {
		for axis, size := range in[0].Shape {
			kept := size.Add(before[axis].Min(graph.Known(0))).Add(after[axis].Min(graph.Known(0)))
			if ops.IsNegative(kept.Plus(-1)) {
				return nil, fmt.Errorf("mode %q has no element to repeat on axis %d", p.Mode, axis)
			}
		}
	}
	return []graph.Type{graph.TensorOf(in[0].DType, shape)}, opkit.CheckExtent(shape)
}

func (p *Pad) checkFill(in []graph.Type) error {
	if p.Pads != nil && p.Fill(in) == nil {
		return fmt.Errorf("cannot pad %s before opset 11", in[0].DType)
	}
	if len(in) <= 2 || in[2].Shape.Size().Is(0) { // exporters write an empty tensor for none
		return nil
	}
	if _, static := in[2].Shape.Ints(); !static {
		return ops.SameDType(in[0], in[2])
	}
	return errors.Join(ops.SameDType(in[0], in[2]), opkit.CheckOneElement("constant_value", in[2]))
}

// Sources returns, for each position along an axis of a result that has elements, the operand's
// position that it copies, or -1 for the fill.
func (p *Pad) Sources(size, before, after int) []int {
	first := max(-before, 0)
	kept := size - first - max(-after, 0)
	sources := make([]int, size+before+after)
	for i := range sources {
		at := i - max(before, 0)
		switch {
		case at >= 0 && at < kept:
		case p.Mode == PadConstant:
			at = -1 - first
		case p.Mode == PadEdge || kept == 1:
			at = min(max(at, 0), kept-1)
		case p.Mode == PadWrap:
			at = (at%kept + kept) % kept
		default:
			period := 2 * (kept - 1)
			at = (at%period + period) % period
			at = min(at, period-at)
		}
		sources[i] = first + at
	}
	return sources
}

// Eval implements Kernel.
func (p *Pad) Eval(_ *ops.Env, in, out []*tensor.Tensor) error {
	if out[0].Len() == 0 {
		return nil
	}
	types := ops.TypesOfTensors(in)
	if p.Mode == PadConstant {
		opkit.FillWith(out[0], p.Fill(types))
	}
	before, after, _ := p.Amounts(types)
	sources := make([][]int, len(before))
	for axis := range sources {
		sources[axis] = p.Sources(in[0].Dim(axis), before[axis], after[axis])
	}
	remap(out[0], in[0], sources)
	return nil
}

// remap copies to each element of dst the element of src whose coordinate on each axis is looked up
// in sources. It leaves alone an element for which any of those is negative.
func remap(dst, src *tensor.Tensor, sources [][]int) {
	move := opkit.Copier(dst, src)
	var walk func(axis, to, from int)
	walk = func(axis, to, from int) {
		if axis == len(sources) {
			move(to, from, 1)
			return
		}
		for i, source := range sources[axis] {
			if source >= 0 {
				walk(axis+1, to*dst.Dim(axis)+i, from*src.Dim(axis)+source)
			}
		}
	}
	walk(0, 0, 0)
}

// Trilu keeps a triangle of each matrix and makes the rest zero.
type Trilu struct{ Upper bool }

// ValueInputs implements ValueReader, so that a device knows the diagonal when it binds.
func (*Trilu) ValueInputs() []int { return []int{1} }

// Infer implements graph.Op.
func (*Trilu) Infer(in []graph.Type) ([]graph.Type, error) {
	if in[0].Rank() < 2 {
		return nil, errors.New("the input needs at least two axes")
	}
	_, err := opkit.IntOperand("k", in[1], 0)
	return []graph.Type{in[0].Bare()}, err
}

// Diagonal returns k for known operands, clamped to the matrix. An element is kept if its column
// less its row is at least k (Upper), or at most k.
func (*Trilu) Diagonal(in []graph.Type) int {
	k, _ := ops.Must(opkit.IntOperand("k", in[1], 0)).Int()
	matrix := opkit.KnownDims(in[0])[in[0].Rank()-2:]
	return min(max(k, -matrix[0]), matrix[1])
}

// Eval implements Kernel.
func (t *Trilu) Eval(_ *ops.Env, in, out []*tensor.Tensor) error {
	if out[0].Len() == 0 {
		return nil
	}
	rows, columns := in[0].Dim(in[0].Rank()-2), in[0].Dim(in[0].Rank()-1)
	k, move := t.Diagonal(ops.TypesOfTensors(in)), opkit.Copier(out[0], in[0])
	for row := range in[0].Len() / columns {
		start, end := 0, min(row%rows+k+1, columns)
		if t.Upper {
			start, end = max(row%rows+k, 0), columns
		}
		if start < end {
			move(row*columns+start, row*columns+start, end-start)
		}
	}
	return nil
}

// KeepsRowsApart implements ops.RowKeeper.
func (*Trilu) KeepsRowsApart(r *ops.Rows) bool { return r.Only(0) && r.Axis < r.Out.Rank()-2 }

// TableBytes implements ops.Tabulator.
func (*Pad) TableBytes(_, out []graph.Type) (bytes float64) {
	for axis := range out[0].Shape {
		bytes += ops.OffsetBytes * out[0].Shape[axis:axis+1].Span()
	}
	return bytes
}

// KeepsRowsApart implements ops.RowKeeper. Cropping one end and padding the other would shift them.
func (p *Pad) KeepsRowsApart(r *ops.Rows) bool {
	before, after, known := p.Amounts(r.In)
	return r.Only(0) && known && slices.Min(slices.Concat(before, after)) >= 0
}
