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
	return s.productKernel(n, false, lowered.Epilogue, func(a, b []int, in []*device.Buffer) product {
		return product{MatMulGeometry: op.Geometry(a, b), alpha: 1, operands: in[lowered.BaseInputs:]}
	})
}

func compileGemm(s *session, n *graph.Node, op *ops.Gemm) (*device.Kernel, error) {
	lowered := ops.AsLowered(n)
	finish, firstOperand := lowered.Epilogue, lowered.BaseInputs
	if n.Inputs[2] != nil && op.Beta != 0 {
		finish, firstOperand = addBeforeEpilogue(n.Inputs[0].Type.DType, op.Beta, finish), 2
	}
	return s.productKernel(n, op.TransB, finish, func(a, b []int, in []*device.Buffer) product {
		p := product{transA: op.TransA, alpha: op.Alpha, operands: in[firstOperand:]}
		p.M, p.N, p.K = op.Sizes(a, b)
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

// productKernel packs a constant matrix on the right as [N][K], which suits both kernels.
func (s *session) productKernel(n *graph.Node, transB bool, finish *region.Program, describe func(a, b []int, in []*device.Buffer) product) (*device.Kernel, error) {
	kernel := &device.Kernel{Name: "matmul"}
	var packed *device.Buffer
	if weights := n.Inputs[1].Const(); weights != nil && weights.Rank() == 2 && weights.Len() > 0 {
		var err error
		if packed, err = s.packFilter(weights, s.matrixLayout(weights, transB)); err != nil {
			return nil, err
		}
		kernel.Name, kernel.Absorbed = "matmul-packed", []int{1}
	}
	kernel.Bind = func(args *device.Args) (device.Launch, error) {
		bShape, _ := args.Types[1].Shape.Ints()
		p := describe(args.In[0].Shape, bShape, args.In)
		p.a, p.b, p.transB, p.out, p.finish = args.In[0], args.In[1], transB, args.Out[0], finish
		p.foldBatch()
		if packed != nil {
			p.b, p.transB = packed, true
			if t, ok := s.ownTiling(&p); ok {
				return s.implicitProduct(args, p.asConvolution(), t), nil
			}
		}
		return s.blasProduct(args, &p)
	}
	return kernel, nil
}

func (s *session) matrixLayout(weights *tensor.Tensor, transposed bool) filterLayout {
	k, n := weights.Dim(0), weights.Dim(1)
	strides := []int{1, 0, n}
	if transposed {
		k, n, strides = n, k, []int{n, 0, 1}
	}
	return filterLayout{shape: []int{n, 1, k}, strides: strides, run: k, tf32: weights.DType() == tensor.Float32 && s.useTF32()}
}

// ownTiling reports whether igemm.cu can run a product by packed weights, and should beat cuBLASLt.
func (s *session) ownTiling(p *product) (tiling, bool) {
	dtype := p.a.DType
	if p.transA || p.alpha != 1 || p.K != wholeVectors(p.K, dtype) || !s.usesTensorCores(dtype) {
		return tiling{}, false
	}
	size := p.asConvolution().size()
	t := s.bestTiling(size)
	_, _, fused := p.sums()
	return t, s.tilingWork(size, t).nanoseconds() < s.blasWork(size, fused).nanoseconds()
}

func (p *product) asConvolution() *convolution {
	c := matrixConvolution(p.a, p.M, p.K)
	c.filters, c.w, c.packed, c.out, c.finish, c.operands = p.N, p.b, true, p.out, p.finish, p.operands
	return c
}

// foldBatch makes one tall product of a batch that shares its right operand.
func (p *product) foldBatch() {
	if !slices.ContainsFunc(p.BStrides, func(stride int) bool { return stride != 0 }) {
		p.M *= ops.Product(p.Batch)
		p.Batch, p.AStrides, p.BStrides = nil, nil, nil
	}
}
