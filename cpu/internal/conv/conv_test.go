package conv

import (
	"fmt"
	"math"
	"math/rand/v2"
	"testing"

	"github.com/kiln/kiln/cpu/internal/gemm"
	"github.com/kiln/kiln/internal/host/isa"
	"github.com/kiln/kiln/internal/testkit/fenced"
)

func eachLevel(t *testing.T, trials int, trial func(*testing.T, *rand.Rand, isa.Level)) {
	for _, level := range isa.Available() {
		t.Run(level.String(), func(t *testing.T) {
			r := rand.New(rand.NewPCG(3, 4))
			for range trials {
				trial(t, r, level)
			}
		})
	}
}

// randomAxis also returns the padding after the last pixel.
func randomAxis(r *rand.Rand, kernel, stride, dilation int) (Axis, int) {
	a, after := Axis{Kernel: kernel, Stride: stride, Dilation: dilation, Pad: r.IntN(3) * r.IntN(2)}, r.IntN(3)*r.IntN(2)
	span := (kernel-1)*dilation + 1
	a.In = max(span-a.Pad-after, 1) + r.IntN(12)
	a.Out = (a.In+a.Pad+after-span)/stride + 1
	return a, after
}

// randomDepth is mostly that of an image.
func randomDepth(r *rand.Rand) Axis {
	if r.IntN(4) > 0 {
		return Flat
	}
	return Axis{In: 1 + r.IntN(3), Out: 1 + r.IntN(2), Kernel: 1 + r.IntN(3), Stride: 1 + r.IntN(2), Dilation: 1 + r.IntN(2), Pad: r.IntN(2)}
}

func randomShape(r *rand.Rand) (s Shape, pads Margins) {
	s.D, s.Batch = Flat, []int{0, 1, 1, 1, 1, 2, 3}[r.IntN(7)]
	s.H, pads.Bottom = randomAxis(r, 1+r.IntN(3), 1+r.IntN(2), 1+r.IntN(2))
	s.W, pads.Right = randomAxis(r, 1+r.IntN(4), 1+r.IntN(3), 1+r.IntN(2))
	pads.Top, pads.Left = s.H.Pad, s.W.Pad
	return s, pads
}

// eachTap visits a window's taps with their positions, padding included. It leaves out slices of padding.
func eachTap(s Shape, pixel int, visit func(tap, image, y, x int)) {
	for tap := range s.D.Kernel * s.H.Kernel * s.W.Kernel {
		image := pixel / s.W.Out / s.H.Out
		z := image%s.D.Out*s.D.Stride - s.D.Pad + tap/s.W.Kernel/s.H.Kernel*s.D.Dilation
		if z < 0 || z >= s.D.In {
			continue
		}
		visit(tap, image/s.D.Out*s.D.In+z,
			pixel/s.W.Out%s.H.Out*s.H.Stride-s.H.Pad+tap/s.W.Kernel%s.H.Kernel*s.H.Dilation,
			pixel%s.W.Out*s.W.Stride-s.W.Pad+tap%s.W.Kernel*s.W.Dilation)
	}
}

// negation is a Finisher whose effect shows if it misses a value or sees one twice.
type negation struct {
	y        []float32
	channels int
}

func (n negation) Finish(_ int, b gemm.Block) {
	for i := range b.Rows * b.Cols {
		n.y[(b.Row+i/b.Cols)*n.channels+b.Col+i%b.Cols] *= -1
	}
}

func dirty(t *testing.T, n int) []float32 {
	values := fenced.Floats(t, n)
	for i := range values {
		values[i] = float32(math.NaN())
	}
	return values
}

