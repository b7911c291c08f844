package passes

import (
	"math"
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/norm"
	"github.com/kiln/kiln/ops/spatial"
	"github.com/kiln/kiln/passes/internal/query"
	"github.com/kiln/kiln/passes/rewrite"
	"github.com/kiln/kiln/tensor"
)

// BatchNorm is the pass that folds batch norm into convolution, or else spells it out.
var BatchNorm = rewrite.Pass{
	Name:    "batch-norm",
	Summary: "folds batch norm, and scales and shifts by channel, into convolution; other batch norm becomes Mul and Add",
	Run:     func(e *rewrite.Editor) error { return foldAffines(e, true) },
}

var batchNormIntoWeights = rewrite.Pass{
	Name:    BatchNorm.Name,
	Summary: "folds batch norm, and scales and shifts by channel, into convolution",
	Run:     func(e *rewrite.Editor) error { return foldAffines(e, false) },
}

func foldAffines(e *rewrite.Editor, spellOutRest bool) error {
	for n := range e.Nodes() {
		switch n.Kind() {
		case "BatchNormalization":
			if a, ok := batchNormAffine(e, n); ok && !foldIntoConv(e, n, a) && spellOutRest {
				spellOut(e, n, a)
			}
		case "Mul", "Add":
			if a, ok := constantAffine(n); ok {
				foldIntoConv(e, n, a)
			}
		}
	}
	return nil
}

// affine is (x-mean)*scale+shift, with one entry for each channel.
type affine struct {
	x                  *graph.Value
	mean, scale, shift []float64
}

func batchNormAffine(e *rewrite.Editor, n *graph.Node) (affine, bool) {
	op, reason := n.Op.(*norm.BatchNorm), ""
	switch x := n.Inputs[0].Type; {
	case op.Training || n.Outputs[0] == nil || slices.ContainsFunc(n.Outputs[1:], func(v *graph.Value) bool { return v != nil }):
		reason = "it is in training mode"
	case !x.Ranked || x.Rank() < 2:
		reason = "the channel axis is not known"
	case slices.ContainsFunc(n.Inputs[1:], func(v *graph.Value) bool {
		return v.Const() == nil || !query.HasRank(v, 1) || !query.SameShape(v.Type, n.Inputs[1].Type)
	}):
		reason = "its parameters are not constants, one for each channel"
	}
	if reason != "" {
		e.Refuse("scale-and-shift", n, "%s", reason)
		return affine{}, false
	}
	a := affine{
		x: n.Inputs[0], scale: ops.Floats(n.Inputs[1].Const()),
		shift: ops.Floats(n.Inputs[2].Const()), mean: ops.Floats(n.Inputs[3].Const()),
	}
	for c, variance := range ops.Floats(n.Inputs[4].Const()) {
		a.scale[c] /= math.Sqrt(variance + op.Epsilon)
	}
	return a, true
}

// constantAffine reads a Mul or an Add of a convolution's result and a constant that varies along
// the channels alone.
func constantAffine(n *graph.Node) (affine, bool) {
	at := slices.IndexFunc(n.Inputs, isConvResult)
	if at < 0 {
		return affine{}, false
	}
	x := n.Inputs[at]
	c := query.OtherOperand(n, x).Const()
	channels, known := x.Type.Shape[1].Int()
	const maxChannels = 1 << 20 // an input may declare any number
	if c == nil || !known || channels > maxChannels || c.Rank() > x.Type.Rank() {
		return affine{}, false
	}
	values := ops.Floats(c)
	if axis := c.Rank() - x.Type.Rank() + 1; c.Len() == 1 {
		values = slices.Repeat(values, channels)
	} else if axis < 0 || c.Dim(axis) != channels || c.Len() != channels {
		return affine{}, false
	}
	zeros := make([]float64, channels)
	if n.Kind() == "Mul" {
		return affine{x, zeros, values, zeros}, true
	}
	return affine{x, zeros, slices.Repeat([]float64{1}, channels), values}, true
}

func isConvResult(v *graph.Value) bool {
	return query.IsRanked(v) && (query.Producer(v, "Conv") != nil || query.Producer(v, "ConvTranspose") != nil)
}

