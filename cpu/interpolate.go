package cpu

import (
	"math"

	"github.com/kiln/kiln/cpu/internal/blend"
	"github.com/kiln/kiln/cpu/internal/gemm"
	"github.com/kiln/kiln/cpu/internal/strided"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/spatial"
	"github.com/kiln/kiln/tensor"
)

// filter has the taps of each position of a resized axis, without those of weight 0, which would make an infinity NaN.
type filter struct {
	taps           []blend.Tap
	weights        []float64 // of the taps, unrounded
	counts, starts []int
}

func filterOfAxis(table spatial.AxisSampling) *filter {
	f := &filter{
		taps: make([]blend.Tap, 0, len(table.Weights)), weights: make([]float64, 0, len(table.Weights)),
		counts: make([]int, table.Out), starts: make([]int, table.Out+1),
	}
	for i := range table.Out {
		for t := i * table.Taps; t < (i+1)*table.Taps; t++ {
			if w := table.Weights[t]; w != 0 {
				f.taps, f.weights = append(f.taps, blend.Tap{At: table.Indices[t], Weight: float32(w)}), append(f.weights, w)
			}
		}
		f.counts[i], f.starts[i+1] = len(f.taps)-f.starts[i], len(f.taps)
	}
	return f
}

// eachMatrix cuts a range of the rows of several matrices where one ends.
func eachMatrix(from, to, rows int, visit func(matrix, first, end int)) {
	for matrix, first := from/rows, from%rows; from < to; matrix, first = matrix+1, 0 {
		end := min(rows, first+to-from)
		visit(matrix, first, end)
		from += end - first
	}
}

// bindBlend resamples one axis of float32, in vectors across the axes after it.
func (s *session) bindBlend(args *device.Args, y, x *device.Buffer, table spatial.AxisSampling) func() {
	const leastVector = 8
	outer, size, inner := ops.Around(x.Shape, table.Axis)
	f, blender := filterOfAxis(table), blend.Blender{Level: s.level}
	if inner < leastVector && outer >= leastVector {
		return s.bindTurnedBlend(args, y, x, table, f)
	}
	l := s.newLoop(outer*table.Out, inner*table.Taps)
	l.body = func(_, from, to int) {
		dst, src := device.Slice[float32](y), device.Slice[float32](x)
		eachMatrix(from, to, table.Out, func(matrix, first, end int) {
			blender.Rows(blend.Matrix{Data: dst[(matrix*table.Out+first)*inner:], Stride: inner}, blend.Matrix{Data: src[matrix*size*inner:], Stride: inner},
				inner, f.taps[f.starts[first]:f.starts[end]], f.counts[first:end])
		})
	}
	return l.run
}

// bindTurnedBlend is for a last axis, or nearly. It transposes a few lines at a time, so that the vectors run across them.
func (s *session) bindTurnedBlend(args *device.Args, y, x *device.Buffer, table spatial.AxisSampling, f *filter) func() {
	outer, size, inner := ops.Around(x.Shape, table.Axis)
	in, out, lines := size*inner, table.Out*inner, min(outer, 32)
	l := s.newLoop(gemm.CeilDiv(outer, lines), lines*(in+out))
	room := workerScratch[float32](args, l.workers, lines*(in+out))
	l.body = func(worker, from, to int) {
		dst, src, before, after := device.Slice[float32](y), device.Slice[float32](x), room(worker), room(worker)[lines*in:]
		for line := from * lines; line < min(to*lines, outer); line += lines {
			n := min(lines, outer-line)
			strided.TransposeFloats(s.level, before, n, src[line*in:], in, in, n)
			blend.Blender{Level: s.level}.Rows(blend.Matrix{Data: after, Stride: inner * n}, blend.Matrix{Data: before, Stride: inner * n}, inner*n, f.taps, f.counts)
			strided.TransposeFloats(s.level, dst[line*out:], out, after, n, n, out)
		}
	}
	return l.run
}

