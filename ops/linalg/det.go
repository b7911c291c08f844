// Package linalg has Einsum, Det, GroupedMatMul, Inverse and CDist.
// None of its names is promised.
package linalg

import (
	"errors"
	"slices"

	"gonum.org/v1/gonum/blas/blas64"
	"gonum.org/v1/gonum/lapack/lapack64"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

func init() {
	ops.Register(ops.Def{Name: "Det", Since: 11, Inputs: ops.Range{Min: 1, Max: 1}, Build: func(*ops.Attrs) graph.Op { return Det{} }})
}

// Det is the determinant of each matrix.
type Det struct{}

// Infer implements graph.Op.
func (Det) Infer(in []graph.Type) ([]graph.Type, error) {
	shape, batch := in[0].Shape, in[0].Rank()-2
	if batch < 0 || shape[batch].Differs(shape[batch+1]) {
		return nil, errors.New("the last two axes must form square matrices")
	}
	if err := ops.SameFloat(in...); err != nil {
		return nil, err
	}
	return ops.Types(graph.TensorOf(in[0].DType, slices.Clone(shape[:batch])))
}

// Eval implements Kernel.
func (Det) Eval(env *ops.Env, in, out []*tensor.Tensor) error {
	n := in[0].Dim(in[0].Rank() - 1)
	x, y, pivots := ops.Floats(in[0]), make([]float64, out[0].Len()), make([]int, n)
	for i := range y {
		env.Poll()
		lu := x[i*n*n:][:n*n]
		lapack64.Getrf(blas64.General{Rows: n, Cols: n, Stride: max(n, 1), Data: lu}, pivots)
		y[i] = 1
		for row, pivot := range pivots {
			if y[i] *= lu[row*n+row]; pivot != row {
				y[i] = -y[i]
			}
		}
	}
	ops.Store(out[0], y)
	return nil
}
