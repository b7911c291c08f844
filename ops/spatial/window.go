package spatial

import (
	"fmt"
	"math"
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/opkit"
)

// AutoPad says how padding follows from the input's size.
type AutoPad uint8

// The ways to pad. ONNX's VALID is ExplicitPads with no pads.
const (
	ExplicitPads AutoPad = iota
	SameUpper            // an odd pixel of padding goes at the end
	SameLower            // an odd pixel of padding goes at the beginning
)

// Window holds the attributes that convolutions and pools share. An empty list means the default.
type Window struct {
	Kernel    []int // a convolution may leave it to its filter
	Strides   []int
	Dilations []int
	Pads      []int // every axis's beginning, then every axis's end; empty unless ExplicitPads
	AutoPad   AutoPad
	CeilMode  bool // only ever set with ExplicitPads

	redundantPads []int // which some exporters write beside auto_pad
}

// WindowAxis is how windows lie along one spatial axis of known size. Tap k of window w is the
// pixel w*Stride + k*Dilation - PadBegin.
//
// In a convolution or a pool the windows are the Out positions and the pixels the In ones. With
// ceil_mode the last window may reach past PadEnd, and that part never counts as padding.
// In a transposed convolution the windows are the In positions and the pixels the Out ones; there
// PadEnd has output_padding taken off, and is negative where the output outruns the last window.
type WindowAxis struct {
	In, Out                  int
	Kernel, Stride, Dilation int
	PadBegin, PadEnd         int
}

// Geometry has a WindowAxis for each spatial axis.
type Geometry []WindowAxis

// BuildWindow reads kernel_shape, strides, dilations, pads and auto_pad, and ceil_mode for a pool.
func BuildWindow(a *ops.Attrs, pool bool) Window {
	w := Window{
		Kernel: opkit.BoundedInts(a, "kernel_shape", 1), Strides: opkit.BoundedInts(a, "strides", 1),
		Dilations: opkit.BoundedInts(a, "dilations", 1), Pads: opkit.BoundedInts(a, "pads", 0),
	}
	taps := 1.0
	for _, size := range w.Kernel {
		taps *= float64(size)
	}
	if taps > math.MaxInt32 {
		a.Failf("kernel_shape %v has too many taps", w.Kernel)
	}
	ceil := pool && a.Bool("ceil_mode", false)
	mode := a.Choice("auto_pad", "NOTSET", "", "VALID", "SAME_UPPER", "SAME_LOWER")
	switch mode {
	case "NOTSET", "":
		w.CeilMode = ceil
		return w
	case "SAME_UPPER":
		w.AutoPad = SameUpper
	case "SAME_LOWER":
		w.AutoPad = SameLower
	}
	if slices.ContainsFunc(w.Pads, func(pad int) bool { return pad != 0 }) {
		if w.redundantPads = w.Pads; mode == "VALID" {
			a.Failf("pads %v contradict auto_pad VALID", w.Pads)
		}
	}
	w.Pads = nil
	return w
}

func checkEntries(name string, list []int, want int) error {
	if len(list) != 0 && len(list) != want {
		return fmt.Errorf("%s has %d values, want %d", name, len(list), want)
	}
	return nil
}

// Check fails unless the attributes suit this many spatial axes.
func (w *Window) Check(axes int) error {
	for _, err := range []error{
		checkEntries("kernel_shape", w.Kernel, axes), checkEntries("strides", w.Strides, axes),
		checkEntries("dilations", w.Dilations, axes), checkEntries("pads", w.Pads, 2*axes), checkEntries("pads", w.redundantPads, 2*axes),
	} {
		if err != nil {
			return err
		}
	}
	return nil
}

// axis returns what the attributes alone say of spatial axis i.
func (w *Window) axis(i, kernel int) WindowAxis {
	return WindowAxis{
		Kernel: kernel, Stride: opkit.EntryOr(w.Strides, i, 1), Dilation: opkit.EntryOr(w.Dilations, i, 1),
		PadBegin: opkit.EntryOr(w.Pads, i, 0), PadEnd: opkit.EntryOr(w.Pads, len(w.Pads)/2+i, 0),
	}
}

// Extent is the distance that a window spans, from its first tap to its last.
func (a WindowAxis) Extent() int { return (a.Kernel-1)*a.Dilation + 1 }

// slack is the number for which an axis has (size + slack) / stride windows.
func (w *Window) slack(a WindowAxis) int {
	if w.AutoPad != ExplicitPads {
		return a.Stride - 1
	}
	slack := a.PadBegin + a.PadEnd - a.Extent() + a.Stride
	if w.CeilMode {
		return min(slack, a.PadBegin) + a.Stride - 1 // no window starts in the end padding
	}
	return slack
}

