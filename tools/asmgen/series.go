package main

import (
	"math"
	"slices"
)

// economised returns a short polynomial, highest power first, that is within a tolerance of a power
// series from low to high. It trades the highest powers for Chebyshev polynomials, which are small there.
func economised(term func(k float64) float64, low, high, tolerance float64) []float64 {
	const terms = 32
	scale, shift := 2/(high-low), -(high+low)/(high-low)
	series, chebyshev := make([]float64, terms), [terms][terms]float64{{1}, {shift, scale}}
	for k := range series {
		series[k] = term(float64(k))
	}
	// The conversions keep the compiler from fusing operations, so every machine writes the same file.
	for n := 2; n < terms; n++ {
		for k := range n {
			chebyshev[n][k] += float64(2*shift*chebyshev[n-1][k]) - chebyshev[n-2][k]
			chebyshev[n][k+1] += float64(2 * scale * chebyshev[n-1][k])
		}
	}
	for n := terms - 1; ; n-- {
		weight := series[n] / chebyshev[n][n]
		if tolerance -= math.Abs(weight); tolerance < 0 {
			slices.Reverse(series[:n+1])
			return series[:n+1]
		}
		for k := range n {
			series[k] -= float64(weight * chebyshev[n][k])
		}
	}
}

func factorial(n float64) float64 {
	product := 1.0
	for ; n > 1; n-- {
		product *= n
	}
	return product
}

func alternating(k float64) float64 { return 1 - 2*math.Mod(k, 2) }

// series evaluates a power series of x, which lies from low to high.
func (t *typed) series(x value, low, high float64, term func(k float64) float64) value {
	tolerance := 0x1p-54
	if t.rough {
		tolerance = 0x1p-29
	}
	coefficients := economised(term, low, high, tolerance)
	sum := t.number(coefficients[0])
	for _, c := range coefficients[1:] {
		sum = t.fma(sum, x, t.number(c))
	}
	return sum
}

// oddSeries returns x + x³ times a series of x², which is at most high.
func (t *typed) oddSeries(x, square value, high float64, term func(k float64) float64) value {
	return t.fma(t.mul(t.series(square, 0, high, term), square), x, x)
}
