package linalg

import (
	"errors"
	"math"
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/opkit"
	"github.com/kiln/kiln/tensor"
)

func init() {
	ops.Register(
		ops.Def{Name: "MatMul", Since: 1, Inputs: ops.Range{Min: 2, Max: 2}, Build: func(*ops.Attrs) graph.Op { return &MatMul{} }},
		ops.Def{Name: "Gemm", Since: 1, Inputs: ops.Range{Min: 2, Max: 3}, Build: func(a *ops.Attrs) graph.Op { return BuildGemm(a) }},
	)
}

// MatMul is NumPy's matrix product: batch axes broadcast, and a vector is a row on the left or a
// column on the right.
type MatMul struct{}

// MatMulGeometry is a MatMul of known shapes: for each position in Batch, a row-major M×K matrix
// times a row-major K×N one. The result is contiguous.
type MatMulGeometry struct {
	M, N, K            int
	Batch              []int
	AStrides, BStrides []int // in elements, for each axis of Batch; 0 where broadcast
}

// asMatrices gives vector operands their second axis.
func asMatrices[S ~[]E, E any](a, b S, one E) (S, S) {
	if len(a) == 1 {
		a = S{one, a[0]}
	}
	if len(b) == 1 {
		b = S{b[0], one}
	}
	return a, b
}

// Geometry lays out the product of operand shapes that Infer accepted.
func (*MatMul) Geometry(a, b []int) MatMulGeometry {
	a, b = asMatrices(a, b, 1)
	aBatch, bBatch := a[:len(a)-2], b[:len(b)-2]
	g := MatMulGeometry{M: a[len(a)-2], K: a[len(a)-1], N: b[len(b)-1]}
	g.Batch, _ = ops.Must(graph.Broadcast(graph.KnownShape(aBatch...), graph.KnownShape(bBatch...))).Ints()
	g.AStrides, g.BStrides = ops.BroadcastStrides(aBatch, g.Batch), ops.BroadcastStrides(bBatch, g.Batch)
	for i := range g.Batch {
		g.AStrides[i] *= g.M * g.K
		g.BStrides[i] *= g.K * g.N
	}
	return g
}

// Infer implements graph.Op.
func (*MatMul) Infer(in []graph.Type) ([]graph.Type, error) {
	if err := opkit.SameNumeric(in...); err != nil {
		return nil, err
	}
	if in[0].Rank() == 0 || in[1].Rank() == 0 {
		return nil, errors.New("the operands must have rank 1 or more")
	}
	a, b := asMatrices(in[0].Shape, in[1].Shape, graph.Known(1))
	if err := opkit.CheckInner(a[len(a)-1], b[len(b)-2]); err != nil {
		return nil, err
	}
	shape, err := graph.Broadcast(a[:len(a)-2], b[:len(b)-2])
	if err != nil {
		return nil, err
	}
	if in[0].Rank() > 1 {
		shape = append(shape, a[len(a)-2])
	}
	if in[1].Rank() > 1 {
		shape = append(shape, b[len(b)-1])
	}
	return ops.Types(graph.TensorOf(in[0].DType, shape))
}

// Eval implements Kernel.
func (op *MatMul) Eval(env *ops.Env, in, out []*tensor.Tensor) error {
	g := op.Geometry(in[0].Shape(), in[1].Shape())
	if in[0].DType().IsFloat() {
		ops.Store(out[0], multiplyBatches(env, g, ops.Floats(in[0]), ops.Floats(in[1])))
	} else {
		ops.Store(out[0], multiplyBatches(env, g, ops.Ints(in[0]), ops.Ints(in[1])))
	}
	return nil
}

func multiplyBatches[T float64 | int64](env *ops.Env, g MatMulGeometry, a, b []T) []T {
	c := make([]T, ops.Product(g.Batch)*g.M*g.N)
	for i, at := range ops.Positions(g.Batch) {
		MultiplyAdd(env, c[i*g.M*g.N:], a[ops.Offset(at, g.AStrides):], b[ops.Offset(at, g.BStrides):], g.M, g.N, g.K)
	}
	return c
}

// MultiplyAdd adds the product of an m×k and a k×n matrix to c. All three are row-major.
// Unlike BLAS it skips no zero, so 0 times an infinity is NaN.
func MultiplyAdd[T float64 | int64](env *ops.Env, c, a, b []T, m, n, k int) {
	for i := range m {
		env.Poll()
		row := c[i*n:][:n]
		for p, factor := range a[i*k:][:k] {
			for j, v := range b[p*n:][:n] {
				row[j] += factor * v
			}
		}
	}
}

// Gemm is Alpha·A·B + Beta·C for a matrix B, where C is optional and broadcasts to the result.
// With Beta 0, C is not read.
type Gemm struct {
	Alpha, Beta    float64
	TransA, TransB bool // each swaps the last two axes, if there are two
	AnyRankA       bool // A may be a vector or a stack of matrices, as from opset 29
}

// BuildGemm reads the attributes of a Gemm.
func BuildGemm(a *ops.Attrs) *Gemm {
	if a.Opset < 7 {
		a.Ignore("broadcast") // it only permitted what is now always allowed
	}
	return &Gemm{
		Alpha: a.Float("alpha", 1), Beta: a.Float("beta", 1),
		TransA: a.Bool("transA", false), TransB: a.Bool("transB", false), AnyRankA: a.Opset >= 29,
	}
}