// splitPadding returns the part of the total that goes at the beginning.
func (w *Window) splitPadding(total int) int {
	if total = max(total, 0); w.AutoPad == SameUpper {
		return total / 2
	}
	return total - total/2
}

// checkRedundantPads demands that auto_pad implies them for some size of axis i.
func (w *Window) checkRedundantPads(i int, a WindowAxis) error {
	if w.redundantPads == nil {
		return nil
	}
	begin := w.redundantPads[i]
	total := begin + w.redundantPads[len(w.redundantPads)/2+i]
	if total < a.Extent()-a.Stride || total >= a.Extent() || begin != w.splitPadding(total) {
		return fmt.Errorf("pads %v contradict auto_pad", w.redundantPads)
	}
	return nil
}

// OutputShape returns the number of windows along each spatial axis.
func (w *Window) OutputShape(image, kernel graph.Shape) (graph.Shape, error) {
	if err := w.Check(len(image)); err != nil {
		return nil, err
	}
	shape := make(graph.Shape, len(image))
	for i, size := range image {
		taps, known := kernel[i].Int()
		if !known {
			shape[i] = graph.Unknown()
			continue
		}
		a := w.axis(i, taps)
		if taps > math.MaxInt32 { // times the dilation, it could overflow
			return nil, fmt.Errorf("a window of %d has too many taps", taps)
		}
		if err := w.checkRedundantPads(i, a); err != nil {
			return nil, err
		}
		reach := size.Plus(w.slack(a))
		if ops.IsNegative(reach) {
			return nil, fmt.Errorf("a window of %d does not fit axis %d, of size %s with %d of padding",
				a.Extent(), i+2, size, a.PadBegin+a.PadEnd)
		}
		shape[i] = reach.Div(graph.Known(a.Stride))
	}
	return shape, nil
}

// Slide resolves the windows over spatial dimensions that OutputShape accepted.
func (w *Window) Slide(image, kernel []int) Geometry {
	g := make(Geometry, len(image))
	for i, size := range image {
		a := w.axis(i, kernel[i])
		a.In, a.Out = size, (size+w.slack(a))/a.Stride
		if w.AutoPad != ExplicitPads {
			total := max((a.Out-1)*a.Stride+a.Extent()-size, 0)
			a.PadBegin = w.splitPadding(total)
			a.PadEnd = total - a.PadBegin
		}
		g[i] = a
	}
	return g
}

// Sizes returns the number of input positions, output positions and taps, over all axes.
func (g Geometry) Sizes() (in, out, taps int) {
	in, out, taps = 1, 1, 1
	for _, a := range g {
		in, out, taps = in*a.In, out*a.Out, taps*a.Kernel
	}
	return in, out, taps
}

// TapRun says that one tap of Count consecutive windows falls on pixels Step apart.
// Positions are row-major over the spatial axes.
type TapRun struct{ Tap, Window, Pixel, Count, Step int }

// Runs lists every tap that falls inside the image, in the order of the taps.
func (g Geometry) Runs(env *ops.Env) []TapRun {
	const runBytes = 80 // with the room that appending leaves
	lines := 1
	for _, a := range g[:len(g)-1] {
		lines *= min(a.In, a.Out)
	}
	var runs []TapRun
	kernel := make([]int, len(g))
	for i, a := range g {
		kernel[i] = a.Kernel
	}
	env.Need(runBytes, append(kernel, max(lines, 1))...)
	for tap, at := range ops.Positions(kernel) {
		runs = g.appendRuns(runs, at, TapRun{Tap: tap})
	}
	return runs
}

// appendRuns extends a run's position, which covers the axes before g, over the rest.
func (g Geometry) appendRuns(runs []TapRun, tap []int, outer TapRun) []TapRun {
	a := g[0]
	shift := tap[0]*a.Dilation - a.PadBegin
	first := max(a.Stride-1-shift, 0) / a.Stride
	end := min(max(a.In-shift+a.Stride-1, 0)/a.Stride, a.Out)
	for w := first; w < end; w++ {
		run := TapRun{outer.Tap, outer.Window*a.Out + w, outer.Pixel*a.In + w*a.Stride + shift, end - first, a.Stride}
		if len(g) == 1 {
			return appendRun(runs, run)
		}
		runs = g[1:].appendRuns(runs, tap[1:], run)
	}
	return runs
}

// appendRun joins a run to the one before if it carries on from it.
func appendRun(runs []TapRun, run TapRun) []TapRun {
	if len(runs) > 0 {
		last := &runs[len(runs)-1]
		if last.Tap == run.Tap && last.Window+last.Count == run.Window && last.Pixel+last.Count*last.Step == run.Pixel {
			last.Count += run.Count
			return runs
		}
	}
	return append(runs, run)
}
