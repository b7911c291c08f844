package spatial

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/opkit"
	"github.com/kiln/kiln/tensor"
)

func init() {
	ops.Register(
		ops.Def{Name: "Upsample", Since: 1, Inputs: ops.Range{Min: 1, Max: 1}, Build: func(a *ops.Attrs) graph.Op {
			a.Require("height_scale", "width_scale")
			return buildOldResize(a, []float64{1, 1, a.Float("height_scale", 1), a.Float("width_scale", 1)})
		}},
		ops.Def{Name: "Upsample", Since: 7, Inputs: ops.Range{Min: 1, Max: 1}, Build: func(a *ops.Attrs) graph.Op {
			a.Require("scales")
			return buildOldResize(a, a.Floats("scales"))
		}},
		ops.Def{Name: "Upsample", Since: 9, Inputs: ops.Range{Min: 2, Max: 2}, Build: func(a *ops.Attrs) graph.Op { return buildOldResize(a, nil) }},
		ops.Def{Name: "Resize", Since: 10, Inputs: ops.Range{Min: 2, Max: 2}, Build: func(a *ops.Attrs) graph.Op { return buildOldResize(a, nil) }},
		ops.Def{Name: "Resize", Since: 11, Inputs: ops.Range{Min: 1, Max: 4}, Build: buildResize},
	)
}

// Resize resamples its first operand, one axis at a time. It is also Upsample.
// A device needs only [Resize.Sampling] and Extrapolation.
type Resize struct {
	Mode           string // nearest, linear or cubic
	Coordinates    string // coordinate_transformation_mode
	Rounding       string // nearest_mode; empty before opset 11, which rounds down to enlarge and up to shrink
	AspectPolicy   string // keep_aspect_ratio_policy
	CubicA         float64
	Antialias      bool
	ExcludeOutside bool
	Extrapolation  float64
	Axes           []int     // that the other operands speak of; empty for all
	Scales         []float64 // of an Upsample that has them as attributes

	roiAt, scalesAt, sizesAt int // positions among the operands; 0 where this opset has none
}

func buildOldResize(a *ops.Attrs, scales []float64) graph.Op {
	op := &Resize{Mode: a.Choice("mode", "nearest", "linear", "bilinear"), Coordinates: "asymmetric", Scales: scales}
	if op.Mode == "bilinear" {
		op.Mode = "linear"
	}
	op.scalesAt = a.Inputs - 1
	return op
}

func buildResize(a *ops.Attrs) graph.Op {
	op := &Resize{
		Mode: a.Choice("mode", "nearest", "linear", "cubic"),
		Coordinates: a.Choice("coordinate_transformation_mode", "half_pixel", "half_pixel_symmetric",
			"pytorch_half_pixel", "align_corners", "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"),
		Rounding:       a.Choice("nearest_mode", "round_prefer_floor", "round_prefer_ceil", "floor", "ceil"),
		AspectPolicy:   "stretch",
		CubicA:         a.Float("cubic_coeff_a", -0.75),
		ExcludeOutside: a.Bool("exclude_outside", false),
		Extrapolation:  a.Float("extrapolation_value", 0),
		scalesAt:       2,
		sizesAt:        3,
	}
	if op.crops() {
		op.roiAt = 1
	}
	if a.Opset >= 18 {
		op.Antialias, op.Axes = a.Bool("antialias", false), a.Ints("axes")
		op.AspectPolicy = a.Choice("keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller")
	}
	return op
}

func (op *Resize) crops() bool { return op.Coordinates == "tf_crop_and_resize" }

// ValueInputs implements ValueReader.
func (op *Resize) ValueInputs() []int {
	return slices.DeleteFunc([]int{op.roiAt, op.scalesAt, op.sizesAt}, func(at int) bool { return at == 0 })
}

// resizeOperand returns the operand at a position, taking an empty tensor for an absent one.
func resizeOperand(in []graph.Type, at int) graph.Type {
	if at == 0 || in[at].Shape.Size().Is(0) {
		return graph.Type{}
	}
	return in[at]
}

// resizedAxis is what the operands ask of one axis. Only out is valid while anything is unknown.
type resizedAxis struct {
	out        graph.Dim
	over       float64 // the scale is over/under, kept apart so that a ratio of sizes stays exact
	under      float64
	start, end float64 // of the region of interest
}

// resolve returns an entry for each axis of the first operand.
func (op *Resize) resolve(in []graph.Type) ([]resizedAxis, error) {
	shape := in[0].Shape
	all, axes := make([]resizedAxis, len(shape)), make([]int, len(shape))
	for i, size := range shape {
		all[i], axes[i] = resizedAxis{out: size, over: 1, under: 1, end: 1}, i
	}
	if len(op.Axes) > 0 {
		var err error
		if axes, err = ops.Axes(op.Axes, len(shape)); err != nil {
			return nil, err
		}
	}
	if roi := ops.Floats(resizeOperand(in, op.roiAt).Const); roi != nil {
		if len(roi) != 2*len(axes) {
			return nil, fmt.Errorf("roi has %d values, want %d", len(roi), 2*len(axes))
		}
		for i, axis := range axes {
			all[axis].start, all[axis].end = roi[i], roi[len(axes)+i]
		}
	}
	scales, sizes := resizeOperand(in, op.scalesAt), resizeOperand(in, op.sizesAt)
	wanted, sized := sizes.Elements()
	switch {
	case op.Scales != nil:
		return all, resizeByScales(all, axes, op.Scales)
	case scales.Const != nil && sized, !scales.Present() && !sizes.Present():
		return nil, errors.New("needs either scales or sizes, and not both")
	case scales.Const != nil:
		return all, resizeByScales(all, axes, ops.Floats(scales.Const))
	case sized:
		return all, op.resizeToSizes(all, axes, wanted)
	}
	for _, axis := range axes {
		all[axis].out = graph.Unknown()
	}
	return all, nil
}

