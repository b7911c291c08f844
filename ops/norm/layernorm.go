package norm

import (
	"cmp"
	"errors"
	"math"
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/opkit"
	"github.com/kiln/kiln/ops/reduction"
	"github.com/kiln/kiln/tensor"
)

func init() {
	def := func(name string, since, outputs int, rms bool) ops.Def {
		return ops.Def{Name: name, Since: since, Inputs: ops.Range{Min: 2, Max: 3}, Outputs: ops.Range{Min: 1, Max: outputs}, Build: func(a *ops.Attrs) graph.Op {
			op := &LayerNorm{
				RMS: rms, Axis: a.Int("axis", -1), Epsilon: a.Float("epsilon", 1e-5),
				Stash: opkit.DTypeAttr(a, "stash_type", tensor.Float32),
			}
			if !op.Stash.IsFloat() {
				a.Failf("stash_type %s is not a floating-point type", op.Stash)
			}
			return op
		}}
	}
	// ONNX Runtime writes LayerNormalization and SimplifiedLayerNormalization at any opset.
	ops.Register(
		def("LayerNormalization", 1, 3, false),
		def("RMSNormalization", 23, 1, true),
		def("SimplifiedLayerNormalization", 1, 2, true),
	)
}

// LayerNorm standardises over the axes from Axis on, then scales and shifts. Its operands are the
// data, a scale and an optional bias; those two broadcast to the data, so they may vary by row.
// Its outputs are the result, in the scale's type, the mean and the inverse standard deviation.
type LayerNorm struct {
	ops.AnyRank
	RMS     bool // the mean is taken to be zero, and is no output; there is no bias
	Axis    int  // may count from the end
	Epsilon float64
	Stash   tensor.DType // of the outputs after the first; zero means float32
}

// Rows returns the number and the length of the rows, for a shape that Infer accepted.
func (op *LayerNorm) Rows(shape []int) (rows, size int) {
	axis := ops.Must(ops.Axis(op.Axis, len(shape)))
	return ops.Product(shape[:axis]), ops.Product(shape[axis:])
}

// IsRowVector reports whether a scale or bias that Infer accepted has one element for each of a
// row's, and is the same for all rows.
func (op *LayerNorm) IsRowVector(data, parameter []int) bool {
	axis := ops.Must(ops.Axis(op.Axis, len(data)))
	leading := max(0, len(parameter)-(len(data)-axis))
	return ops.Product(parameter[:leading]) == 1 && ops.Product(parameter) == ops.Product(data[axis:])
}

// Infer implements graph.Op.
func (op *LayerNorm) Infer(in []graph.Type) ([]graph.Type, error) {
	x, statistic := in[0], graph.Unranked(cmp.Or(op.Stash, tensor.Float32))
	if op.RMS && len(in) > 2 && in[2].Present() {
		return nil, errors.New("takes no bias")
	}
	if err := cmp.Or(ops.SameFloat(x), ops.SameFloat(in[1:]...)); err != nil {
		return nil, err
	}
	if x.Ranked {
		axis, err := ops.Axis(op.Axis, x.Rank())
		for i, t := range in[1:] {
			err = cmp.Or(err, opkit.CheckFits([]string{"the scale", "the bias"}[i], t.Shape, x.Shape))
		}
		if err != nil {
			return nil, err
		}
		ones := slices.Repeat(graph.KnownShape(1), x.Rank()-axis)
		statistic = graph.TensorOf(statistic.DType, slices.Concat(x.Shape[:axis], ones))
	}
	if op.RMS {
		return ops.Types(x.As(in[1].DType), statistic)
	}
	return ops.Types(x.As(in[1].DType), statistic, statistic)
}

// Eval implements Kernel.
func (op *LayerNorm) Eval(_ *ops.Env, in, out []*tensor.Tensor) error {
	shape := in[0].Shape()
	rows, size := op.Rows(shape)
	values := ops.Floats(in[0])
	means, inverses := make([]float64, rows), make([]float64, rows)
	for r := range rows {
		means[r], inverses[r] = Standardize(values[r*size:][:size], op.Epsilon, !op.RMS)
	}
	for i, scale := range ops.Floats(ops.BroadcastTo(in[1], shape)) {
		values[i] *= scale
	}
	if len(in) > 2 && in[2] != nil {
		for i, bias := range ops.Floats(ops.BroadcastTo(in[2], shape)) {
			values[i] += bias
		}
	}
	ops.Store(out[0], values)
	if !op.RMS {
		ops.Store(out[1], means)
	}
	ops.Store(out[len(out)-1], inverses)
	return nil
}

// KeepsRowsApart implements ops.RowKeeper.
func (op *LayerNorm) KeepsRowsApart(r *ops.Rows) bool {
	return r.Only(0) && r.FromFront(op.Axis) > r.Axis && r.AllLineUp()
}

// Standardize gives a row a mean square of one, after a mean of zero if centred. It returns the
// mean that it took away and the factor that it applied.
func Standardize(row []float64, epsilon float64, centred bool) (mean, inverse float64) {
	if centred {
		mean = reduction.ReduceMean.OnFloats(row)
	}
	inverse = 1 / math.Sqrt(meanSquareAbout(mean, row)+epsilon)
	for i, x := range row {
		row[i] = (x - mean) * inverse
	}
	return mean, inverse
}

func meanSquareAbout(centre float64, row []float64) float64 {
	sum := 0.0
	for _, x := range row {
		sum += (x - centre) * (x - centre)
	}
	return sum / float64(len(row))
}
