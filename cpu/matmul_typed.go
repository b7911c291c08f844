package cpu

import (
	"math"
	"unsafe"

	"github.com/kiln/kiln/cpu/internal/gemm"
	"github.com/kiln/kiln/cpu/internal/typed"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/linalg"
	"github.com/kiln/kiln/tensor"
)

func init() { device.Register(registry, checkDistances, compileDistances) }

// typedProducts has the kernel for each type of MatMul and Gemm but float32.
var typedProducts = map[tensor.DType]func(*session, *graph.Node, *linalg.Gemm) *device.Kernel{
	tensor.Float64: compileTyped[float64],
	tensor.Int32:   compileTyped[int32], tensor.Uint32: compileTyped[int32],
	tensor.Int64: compileTyped[int64], tensor.Uint64: compileTyped[int64],
}

// typedProduct is a product or a table of distances.
type typedProduct[T typed.Number] struct {
	*session
	term                   typed.Term
	transposeA, transposeB bool
	// finish returns the Finish of a binding, which may be nil.
	finish func(args *device.Args) func(c []T, row, col int)
}

func (p typedProduct[T]) compile(name string, n *graph.Node) *device.Kernel {
	method := func(shape []int) (m typed.Method[T], count int) {
		b := (&product{b: gemm.Stack{Transposed: p.transposeB}}).stack(shape)
		return typed.NewMethod[T](p.level, p.term, typed.Shape{N: b.N, K: b.K, TransposeA: p.transposeA, TransposeB: p.transposeB}), b.Count
	}
	var (
		packed   []T
		absorbed []int
	)
	if b := n.Inputs[1].Const(); b != nil && b.Len() > 0 && p.term == typed.Product {
		m, count := method(b.Shape())
		packed, absorbed = m.Pack(device.Slice[T](constantBuffer(b)), count), []int{1}
		p.store.Count(len(packed) * int(unsafe.Sizeof(T(0))))
	}
	return p.kernel(name, func(args *device.Args) (device.Launch, error) {
		m, _ := method(shapeOf(args, 1))
		rows, pairs := pair(linalg.SwappedIf(p.transposeA, shapeOf(args, 0)), shapeOf(args, 1))
		batch := m.Plan(rows, pairs, packed, p.threads)
		batch.Finish = p.finish(args)
		scratch, a, b, c := args.Scratch(batch.Scratch()*int(unsafe.Sizeof(T(0)))), args.In[0], args.In[1], args.Out[0]
		return func(env *ops.Env) error {
			batch.Run(env.Context, device.Slice[T](c), device.Slice[T](a), device.Slice[T](b), device.Slice[T](scratch))
			return nil
		}, nil
	}, absorbed...)
}

func checkTyped(n *graph.Node, op *linalg.Gemm) error {
	switch a := n.Inputs[0].Type; {
	case !isPlanar(n):
		return device.Refuse("only a float32 product takes an epilogue")
	case a.DType.IsInteger() && (op.Alpha != math.Trunc(op.Alpha) || op.Beta != math.Trunc(op.Beta)):
		return device.Refuse("the tuned kernel scales integers only by integers")
	case op.AnyRankA && (op.TransA || len(n.Inputs) > addendOperand && n.Inputs[addendOperand] != nil) && (!a.Ranked || a.Rank() != 2):
		return device.Refuse("the tuned kernel for %s transposes or adds to only one matrix", a.DType)
	}
	return nil
}

func compileTyped[T typed.Number](s *session, n *graph.Node, op *linalg.Gemm) *device.Kernel {
	alpha, beta := T(op.Alpha), T(op.Beta)
	if n.Inputs[0].Type.DType.IsInteger() { // these wrap around
		alpha, beta = T(int64(op.Alpha)), T(int64(op.Beta))
	}
	finish := func(args *device.Args) func([]T, int, int) {
		var addend *device.Buffer
		strides := []int{0, 0}
		if op.Beta != 0 && args.In[addendOperand] != nil {
			addend = args.In[addendOperand]
			strides = ops.BroadcastStrides(addend.Shape, args.Out[0].Shape)
		} else if alpha == 1 {
			return nil
		}
		return func(c []T, row, col int) {
			if addend == nil {
				for j := range c {
					c[j] *= alpha
				}
				return
			}
			values, step := device.Slice[T](addend)[row*strides[0]+col*strides[1]:], strides[1]
			for j := range c {
				c[j] = alpha*c[j] + beta*values[j*step]
			}
		}
	}
	return typedProduct[T]{session: s, transposeA: op.TransA, transposeB: op.TransB, finish: finish}.compile("gemm-typed", n)
}

func checkDistances(_ *session, n *graph.Node, _ linalg.Distances) error {
	if n.Inputs[0].Type.DType == tensor.Float64 {
		return nil
	}
	return needFloat32(n.Inputs...)
}

func compileDistances(s *session, n *graph.Node, op linalg.Distances) (*device.Kernel, error) {
	if n.Inputs[0].Type.DType == tensor.Float64 {
		return distancesOf[float64](s, n, op.Root), nil
	}
	return distancesOf[float32](s, n, op.Root), nil
}

func distancesOf[T float32 | float64](s *session, n *graph.Node, root bool) *device.Kernel {
	finish := func(args *device.Args) func([]T, int, int) {
		if !root {
			return nil
		}
		a, b, width := args.In[0], args.In[1], args.In[0].Shape[1]
		return func(c []T, row, col int) {
			for j, sum := range c {
				if sum >= 0x1p-100 && sum <= math.MaxFloat32 {
					c[j] = T(math.Sqrt(float64(sum)))
					continue
				}
				exact, other := 0.0, planeOf[T](b, col+j, width) // the squares may have left float32's range
				for i, x := range planeOf[T](a, row, width) {
					exact += (float64(x) - float64(other[i])) * (float64(x) - float64(other[i]))
				}
				c[j] = T(math.Sqrt(exact))
			}
		}
	}
	return typedProduct[T]{session: s, term: typed.Distance, transposeB: true, finish: finish}.compile("distances", n)
}