// SwappedIf returns a list with its last two entries swapped, if asked and if it has two.
func SwappedIf[S ~[]E, E any](swap bool, list S) S {
	if n := len(list); swap && n >= 2 {
		return append(slices.Clone(list[:n-2]), list[n-1], list[n-2])
	}
	return list
}

// Geometry lays out the product of operand shapes that Infer accepted, as if they were transposed already.
func (op *Gemm) Geometry(a, b []int) MatMulGeometry {
	return new(MatMul).Geometry(SwappedIf(op.TransA, a), SwappedIf(op.TransB, b))
}

// Infer implements graph.Op.
func (op *Gemm) Infer(in []graph.Type) ([]graph.Type, error) {
	var c opkit.OperandCheck
	c.Keep(opkit.SameNumeric(in...))
	c.That(op.AnyRankA || in[0].Rank() == 2 && in[1].Rank() == 2, "operands A and B must have rank 2")
	c.That(in[0].Rank() > 0 && in[1].Rank() == 2, "operand A must have rank 1 or more, and B rank 2")
	if c.Err() != nil {
		return nil, c.Err()
	}
	a, b := SwappedIf(op.TransA, in[0].Shape), SwappedIf(op.TransB, in[1].Shape)
	shape := append(slices.Clone(a[:len(a)-1]), b[1])
	c.Keep(opkit.CheckInner(a[len(a)-1], b[0]))
	c.Broadcasts("C", in[2], shape...)
	return c.Types(graph.TensorOf(in[0].DType, shape))
}

// Eval implements Kernel.
func (op *Gemm) Eval(env *ops.Env, in, out []*tensor.Tensor) error {
	g := op.Geometry(in[0].Shape(), in[1].Shape())
	factors := slices.Clone(in[:2])
	for i, transposed := range []bool{op.TransA, op.TransB} {
		if shape := in[i].Shape(); transposed {
			factors[i] = ops.View{Strides: SwappedIf(true, ops.DenseStrides(shape))}.Of(in[i], SwappedIf(true, shape))
		}
	}
	var addend *tensor.Tensor
	if in[2] != nil && op.Beta != 0 {
		addend = ops.BroadcastTo(in[2], out[0].Shape())
	}
	if in[0].DType().IsInteger() && op.Alpha == math.Trunc(op.Alpha) && op.Beta == math.Trunc(op.Beta) {
		product := multiplyBatches(env, g, ops.Ints(factors[0]), ops.Ints(factors[1]))
		ops.Store(out[0], scaleAndAdd(product, int64(op.Alpha), ops.Ints(addend), int64(op.Beta)))
	} else {
		product := multiplyBatches(env, g, ops.Floats(factors[0]), ops.Floats(factors[1]))
		ops.Store(out[0], scaleAndAdd(product, op.Alpha, ops.Floats(addend), op.Beta))
	}
	return nil
}

// MultiplyAdds implements ops.Multiplier.
func (op *Gemm) MultiplyAdds(in, _ []graph.Type) float64 {
	return opkit.Count(in[0].Shape) * opkit.Count(SwappedIf(op.TransB, in[1].Shape)[1:])
}

// Factors implements ops.HalfProduct.
func (*Gemm) Factors() int { return 3 }

// TakesEpilogue implements ops.EpilogueTaker.
func (*Gemm) TakesEpilogue() {}

// KeepsRowsApart implements ops.RowKeeper.
func (*Gemm) KeepsRowsApart(r *ops.Rows) bool { return r.AreSamples() && r.LinesUp(2) }

func scaleAndAdd[T float64 | int64](product []T, alpha T, addend []T, beta T) []T {
	for i := range product {
		product[i] *= alpha
	}
	for i, v := range addend {
		product[i] += beta * v
	}
	return product
}

// TableBytes implements ops.Tabulator, for where each matrix starts.
func (*MatMul) TableBytes(_, out []graph.Type) (bytes float64) {
	return ops.OffsetBytes * out[0].Shape[:max(out[0].Rank()-2, 0)].Span()
}

// MultiplyAdds implements ops.Multiplier.
func (*MatMul) MultiplyAdds(in, out []graph.Type) float64 {
	return opkit.Count(out[0].Shape) * opkit.Count(in[0].Shape[in[0].Rank()-1:])
}

// Factors implements ops.HalfProduct.
func (*MatMul) Factors() int { return 2 }

// TakesEpilogue implements ops.EpilogueTaker.
func (*MatMul) TakesEpilogue() {}

// KeepsRowsApart implements ops.RowKeeper.
func (*MatMul) KeepsRowsApart(r *ops.Rows) bool {
	a, b := r.In[0].Rank(), r.In[1].Rank()
	if at := r.Of[0].Axis; r.Only(0) && (at == a-2 || at < a-2 && b == 1) { // the rows of a matrix
		return true
	}
	return min(a, b) >= 2 && r.Axis < r.Out.Rank()-2 && r.AllLineUp() // whole matrices
}
