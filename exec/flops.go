package exec

import (
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/compound"
	"github.com/kiln/kiln/ops/linalg"
	"github.com/kiln/kiln/ops/quant"
	"github.com/kiln/kiln/ops/spatial"
)

// Operations returns the floating-point operations of a product, a convolution, an attention or a
// recurrent layer, and 0 for anything else. It counts two for each multiply-add of the plain
// formula, whatever the kernel does.
func (e Event) Operations() float64 {
	if e.launch == nil {
		return 0
	}
	node, in := e.launch.step.node, e.launch.types
	out, err := ops.Infer(node, in)
	if err != nil || len(in) < 2 {
		return 0
	}
	size := func(shape graph.Shape) float64 {
		n, _ := shape.Size().Int()
		return float64(n)
	}
	a, b, result := in[0].Shape, in[1].Shape, size(out[0].Shape)
	switch op := compound.AsLowered(node).Base.(type) {
	case *linalg.MatMul:
		return 2 * result * size(a[len(a)-1:])
	case *linalg.Gemm:
		return 2 * size(a) * size(linalg.SwappedIf(op.TransB, b)[1:])
	case *spatial.Conv:
		return 2 * result * size(b[1:])
	case *quant.IntegerProduct:
		if op.Conv != nil {
			return 2 * result * size(b[1:])
		}
		return 2 * result * size(a[len(a)-1:])
	case *spatial.ConvTranspose:
		return 2 * size(a) * size(b[1:])
	case interface{ MultiplyAdds(in []graph.Type) float64 }:
		return 2 * op.MultiplyAdds(in)
	default:
		return 0
	}
}
