package device

import (
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/region"
	"github.com/kiln/kiln/tensor"
)

// FoldBias returns all that follows a product as one program, or nil if nothing does. It adds alpha
// times its input 0 and beta times its input 1, which it lacks if beta is 0. It then applies an
// epilogue, which may be nil, with the inputs after those.
func FoldBias(dtype tensor.DType, alpha, beta float64, epilogue *region.Program) *region.Program {
	if alpha == 1 && beta == 0 {
		return epilogue
	}
	var b region.Builder
	term := func(factor float64) region.Ref {
		x := b.Widen(b.Input(dtype))
		if factor == 1 {
			return x
		}
		return b.Apply(region.Mul, x, b.Number(x, factor))
	}
	sum := term(alpha)
	if beta != 0 {
		sum = b.Apply(region.Add, sum, term(beta))
	}
	results := []region.Ref{b.Cast(sum, dtype)}
	if epilogue != nil {
		for _, operand := range epilogue.Inputs[1:] {
			results = append(results, b.Input(operand))
		}
		results = b.Inline(epilogue, results...)
	}
	return ops.Must(b.Finish(results...))
}
