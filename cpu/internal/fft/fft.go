// Package fft has Fourier transforms of any length, in float64. Unlike gonum's, which the reference
// kernels use, a plan serves any number of goroutines at once, and a large prime length takes n log n steps too.
package fft

import (
	"math"
	"math/bits"
	"math/cmplx"
)

// mostRadix is the largest prime factor that gets a pass of its own.
const mostRadix = 31

// Plan is the forward transform of one length.
type Plan struct {
	n       int
	radices []int
	roots   []complex128 // of unity, clockwise

	// A length with a larger factor becomes a convolution of a longer one, by Bluestein's method.
	longer          *Plan
	chirp, response []complex128
}

// radicesOf returns the passes of a length, and whether they make up all of it.
func radicesOf(n int) (radices []int, whole bool) {
	for ; n%4 == 0; n /= 4 {
		radices = append(radices, 4)
	}
	for r := 2; r <= mostRadix; r++ {
		for ; n%r == 0; n /= r {
			radices = append(radices, r)
		}
	}
	return radices, n == 1
}

// convolutionLength is the first that is long enough of 5, 6 and 8 times a power of two.
func convolutionLength(n int) int {
	eighth := 1 << (bits.Len(uint(2*n-2)) - 3)
	for _, eighths := range []int{5, 6} {
		if eighths*eighth >= 2*n-1 {
			return eighths * eighth
		}
	}
	return 8 * eighth
}

// Room returns how many values each of the two slices of a transform of a length must have.
// Its plan takes less than three times as many.
func Room(n int) int {
	if _, whole := radicesOf(n); whole {
		return n
	}
	return convolutionLength(n)
}

func root(k, n int) complex128 {
	sin, cos := math.Sincos(-2 * math.Pi * float64(k) / float64(n))
	return complex(cos, sin)
}

// NewPlan takes a length of at least 1.
func NewPlan(n int) *Plan {
	radices, whole := radicesOf(n)
	if whole {
		p := &Plan{n: n, radices: radices, roots: make([]complex128, n)}
		for k := range p.roots {
			p.roots[k] = root(k, n)
		}
		return p
	}
	m := convolutionLength(n)
	p, filter := &Plan{n: n, longer: NewPlan(m), chirp: make([]complex128, n)}, make([]complex128, m)
	for k, square := 0, 0; k < n; k, square = k+1, (square+2*k+1)%(2*n) {
		p.chirp[k] = root(square, 2*n)
		filter[k] = scale(cmplx.Conj(p.chirp[k]), 1/float64(m))
		filter[(m-k)%m] = filter[k]
	}
	p.response, _ = p.longer.Forward(filter, make([]complex128, m))
	return p
}

// Forward transforms the start of x. It overwrites both slices, and returns first the one that starts with the result.
func (p *Plan) Forward(x, spare []complex128) (result, other []complex128) {
	if p.longer != nil {
		return p.convolve(x, spare)
	}
	stride := 1
	for _, radix := range p.radices {
		pass{x[:p.n], spare[:p.n], p.roots, stride, p.n / radix}.run(radix)
		x, spare, stride = spare, x, stride*radix
	}
	return x, spare
}

func (p *Plan) convolve(x, spare []complex128) (result, other []complex128) {
	for k, w := range p.chirp {
		x[k] *= w
	}
	clear(x[p.n:p.longer.n])
	x, spare = p.longer.Forward(x, spare)
	for k, w := range p.response { // the inverse transform is the forward one between two conjugations
		x[k] = cmplx.Conj(x[k] * w)
	}
	x, spare = p.longer.Forward(x, spare)
	for k, w := range p.chirp {
		x[k] = cmplx.Conj(x[k]) * w
	}
	return x, spare
}

// RealPlan transforms an even number of real values as half as many complex ones.
type RealPlan struct {
	half  *Plan
	roots []complex128 // times -i/2
}

// NewRealPlan takes an even length n. Its slices need room for Room(n/2) + 1 values.
func NewRealPlan(n int) *RealPlan {
	p := &RealPlan{NewPlan(n / 2), make([]complex128, n/4+1)}
	for k := range p.roots {
		p.roots[k] = scale(turn(root(k, n)), 0.5)
	}
	return p
}

// Forward takes each two neighbours as one value of x, and returns a slice that starts with the first n/2 + 1 frequencies.
func (p *RealPlan) Forward(x, spare []complex128) []complex128 {
	x, _ = p.half.Forward(x, spare)
	half := p.half.n
	x[0], x[half] = complex(real(x[0])+imag(x[0]), 0), complex(real(x[0])-imag(x[0]), 0)
	for k := 1; k < len(p.roots); k++ {
		a, b := x[k], cmplx.Conj(x[half-k])
		even, odd := scale(a+b, 0.5), (a-b)*p.roots[k]
		x[k], x[half-k] = even+odd, cmplx.Conj(even-odd)
	}
	return x
}
