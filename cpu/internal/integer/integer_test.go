package integer

import (
	"bytes"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/kiln/kiln/cpu/internal/conv"
	"github.com/kiln/kiln/cpu/internal/gemm"
	"github.com/kiln/kiln/internal/host/isa"
	"github.com/kiln/kiln/internal/testkit/fenced"
)

// eachKernels runs a check on some seeds with every set of kernels that the machine has.
func eachKernels(t *testing.T, seeds int, check func(t *testing.T, k *Kernels, r *rand.Rand)) {
	for _, level := range isa.Available() {
		for _, k := range Available(level) {
			t.Run(k.name, func(t *testing.T) {
				for seed := 0; seed < seeds && !t.Failed(); seed++ {
					if check(t, k, rand.New(rand.NewPCG(uint64(seed), 8))); t.Failed() {
						t.Log("seed", seed)
					}
				}
			})
		}
	}
}

func pick[T any](r *rand.Rand, choices ...T) T { return choices[r.IntN(len(choices))] }

// noise returns fenced bytes. At times they are all at the ends of both ranges, where 16-bit sums overflow.
func noise(t *testing.T, r *rand.Rand, n int) []byte {
	words := fenced.Floats(t, n/4+1)
	data, extreme := as[byte](&words[0], 4*len(words))[4*len(words)-n:], r.IntN(3) == 0
	for i := range data {
		if data[i] = byte(r.Uint32()); extreme {
			data[i] = pick[byte](r, 0, 127, 128, 255, 255)
		}
	}
	return data
}

func randomFloats(r *rand.Rand, n int, scale float32) []float32 {
	values := make([]float32, n)
	for i := range values {
		values[i] = scale * float32(r.NormFloat64())
	}
	return values
}

func randomAxis(r *rand.Rand) conv.Axis {
	a := conv.Axis{In: 1 + r.IntN(9), Kernel: 1 + r.IntN(3), Stride: pick(r, 1, 1, 2, 3), Dilation: pick(r, 1, 1, 2), Pad: r.IntN(3)}
	a.Out = max(1, (a.In+a.Pad+r.IntN(3)-(a.Kernel-1)*a.Dilation-1)/a.Stride+1)
	return a
}

func randomNarrowing(r *rand.Rand) Narrowing {
	signed := r.IntN(2) == 0
	n := Whole(Value(byte(r.Uint32()), signed), signed)
	if r.IntN(2) == 0 {
		n.Low, n.High = n.Low+r.Int32N(128), n.High-r.Int32N(128)
	}
	return n
}

func wantNarrowed(v float32, n Narrowing) byte {
	if v != v {
		return byte(n.Low)
	}
	return byte(int32(min(max(math.RoundToEven(float64(v))+float64(n.Zero), float64(n.Low)), float64(n.High))))
}

// eachTap visits the pixels of a window that are inside the image.
func eachTap(s conv.Shape, window int, visit func(tap, pixel int)) {
	image, row, col := window/s.W.Out/s.H.Out, window/s.W.Out%s.H.Out, window%s.W.Out
	for tap := range s.H.Kernel * s.W.Kernel {
		y, x := row*s.H.Stride-s.H.Pad+tap/s.W.Kernel*s.H.Dilation, col*s.W.Stride-s.W.Pad+tap%s.W.Kernel*s.W.Dilation
		if y >= 0 && y < s.H.In && x >= 0 && x < s.W.In {
			visit(tap, (image*s.H.In+y)*s.W.In+x)
		}
	}
}

func wantProduct(f Filter, s conv.Shape, o *Operands, weights, zeros []byte) (want []byte) {
	for window := range s.Batch * s.H.Out * s.W.Out {
		for col := range f.cols() {
			var sum, zero int32
			if len(zeros) > 0 {
				zero = Value(zeros[col%len(zeros)], f.Signed)
			}
			eachTap(s, window, func(tap, pixel int) {
				for c, x := range o.X[(pixel*f.Groups+col/f.Out)*f.In:][:f.In] {
					at := (col*f.In+c)*f.Taps + tap
					if f.ByRows {
						at = c*f.Out + col
					}
					sum += (Value(x, o.XSigned) - o.XZero) * (Value(weights[at], f.Signed) - zero)
				}
			})
			if o.Bias != nil {
				sum += o.Bias[col]
			}
			v := float32(float32(sum) * float32(o.XScale*o.Scales[col%len(o.Scales)]))
			switch o.Output {
			case Integers:
				want = append(want, as[byte](&sum, 4)...)
			case Bytes:
				want = append(want, wantNarrowed(v, o.Narrowing))
			case Floats:
				if o.FloatBias != nil {
					v += o.FloatBias[col]
				}
				if o.Residual != nil {
					v += o.Residual[window*f.cols()+col]
				}
				want = append(want, as[byte](&v, 4)...)
			}
		}
	}
	return want
}

