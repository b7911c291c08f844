// Package vec applies one function to a rectangle of elements, in assembly where the
// level has it. No kernel reads or writes outside its operands.
package vec

import (
	"unsafe"

	"github.com/kiln/kiln/internal/host/isa"
)

//go:generate go run -C ../../../tools ./asmgen vector vec
//go:generate go run -C ../../../tools ./asmgen squares vec

// Operand places the elements of a rectangle. The assembly relies on this layout.
type Operand struct {
	Ptr  unsafe.Pointer
	Row  int // bytes from one row to the next; 0 repeats a row
	Step int // bytes from one column to the next: the element's size, or 0 to repeat a column
}

// Matrix returns the operand whose rows start stride elements apart in data. A stride of 0 repeats a row.
func Matrix(data []float32, stride int) Operand {
	return Operand{unsafe.Pointer(unsafe.SliceData(data)), 4 * stride, 4}
}

// Line returns the operand whose every row is data.
func Line[T any](data []T) Operand {
	return Operand{Ptr: unsafe.Pointer(unsafe.SliceData(data)), Step: int(unsafe.Sizeof(*new(T)))}
}

// Column returns the operand with one value of data for each row.
func Column(data []float32) Operand { return Operand{unsafe.Pointer(unsafe.SliceData(data)), 4, 0} }

// Scalar returns the operand that is the same everywhere.
func Scalar[T any](x *T) Operand { return Operand{Ptr: unsafe.Pointer(x)} }

// Args is one call of a kernel, which trusts it. Rows are done in order, and Dst may be an operand.
// A kernel is called through a pointer, so keep Args on the heap to avoid an allocation.
type Args struct {
	Dst        Operand // its Step is taken to be the element's size
	In         [4]Operand
	Rows, Cols int
	Totals     *float32 // one for each row, for the functions that give one
	Ahead      int      // if not 0, amd64 prefetches this many bytes past the operands
	staging    staging
}

// Streaming is the Ahead that suits tensors which are read and written in order.
const Streaming = 2 << 10

// AheadFor returns the Ahead for a pass over some bytes. A few are likely to be in a near cache already.
func AheadFor(bytes int) int {
	const nearCache = 512 << 10
	if bytes < nearCache {
		return 0
	}
	return Streaming
}

// Kernel applies a function. It changes no exported field of its Args.
type Kernel func(*Args)

// Func is a function of the operands a, b, c and d.
type Func uint8

// The functions. Those up to Softplus are as package region defines them.
const (
	Copy Func = iota
	Add
	Sub
	Mul
	Div
	Min
	Max
	Neg
	Abs
	Round
	Floor
	Ceil
	Sqrt
	Exp
	Expm1
	Log
	Tanh
	Erf
	Sigmoid
	Softplus

	GELU          // a (1 + erf(a/√2)) / 2
	SiLU          // a sigmoid(a)
	HardSwish     // a min(max(a/6 + 1/2, 0), 1)
	CubicGate     // a sigmoid(b a + c a³), of which GELU's tanh form is a case
	MulAdd        // a b + c, rounded twice
	AddMul        // (a + b) c
	SubMul        // (a - b) c
	Clamp         // min(max(a, b), c), where neither b nor c is NaN
	Lerp          // a b + c d
	IfEqual       // c if a = b, else d
	IfLess        // c if a < b, else d
	IfLessOrEqual // c if a <= b, else d

	RowSum     // totals a, and writes no Dst; so do the next five
	RowMax     // the greatest a; NaN wins
	RowBound   // RowMax, but any of the row's values if it has a NaN
	RowMin     // the least a; NaN wins
	RowPeak    // the greatest |a|, or 0; NaN wins
	RowSquares // totals (a - b)²
	SubSum     // writes a - b and totals it
	ExpSum     // writes exp(a - b) and totals it, where a <= b

	// FuncCount is the number of functions.
	FuncCount
)

// Kernels holds the kernel of each function.
type Kernels [FuncCount]Kernel

// At returns the kernels of a level.
func At(level isa.Level) *Kernels {
	if kernels := assembly(level); kernels != nil {
		return kernels
	}
	return &portable
}

// Runner calls kernels for one goroutine at a time. It belongs on the heap, like Args.
type Runner struct {
	kernels *Kernels
	args    Args
	_       [64]byte // keeps workers' runners off each other's cache lines
}

// NewRunners returns a Runner for each worker.
func NewRunners(level isa.Level, workers int) []Runner {
	runners := make([]Runner, workers)
	for i := range runners {
		runners[i].kernels = At(level)
	}
	return runners
}

// Forget drops the last call's operands, which a cached launch would otherwise keep from the collector.
func (r *Runner) Forget() { r.args = Args{Ahead: r.args.Ahead} }

// LookAhead sets the Ahead of the calls that follow.
func (r *Runner) LookAhead(bytes int) { r.args.Ahead = bytes }

// Size sets the rectangle of the calls that follow.
func (r *Runner) Size(rows, cols int) *Runner {
	r.args.Rows, r.args.Cols = rows, cols
	return r
}

// Map writes f of the operands to dst.
func (r *Runner) Map(f Func, dst Operand, in ...Operand) { r.Apply(r.kernels[f], dst, in...) }

// Apply is Map for any kernel.
func (r *Runner) Apply(kernel Kernel, dst Operand, in ...Operand) {
	r.args.Dst = dst
	for i := range in { // by fields, since a wider load would wait for the caller's stores, and so for all before them
		to := &r.args.In[i]
		to.Ptr, to.Row, to.Step = in[i].Ptr, in[i].Row, in[i].Step
	}
	kernel(&r.args)
}

// Fold is Map for a function that also gives a total for each row.
func (r *Runner) Fold(f Func, totals []float32, dst Operand, in ...Operand) {
	r.args.Totals = unsafe.SliceData(totals[:r.args.Rows])
	r.Map(f, dst, in...)
}
