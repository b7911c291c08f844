package spatial

import (
	"math"
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

// AxisSampling is how a Resize samples one axis: output position i is the sum, over t below Taps,
// of Weights[i*Taps+t] times the input at Indices[i*Taps+t].
type AxisSampling struct {
	Axis    int
	In, Out int
	Taps    int       // 1 for nearest, whose weights are all 1
	Indices []int     // always from 0 to In-1
	Weights []float64 // a tap of weight 0 repeats an index that has weight
	// Outside is nil, or marks the output positions that take the Extrapolation value whatever
	// the other axes say.
	Outside []bool
}

// Sampling returns a table for each axis that changes, in order of axis, or none if the result is
// empty. The tables may be applied in any order. It takes the operand types that Infer accepted,
// channels first, with known shapes and the contents of ValueInputs.
func (op *Resize) Sampling(in []graph.Type) []AxisSampling {
	var tables []AxisSampling
	for axis, a := range ops.Must(op.resolve(in)) {
		table := AxisSampling{Axis: axis}
		table.In, _ = in[0].Shape[axis].Int()
		if table.Out, _ = a.out.Int(); table.Out == 0 {
			return nil
		}
		if table.In != table.Out || a.over != a.under || a.start != 0 || a.end != 1 {
			op.sample(&table, a)
			tables = append(tables, table)
		}
	}
	return tables
}

func (op *Resize) sample(table *AxisSampling, a resizedAxis) {
	last := float64(table.In - 1)
	for i := range table.Out {
		x := op.source(float64(i), table, a)
		if op.Mode == "nearest" || op.crops() {
			x = settleCoordinate(x)
		}
		if op.crops() && !(x >= 0 && x <= last) {
			if table.Outside == nil {
				table.Outside = make([]bool, table.Out)
			}
			table.Outside[i], x = true, 0
		}
		if op.Mode == "nearest" {
			table.Taps = 1
			table.Indices = append(table.Indices, int(min(max(op.round(x, a), 0), last)))
			table.Weights = append(table.Weights, 1)
		} else {
			op.appendTaps(table, x, a.over/a.under)
		}
	}
}

// settleCoordinate rounds a coordinate to the precision of scales and roi, so that their error does not
// move it across a boundary: 3/0.6 is 5.
func settleCoordinate(x float64) float64 {
	if math.Abs(x) >= 1<<16 {
		return x // rounding would now do more harm than good
	}
	return float64(float32(x))
}

// source returns the input coordinate of output position i.
func (op *Resize) source(i float64, table *AxisSampling, a resizedAxis) float64 {
	size := float64(table.In)
	centred := (i+0.5)*a.under/a.over - 0.5
	switch single := table.Out == 1; {
	case op.Coordinates == "asymmetric":
		return i * a.under / a.over
	case op.Coordinates == "tf_half_pixel_for_nn":
		return centred + 0.5
	case op.Coordinates == "half_pixel_symmetric":
		return (i+0.5-float64(table.Out)/2)*a.under/a.over + (size-1)/2
	case single && (op.Coordinates == "pytorch_half_pixel" || op.Coordinates == "align_corners"):
		return 0
	case op.Coordinates == "align_corners":
		return i * (size - 1) / float64(table.Out-1)
	case op.crops() && single:
		return (a.start + a.end) * (size - 1) / 2
	case op.crops():
		return a.start*(size-1) + i*(a.end-a.start)*(size-1)/float64(table.Out-1)
	default:
		return centred
	}
}

func (op *Resize) round(x float64, a resizedAxis) float64 {
	switch {
	case op.Rounding == "round_prefer_floor":
		return math.Ceil(x - 0.5)
	case op.Rounding == "round_prefer_ceil":
		return math.Floor(x + 0.5)
	case op.Rounding == "ceil", op.Rounding == "" && a.over < a.under:
		return math.Ceil(x)
	default:
		return math.Floor(x)
	}
}

// appendTaps adds the linear or cubic taps around coordinate x.
func (op *Resize) appendTaps(table *AxisSampling, x, scale float64) {
	radius, squeeze := 1.0, 1.0
	if op.Mode == "cubic" {
		radius = 2
	}
	if op.Antialias {
		squeeze = min(scale, 1)
	}
	table.Taps = 2 * int(math.Ceil(radius/squeeze))
	first, begin := int(math.Floor(x))-table.Taps/2+1, len(table.Weights)
	total := 0.0
	for at := first; at < first+table.Taps; at++ {
		index, weight := min(max(at, 0), table.In-1), op.weight(math.Abs(float64(at)-x)*squeeze)
		if op.ExcludeOutside && index != at {
			weight = 0
		}
		table.Indices, table.Weights = append(table.Indices, index), append(table.Weights, weight)
		total += weight
	}
	indices, weights := table.Indices[begin:], table.Weights[begin:]
	heaviest := indices[max(slices.Index(weights, slices.Max(weights)), 0)]
	for t, weight := range weights {
		if weight == 0 {
			indices[t] = heaviest // a NaN next door must not leak in
		} else if total != 0 {
			weights[t] /= total
		}
	}
}

// weight is the interpolation filter at a distance.
func (op *Resize) weight(d float64) float64 {
	if op.Mode == "linear" {
		return max(1-d, 0)
	}
	return CubicWeight(op.CubicA, d)
}

// CubicWeight is Keys's cubic filter with coefficient a, at a distance that is not negative.
func CubicWeight(a, d float64) float64 {
	switch {
	case d >= 2:
		return 0
	case d >= 1:
		return a * (d - 1) * (d - 2) * (d - 2)
	default:
		return ((a+2)*d-(a+3))*d*d + 1
	}
}

// pick applies a table of one tap to a tensor of any type.
func (s AxisSampling) pick(x *tensor.Tensor) *tensor.Tensor {
	shape := x.Shape()
	shape[s.Axis] = s.Out
	y := ops.Must(tensor.New(x.DType(), shape...))
	for i, from := range s.Indices {
		ops.Must0(ops.Must(y.Slice(s.Axis, i, i+1)).CopyFrom(ops.Must(x.Slice(s.Axis, from, from+1))))
	}
	return y
}

// blend applies a table, and returns float64.
func (s AxisSampling) blend(t *tensor.Tensor) *tensor.Tensor {
	shape := t.Shape()
	shape[s.Axis] = s.Out
	outer, _, inner := ops.Around(shape, s.Axis)
	x, y := ops.Floats(t), make([]float64, ops.Product(shape))
	for o := range outer {
		for tap, weight := range s.Weights {
			if weight == 0 {
				continue
			}
			to := y[(o*s.Out+tap/s.Taps)*inner:]
			for i, v := range x[(o*s.In+s.Indices[tap])*inner:][:inner] {
				to[i] += weight * v
			}
		}
	}
	return ops.Must(tensor.FromSlice(y, shape...))
}
