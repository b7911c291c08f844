package integer

import (
	"github.com/kiln/kiln/cpu/internal/conv"
	"github.com/kiln/kiln/cpu/internal/gemm"
	"github.com/kiln/kiln/internal/host/pool"
)

// Output is what the sums of a product become.
type Output int

// The outputs.
const (
	Integers Output = iota // int32
	Floats                 // float32(sum) * scale, then the float bias, then the residual
	Bytes                  // float32(sum) * scale, rounded to even and narrowed
)

func (o Output) size() int {
	if o == Bytes {
		return 1
	}
	return 4
}

// Operands is the memory of one run. X and Y have a row for each pixel and a column for each channel.
type Operands struct {
	X, Y    []byte
	XZero   int32
	XSigned bool
	Bias    []int32 // joins the sums; may be nil

	Output Output
	XScale float32   // the scale of a column is its product with one of Scales
	Scales []float32 // one, or one for each column
	Narrowing
	FloatBias, Residual []float32     // may be nil
	Finisher            gemm.Finisher // may be nil

	Scratch []byte // Plan.Scratch bytes, aligned to a cache line
	Stop    pool.Stop
}

// Plan is a product or a convolution for one shape. It serves one run at a time.
type Plan interface {
	// Scratch is the number of bytes of working memory that Run needs.
	Scratch() int
	// Run computes Y, and allocates nothing. The weights have been packed.
	Run(Operands)
}

// Plan returns the convolution of images with channels last. A matrix is a batch of single pixels.
func (w *Weights) Plan(shape conv.Shape, threads int) Plan {
	if w.IsDepthwise() {
		return newDepthwise(w, shape, threads)
	}
	if w.IsWinograd() {
		return newWinograd(w, shape, threads)
	}
	return newProduct(w, shape, threads)
}

const cacheLine = 64

// result turns sums into the output. Its columns' terms are at the start of the scratch memory.
type result struct {
	Operands
	weights *Weights
	offsets []int32
	scales  []float32
}

func (r *result) scratch() int { return roundUp(8*r.weights.cols(), cacheLine) }

// begin works out what each column needs, for a kernel that sees the input as signed or not.
func (r *result) begin(o Operands, signed bool) {
	w, cols := r.weights, r.weights.cols()
	r.Operands, r.offsets, r.scales = o, as[int32](&o.Scratch[0], cols), as[float32](&o.Scratch[4*cols], cols)
	zero := flipped(o.XZero, o.XSigned, signed)
	for col, total := range w.totals {
		r.offsets[col] = -zero*total - w.pairs[col]
	}
	for col, bias := range o.Bias {
		r.offsets[col] += bias
	}
	if o.Output != Integers {
		for col := range r.scales {
			r.scales[col] = o.XScale * o.Scales[min(col, len(o.Scales)-1)]
		}
	}
}

// end lets go of the run's memory.
func (r *result) end() { *r = result{weights: r.weights} }

// store finishes a block from its sums, whose rows are stride values apart.
func (r *result) store(f *finishArgs, b gemm.Block, sums []int32, stride int, terms *rowTerms) {
	w, size := r.weights, r.Output.size()
	kernels, whole := w.kernels.lanesFor(b.Cols)
	f.terms, f.rows, f.dstStride, f.sumsStride = terms, b.Rows, size*w.cols(), 4*stride
	f.low, f.high, f.zero = r.bounds()
	run := func(finish func(*finishArgs), first, cols int) {
		col := b.Col + first
		at := b.Row*w.cols() + col
		f.dst, f.sums, f.cols, f.offsets, f.scales = &r.Y[size*at], &sums[first], cols, &r.offsets[col], &r.scales[col]
		if f.bias, f.residual = entry(r.FloatBias, col), entry(r.Residual, at); w.hasZeros {
			f.zeros = &w.zeros[col]
		}
		finish(f)
	}
	switch finish := kernels.finish[r.Output]; {
	case w.kernels == &portable: // which spoils the sums, so cannot overlap
		run(finish, 0, b.Cols)
	case whole < b.Cols:
		run(finish, b.Cols-group, group)
		fallthrough
	default:
		run(finish, 0, whole)
	}
	*f = finishArgs{}
}
