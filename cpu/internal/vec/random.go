package vec

import (
	"github.com/kiln/kiln/internal/host/isa"
	"github.com/kiln/kiln/internal/num/philox"
	"github.com/kiln/kiln/ops/sampling"
	"github.com/kiln/kiln/tensor"
)

// Drawer returns the kernel that gives a philox.Source's Uniform, or its Normal to within rounding.
// Its operands are uint64: the index, the key and the nonce.
func Drawer(level isa.Level, normal bool) Kernel {
	name, draw := "uniform", philox.Source.Uniform
	if normal {
		name, draw = "normal", philox.Source.Normal
	}
	return typedOrLoop(level, name, func(args *Args) {
		for row := range args.Rows {
			for dst, col := DstRow[float64](args, row), 0; col < len(dst); col++ {
				at := func(i int) uint64 { return Element[uint64](&args.In[i], row, col) }
				dst[col] = draw(philox.Source{Key: at(1), Nonce: at(2)}, at(0))
			}
		}
	}, tensor.Uint64, tensor.Uint64, tensor.Uint64)
}

// Weigher returns the kernel of sampling.PortableExp.
func Weigher(level isa.Level) Kernel {
	return typedOrLoop(level, "weight", Unary(sampling.PortableExp), tensor.Float64)
}

func typedOrLoop(level isa.Level, name string, loop Kernel, in ...tensor.DType) Kernel {
	if kernel := Typed(level, name, loop, tensor.Float64, in...); kernel != nil {
		return kernel
	}
	return loop
}