// tame makes weights as large as 16-bit sums allow, of one sign in each run, but for a few outliers.
func tame(r *rand.Rand, weights []byte, signed bool) {
	for run := range slices.Chunk(weights, 50) {
		value := pick[int8](r, 32, -32, 5)
		for i := range run {
			if run[i] = byte(value) ^ byte(flipBits(signed, true)); r.IntN(3000) == 0 {
				run[i] = pick[byte](r, 0, 127, 128, 255)
			}
		}
	}
}

// checkProduct returns the weights as they were packed.
func checkProduct(t *testing.T, k *Kernels, r *rand.Rand, f Filter, s conv.Shape) *Weights {
	f.Taps, f.Signed = s.H.Kernel*s.W.Kernel, r.IntN(2) == 0
	rows, cols, threads := s.Batch*s.H.Out*s.W.Out, f.cols(), 1+r.IntN(3)
	weights, zeros := noise(t, r, cols*f.depth()), noise(t, r, pick(r, 0, 0, 1, cols))
	o := Operands{
		X: noise(t, r, s.Batch*s.H.In*s.W.In*f.Groups*f.In), XSigned: r.IntN(2) == 0, Output: Output(r.IntN(3)), Narrowing: randomNarrowing(r),
		XScale: pick[float32](r, 1, 0.3), Scales: randomFloats(r, pick(r, 1, cols), 0.005),
		FloatBias: pick(r, nil, randomFloats(r, cols, 1)), Residual: pick(r, nil, randomFloats(r, rows*cols, 1)),
	}
	if o.XZero = Value(byte(r.Uint32()), o.XSigned); r.IntN(2) == 0 {
		for range cols {
			o.Bias = append(o.Bias, r.Int32N(20000)-10000)
		}
	}
	if r.IntN(2) == 0 {
		tame(r, weights, f.Signed)
	}
	w := k.NewWeights(f)
	if w.Pack(noise(t, r, w.Size()), weights, zeros, threads); r.IntN(4) > 0 {
		w = k.PackConstant(f, weights, zeros, threads)
	}
	plan, want := w.Plan(s, threads), wantProduct(f, s, &o, weights, zeros)
	o.Y, o.Scratch = noise(t, r, len(want)), noise(t, r, plan.Scratch())
	if plan.Run(o); !bytes.Equal(o.Y, want) {
		t.Errorf("%+v over %+v, to output %d, differs", f, s, o.Output)
	}
	return w
}

func matrix(rows int) conv.Shape { return conv.Shape{Batch: rows, H: conv.Flat, W: conv.Flat} }

func TestMatrixProductsAreExact(t *testing.T) {
	eachKernels(t, 80, func(t *testing.T, k *Kernels, r *rand.Rand) {
		f := Filter{Groups: 1, Out: pick(r, 1+r.IntN(20), 1+r.IntN(140)), In: pick(r, 1+r.IntN(70), 8, 48), ByRows: r.IntN(2) == 0}
		checkProduct(t, k, r, f, matrix(1+r.IntN(32)))
	})
}

func TestProductsOfSeveralBlocksAreExact(t *testing.T) {
	eachKernels(t, 4, func(t *testing.T, k *Kernels, r *rand.Rand) {
		sizes := pick(r, [2]int{300, 40}, [2]int{50, 260})
		checkProduct(t, k, r, Filter{Groups: 1, Out: sizes[1], In: 140}, matrix(sizes[0]))
	})
}

func TestOutliersTakeExtraSteps(t *testing.T) {
	eachKernels(t, 1, func(t *testing.T, k *Kernels, r *rand.Rand) {
		extras, refused := 0, 0
		for i := 0; i < 20 && k.short != nil; i++ {
			w := checkProduct(t, k, r, Filter{Groups: 1, Out: 40, In: 250, ByRows: r.IntN(2) == 0}, matrix(1+r.IntN(15)))
			for _, e := range w.excess {
				extras += len(e.places)
			}
			if w.kernels == k {
				refused++
			}
		}
		if k.short != nil && (extras == 0 || refused == 0) {
			t.Errorf("%d extra steps and %d refusals, want some of both", extras, refused)
		}
	})
}

