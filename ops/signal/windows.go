package signal

import (
	"cmp"
	"fmt"
	"math"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/opkit"
	"github.com/kiln/kiln/tensor"
)

func init() {
	for name, terms := range map[string][3]float64{
		"HannWindow":     {0.5, 0.5},
		"HammingWindow":  {25.0 / 46, 21.0 / 46},
		"BlackmanWindow": {0.42, 0.5, 0.08},
	} {
		ops.Register(ops.Def{Name: name, Since: 17, Inputs: ops.Range{Min: 1, Max: 1}, Build: func(a *ops.Attrs) graph.Op {
			return &window{dtype: readOutputType(a), terms: terms, periodic: a.Bool("periodic", true)}
		}})
	}
	ops.Register(ops.Def{Name: "HammingWindow", Since: 29, Inputs: ops.Range{Min: 1, Max: 1}, Build: func(a *ops.Attrs) graph.Op {
		terms := [3]float64{a.Float("alpha", 0.54), a.Float("beta", 0.46)}
		return &window{dtype: readOutputType(a), terms: terms, periodic: a.Bool("periodic", true)}
	}})
	ops.Register(ops.Def{Name: "MelWeightMatrix", Since: 17, Inputs: ops.Range{Min: 5, Max: 5}, Build: func(a *ops.Attrs) graph.Op {
		return &melWeights{dtype: readOutputType(a)}
	}})
}

func readOutputType(a *ops.Attrs) tensor.DType {
	dtype := opkit.DTypeAttr(a, "output_datatype", tensor.Float32)
	if !dtype.IsFloat() && !dtype.IsInteger() {
		a.Failf("output_datatype is %s, want a type of numbers", dtype)
	}
	return dtype
}

// window is a sum of cosines with alternating signs.
type window struct {
	ops.AnyRank
	dtype    tensor.DType
	terms    [3]float64
	periodic bool
}

func (*window) ValueInputs() []int { return []int{0} }

func (op *window) Infer(in []graph.Type) ([]graph.Type, error) {
	size, err := opkit.IntOperand("size", in[0], 0)
	shape := graph.Shape{size}
	return []graph.Type{graph.TensorOf(op.dtype, shape)}, cmp.Or(err, opkit.CheckExtent(shape))
}

func (op *window) Eval(_ *ops.Env, _, out []*tensor.Tensor) error {
	y, period := make([]float64, out[0].Len()), out[0].Len()
	if !op.periodic {
		period--
	}
	for i := range y {
		angle := 2 * math.Pi * float64(i) / float64(period)
		y[i] = op.terms[0] - op.terms[1]*math.Cos(angle) + op.terms[2]*math.Cos(2*angle)
	}
	ops.Store(out[0], y)
	return nil
}

// melWeights has a triangular filter for each band, with its corners on whole bins.
type melWeights struct {
	ops.AnyRank
	dtype tensor.DType
}

func (*melWeights) ValueInputs() []int { return []int{0, 1} }

func (op *melWeights) Infer(in []graph.Type) ([]graph.Type, error) {
	var c opkit.OperandCheck
	bands, err := opkit.IntOperand("num_mel_bins", in[0], 0)
	c.Keep(err)
	shape := graph.Shape{uniqueBins(positiveOperand(&c, "dft_length", in[1], graph.Dim{})), bands}
	positiveOperand(&c, "sample_rate", in[2], graph.Dim{})
	c.Keep(ops.SameFloat(in[3:]...))
	c.Keep(opkit.CheckOneElement("lower_edge_hertz", in[3]))
	c.Keep(opkit.CheckOneElement("upper_edge_hertz", in[4]))
	c.Keep(opkit.CheckExtent(shape))
	return c.Types(graph.TensorOf(op.dtype, shape))
}

func (*melWeights) Eval(_ *ops.Env, in, out []*tensor.Tensor) error {
	const melScale, melKnee = 2595, 700
	bins, bands := out[0].Dim(0), out[0].Dim(1)
	length, rate, lower, upper := ops.Floats(in[1])[0], ops.Floats(in[2])[0], ops.Floats(in[3])[0], ops.Floats(in[4])[0]
	binOf := func(hertz float64) float64 { return math.Floor((length + 1) * hertz / rate) }
	melOf := func(hertz float64) float64 { return melScale * math.Log10(1+hertz/melKnee) }
	corners := make([]int, bands+2)
	for i := range corners {
		mel := melOf(lower) + float64(i)*(melOf(upper)-melOf(lower))/float64(len(corners))
		bin := binOf(melKnee * (math.Pow(10, mel/melScale) - 1))
		if valid := lower <= upper && bin >= 0 && bin < float64(bins) && rate > 0; !valid {
			return fmt.Errorf("the band from %v to %v Hz is not within a spectrum sampled at %v Hz", lower, upper, rate)
		}
		corners[i] = int(bin)
	}
	y := make([]float64, bins*bands)
	for band := range bands {
		left, peak, right := corners[band], corners[band+1], corners[band+2]
		for bin := left; bin < peak; bin++ {
			y[bin*bands+band] = float64(bin-left) / float64(peak-left)
		}
		y[peak*bands+band] = 1
		for bin := peak + 1; bin < right; bin++ {
			y[bin*bands+band] = float64(right-bin) / float64(right-peak)
		}
	}
	ops.Store(out[0], y)
	return nil
}
