package kernels

import (
	"errors"

	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/compound"
	"github.com/kiln/kiln/ops/linalg"
	"github.com/kiln/kiln/ops/region"
)

func init() {
	device.RegisterLowered(registry, checkProduct[*linalg.MatMul], compileMatMul)
	device.RegisterLowered(registry, checkProduct[*linalg.Gemm], compileGemm)
}

func checkProduct[Op any](_ *session, n *graph.Node, _ Op) error { return needFloats(n.Inputs[0]) }

// product is a MatMul or a Gemm of known shapes: out = finish(alpha·a·b, operands...).
type product struct {
	linalg.MatMulGeometry
	a, b     factor
	out      *device.Buffer
	alpha    float64
	finish   *region.Program // nil for none
	scaled   *region.Program // finish for a result that lacks alpha
	operands []*device.Buffer

	withoutBLAS bool
}

func compileMatMul(s *session, n *graph.Node, op *linalg.MatMul) (*device.Kernel, error) {
	lowered := compound.AsLowered(n)
	p := product{b: factor{byColumns: true}, alpha: 1, finish: lowered.Epilogue, scaled: lowered.Epilogue}
	return s.productKernel(n, p, lowered.BaseInputs, op.Geometry)
}

func compileGemm(s *session, n *graph.Node, op *linalg.Gemm) (*device.Kernel, error) {
	lowered, dtype := compound.AsLowered(n), n.Inputs[0].Type.DType
	beta, firstOperand := 0.0, lowered.BaseInputs
	if n.Inputs[2] != nil && op.Beta != 0 {
		beta, firstOperand = op.Beta, 2
	}
	p := product{
		a: factor{byColumns: op.TransA}, b: factor{byColumns: !op.TransB}, alpha: op.Alpha,
		finish: device.FoldBias(dtype, 1, beta, lowered.Epilogue), scaled: device.FoldBias(dtype, op.Alpha, beta, lowered.Epilogue),
	}
	return s.productKernel(n, p, firstOperand, op.Geometry)
}

// productKernel compiles a product, of which form has what no shape decides.
func (s *session) productKernel(n *graph.Node, form product, firstOperand int, geometry func(a, b []int) linalg.MatMulGeometry) (*device.Kernel, error) {
	kernel := &device.Kernel{Name: "matmul"}
	for i, f := range []*factor{&form.a, &form.b} {
		weights := n.Inputs[i].Const()
		if weights == nil || weights.Len() == 0 {
			continue
		}
		if err := s.packFactor(f, weights); err != nil {
			return nil, err
		}
		kernel.Name, kernel.Absorbed = "matmul-packed", append(kernel.Absorbed, i)
	}
	kernel.Bind = func(args *device.Args) (device.Launch, error) {
		p := form
		aShape, _ := args.Types[0].Shape.Ints()
		bShape, _ := args.Types[1].Shape.Ints()
		p.MatMulGeometry, p.out, p.operands = geometry(aShape, bShape), args.Out[0], args.In[firstOperand:]
		p.a.arrives(args.In[0], p.M, p.K)
		p.b.arrives(args.In[1], p.N, p.K)
		p.foldBatch()
		return s.bindProduct(args, p), nil
	}
	return kernel, nil
}

// foldBatch makes one tall matrix of the neighbours in a batch that share their right operand.
func (p *product) foldBatch() {
	if p.a.byColumns { // such matrices do not lie end to end as one
		return
	}
	for last := len(p.Batch) - 1; last >= 0 && (p.BStrides[last] == 0 || p.Batch[last] == 1); last-- {
		p.M *= p.Batch[last]
		p.Batch, p.AStrides, p.BStrides = p.Batch[:last], p.AStrides[:last], p.BStrides[:last]
	}
}

// bindProduct always binds Kiln's own kernel, since cuBLASLt may refuse as late as the call.
func (s *session) bindProduct(args *device.Args, p product) device.Launch {
	if p.K == 0 { // only the epilogue is left
		return s.directConvolution(streamOf(args), p.asConvolution())
	}
	pad := inOrder()
	if (p.a.padded || p.b.padded) && p.K != wholeVectors(p.K, p.a.DType) {
		pad = p.arrange(args) // cuBLASLt too must read the padding that a factor has
	}
	arranged := p
	arrange := arranged.arrange(args)
	c := arranged.asConvolution()
	t := s.bestTiling(c.size())
	own := inOrder(arrange, s.implicitProduct(args, c, t))
	if p.withoutBLAS || !s.blasShouldWin(&p, c.size(), t) {
		return inOrder(pad, own)
	}
	blas, err := s.blasProduct(args, &p)
	if err != nil { // it is not installed, or has no kernel for this
		return inOrder(pad, own)
	}
	refused := false
	return inOrder(pad, func(env *ops.Env) error {
		if !refused {
			err := blas(env)
			if refused = errors.Is(err, errRefused); !refused {
				return err
			}
		}
		return own(env)
	})
}

// asConvolution needs the factors arranged.
func (p *product) asConvolution() *convolution {
	c := matrixConvolution(p.a.Buffer, p.M, p.K)
	c.filters, c.w, c.packed, c.out, c.finish, c.operands = p.N, p.b.Buffer, p.b.packed, p.out, p.scaled, p.operands
	c.stack = p.stack()
	return c
}