// bindExactBlends works in float64, and in the reference's order. Integers often land halfway, where any other
// rounding on the way would change them by one.
func (s *session) bindExactBlends(args *device.Args, y, x *device.Buffer, tables []spatial.AxisSampling) []func() {
	if x.DType == tensor.Uint8 && len(tables) == 2 && tables[1].Axis == tables[0].Axis+1 && tables[0].Taps == 2 && tables[1].Taps == 2 {
		return []func(){s.bindBilinearBytes(y, x, tables[0], tables[1])}
	}
	dtype := tensor.Float64
	if x.DType == tensor.Uint8 {
		dtype = x.DType
	}
	from, convert := s.converted(args, x, dtype)
	result, finish := s.produced(args, y, dtype)
	stages := axisByAxis(args, result, from, tensor.Float64, tables, func(_ *device.Args, to, from *device.Buffer, table spatial.AxisSampling) func() {
		b := &exactBlend{filter: filterOfAxis(table), y: to, x: from, rounds: to == result && y.DType.IsInteger()}
		if span := math.Ldexp(1, y.DType.Bits()); y.DType.IsUnsigned() {
			b.high = span - 1
		} else {
			b.low, b.high = -span/2, span/2-1
		}
		var outer int
		outer, b.size, b.inner = ops.Around(from.Shape, table.Axis)
		rows := blendExactly[float64, float64]
		switch narrowIn, narrowOut := from.DType == tensor.Uint8, to.DType == tensor.Uint8; {
		case narrowIn && narrowOut:
			rows = blendExactly[uint8, uint8]
		case narrowIn:
			rows = blendExactly[uint8, float64]
		case narrowOut:
			rows = blendExactly[float64, uint8]
		}
		l := s.newLoop(outer*table.Out, b.inner*table.Taps)
		l.body = func(_, from, to int) {
			eachMatrix(from, to, table.Out, func(matrix, first, end int) { rows(b, matrix, first, end) })
		}
		return l.run
	})
	return append(append([]func(){convert}, stages...), finish)
}

// span is the two taps of a position. One of weight 0 does no harm among integers.
type span struct {
	at      [2]int
	weights [2]float64
}

func spanOf(table spatial.AxisSampling, i, stride, offset int) span {
	return span{[2]int{table.Indices[2*i]*stride + offset, table.Indices[2*i+1]*stride + offset}, [2]float64(table.Weights[2*i:])}
}

// bindBilinearBytes is bindExactBlends for the usual resizing of a picture, with nothing between the axes.
func (s *session) bindBilinearBytes(y, x *device.Buffer, down, across spatial.AxisSampling) func() {
	outer, height, width := ops.Around(x.Shape, down.Axis)
	channels := width / across.In
	cols := make([]span, across.Out*channels)
	for i := range cols {
		cols[i] = spanOf(across, i/channels, channels, i%channels)
	}
	l := s.newLoop(outer*down.Out, 4*len(cols))
	l.body = func(_, from, to int) {
		for row := from; row < to; row++ {
			src, rows := device.Slice[uint8](x), spanOf(down, row%down.Out, width, row/down.Out*height*width)
			bilinearRow(device.Slice[uint8](y)[row*len(cols):], src[rows.at[0]:][:width], src[rows.at[1]:][:width], rows.weights[0], rows.weights[1], cols)
		}
	}
	return l.run
}

// byteValues is faster to read than a conversion is to do.
var byteValues = func() (values [256]float64) {
	for i := range values {
		values[i] = float64(i)
	}
	return values
}()

func bilinearRow(dst, upper, lower []uint8, above, below float64, cols []span) {
	const whole = 1 << 52 // adding it rounds to even, and leaves the result in the lowest bits
	// The conversions say which products are rounded before their sums, as in the reference.
	values := &byteValues
	dst, lower = dst[:len(cols)], lower[:len(upper)]
	for i := range cols {
		c := &cols[i]
		left := float64(above*values[upper[c.at[0]]]) + below*values[lower[c.at[0]]]
		right := float64(above*values[upper[c.at[1]]]) + below*values[lower[c.at[1]]]
		dst[i] = uint8(math.Float64bits(float64(float64(c.weights[0]*left)+c.weights[1]*right) + whole))
	}
}

type exactBlend struct {
	*filter
	y, x        *device.Buffer
	size, inner int
	rounds      bool
	low, high   float64
}

func blendExactly[In, Out uint8 | float64](b *exactBlend, matrix, first, end int) {
	inner := b.inner
	dst, src := device.Slice[Out](b.y)[matrix*len(b.counts)*inner:], device.Slice[In](b.x)[matrix*b.size*inner:]
	for i := first; i < end; i++ {
		taps, weights, row := b.taps[b.starts[i]:b.starts[i+1]], b.weights[b.starts[i]:b.starts[i+1]], dst[i*inner:][:inner]
		for j := range row {
			sum := 0.0
			for t, tap := range taps {
				sum += weights[t] * float64(src[tap.At*inner+j])
			}
			row[j] = Out(b.finish(sum))
		}
	}
}

func (b *exactBlend) finish(sum float64) float64 {
	switch {
	case !b.rounds:
		return sum
	case sum < b.low:
		return b.low
	case sum > b.high:
		return b.high
	default:
		return math.RoundToEven(sum)
	}
}
