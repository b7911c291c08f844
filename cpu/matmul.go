package cpu

import (
	"github.com/kiln/kiln/cpu/internal/gemm"
	"github.com/kiln/kiln/cpu/internal/weights"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/compound"
	"github.com/kiln/kiln/ops/linalg"
	"github.com/kiln/kiln/tensor"
)

func init() {
	plain := &linalg.Gemm{Alpha: 1}
	device.RegisterLowered(registry,
		func(s *session, n *graph.Node, _ *linalg.MatMul) error { return checkProduct(s, n, plain) },
		func(s *session, n *graph.Node, _ *linalg.MatMul) (*device.Kernel, error) {
			return compileGemm(s, n, plain)
		})
	device.RegisterLowered(registry, checkProduct, compileGemm)
}

func checkProduct(_ *session, n *graph.Node, op *linalg.Gemm) error {
	if compound.AsLowered(n).ChannelsLast {
		return device.Refuse("a matrix product has no channel axis")
	}
	if typedProducts[n.Inputs[0].Type.DType] != nil {
		return checkTyped(n, op)
	}
	return checkLowered(n)
}

// product is a compiled MatMul or Gemm.
type product struct {
	*session
	transposeA bool
	b          gemm.Stack      // Count, K and N are set once B's shape is known
	packed     weights.Weights // B, if it is constant
	epilogue   *epilogue
}

func compileGemm(s *session, n *graph.Node, op *linalg.Gemm) (*device.Kernel, error) {
	if compile := typedProducts[n.Inputs[0].Type.DType]; compile != nil {
		return compile(s, n, op), nil
	}
	p := &product{session: s, transposeA: op.TransA, b: gemm.Stack{Transposed: op.TransB, Scale: float32(op.Alpha)}}
	return p.compile(n, op.Beta)
}

func (p *product) compile(n *graph.Node, beta float64) (kernel *device.Kernel, err error) {
	if p.epilogue, err = p.newEpilogue(n, beta); err != nil {
		return nil, err
	}
	b := n.Inputs[1].Const()
	if b == nil || b.Len() == 0 || p.stack(b.Shape()).N == 1 { // a column is best read as it lies
		return p.kernel("gemm", p.bind), nil
	}
	var absorbed []int
	p.packed, absorbed = p.epilogue.packFor(n, weights.Float32{Operand: 1, Stack: p.stack(b.Shape())})
	return p.kernel("gemm-packed", p.bind, absorbed...), nil
}

// stack returns the layout of a B of this shape.
func (p *product) stack(shape []int) gemm.Stack {
	b, rank := p.b, len(shape)
	if rank == 1 {
		b.Count, b.K, b.N = 1, shape[0], 1
		return b
	}
	b.Count, b.K, b.N = ops.Product(shape[:rank-2]), shape[rank-2], shape[rank-1]
	if b.Transposed {
		b.K, b.N = b.N, b.K
	}
	return b
}

// pair lists the matrices that each product of the batch takes, and gives their number of rows.
func pair(a, b []int) (rows int, pairs []gemm.Pair) {
	if len(b) <= 2 || ops.Product(b[:len(b)-2]) == 1 {
		return ops.Product(a[:len(a)-1]), []gemm.Pair{{}} // one B makes the whole batch one tall product
	}
	g := (&linalg.MatMul{}).Geometry(a, b)
	pairs = make([]gemm.Pair, ops.Product(g.Batch))
	for i, at := range ops.Positions(g.Batch) {
		pairs[i] = gemm.Pair{A: ops.Offset(at, g.AStrides) / max(g.M*g.K, 1), B: ops.Offset(at, g.BStrides) / max(g.K*g.N, 1)}
	}
	return g.M, pairs
}

func (p *product) bind(args *device.Args) (_ device.Launch, err error) {
	a, bShape := args.In[0], shapeOf(args, 1)
	aShape := linalg.SwappedIf(p.transposeA, shapeOf(args, 0))
	var transpose, launch device.Launch
	if p.transposeA && len(aShape) > 1 && a.Len() > 0 {
		stored := a
		a = floatTensor(args, aShape...)
		if transpose, err = args.Stream.BindView(a, stored, ops.View{Strides: linalg.SwappedIf(true, ops.DenseStrides(stored.Shape))}); err != nil {
			return nil, err
		}
	}
	b := p.stack(bShape)
	rows, pairs := pair(aShape, bShape)
	if p.packed == nil {
		launch = p.epilogue.launchProduct(args, gemm.NewBatch(p.level, rows, b, false, pairs, p.threads), a, args.In[1], b.N)
	} else {
		batch := p.packed.NewProduct()
		batch.Plan(rows, pairs)
		launch = p.epilogue.launchProduct(args, batch, a, nil, b.N)
	}
	if transpose == nil {
		return launch, nil
	}
	return func(env *ops.Env) error {
		if err := transpose(env); err != nil {
			return err
		}
		return launch(env)
	}, nil
}

// shapeOf returns a copy of an operand's shape, which an absorbed operand has too.
func shapeOf(args *device.Args, operand int) []int {
	shape, _ := args.Types[operand].Shape.Ints()
	return shape
}

// floatScratch returns working memory for n float32 values, or nil for none.
func floatScratch(args *device.Args, n int) *device.Buffer {
	if n == 0 {
		return nil
	}
	return args.Scratch(4 * n)
}

// floatTensor returns working memory that has a shape.
func floatTensor(args *device.Args, shape ...int) *device.Buffer {
	b := args.Scratch(4 * ops.Product(shape))
	b.DType, b.Shape = tensor.Float32, shape
	return b
}
