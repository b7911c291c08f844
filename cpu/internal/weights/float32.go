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

// Pack implements Format. It chooses the smallest form that the target allows.
func (f Float32) Pack(constants []*tensor.Tensor, on Target) Weights {
	values := ops.Must(tensor.Data[float32](constants[f.Operand]))
	w := &panels{on: on, stack: f.Stack}
	w.data, w.choice = on.Compact(f.Stack.Count, gemm.NarrowForm(on.Level, values, f.Stack.Scale), func(i int) gemm.Source {
		source := f.Stack.Source(on.Level, values, i)
		source.Then = on.Flush
		return source
	})
	if w.stack.Form = w.choice.Form; w.data == nil {
		w.data = f.Stack.Pack(on.Level, values, on.Threads)
		on.Flush(w.data)
	}
	return w
}

// ChoiceOf returns the form that Float32 chose for some weights. For other formats it is zero.
func ChoiceOf(w Weights) gemm.Choice {
	if p, ok := w.(*panels); ok {
		return p.choice
	}
	return gemm.Choice{}
}

type panels struct {
	on     Target
	stack  gemm.Stack
	choice gemm.Choice
	data   []float32
}

func (w *panels) Size() int           { return 4 * len(w.data) }
func (w *panels) FusesEpilogue() bool { return true }

func (w *panels) Row(dst []float32, row int) {
	matrix := w.stack.Packed(w.on.Level, w.data, row/w.stack.N)
	for i := range dst {
		dst[i] = matrix.At(i, row%w.stack.N)
	}
}

func (w *panels) NewProduct() Product { return w.stack.Prepacked(w.on.Level, w.data, w.on.Threads) }