func TestSplitKeepsTheWeightsAndBoundsEachSum(t *testing.T) {
	const cols = 16
	r := rand.New(rand.NewPCG(1, 2))
	for range 200 {
		panel := noise(t, r, shortStep*cols)
		rest := slices.Clone(panel)
		for step := range slices.Chunk(append(slices.Clone(splitForShorts(panel, cols).weights), panel...), len(panel)) {
			for i := 0; i < len(step)/2; i += 2 {
				var above, below int32
				for _, at := range []int{i, i + 1, len(step)/2 + i, len(step)/2 + i + 1} {
					weight := Value(step[at], true)
					above, below, rest[at] = above+max(weight, 0), below+min(weight, 0), rest[at]-step[at]
				}
				if 255*above > math.MaxInt16 || 255*below < math.MinInt16 {
					t.Fatalf("weights that sum to %d and %d can overflow", above, below)
				}
			}
		}
		if slices.Max(rest) != 0 {
			t.Fatalf("the parts lack %v", rest)
		}
	}
}

func TestConvolutionsAreExact(t *testing.T) {
	eachKernels(t, 80, func(t *testing.T, k *Kernels, r *rand.Rand) {
		s := conv.Shape{Batch: 1 + r.IntN(2), H: randomAxis(r), W: randomAxis(r)}
		f := Filter{Groups: pick(r, 1, 1, 2, 3), Out: 1 + r.IntN(36), In: pick(r, 1, 3, 5, 16)}
		checkProduct(t, k, r, f, pick(r, s, s, s, matrix(20)))
	})
}

func TestWinogradIsExact(t *testing.T) {
	eachKernels(t, 1, func(t *testing.T, k *Kernels, r *rand.Rand) {
		axis := func(longest int) conv.Axis {
			a := conv.Axis{In: 1 + r.IntN(longest), Kernel: 3, Stride: 1, Dilation: 1, Pad: r.IntN(3)}
			a.Out = max(1, a.In+a.Pad+r.IntN(3)-2)
			return a
		}
		used := 0
		for i := 0; i < 16 && k.patches != nil; i++ {
			f, longest := Filter{Groups: 1, Out: 32 + r.IntN(40), In: pick(r, 32, 48), Winograd: true}, pick(r, 3, 7, 7, 16)
			if checkProduct(t, k, r, f, conv.Shape{Batch: 1 + r.IntN(2), H: axis(longest), W: axis(longest)}).IsWinograd() {
				used++
			}
		}
		if k.patches != nil && used == 0 {
			t.Error("no convolution used the transform")
		}
	})
}

func TestWinogradHoldsTheLargestSums(t *testing.T) {
	eachKernels(t, 1, func(t *testing.T, k *Kernels, _ *rand.Rand) {
		axis := conv.Axis{In: 4, Out: 2, Kernel: 3, Stride: 1, Dilation: 1}
		for _, channels := range []int{912, 928} { // on either side of the limit
			f := Filter{Groups: 1, Out: 32, In: channels, Taps: 9, Winograd: true}
			plan := k.PackConstant(f, bytes.Repeat([]byte{255}, 32*9*channels), nil, 1).Plan(conv.Shape{Batch: 1, H: axis, W: axis}, 1)
			y := make([]int32, 4*32)
			plan.Run(Operands{X: bytes.Repeat([]byte{255}, 16*channels), Y: as[byte](&y[0], 4*len(y)), Scratch: make([]byte, plan.Scratch())})
			if want := int32(9 * channels * 255 * 255); slices.Min(y) != want || slices.Max(y) != want {
				t.Errorf("%d channels sum to between %d and %d, want %d", channels, slices.Min(y), slices.Max(y), want)
			}
		}
	})
}

func TestDepthwiseConvolutionsAreExact(t *testing.T) {
	eachKernels(t, 80, func(t *testing.T, k *Kernels, r *rand.Rand) {
		f := Filter{Groups: pick(r, 2+r.IntN(50), 2+r.IntN(50), 32, 700), Out: 1, In: 1}
		checkProduct(t, k, r, f, conv.Shape{Batch: 1 + r.IntN(2), H: randomAxis(r), W: randomAxis(r)})
	})
}

func TestMaxPoolIgnoresPadding(t *testing.T) {
	eachKernels(t, 60, func(t *testing.T, k *Kernels, r *rand.Rand) {
		s, channels, signed := conv.Shape{Batch: 1 + r.IntN(2), H: randomAxis(r), W: randomAxis(r)}, 1+r.IntN(50), r.IntN(2) == 0
		x, y := noise(t, r, s.Batch*s.H.In*s.W.In*channels), noise(t, r, s.Batch*s.H.Out*s.W.Out*channels)
		m := k.NewMaxPool(s, channels, signed, 2)
		m.Run(nil, y, x, noise(t, r, m.Scratch()))
		for i, got := range y {
			want := Whole(0, signed).Low
			eachTap(s, i/channels, func(_, pixel int) { want = max(want, Value(x[pixel*channels+i%channels], signed)) })
			if got != byte(want) {
				t.Fatalf("%+v: element %d is %d, want %d", s, i, Value(got, signed), want)
			}
		}
	})
}