func foldIntoConv(e *rewrite.Editor, n *graph.Node, a affine) bool {
	const rule = "into-convolution"
	if !isConvResult(a.x) {
		return false
	}
	conv := a.x.Producer
	filters, bias, dtype := conv.Inputs[1], conv.Inputs[2], a.x.Type.DType
	reason := ""
	switch {
	case rewrite.SoleReader(a.x) != n:
		reason = "the convolution's result is also read elsewhere"
	case filters.Const() == nil || bias != nil && bias.Const() == nil:
		reason = "the convolution's weights are not constant"
	case dtype.Bits() < 32:
		reason = "16-bit weights would be rounded again"
	case slices.ContainsFunc(slices.Concat(a.mean, a.scale, a.shift), func(v float64) bool { return !(math.Abs(v) < 1e18) }):
		reason = "a scale or a shift is huge, or not a number"
	}
	if reason != "" {
		e.Refuse(rule, n, "%s", reason)
		return false
	}
	shifts := make([]float64, len(a.scale))
	copy(shifts, ops.Floats(bias.Const()))
	for c := range shifts {
		shifts[c] = (shifts[c]-a.mean[c])*a.scale[c] + a.shift[c]
	}
	p := e.Patch(rule, conv, n)
	if slices.ContainsFunc(a.scale, func(s float64) bool { return s != 1 }) {
		filters = p.Const(scaledFilters(conv, a.scale))
	}
	return p.Replace(n.Outputs[0], p.Copy(conv, conv.Inputs[0], filters, p.Const(ops.Make(dtype, shifts, len(shifts))))[0]).Apply()
}

// scaledFilters returns a copy of the filters, scaled by output channel.
func scaledFilters(conv *graph.Node, scale []float64) *tensor.Tensor {
	filters := conv.Inputs[1].Const()
	run, channel := ops.Product(filters.Shape()[1:]), func(i int) int { return i }
	if op, ok := conv.Op.(*spatial.ConvTranspose); ok {
		perGroup, depth := filters.Dim(1), filters.Dim(0)/op.Group
		run, channel = ops.Product(filters.Shape()[2:]), func(i int) int { return i/perGroup/depth*perGroup + i%perGroup }
	}
	factor := func(i int) float64 { return scale[channel(i)] }
	return ops.Must(tensor.Derived(filters.DType(), filters.Shape(), func(w *tensor.Tensor) {
		if ops.Must0(w.CopyFrom(filters)); w.DType() == tensor.Float32 {
			scaleRuns(ops.Must(tensor.Data[float32](w)), run, factor)
		} else {
			scaleRuns(ops.Must(tensor.Data[float64](w)), run, factor)
		}
	}, filters))
}

func scaleRuns[T float32 | float64](values []T, run int, factor func(int) float64) {
	for i := 0; i*run < len(values); i++ {
		part, by := values[i*run:][:run], factor(i)
		for j, v := range part {
			part[j] = T(float64(v) * by)
		}
	}
}

// maxCentre is the largest scaled mean that joins the shift. A larger one would cancel digits.
const maxCentre = 16

// spellOut replaces a batch norm by elementwise nodes, which fuse with their neighbours.
func spellOut(e *rewrite.Editor, n *graph.Node, a affine) {
	p, y := e.Patch("scale-and-shift", n), a.x
	stored, dtype := y.Type.DType, y.Type.DType
	if dtype.Bits() < 32 {
		dtype = tensor.Float32
		y = p.Op("Cast", graph.Attrs{"to": int64(dtype)}, y)
	}
	shape := append([]int{len(a.scale)}, slices.Repeat([]int{1}, a.x.Type.Rank()-2)...)
	apply := func(opType string, values []float64) {
		y = p.Op(opType, nil, y, p.Const(ops.Make(dtype, values, shape...)))
	}
	shift, centred := slices.Clone(a.shift), true
	for c, mean := range a.mean {
		shift[c] -= mean * a.scale[c]
		centred = centred && math.Abs(mean*a.scale[c]) <= maxCentre
	}
	if !centred {
		apply("Sub", a.mean)
		shift = a.shift
	}
	apply("Mul", a.scale)
	apply("Add", shift)
	if dtype != stored {
		y = p.Op("Cast", graph.Attrs{"to": int64(stored)}, y)
	}
	p.Replace(n.Outputs[0], y).Apply()
}
