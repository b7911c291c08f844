// Package conv slides windows over float32 images in NHWC order: convolution and pooling.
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

// Flat is the height of one-dimensional data.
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

// Shape is a batch of images and the windows over them.
type Shape struct {
	Batch int
	H, W  Axis
}

func (s Shape) outPixels() int { return s.Batch * s.H.Out * s.W.Out }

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
