package integer

import "unsafe"

const portableCols = 4

var portable = Kernels{
	name: "generic", panelCols: portableCols, depthStep: 4, tiles: []tile{{1, portableTile}}, prepare: portablePrepare,
	tapsTogether: 1,
	lanes: lanes{
		finish:   [...]func(*finishArgs){finishIntegers, finishFloats, finishBytes},
		quantize: quantizeSpan, dequantize: dequantizeSpan, add: addSpans, extremes: extremesOfSpan,
		depthwise: depthwiseWindows, maximum: maximumOfWindows,
	},
}

func portablePrepare(p *prepareArgs) {
	for row := range p.rows {
		dst, sum := unsafe.Slice(after(p.dst, row*p.dstStride), p.count), int32(0)
		for i, b := range unsafe.Slice(after(p.src, row*p.srcStride), p.count) {
			dst[i] = b ^ byte(p.flip)
			sum += int32(dst[i])
		}
		unsafe.Slice(p.terms, p.rows)[row].sum = sum
	}
}

func portableTile(t *tileArgs) {
	panel := as[[portableCols][4]int8](t.b, t.steps)
	for row := range t.tiles {
		var s0, s1, s2, s3 int32
		for i, a := range as[[4]byte](after(t.a, row*t.aStride), len(panel)) {
			a0, a1, a2, a3, b := int32(a[0]), int32(a[1]), int32(a[2]), int32(a[3]), &panel[i]
			dot := func(w *[4]int8) int32 { return a0*int32(w[0]) + a1*int32(w[1]) + a2*int32(w[2]) + a3*int32(w[3]) }
			s0, s1, s2, s3 = s0+dot(&b[0]), s1+dot(&b[1]), s2+dot(&b[2]), s3+dot(&b[3])
		}
		as[[portableCols]int32](after(t.sums, row*t.sumsStride), 1)[0] = [...]int32{s0, s1, s2, s3}
	}
}

// completed turns a row of sums into its final integers, in place, and returns it.
func (f *finishArgs) completed(row int) []int32 {
	sums := unsafe.Slice(after(f.sums, row*f.sumsStride), f.cols)
	for i, offset := range unsafe.Slice(f.offsets, f.cols) {
		sums[i] += offset
	}
	if f.zeros != nil {
		rowSum := unsafe.Slice(f.terms, f.rows)[row].sum
		for i, zero := range unsafe.Slice(f.zeros, f.cols) {
			sums[i] -= zero * rowSum
		}
	}
	return sums
}

func finishIntegers(f *finishArgs) {
	for row := range f.rows {
		copy(as[int32](after(f.dst, row*f.dstStride), f.cols), f.completed(row))
	}
}

// Conversions to float32, here and below, keep the compiler from fusing a product with a sum.
func finishFloats(f *finishArgs) {
	for row := range f.rows {
		dst, scales := as[float32](after(f.dst, row*f.dstStride), f.cols), unsafe.Slice(f.scales, f.cols)
		for i, sum := range f.completed(row) {
			dst[i] = float32(float32(sum) * scales[i])
		}
		if f.bias != nil {
			addTo(dst, f.bias)
		}
		if f.residual != nil {
			addTo(dst, after(f.residual, row*f.dstStride))
		}
	}
}

func addTo(dst []float32, addends *float32) {
	for i, addend := range unsafe.Slice(addends, len(dst)) {
		dst[i] += addend
	}
}

func finishBytes(f *finishArgs) {
	for row := range f.rows {
		dst, scales := unsafe.Slice(after(f.dst, row*f.dstStride), f.cols), unsafe.Slice(f.scales, f.cols)
		for i, sum := range f.completed(row) {
			dst[i] = narrow(float32(float32(sum)*scales[i]), f.low, f.high, f.zero)
		}
	}
}

func narrow(v, low, high float32, zero int32) byte { return byte(level(v, low, high, zero)) }

func level(v, low, high float32, zero int32) int32 {
	const rounder = 3 << 22 // a sum with it has no bits left for a fraction
	if !(v > low) {
		v = low
	} else if v > high {
		v = high
	}
	return int32(float32(v+rounder)) - rounder + zero
}

func widened(b byte, flip uint32, zero int32, scale float32) float32 {
	return float32(float32(int32(b^byte(flip))-zero) * scale)
}

func quantizeSpanToWords(s *spanArgs) {
	dst := as[uint16](s.dst, s.count)
	for i, x := range as[float32](s.a, s.count) {
		dst[i] = uint16(level(x/s.scale, s.low, s.high, s.zero))
	}
}

func quantizeSpan(s *spanArgs) {
	dst := unsafe.Slice(s.dst, s.count)
	for i, v := range as[float32](s.a, s.count) {
		dst[i] = narrow(v/s.scale, s.low, s.high, s.zero)
	}
}

func dequantizeSpan(s *spanArgs) {
	dst := as[float32](s.dst, s.count)
	for i, a := range unsafe.Slice(s.a, s.count) {
		dst[i] = widened(a, s.aFlip, s.aZero, s.aScale)
	}
}

func addSpans(s *spanArgs) {
	dst, b := unsafe.Slice(s.dst, s.count), unsafe.Slice(s.b, s.count)
	for i, a := range unsafe.Slice(s.a, s.count) {
		sum := widened(a, s.aFlip, s.aZero, s.aScale) + widened(b[i], s.bFlip, s.bZero, s.bScale)
		dst[i] = narrow(sum/s.scale, s.low, s.high, s.zero)
	}
}

func extremesOfSpan(s *spanArgs) {
	dst := as[float32](s.dst, 2)
	dst[0], dst[1] = withZero(as[float32](s.a, s.count))
}

// withZero returns the extremes of some values and zero. NaN wins.
func withZero(values []float32) (low, high float32) {
	for _, v := range values {
		low, high = min(low, v), max(high, v)
	}
	return low, high
}

// depthwiseWindows takes each group's weights for one tap after another.
func depthwiseWindows(w *windowArgs) {
	weights := unsafe.Slice(w.weights, roundUp(w.channels, group)*w.count)
	for pixel := range w.pixels {
		sums := as[int32](after(w.dst, pixel*w.dstStride), w.channels)
		clear(sums)
		for i, tap := range unsafe.Slice(w.taps, w.count) {
			for c, b := range unsafe.Slice(after(tap, pixel*w.step), w.channels) {
				sums[c] += int32(b^byte(w.flip)) * int32(weights[(c/group*w.count+i)*group+c%group])
			}
		}
	}
}

func maximumOfWindows(w *windowArgs) {
	taps, flip := unsafe.Slice(w.taps, w.count), byte(w.flip)
	for pixel := range w.pixels {
		dst := unsafe.Slice(after(w.dst, pixel*w.dstStride), w.channels)
		for c := range dst {
			var most byte
			for _, tap := range taps {
				most = max(most, *after(tap, pixel*w.step+c)^flip)
			}
			dst[c] = most ^ flip
		}
	}
}
