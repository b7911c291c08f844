// Package conv slides windows over float32 images and volumes with channels last: convolution and pooling.
//
// A Layout says how a filter is packed, and does not depend on the image. A
// Kernel is made for one Shape, and serves one run at a time. Both see an image
// as a matrix with a row per pixel and a column per channel.
package conv

//go:generate go run -C ../../../tools ./asmgen window conv
//go:generate go run -C ../../../tools ./asmgen rolling conv
//go:generate go run -C ../../../tools ./asmgen wide conv
//go:generate go run -C ../../../tools ./asmgen winograd conv

import (
	"github.com/kiln/kiln/cpu/internal/gemm"
	"github.com/kiln/kiln/internal/host/pool"
)

// Axis is how windows lie along one spatial axis. Pad is the padding before
// the first pixel, and crops if negative; Out implies the padding after the last.
type Axis struct{ In, Out, Kernel, Stride, Dilation, Pad int }

// Flat is an axis that the data lacks.
var Flat = Axis{In: 1, Out: 1, Kernel: 1, Stride: 1, Dilation: 1}

// reach is the number of positions, padding included, that the windows cover.
func (a Axis) reach() int { return (a.Out-1)*a.Stride + (a.Kernel-1)*a.Dilation + 1 }

// taps returns the first tap of window out that lies in positions low to high-1, and how many do.
func (a Axis) taps(out, low, high int) (first, count int) {
	start, end := out*a.Stride-a.Pad, a.Kernel
	if start < low {
		first = gemm.CeilDiv(low-start, a.Dilation)
	}
	if start+(a.Kernel-1)*a.Dilation >= high {
		end = gemm.CeilDiv(max(high-start, 0), a.Dilation)
	}
	return first, max(end-first, 0)
}

// isIdentity reports whether each window is the pixel at its own position.
func (a Axis) isIdentity() bool { return a.Kernel == 1 && a.Stride == 1 && a.Pad == 0 && a.In == a.Out }

// Shape is a batch of volumes and the windows over them. Images may leave D zero.
type Shape struct {
	Batch   int
	D, H, W Axis
}

// solid returns the shape with a D, which is Flat wherever the slices are just more images.
func (s Shape) solid() Shape {
	switch {
	case s.D == Axis{}:
		s.D = Flat
	case s.D.isIdentity():
		s.Batch, s.D = s.Batch*s.D.In, Flat
	}
	return s
}

func (s Shape) axes() [3]Axis { return [3]Axis{s.D, s.H, s.W} }

func (s Shape) inPixels() int { return s.Batch * s.D.In * s.H.In * s.W.In }

func (s Shape) outPixels() int { return s.Batch * s.D.Out * s.H.Out * s.W.Out }

// lineTaps is the rows of taps that lie inside X for one line of Y.
type lineTaps struct {
	planes, rows int // both zero if there are none
	line, row    int // the first one's line in X, through the whole batch, and its row in the filter
}

func (s *Shape) lineTaps(line int) lineTaps {
	image, y := line/s.H.Out, line%s.H.Out
	front, planes := 0, 1
	if s.D != Flat {
		z := image % s.D.Out
		front, planes = s.D.taps(z, 0, s.D.In)
		image = image/s.D.Out*s.D.In + z*s.D.Stride - s.D.Pad + front*s.D.Dilation
	}
	top, rows := s.H.taps(y, 0, s.H.In)
	if planes == 0 || rows == 0 {
		return lineTaps{}
	}
	return lineTaps{planes, rows, image*s.H.In + y*s.H.Stride - s.H.Pad + top*s.H.Dilation, front*s.H.Kernel + top}
}

// planeSkip is the lines of X from past a plane's last row of taps to the first row of the next.
func (s *Shape) planeSkip(t lineTaps) int { return s.D.Dilation*s.H.In - t.rows*s.H.Dilation }

// Operands is the memory of one run.
type Operands struct {
	X, Y    []float32
	Filter  []float32 // as Layout.Pack wrote it
	Scratch []float32 // Kernel.Scratch values, best aligned to a cache line
	// Epilogue applies to convolutions. Its residual is laid out like Y.
	gemm.Epilogue
	Finisher gemm.Finisher // may be nil
	Stop     pool.Stop
}

func (o *Operands) finish(worker int, block gemm.Block) {
	if o.Finisher != nil {
		o.Finisher.Finish(worker, block)
	}
}

// Kernel is a convolution or a pooling, planned for one shape.
type Kernel interface {
	// Scratch is the number of values of working memory that Run needs.
	Scratch() int
	// Run computes Y, and allocates nothing.
	Run(Operands)
}

// leastMoved is the fewest values that are worth moving on another thread.
const leastMoved = 1 << 13
