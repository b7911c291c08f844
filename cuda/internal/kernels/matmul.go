package kernels

import (
	"slices"

	"github.com/kiln/kiln/internal/device"
	"github.com/kiln/kiln/internal/graph"
	"github.com/kiln/kiln/internal/ops"
	"github.com/kiln/kiln/internal/region"
	"github.com/kiln/kiln/tensor"
)

func init() {
	registerLowered(func(s *session, n *graph.Node, _ *ops.MatMul) error { return checkProduct(s, n) }, compileMatMul)
	registerLowered(func(s *session, n *graph.Node, _ *ops.Gemm) error { return checkProduct(s, n) }, compileGemm)
}

func checkProduct(s *session, n *graph.Node) error {
	if n.Inputs[0].Type.DType == tensor.BFloat16 && s.card.Capability < 80 {
		return device.Refuse("bfloat16 products need compute capability 8.0")
	}
	return needFloats(n.Inputs[0])
}

// product is a MatMul or a Gemm of known shapes: out = finish(alpha·a·b, operands...).
type product struct {
	ops.MatMulGeometry
	a, b, out      *device.Buffer
	transA, transB bool
	alpha          float64
	finish         *region.Program // nil for none
	operands       []*device.Buffer
}

func compileMatMul(s *session, n *graph.Node, op *ops.MatMul) (*device.Kernel, error) {
	lowered := ops.AsLowered(n)
	return s.productKernel(n, lowered.Epilogue, func(args *device.Args) product {
		return product{
			MatMulGeometry: op.Geometry(args.In[0].Shape, args.In[1].Shape),
			alpha:          1, operands: args.In[lowered.BaseInputs:],
		}
	})
}

func compileGemm(s *session, n *graph.Node, op *ops.Gemm) (*device.Kernel, error) {
	lowered := ops.AsLowered(n)
	finish, firstOperand := lowered.Epilogue, lowered.BaseInputs
	if n.Inputs[2] != nil && op.Beta != 0 {
		finish, firstOperand = addBeforeEpilogue(n.Inputs[0].Type.DType, op.Beta, finish), 2
	}
	return s.productKernel(n, finish, func(args *device.Args) product {
		p := product{transA: op.TransA, transB: op.TransB, alpha: op.Alpha, operands: args.In[firstOperand:]}
		p.M, p.N, p.K = op.Sizes(args.In[0].Shape, args.In[1].Shape)
		return p
	})
}

// addBeforeEpilogue returns the program that adds factor times its input 1 to its input 0, and then
// applies an epilogue, which may be nil, with the inputs after those.
func addBeforeEpilogue(dtype tensor.DType, factor float64, epilogue *region.Program) *region.Program {
	var b region.Builder
	result, addend := b.Widen(b.Input(dtype)), b.Widen(b.Input(dtype))
	if factor != 1 {
		addend = b.Apply(region.Mul, addend, b.Number(addend, factor))
	}
	results := []region.Ref{b.Cast(b.Apply(region.Add, result, addend), dtype)}
	if epilogue != nil {
		for _, operand := range epilogue.Inputs[1:] {
			results = append(results, b.Input(operand))
		}
		results = b.Inline(epilogue, results...)
	}
	return ops.Must(b.Finish(results...))
}

func (s *session) productKernel(_ *graph.Node, finish *region.Program, describe func(*device.Args) product) (*device.Kernel, error) {
	return &device.Kernel{Name: "matmul", Bind: func(args *device.Args) (device.Launch, error) {
		p := describe(args)
		p.a, p.b, p.out, p.finish = args.In[0], args.In[1], args.Out[0], finish
		p.foldBatch()
		return s.blasProduct(args, &p)
	}}, nil
}

// foldBatch makes one tall product of a batch that shares its right operand.
func (p *product) foldBatch() {
	if !slices.ContainsFunc(p.BStrides, func(stride int) bool { return stride != 0 }) {
		p.M *= ops.Product(p.Batch)
		p.Batch, p.AStrides, p.BStrides = nil, nil, nil
	}
}
