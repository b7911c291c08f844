// Package minifloat converts between float64 and the floating-point formats of 16 bits or fewer.
package minifloat

import "math"

type specials int

const (
	ieee         specials = iota // the top exponent holds infinities and NaNs
	finite                       // only the all-ones pattern is NaN
	unsignedZero                 // the pattern of negative zero is NaN
	numbersOnly                  // every pattern is a number
)

// Format is a sign, an exponent and a mantissa.
type Format struct {
	exponentBits, mantissaBits, bias int
	specials                         specials
}

// The formats that ONNX defines, apart from E8M0.
var (
	Float16  = Format{5, 10, 15, ieee}
	BFloat16 = Format{8, 7, 127, ieee}
	E4M3FN   = Format{4, 3, 7, finite}
	E4M3FNUZ = Format{4, 3, 8, unsignedZero}
	E5M2     = Format{5, 2, 15, ieee}
	E5M2FNUZ = Format{5, 2, 16, unsignedZero}
	E2M3     = Format{2, 3, 1, numbersOnly}
	E3M2     = Format{3, 2, 3, numbersOnly}
	E2M1     = Format{2, 1, 1, numbersOnly}
)

func (f Format) signBit() int { return 1 << (f.exponentBits + f.mantissaBits) }

// largest is the pattern of the largest finite value.
func (f Format) largest() int {
	switch f.specials {
	case ieee:
		return f.signBit() - 1<<f.mantissaBits - 1
	case finite:
		return f.signBit() - 2
	default:
		return f.signBit() - 1
	}
}

func (f Format) nan(sign int) int {
	switch f.specials {
	case ieee:
		return sign | (f.largest() + 1) | 1<<(f.mantissaBits-1)
	case finite:
		return sign | (f.signBit() - 1)
	default:
		return f.signBit()
	}
}

// Decode returns the value of a bit pattern.
func (f Format) Decode(pattern uint16) float64 {
	magnitude := int(pattern) & (f.signBit() - 1)
	exponent, mantissa := magnitude>>f.mantissaBits, magnitude&(1<<f.mantissaBits-1)
	var x float64
	switch {
	case f.specials == unsignedZero && int(pattern) == f.signBit():
		return math.NaN()
	case f.specials == ieee && magnitude == f.largest()+1:
		x = math.Inf(1)
	case magnitude > f.largest():
		return math.NaN()
	case exponent == 0:
		x = float64(mantissa) * powerOfTwo(1-f.bias-f.mantissaBits)
	default:
		x = float64(mantissa|1<<f.mantissaBits) * powerOfTwo(exponent-f.bias-f.mantissaBits)
	}
	if int(pattern)&f.signBit() != 0 {
		return -x
	}
	return x
}

// Encode rounds to the nearest value, ties to even. Beyond the range it gives the largest value
// when saturating, and otherwise infinity or, in formats without one, NaN.
func (f Format) Encode(x float64, saturate bool) uint16 {
	sign := 0
	if math.Signbit(x) {
		sign = f.signBit()
	}
	if math.IsNaN(x) {
		return uint16(f.nan(sign))
	}
	x = min(math.Abs(x), 0x1p200)
	exponent := max(int(math.Float64bits(x)>>52)-1023, 1-f.bias)
	// A mantissa that rounds up to the next power of two carries into the exponent.
	steps := int(math.RoundToEven(x * powerOfTwo(f.mantissaBits-exponent)))
	magnitude := (exponent+f.bias-1)<<f.mantissaBits + steps
	switch {
	case magnitude == 0 && f.specials == unsignedZero:
		return 0
	case magnitude <= f.largest():
		return uint16(sign | magnitude)
	case saturate || f.specials == numbersOnly:
		return uint16(sign | f.largest())
	case f.specials == ieee:
		return uint16(sign | (f.largest() + 1))
	default:
		return uint16(f.nan(sign))
	}
}

func powerOfTwo(exponent int) float64 { return math.Float64frombits(uint64(exponent+1023) << 52) }

// Rounding says which power of two stands for a value between two.
type Rounding int

// The rounding modes of ONNX's Cast to E8M0.
const (
	Up Rounding = iota
	Down
	Nearest
)

const e8m0NaN = 0xFF

// DecodeE8M0 returns the power of two that a pattern stands for.
func DecodeE8M0(pattern uint8) float64 {
	if pattern == e8m0NaN {
		return math.NaN()
	}
	return powerOfTwo(int(pattern) - 127)
}

// EncodeE8M0 rounds a magnitude to a power of two. Out of range it gives NaN unless saturating.
func EncodeE8M0(x float64, saturate bool, mode Rounding) uint8 {
	if math.IsNaN(x) {
		return e8m0NaN
	}
	fraction, exponent := math.Frexp(min(max(math.Abs(x), 0x1p-200), 0x1p200))
	pattern := exponent - 1 + 127
	if mode == Up && fraction > 0.5 || mode == Nearest && fraction >= 0.75 {
		pattern++
	}
	if !saturate && (pattern < 0 || pattern >= e8m0NaN) {
		return e8m0NaN
	}
	return uint8(min(max(pattern, 0), e8m0NaN-1))
}
