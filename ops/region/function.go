package region

import (
	"math"
	"slices"
)

// Func is a scalar function.
type Func uint8

// The functions. Unless noted, operands and result have one type.
const (
	Input Func = iota // operand Index of the program
	Const
	Cast // to the instruction's type, by the rules of tensor.CopyFrom

	Add
	Sub
	Mul
	Div  // integers round towards zero, and give 0 for a zero divisor
	Mod  // takes the divisor's sign
	Fmod // takes the dividend's sign
	Pow
	Min // NaN wins, here and in Max
	Max

	Neg
	Abs
	Sign
	Floor
	Ceil
	Round // ties to even
	Sqrt
	Exp
	Expm1
	Log
	Log1p
	Tanh
	Erf
	Sigmoid
	Softplus
	Sin
	Cos
	Tan
	Asin
	Acos
	Atan
	Sinh
	Cosh
	Asinh
	Acosh
	Atanh

	And // bitwise, which on booleans is logical; so are Or, Xor and Not
	Or
	Xor
	Not
	ShiftLeft // a count that is negative or too large shifts every bit out
	ShiftRight

	Equal // gives a boolean, as do Less and LessOrEqual
	Less
	LessOrEqual

	Where // boolean, value if true, value if false

	// FuncCount is the number of functions.
	FuncCount
)

// definition is what a function means on widened operands. Results are rounded or wrapped to the
// instruction's type afterwards. A nil form means that the function does not apply to such types.
type definition struct {
	name     string
	arity    int
	float    func(a, b float64) float64
	signed   func(a, b int64) int64
	unsigned func(a, b uint64) uint64
}

func unary(name string, f func(float64) float64) definition {
	return definition{name: name, arity: 1, float: func(a, _ float64) float64 { return f(a) }}
}

var definitions = [FuncCount]definition{
	Input: {name: "input"},
	Const: {name: "const"},
	Cast:  {name: "cast", arity: 1},
	Where: {name: "where", arity: 3},

	Add:  {"add", 2, add[float64], add[int64], add[uint64]},
	Sub:  {"sub", 2, sub[float64], sub[int64], sub[uint64]},
	Mul:  {"mul", 2, mul[float64], mul[int64], mul[uint64]},
	Div:  {"div", 2, func(a, b float64) float64 { return a / b }, quotient[int64], quotient[uint64]},
	Mod:  {"mod", 2, floatMod, floorMod(remainder[int64]), remainder[uint64]},
	Fmod: {"fmod", 2, math.Mod, remainder[int64], remainder[uint64]},
	Pow:  {"pow", 2, math.Pow, power[int64], power[uint64]},
	Min:  {"min", 2, least[float64], least[int64], least[uint64]},
	Max:  {"max", 2, greatest[float64], greatest[int64], greatest[uint64]},

	Neg:      {"neg", 1, neg[float64], neg[int64], neg[uint64]},
	Abs:      {"abs", 1, func(a, _ float64) float64 { return math.Abs(a) }, abs[int64], abs[uint64]},
	Sign:     {"sign", 1, sign[float64], sign[int64], sign[uint64]},
	Floor:    unary("floor", math.Floor),
	Ceil:     unary("ceil", math.Ceil),
	Round:    unary("round", math.RoundToEven),
	Sqrt:     unary("sqrt", math.Sqrt),
	Exp:      unary("exp", math.Exp),
	Expm1:    unary("expm1", math.Expm1),
	Log:      unary("log", math.Log),
	Log1p:    unary("log1p", math.Log1p),
	Tanh:     unary("tanh", math.Tanh),
	Erf:      unary("erf", math.Erf),
	Sigmoid:  unary("sigmoid", func(x float64) float64 { return 1 / (1 + math.Exp(-x)) }),
	Softplus: unary("softplus", func(x float64) float64 { return max(x, 0) + math.Log1p(math.Exp(-math.Abs(x))) }),
	Sin:      unary("sin", math.Sin),
	Cos:      unary("cos", math.Cos),
	Tan:      unary("tan", math.Tan),
	Asin:     unary("asin", math.Asin),
	Acos:     unary("acos", math.Acos),
	Atan:     unary("atan", math.Atan),
	Sinh:     unary("sinh", math.Sinh),
	Cosh:     unary("cosh", math.Cosh),
	Asinh:    unary("asinh", math.Asinh),
	Acosh:    unary("acosh", math.Acosh),
	Atanh:    unary("atanh", math.Atanh),

	And:        {"and", 2, nil, and[int64], and[uint64]},
	Or:         {"or", 2, nil, or[int64], or[uint64]},
	Xor:        {"xor", 2, nil, xor[int64], xor[uint64]},
	Not:        {"not", 1, nil, not[int64], not[uint64]},
	ShiftLeft:  {"shl", 2, nil, shiftLeft[int64], shiftLeft[uint64]},
	ShiftRight: {"shr", 2, nil, shiftRight[int64], shiftRight[uint64]},

	Equal:       {"equal", 2, equal[float64], equal[int64], equal[uint64]},
	Less:        {"less", 2, less[float64], less[int64], less[uint64]},
	LessOrEqual: {"less_or_equal", 2, lessOrEqual[float64], lessOrEqual[int64], lessOrEqual[uint64]},
}

