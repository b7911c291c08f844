package ops

import (
	"math"
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops/region"
	"github.com/kiln/kiln/tensor"
)

// trackProgram sets what is known of the contents of a program's outputs, by running it on Dims.
// It does so for the small int64, int32 and boolean tensors in which models compute shapes, and
// takes it that sizes which a model holds in int32 fit there.
func trackProgram(p *region.Program, in, out []graph.Type) {
	untracked := func(in region.Instr) bool {
		return in.Type != tensor.Int64 && in.Type != tensor.Int32 && in.Type != tensor.Bool
	}
	if slices.ContainsFunc(p.Instrs, untracked) || !out[0].IsSmall() {
		return
	}
	shape, _ := out[0].Shape.Ints()
	if Product(shape) == 0 {
		return
	}
	var operands [][]graph.Dim
	var strides [][]int
	for _, t := range in {
		if !t.Present() {
			continue
		}
		dims, static := t.Shape.Ints()
		elements, known := t.Elements()
		if !static || !known {
			return
		}
		operands, strides = append(operands, elements), append(strides, BroadcastStrides(dims, shape))
	}
	values := make([]graph.Dim, len(p.Instrs))
	for _, at := range Positions(shape) {
		for i := range p.Instrs {
			if instr := &p.Instrs[i]; instr.Func == region.Input {
				values[i] = operands[instr.Index][Offset(at, strides[instr.Index])]
			} else {
				values[i] = trackWrapped(trackStep(instr, values), instr.Type)
			}
		}
		for i, result := range p.Outputs {
			out[i].Tracked = append(out[i].Tracked, values[result])
		}
	}
}

// maxInt32Scale is the largest multiple of a size that is taken to fit in int32.
const maxInt32Scale = 1 << 12

// trackWrapped wraps a number to its type, and forgets an expression that may well wrap.
func trackWrapped(d graph.Dim, dtype tensor.DType) graph.Dim {
	scale, offset := math.MaxInt32, math.MaxInt/2
	if dtype == tensor.Int32 {
		scale, offset = maxInt32Scale, math.MaxInt32/2
	}
	switch v, known := d.Int(); {
	case !known && (!d.ScaledWithin(scale) || d.Offset() > offset || d.Offset() < -offset):
		return graph.UnknownInt()
	case known && dtype == tensor.Int32:
		return graph.Known(int(int32(v)))
	case known && dtype == tensor.Bool:
		return graph.Known(v & 1)
	default:
		return d
	}
}

func trackStep(in *region.Instr, values []graph.Dim) graph.Dim {
	a, b, c := values[in.Args[0]], values[in.Args[1]], values[in.Args[2]]
	if in.Func.Arity() == 1 {
		b = graph.Known(0)
	}
	x, xKnown := a.Int()
	y, yKnown := b.Int()
	switch {
	case in.Func == region.Const:
		return graph.Known(int(in.Int))
	case in.Func == region.Where:
		return trackChoice(a, b, c)
	case in.Func == region.Cast && in.Type == tensor.Int32 && !a.OfDimensions():
		return graph.UnknownInt()
	case in.Func == region.Cast && in.Type != tensor.Bool:
		return a
	case in.Func == region.Cast && xKnown:
		return trackTruth(x != 0, x == 0)
	case b.Is(0) && in.DividesIntegers():
		return graph.UnknownInt() // so that it runs, and fails
	case xKnown && yKnown:
		return graph.Known(int(in.Func.OnSigned(int64(x), int64(y))))
	case max(x, y) > math.MaxInt32 || min(x, y) < math.MinInt32:
		return graph.UnknownInt() // such as a Slice's "to the end", near which polynomials overflow
	default:
		return trackSymbolic(in, a, b)
	}
}

func trackSymbolic(in *region.Instr, a, b graph.Dim) graph.Dim {
	atMost := func(a, b graph.Dim) bool { return b.Sub(a).NonNegative() }
	below := func(a, b graph.Dim) bool { return atMost(a.Plus(1), b) }
	switch f := in.Func; {
	case f == region.Add:
		return a.Add(b)
	case f == region.Sub:
		return a.Sub(b)
	case f == region.Mul, f == region.And && in.Type == tensor.Bool:
		return a.Mul(b)
	case f == region.Div:
		return a.Div(b)
	case f == region.Neg:
		return a.Times(-1)
	case f == region.Abs && a.NonNegative():
		return a
	case f == region.Not && in.Type == tensor.Bool:
		return graph.Known(1).Sub(a)
	case f == region.Cast: // to bool, so b is zero
		return trackTruth(below(a, b) || below(b, a), false)
	case f == region.Equal:
		return trackTruth(a.Equal(b), below(a, b) || below(b, a))
	case f == region.Less:
		return trackTruth(below(a, b), atMost(b, a))
	case f == region.LessOrEqual:
		return trackTruth(atMost(a, b), below(b, a))
	case f == region.Min:
		return a.Min(b)
	case f == region.Max:
		return trackChoice(trackTruth(atMost(a, b), atMost(b, a)), b, a)
	default:
		return graph.UnknownInt()
	}
}

func trackTruth(certainly, certainlyNot bool) graph.Dim {
	switch {
	case certainly:
		return graph.Known(1)
	case certainlyNot:
		return graph.Known(0)
	default:
		return graph.Unknown()
	}
}

func trackChoice(condition, yes, no graph.Dim) graph.Dim {
	switch {
	case condition.Is(1) || yes.Equal(no):
		return yes
	case condition.Is(0):
		return no
	case yes.NonNegative() && no.NonNegative():
		return graph.Unknown()
	default:
		return graph.UnknownInt()
	}
}
