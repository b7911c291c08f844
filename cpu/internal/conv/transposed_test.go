package conv

import (
	"math/rand/v2"
	"testing"

	"github.com/kiln/kiln/internal/host/isa"
	"github.com/kiln/kiln/internal/testkit/fenced"
)

func randomTransposedAxis(r *rand.Rand) Axis {
	a := Axis{In: 1 + r.IntN(7), Kernel: 1 + r.IntN(5), Stride: 1 + r.IntN(3), Dilation: 1 + r.IntN(3), Pad: r.IntN(6) - 1}
	a.Out = max(1, (a.In-1)*a.Stride+(a.Kernel-1)*a.Dilation+2-a.Pad-r.IntN(4))
	return a
}

func TestTransposedConvolutionIsExact(t *testing.T) {
	eachLevel(t, 200, func(t *testing.T, r *rand.Rand, level isa.Level) {
		s := Shape{Batch: 1 + r.IntN(2), D: Flat, H: randomTransposedAxis(r), W: randomTransposedAxis(r)}
		f := Filter{Groups: 1 + r.IntN(3), In: 1 + r.IntN(3), Out: 1 + r.IntN(2)*r.IntN(20), H: s.H.Kernel, W: s.W.Kernel}
		if r.IntN(3) == 0 { // a long stride into few channels, as in a synthesis filter
			s.H, s.W.Stride, s.W.Kernel = Flat, 2+r.IntN(80), 1+r.IntN(200)
			s.W.Out = max(1, (s.W.In-1)*s.W.Stride+(s.W.Kernel-1)*s.W.Dilation+2-s.W.Pad-r.IntN(40))
			f = Filter{Groups: 1, In: 1 + r.IntN(24), Out: 1 + r.IntN(3), H: 1, W: s.W.Kernel}
		}
		in, out := f.Groups*f.In, f.Groups*f.Out
		weights := fenced.Integers(t, r, in*f.Out*f.taps())
		layout := NewTransposed(level, f, s)
		kernel := layout.Plan(s, 2)
		o := Operands{X: fenced.Integers(t, r, s.Batch*s.H.In*s.W.In*in), Y: dirty(t, s.outPixels()*out), Scratch: dirty(t, kernel.Scratch())}
		o.Bias, o.Finisher = fenced.Integers(t, r, out), negation{o.Y, out}
		o.Filter = dirty(t, layout.Size())
		layout.Pack(o.Filter, weights, dirty(t, len(weights)), 1)
		kernel.Run(o)

		// Each input pixel is spread over the window that it would be the convolution of.
		want, reversed := make([]float32, len(o.Y)), s
		reversed.H.Out, reversed.W.Out = s.H.In, s.W.In
		for i, value := range o.X {
			eachTap(reversed, i/in, func(tap, image, y, x int) {
				for c := 0; c < f.Out && y >= 0 && y < s.H.Out && x >= 0 && x < s.W.Out; c++ {
					want[((image*s.H.Out+y)*s.W.Out+x)*out+i%in/f.In*f.Out+c] += value * weights[(i%in*f.Out+c)*f.taps()+tap]
				}
			})
		}
		for i, got := range o.Y {
			if sum := want[i] + o.Bias[i%out]; got != -sum {
				t.Fatalf("%+v over %+v: Y[%d] = %v, want %v", f, s, i, got, -sum)
			}
		}
	})
}