// checkConv compares with the definition. Errors count in units of a result's typical size.
func checkConv(t *testing.T, r *rand.Rand, l Layout, s Shape, tolerance float64) {
	in, out := l.Groups*l.In, l.Groups*l.Out
	weights := fenced.Integers(t, r, out*l.In*l.taps())
	kernel := l.Plan(s, 1+r.IntN(4))
	o := Operands{
		X: fenced.Integers(t, r, s.inPixels()*in), Y: dirty(t, s.outPixels()*out),
		Filter: dirty(t, l.Size()), Scratch: dirty(t, kernel.Scratch()),
	}
	(&Packer{Layout: l}).Pack(o.Filter, weights, 2)
	o.Finisher, o.Clamp = negation{o.Y, out}, gemm.Clamp{HasLow: r.IntN(2) == 0, HasHigh: r.IntN(2) == 0, Low: -20, High: 30}
	if r.IntN(2) == 0 {
		o.Bias = fenced.Integers(t, r, out)
	}
	if r.IntN(2) == 0 {
		o.Residual, o.ResidualStride = fenced.Integers(t, r, len(o.Y)), out
	}
	if len(o.X) > 0 && r.IntN(3) == 0 {
		kernel.Run(o) // leaves state behind
		o.X[r.IntN(len(o.X))] = []float32{float32(math.NaN()), float32(math.Inf(-1))}[r.IntN(2)]
	}
	kernel.Run(o)
	const meanSquare = 60.0 / 9
	typical := meanSquare * math.Sqrt(float64(l.In*l.taps()))
	for i, got := range o.Y {
		pixel, channel, want := i/out, i%out, []float32{0}
		eachTap(s, pixel, func(tap, image, y, x int) {
			if y >= 0 && y < s.H.In && x >= 0 && x < s.W.In {
				for c, value := range o.X[((image*s.H.In+y)*s.W.In+x)*in+channel/l.Out*l.In:][:l.In] {
					want[0] += value * weights[(channel*l.In+c)*l.taps()+tap]
				}
			}
		})
		o.From(pixel, channel).Apply(want)
		if !same(got, -want[0]) && !(math.Abs(float64(got+want[0])) <= tolerance*typical) {
			t.Fatalf("%v %+v over %+v: Y[%d] = %v, want %v", l, l.Filter, s, i, got, -want[0])
		}
	}
}

func TestDirectConvolutionIsExact(t *testing.T) {
	eachLevel(t, 300, func(t *testing.T, r *rand.Rand, level isa.Level) {
		s, _ := randomShape(r)
		f := []Filter{
			{Groups: 1, In: r.IntN(20), Out: r.IntN(80)},
			{Groups: 1, In: 150 + r.IntN(100), Out: 5},
			{Groups: 1 + r.IntN(4), In: 1 + r.IntN(5), Out: 1 + r.IntN(20)},
			{Groups: 1 + r.IntN(150), In: 1, Out: 1},
			{Groups: 2 + r.IntN(40), In: 1, Out: 2 + r.IntN(3)},
			{Groups: 1, In: 16 + r.IntN(20), Out: 1 + r.IntN(4)},
		}[r.IntN(6)]
		s.D = randomDepth(r)
		f.D, f.H, f.W = s.D.Kernel, s.H.Kernel, s.W.Kernel
		checkConv(t, r, NewLayout(level, f, false), s, 0)
	})
}

func TestWindowsThatAreMostlyPaddingAreExact(t *testing.T) {
	eachLevel(t, 25, func(t *testing.T, r *rand.Rand, level isa.Level) {
		axis := func() Axis {
			size, rate := 6+r.IntN(8), 3+r.IntN(12)
			return Axis{In: size, Out: size + r.IntN(3), Kernel: 3, Stride: 1 + r.IntN(4)/3, Dilation: rate, Pad: rate + r.IntN(2)}
		}
		s := Shape{Batch: 1 + r.IntN(2), D: randomDepth(r), H: axis(), W: axis()}
		f := Filter{Groups: 1 + r.IntN(2), In: 16 + r.IntN(4), Out: 5 + r.IntN(20), D: s.D.Kernel, H: 3, W: 3}
		checkConv(t, r, NewLayout(level, f, false), s, 0)
	})
}

func TestLongLinesOfFewChannelsAreExact(t *testing.T) {
	eachLevel(t, 40, func(t *testing.T, r *rand.Rand, level isa.Level) {
		s, _ := randomShape(r)
		s.W = Axis{In: 20 + r.IntN(150), Kernel: 1 + r.IntN(5), Stride: 1, Dilation: 1 + r.IntN(2), Pad: r.IntN(3)}
		s.W.Out = s.W.In - r.IntN(4)
		checkConv(t, r, NewLayout(level, Filter{Groups: 1 + r.IntN(5), In: 1, Out: 1, H: s.H.Kernel, W: s.W.Kernel}, false), s, 0)
	})
}

