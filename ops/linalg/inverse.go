package linalg

import (
	"math"

	"gonum.org/v1/gonum/blas/blas64"
	"gonum.org/v1/gonum/lapack/lapack64"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

func init() {
	ops.Register(ops.Def{
		Domain: ops.MicrosoftDomain, Name: "Inverse", Since: 1, Inputs: ops.Range{Min: 1, Max: 1}, Build: func(*ops.Attrs) graph.Op { return inverse{} },
	})
}

// inverse inverts each matrix of a batch. A singular one gives NaN, and leaves the others alone.
type inverse struct{}

func (inverse) Infer(in []graph.Type) ([]graph.Type, error) {
	_, err := Det{}.Infer(in)
	return []graph.Type{in[0].Bare()}, err
}

func (inverse) Eval(env *ops.Env, in, out []*tensor.Tensor) error {
	if in[0].Len() == 0 {
		return nil
	}
	n, x := in[0].Dim(in[0].Rank()-1), ops.Floats(in[0])
	pivots, work := make([]int, n), make([]float64, n)
	for at := 0; at < len(x); at += n * n {
		env.Poll()
		m := blas64.General{Rows: n, Cols: n, Stride: n, Data: x[at:][:n*n]}
		if !lapack64.Getrf(m, pivots) || !lapack64.Getri(m, pivots, work, n) {
			for i := range m.Data {
				m.Data[i] = math.NaN()
			}
		}
	}
	ops.Store(out[0], x)
	return nil
}