func resizeByScales(all []resizedAxis, axes []int, scales []float64) error {
	if len(scales) != len(axes) {
		return fmt.Errorf("scales has %d values, want %d", len(scales), len(axes))
	}
	for i, scale := range scales {
		a := &all[axes[i]]
		from, known := a.out.Int()
		if !(scale > 0 && scale*float64(max(from, 1)) <= 1<<43) {
			return fmt.Errorf("scale %v is out of range", scale)
		}
		if a.over = scale; scale == math.Trunc(scale) {
			a.out = a.out.Times(int(scale))
		} else if known {
			a.out = graph.Known(int(float32(float64(from) * scale))) // so that 10 times 0.7 is 7, as in ONNX Runtime
		} else {
			a.out = graph.Unknown()
		}
	}
	return nil
}

func (op *Resize) resizeToSizes(all []resizedAxis, axes []int, sizes []graph.Dim) error {
	if len(sizes) != len(axes) {
		return fmt.Errorf("sizes has %d values, want %d", len(sizes), len(axes))
	}
	allKnown := true
	var chosen resizedAxis // whose scale every axis takes, if the aspect ratio is kept
	for i, size := range sizes {
		a := &all[axes[i]]
		from, fromKnown := a.out.Int()
		to, toKnown := size.Int()
		if to < 0 || fromKnown && from == 0 && to > 0 {
			return fmt.Errorf("cannot resize axis %d from %s to %s", axes[i], a.out, size)
		}
		allKnown = allKnown && fromKnown && toKnown
		a.out, a.over, a.under = size, float64(to), float64(from)
		if smaller := a.over*chosen.under < chosen.over*a.under; from > 0 &&
			(chosen.under == 0 || smaller == (op.AspectPolicy == "not_larger")) {
			chosen = *a
		}
	}
	if op.AspectPolicy == "stretch" {
		return nil
	}
	for _, axis := range axes {
		if a := &all[axis]; !allKnown {
			a.out = graph.Unknown()
		} else if a.under > 0 {
			length := math.Round(a.under * chosen.over / chosen.under)
			a.out, a.over, a.under = graph.Known(int(length)), chosen.over, chosen.under
		}
	}
	return nil
}

// Infer implements graph.Op.
func (op *Resize) Infer(in []graph.Type) ([]graph.Type, error) {
	if op.Mode != "nearest" || op.crops() {
		if err := opkit.SameNumeric(in[0]); err != nil {
			return nil, err
		}
	}
	for _, at := range op.ValueInputs() {
		if t := resizeOperand(in, at); t.Present() && t.DType != tensor.Int64 && (at == op.sizesAt || !t.DType.IsFloat()) {
			return nil, fmt.Errorf("input %d cannot be of type %s", at, t.DType)
		}
	}
	axes, err := op.resolve(in)
	if err != nil {
		return nil, err
	}
	shape := make(graph.Shape, len(axes))
	for i, a := range axes {
		shape[i] = a.out
	}
	return ops.Types(graph.TensorOf(in[0].DType, shape))
}

// Eval implements Kernel.
func (op *Resize) Eval(_ *ops.Env, in, out []*tensor.Tensor) error {
	if out[0].Len() == 0 {
		return nil
	}
	tables, result := op.Sampling(ops.TypesOfTensors(in)), in[0]
	for _, table := range tables {
		if op.Mode == "nearest" {
			result = table.pick(result)
		} else {
			result = table.blend(result)
		}
	}
	if dtype := out[0].DType(); dtype != result.DType() && dtype.IsInteger() {
		saturateTo(dtype, ops.Must(tensor.Data[float64](result)))
	}
	ops.Must0(out[0].CopyFrom(result))
	for _, table := range tables {
		for i, outside := range table.Outside {
			if outside {
				ops.Must0(ops.Must(out[0].Slice(table.Axis, i, i+1)).Fill(op.Extrapolation))
			}
		}
	}
	return nil
}

// TableBytes implements ops.Tabulator. It may enlarge one axis before it shrinks another.
func (*Resize) TableBytes(in, out []graph.Type) (bytes float64) {
	between := float64(out[0].DType.Size())
	for axis, d := range out[0].Shape {
		longer := max(in[0].Shape[axis:axis+1].Span(), out[0].Shape[axis:axis+1].Span())
		if between *= longer; !d.Equal(in[0].Shape[axis]) {
			bytes += 4 * ops.TapBytes * longer
		}
	}
	return bytes + between
}

// Carries implements ops.Carrier.
func (*Resize) Carries(int) (count int, exactly bool) { return 1, false }

// KeepsRowsApart implements ops.RowKeeper. The batch axis must keep its size, in a mode that then leaves it as it is.
func (op *Resize) KeepsRowsApart(r *ops.Rows) bool {
	for i, of := range r.Of[1:] {
		if of.Role != ops.Shared && (of.Role != ops.Counted || i+1 != op.sizesAt) { // only the sizes may count rows
			return false
		}
	}
	return r.LinesUp(0) && r.Carries(0) && !op.crops() && op.Coordinates != "tf_half_pixel_for_nn" &&
		(op.AspectPolicy == "" || op.AspectPolicy == "stretch")
}
