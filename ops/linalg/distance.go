package linalg

import (
	"math"

	"gonum.org/v1/gonum/floats"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/opkit"
	"github.com/kiln/kiln/tensor"
)

func init() {
	ops.Register(ops.Def{Domain: ops.MicrosoftDomain, Name: "CDist", Since: 1, Inputs: ops.Range{Min: 2, Max: 2}, Build: func(a *ops.Attrs) graph.Op {
		return Distances{Root: a.Choice("metric", "sqeuclidean", "euclidean") == "euclidean"}
	}})
}

// Distances measures from each row of one matrix to each row of another. It subtracts before it
// squares, so that points which are close together keep their digits.
type Distances struct{ Root bool }

// Infer implements graph.Op.
func (Distances) Infer(in []graph.Type) ([]graph.Type, error) {
	var c opkit.OperandCheck
	c.Keep(ops.SameFloat(in...))
	a, b := c.Dims("A", in[0], 2), c.Dims("B", in[1], 2)
	c.Shape("B", in[1], b[0], a[1])
	return c.Types(graph.TensorOf(in[0].DType, graph.Shape{a[0], b[0]}))
}

// Eval implements Kernel.
func (op Distances) Eval(env *ops.Env, in, out []*tensor.Tensor) error {
	if out[0].Len() == 0 {
		return nil
	}
	a, b, count, width := ops.Floats(in[0]), ops.Floats(in[1]), in[1].Dim(0), in[1].Dim(1)
	y, difference := make([]float64, out[0].Len()), make([]float64, width)
	for i := range in[0].Dim(0) {
		env.Poll()
		for j := range count {
			floats.SubTo(difference, a[i*width:][:width], b[j*width:][:width])
			sum := floats.Dot(difference, difference)
			if op.Root {
				sum = math.Sqrt(sum)
			}
			y[i*count+j] = sum
		}
	}
	ops.Store(out[0], y)
	return nil
}
