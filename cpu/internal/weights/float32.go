package weights

import (
	"github.com/kiln/kiln/cpu/internal/gemm"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

// Float32 is the format of dense float32 matrices in one operand.
type Float32 struct {
	Operand int
	Stack   gemm.Stack
}

// Operands implements Format.
func (f Float32) Operands() []int { return []int{f.Operand} }

// Pack implements Format.
func (f Float32) Pack(constants []*tensor.Tensor, on Target) Weights {
	data := f.Stack.Pack(on.Level, ops.Must(tensor.Data[float32](constants[f.Operand])), on.Threads)
	on.Flush(data)
	return &panels{on: on, stack: f.Stack, data: data}
}

type panels struct {
	on    Target
	stack gemm.Stack
	data  []float32
}

func (w *panels) Size() int           { return 4 * len(w.data) }
func (w *panels) FusesEpilogue() bool { return true }

func (w *panels) Row(dst []float32, row int) {
	k, n := w.stack.K, w.stack.N
	matrix := gemm.NewPacked(w.on.Level, w.data[row/n*gemm.PackedSize(w.on.Level, k, n):], k, n)
	for i := range dst {
		dst[i] = matrix.At(i, row%n)
	}
}

func (w *panels) NewProduct() Product { return w.stack.Prepacked(w.on.Level, w.data, w.on.Threads) }