func TestThreeByThreeDepthwiseIsExact(t *testing.T) {
	eachLevel(t, 150, func(t *testing.T, r *rand.Rand, level isa.Level) {
		s := Shape{Batch: 1 + r.IntN(2), D: Flat}
		s.H, _ = randomAxis(r, 3, 1+r.IntN(2), 1+r.IntN(2))
		s.W, _ = randomAxis(r, 3, 1+r.IntN(2), 1)
		if r.IntN(8) == 0 {
			s.W.In, s.W.Out = s.W.In+60*s.W.Stride, s.W.Out+60
		}
		checkConv(t, r, NewLayout(level, Filter{Groups: 6 + r.IntN(50), In: 1, Out: 1, H: 3, W: 3}, false), s, 0)
	})
}

func TestWideKernelsAreExact(t *testing.T) {
	eachLevel(t, 200, func(t *testing.T, r *rand.Rand, level isa.Level) {
		s := Shape{Batch: 1 + r.IntN(2), D: randomDepth(r)}
		s.H, _ = randomAxis(r, 1+r.IntN(7), 1+r.IntN(2), 1+r.IntN(2))
		// Any padding at all, so that some windows, and some whole calls, miss the image.
		s.W = Axis{In: 1 + r.IntN(30), Out: 1 + r.IntN(20), Kernel: 3 + 2*r.IntN(3), Stride: 1 + r.IntN(2), Dilation: 1, Pad: r.IntN(4)}
		if r.IntN(4) == 0 {
			s.W.Pad = r.IntN(30) - 5
		}
		f := Filter{Groups: 6 + r.IntN(40), In: 1, Out: 1, D: s.D.Kernel, H: s.H.Kernel, W: s.W.Kernel, Steady: true}
		if f.W == 3 && r.IntN(3) == 0 {
			f.Groups, f.In, f.Out = 2+r.IntN(3), 1+r.IntN(9), gemm.Lanes(level)
		} else if f.W == 3 {
			f.Out = 1 + r.IntN(8)>>r.IntN(3)
			f.Groups, f.In = 2+r.IntN(20), 1+r.IntN(f.Out)
		}
		checkConv(t, r, NewLayout(level, f, false), s, 0)
	})
}

func TestWinogradStaysWithinItsErrorBound(t *testing.T) {
	eachLevel(t, 40, func(t *testing.T, r *rand.Rand, level isa.Level) {
		s := Shape{Batch: r.IntN(4), D: randomDepth(r)}
		s.H, _ = randomAxis(r, 3, 1, 1+r.IntN(2)*r.IntN(4))
		s.W, _ = randomAxis(r, 3, 1, 1+r.IntN(2)*r.IntN(4))
		if r.IntN(4) == 0 { // some windows hold only padding
			s.H.Pad, s.W.Pad, s.H.Out, s.W.Out = r.IntN(9), r.IntN(9), s.H.Out+r.IntN(12), s.W.Out+r.IntN(12)
		}
		l := NewLayout(level, Filter{Groups: 1, In: 32 + 11*r.IntN(3), Out: 32 + 16*r.IntN(5), D: s.D.Kernel, H: 3, W: 3}, true)
		if (l.side > 0) != (level != isa.Generic) {
			t.Fatalf("%+v runs as %v", l.Filter, l)
		}
		if r.IntN(2) == 0 {
			l.side /= 2
		}
		checkConv(t, r, l, s, 2e-5)
	})
}

