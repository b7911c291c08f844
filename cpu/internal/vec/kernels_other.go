//go:build !amd64 && !arm64

package vec

import (
	"github.com/kiln/kiln/internal/host/isa"
	"github.com/kiln/kiln/tensor"
)

func assembly(isa.Level) *Kernels { return nil }

// Transpose does no rows or columns on this architecture, which leaves them all to the caller.
func Transpose(_ isa.Level, _, _ Operand, _, _ int) (rowsDone, colsDone int) { return 0, 0 }

// Chainer returns no function on this architecture.
func Chainer(isa.Level) (run func(*Chain), width int) { return nil, 0 }

func conversion(_ isa.Level, _, _ tensor.DType) func(dst, src *byte, vectors int) { return nil }

func typedAssembly(isa.Level, string) func(*span) { return nil }