// String returns the function's name in lower case.
func (f Func) String() string { return definitions[f].name }

// Arity returns the number of operands.
func (f Func) Arity() int { return definitions[f].arity }

// Compares reports whether f takes numbers and gives a boolean.
func (f Func) Compares() bool { return f == Equal || f == Less || f == LessOrEqual }

// OnFloats applies an arithmetic function or a comparison, without rounding. A unary one ignores b.
func (f Func) OnFloats(a, b float64) float64 { return definitions[f].float(a, b) }

// OnSigned is OnFloats for signed integers, without wrapping to a narrower type.
func (f Func) OnSigned(a, b int64) int64 { return definitions[f].signed(a, b) }

// OnUnsigned is OnSigned for unsigned integers.
func (f Func) OnUnsigned(a, b uint64) uint64 { return definitions[f].unsigned(a, b) }

type (
	integer interface{ int64 | uint64 }
	number  interface{ integer | float64 }
)

func add[T number](a, b T) T         { return a + b }
func sub[T number](a, b T) T         { return a - b }
func mul[T number](a, b T) T         { return a * b }
func least[T number](a, b T) T       { return min(a, b) }
func greatest[T number](a, b T) T    { return max(a, b) }
func neg[T number](a, _ T) T         { return -a }
func equal[T number](a, b T) T       { return truth[T](a == b) }
func less[T number](a, b T) T        { return truth[T](a < b) }
func lessOrEqual[T number](a, b T) T { return truth[T](a <= b) }
func and[T integer](a, b T) T        { return a & b }
func or[T integer](a, b T) T         { return a | b }
func xor[T integer](a, b T) T        { return a ^ b }
func not[T integer](a, _ T) T        { return ^a }
func shiftLeft[T integer](a, b T) T  { return a << uint64(b) }
func shiftRight[T integer](a, b T) T { return a >> uint64(b) }
func abs[T integer](a, _ T) T        { return a * sign(a, 0) }

func truth[T number](holds bool) T {
	if holds {
		return 1
	}
	return 0
}

func sign[T number](a, _ T) T {
	if a > 0 || a < 0 {
		return truth[T](a > 0) - truth[T](a < 0)
	}
	return a
}

func quotient[T integer](a, b T) T {
	if b == 0 {
		return 0
	}
	return a / b
}

func remainder[T integer](a, b T) T {
	if b == 0 {
		return 0
	}
	return a % b
}

func floorMod[T number](truncated func(a, b T) T) func(a, b T) T {
	return func(a, b T) T {
		r := truncated(a, b)
		if r != 0 && (r < 0) != (b < 0) {
			return r + b
		}
		return r
	}
}

// floatMod gives even a zero the divisor's sign.
func floatMod(a, b float64) float64 { return math.Copysign(floorMod(math.Mod)(a, b), b) }

func power[T integer](base, exponent T) T {
	if exponent < 0 {
		// The true result is a fraction, which truncates to zero, unless the base is 1 or -1.
		if base != 1 && base+1 != 0 {
			return 0
		}
		exponent &= 1
	}
	result := T(1)
	for ; exponent > 0; exponent >>= 1 {
		if exponent&1 == 1 {
			result *= base
		}
		base *= base
	}
	return result
}

// Commutes reports whether the two operands of f may be swapped.
func (f Func) Commutes() bool { return slices.Contains([]Func{Add, Mul, And, Or, Xor, Equal}, f) }

// Steps reports whether f makes numbers that jump as its operands change.
func (f Func) Steps() bool { return slices.Contains([]Func{Floor, Ceil, Round, Sign, Mod, Fmod}, f) }