func TestPoolingIsExact(t *testing.T) {
	eachLevel(t, 200, func(t *testing.T, r *rand.Rand, level isa.Level) {
		s, counted := randomShape(r)
		channels, threads := r.IntN(100), 1+r.IntN(4)
		switch r.IntN(8) {
		case 0:
			global := Axis{In: 19, Out: 1, Kernel: 19, Stride: 1, Dilation: 1}
			s.H, s.W, channels = global, global, 5*channels
		case 4:
			s.H, _ = randomAxis(r, 7, 1, 1)
			s.W, counted = Axis{In: 9, Out: 9, Kernel: 9, Stride: 1, Dilation: 1, Pad: 4}, Margins{}
		case 1, 2, 3:
			counted = Margins{}
		}
		x := fenced.Integers(t, r, s.Batch*s.H.In*s.W.In*channels)
		if len(x) > 0 {
			x[r.IntN(len(x))] = float32(math.NaN())
		}
		largest, mean := fenced.Floats(t, s.outPixels()*channels), fenced.Floats(t, s.outPixels()*channels)
		pool := NewMaxPool(level, s, channels, threads)
		pool.Run(Operands{X: x, Y: largest, Scratch: dirty(t, pool.Scratch())})
		NewAveragePool(level, s, channels, counted, threads).Run(Operands{X: x, Y: mean})
		for i := range mean {
			var sum, count float32
			best := float32(math.Inf(-1))
			eachTap(s, i/channels, func(_, image, row, col int) {
				if row >= -counted.Top && row < s.H.In+counted.Bottom && col >= -counted.Left && col < s.W.In+counted.Right {
					count++
				}
				if row >= 0 && row < s.H.In && col >= 0 && col < s.W.In {
					value := x[((image*s.H.In+row)*s.W.In+col)*channels+i%channels]
					sum, best = sum+value, max(best, value)
				}
			})
			if !same(largest[i], best) || !same(mean[i], sum/max(count, 1)) {
				t.Fatalf("%+v, value %d: max %v and mean %v, want %v and %v", s, i, largest[i], mean[i], best, sum/max(count, 1))
			}
		}
	})
}

func same(a, b float32) bool { return a == b || math.IsNaN(float64(a)) && math.IsNaN(float64(b)) }

func BenchmarkConv(b *testing.B) {
	level, err := isa.Detect()
	if err != nil {
		b.Fatal(err)
	}
	for _, c := range []struct{ size, groups, in, out, kernel, stride int }{
		{224, 1, 3, 64, 7, 2}, {224, 1, 3, 32, 3, 2}, {56, 1, 64, 64, 3, 1}, {56, 1, 128, 128, 3, 2}, {28, 1, 128, 128, 3, 1},
		{14, 1, 256, 256, 3, 1}, {7, 1, 512, 512, 3, 1}, {112, 32, 1, 1, 3, 1}, {112, 96, 1, 1, 3, 2}, {56, 144, 1, 1, 3, 1}, {28, 256, 1, 1, 3, 1}, {14, 576, 1, 1, 3, 1}, {7, 960, 1, 1, 3, 1},
		{56, 72, 1, 1, 5, 2}, {28, 120, 1, 1, 5, 1}, {14, 672, 1, 1, 5, 1}, {14, 672, 1, 1, 5, 2}, {7, 960, 1, 1, 5, 1},
		{56, 96, 1, 1, 7, 1}, {28, 192, 1, 1, 7, 1}, {14, 384, 1, 1, 7, 1}, {7, 768, 1, 1, 7, 1}, {14, 512, 1, 1, 7, 1},
		{112, 6, 8, 8, 3, 2}, {28, 13, 8, 8, 3, 1}, {14, 26, 8, 8, 3, 1}, {7, 55, 8, 8, 3, 1}, {28, 32, 8, 8, 3, 1}, {56, 32, 8, 8, 3, 2}, {28, 2, 64, 8, 3, 1},
	} {
		l := NewLayout(level, Filter{c.groups, c.out, c.in, 1, c.kernel, c.kernel, true}, c.stride == 1)
		b.Run(fmt.Sprint(l, c), func(b *testing.B) {
			axis := Axis{In: c.size, Out: c.size / c.stride, Kernel: c.kernel, Stride: c.stride, Dilation: 1, Pad: c.kernel / 2}
			s := Shape{1, Flat, axis, axis}
			kernel := l.Plan(s, 1)
			o := Operands{
				X: gemm.Aligned(c.size * c.size * c.groups * c.in), Y: gemm.Aligned(s.outPixels() * c.groups * c.out),
				Filter: gemm.Aligned(l.Size()), Scratch: gemm.Aligned(kernel.Scratch()),
			}
			clear(o.X) // untouched pages would all share one cached page of zeros
			clear(o.Filter)
			best := math.Inf(1)
			for b.Loop() {
				start := b.Elapsed()
				kernel.Run(o)
				best = min(best, float64(b.Elapsed()-start))
			}
			b.ReportMetric(2*float64(len(o.Y)*c.in*l.taps())/best, "peak-GFLOP/s")
		})
	}
}
