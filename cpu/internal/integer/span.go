package integer

// Grid says what the bytes of a tensor mean: (byte - Zero) * Scale.
type Grid struct {
	Scale  float32
	Zero   int32
	Signed bool
}

// Narrowing says how rounded values become bytes: Zero is added, and the sum is kept from Low to High.
type Narrowing struct{ Zero, Low, High int32 }

// Whole returns the narrowing to the whole range of a type.
func Whole(zero int32, signed bool) Narrowing {
	return Narrowing{Zero: zero, Low: flipped(0, false, signed), High: flipped(255, false, signed)}
}

func (n Narrowing) bounds() (low, high float32, zero int32) {
	return float32(n.Low - n.Zero), float32(n.High - n.Zero), n.Zero
}

// Converter runs the elementwise kernels for one goroutine, and allocates nothing.
type Converter struct {
	kernels *Kernels
	args    spanArgs
	found   [2 * group]float32
}

// NewConverters returns a Converter for each of some workers.
func (k *Kernels) NewConverters(workers int) []Converter {
	all := make([]Converter, workers)
	for i := range all {
		all[i].kernels = k
	}
	return all
}

// sweep runs a kernel on the whole groups, and its portable form on the rest.
func (c *Converter) sweep(count int, vector, scalar func(*spanArgs), dstSize, srcSize int) {
	s, whole := &c.args, count/group*group
	if s.count = whole; whole > 0 {
		vector(s)
	}
	if s.count = count - whole; s.count > 0 {
		if s.dst, s.a = after(s.dst, whole*dstSize), after(s.a, whole*srcSize); s.b != nil {
			s.b = after(s.b, whole)
		}
		scalar(s)
	}
	s.dst, s.a, s.b = nil, nil, nil
}

func (g Grid) unsigned() (scale float32, zero int32, flip uint32) {
	return g.Scale, flipped(g.Zero, g.Signed, false), flipBits(g.Signed, false)
}

// Quantize divides by a scale, rounds to even and narrows. NaN becomes the lowest value.
func (c *Converter) Quantize(dst []byte, src []float32, scale float32, to Narrowing) {
	s := &c.args
	s.dst, s.a, s.scale = start(dst[:len(src)]), start(src), scale
	s.low, s.high, s.zero = to.bounds()
	c.sweep(len(src), c.kernels.quantize, quantizeSpan, 1, 4)
}

// HasWords reports whether QuantizeToWords may be used.
func (k *Kernels) HasWords() bool { return k.quantizeToWords != nil }

// QuantizeToWords is Quantize for 16 bits.
func (c *Converter) QuantizeToWords(dst []uint16, src []float32, scale float32, to Narrowing) {
	s := &c.args
	s.dst, s.a, s.scale = start(dst[:len(src)]), start(src), scale
	s.low, s.high, s.zero = to.bounds()
	c.sweep(len(src), c.kernels.quantizeToWords, quantizeSpanToWords, 2, 4)
}

// Dequantize gives the values that bytes stand for.
func (c *Converter) Dequantize(dst []float32, src []byte, from Grid) {
	s := &c.args
	s.dst, s.a = start(dst[:len(src)]), start(src)
	s.aScale, s.aZero, s.aFlip = from.unsigned()
	c.sweep(len(src), c.kernels.dequantize, dequantizeSpan, 4, 1)
}

// Add quantises the float32 sums of two dequantised operands.
func (c *Converter) Add(dst, a, b []byte, from [2]Grid, scale float32, to Narrowing) {
	s := &c.args
	s.dst, s.a, s.b, s.scale = start(dst), start(a[:len(dst)]), start(b[:len(dst)]), scale
	s.aScale, s.aZero, s.aFlip = from[0].unsigned()
	s.bScale, s.bZero, s.bFlip = from[1].unsigned()
	s.low, s.high, s.zero = to.bounds()
	c.sweep(len(dst), c.kernels.add, addSpans, 1, 1)
}

// Extremes returns the least and the greatest of some values and zero. NaN wins.
func (c *Converter) Extremes(src []float32) (low, high float32) {
	clear(c.found[:])
	c.args.dst, c.args.a = start(c.found[:]), start(src)
	c.sweep(len(src), c.kernels.extremes, func(s *spanArgs) {
		s.dst = start(c.found[group:])
		extremesOfSpan(s)
	}, 0, 4)
	return withZero(c.found[:group+2])
}