func TestConversionsAreExact(t *testing.T) {
	eachKernels(t, 100, func(t *testing.T, k *Kernels, r *rand.Rand) {
		c, n, to := &k.NewConverters(1)[0], r.IntN(80), randomNarrowing(r)
		var grids [2]Grid
		for i := range grids {
			signed := r.IntN(2) == 0
			grids[i] = Grid{Scale: pick(r, 0.25, r.Float32()), Zero: Value(byte(r.Uint32()), signed), Signed: signed}
		}
		value := func(b byte, g Grid) float32 { return float32(float32(Value(b, g.Signed)-g.Zero) * g.Scale) }
		scale, inf := pick(r, 0.5, r.Float32()), float32(math.Inf(1))
		a, b, got, floats := noise(t, r, n), noise(t, r, n), noise(t, r, n), fenced.Floats(t, n+1)[1:]
		c.Dequantize(floats, a, grids[0])
		c.Add(got, a, b, grids, scale, to)
		for i := range n {
			if want := wantNarrowed((value(a[i], grids[0])+value(b[i], grids[1]))/scale, to); floats[i] != value(a[i], grids[0]) || got[i] != want {
				t.Fatalf("element %d has the value %v and the sum %d, want %v and %d", i, floats[i], got[i], value(a[i], grids[0]), want)
			}
		}
		if n > 0 {
			floats[r.IntN(n)] = pick(r, inf, -inf, float32(math.NaN()), 3e9, -3e9)
		}
		c.Quantize(got, floats, scale, to)
		for i, v := range floats {
			if want := wantNarrowed(v/scale, to); got[i] != want {
				t.Fatalf("%v / %v became %d, want %d", v, scale, got[i], want)
			}
		}
		low, high := c.Extremes(floats)
		all := append(slices.Clone(floats), 0)
		if got, want := fmt.Sprint(high-low), fmt.Sprint(slices.Max(all)-slices.Min(all)); got != want || low == low && low != slices.Min(all) {
			t.Fatalf("the extremes of %v are %v and %v", floats, low, high)
		}
	})
}

func BenchmarkProduct(b *testing.B) {
	image := func(size, kernel, stride int) conv.Shape {
		axis := conv.Axis{In: size, Out: size / stride, Kernel: kernel, Stride: stride, Dilation: 1, Pad: kernel / 2}
		return conv.Shape{Batch: 1, H: axis, W: axis}
	}
	for _, c := range []struct {
		shape           conv.Shape
		groups, in, out int
	}{
		{matrix(128), 1, 768, 768}, {matrix(128), 1, 3072, 768}, {matrix(1), 1, 768, 3072}, {image(56, 1, 1), 1, 64, 256},
		{image(56, 3, 1), 1, 64, 64}, {image(7, 3, 1), 1, 512, 512}, {image(224, 7, 2), 1, 3, 64}, {image(56, 3, 1), 144, 1, 1},
	} {
		s, f := c.shape, Filter{Groups: c.groups, Out: c.out, In: c.in, Taps: c.shape.H.Kernel * c.shape.W.Kernel, Signed: true}
		rows := s.Batch * s.H.Out * s.W.Out
		b.Run(fmt.Sprintf("%dx%dx%d", rows, f.depth(), f.cols()), func(b *testing.B) {
			aligned := func(n int) []byte { return as[byte](&gemm.Aligned(n/4 + 1)[0], n) }
			f.Winograd = f.Taps == 9
			plan := Best(slices.Max(isa.Available())).PackConstant(f, bytes.Repeat([]byte{100}, f.depth()*f.cols()), nil, 1).Plan(s, 1)
			o := Operands{X: aligned(s.Batch * s.H.In * s.W.In * f.Groups * f.In), Y: aligned(rows * f.cols()), Output: Bytes, Scales: []float32{1}}
			o.Scratch = aligned(plan.Scratch())
			for b.Loop() {
				plan.Run(o)
			}
			b.ReportMetric(float64(rows*f.depth()*f.cols()*b.N)/float64(b.Elapsed().Nanoseconds()), "GMAC/s")
		})
	}
}
