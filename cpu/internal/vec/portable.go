package vec

import (
	"math"
	"unsafe"

	"github.com/kiln/kiln/ops/region"
)

// Element returns the element of an operand at a row and column.
func Element[T any](o *Operand, row, col int) T {
	return *(*T)(unsafe.Add(o.Ptr, row*o.Row+col*o.Step))
}

// DstRow returns one row of the destination.
func DstRow[T any](args *Args, row int) []T {
	return unsafe.Slice((*T)(unsafe.Add(args.Dst.Ptr, row*args.Dst.Row)), args.Cols)
}

// Unary returns the kernel, in plain Go, of a function of any element types.
func Unary[T, R any](f func(T) R) Kernel {
	return func(args *Args) {
		a := args.In[0]
		for row := range args.Rows {
			for dst, col := DstRow[R](args, row), 0; col < len(dst); col++ {
				dst[col] = f(Element[T](&a, row, col))
			}
		}
	}
}

// Binary is Unary for two operands.
func Binary[T, R any](f func(T, T) R) Kernel {
	return func(args *Args) {
		a, b := args.In[0], args.In[1]
		for row := range args.Rows {
			for dst, col := DstRow[R](args, row), 0; col < len(dst); col++ {
				dst[col] = f(Element[T](&a, row, col), Element[T](&b, row, col))
			}
		}
	}
}

func ternary(f func(a, b, c float32) float32) Kernel {
	return func(args *Args) {
		a, b, c := args.In[0], args.In[1], args.In[2]
		for row := range args.Rows {
			for dst, col := DstRow[float32](args, row), 0; col < len(dst); col++ {
				dst[col] = f(Element[float32](&a, row, col), Element[float32](&b, row, col), Element[float32](&c, row, col))
			}
		}
	}
}

func quaternary(f func(a, b, c, d float32) float32) Kernel {
	return func(args *Args) {
		for row := range args.Rows {
			for dst, col := DstRow[float32](args, row), 0; col < len(dst); col++ {
				at := func(i int) float32 { return Element[float32](&args.In[i], row, col) }
				dst[col] = f(at(0), at(1), at(2), at(3))
			}
		}
	}
}

// folding returns the kernel that combines f of one or two operands along each row.
func folding(operands int, stores bool, identity float64, combine func(total, x float64) float64, f func(a, b float32) float32) Kernel {
	return func(args *Args) {
		a, b, totals := args.In[0], args.In[operands-1], unsafe.Slice(args.Totals, args.Rows)
		for row := range totals {
			total := identity
			for col := range args.Cols {
				x := f(Element[float32](&a, row, col), Element[float32](&b, row, col))
				if total = combine(total, float64(x)); stores {
					DstRow[float32](args, row)[col] = x
				}
			}
			totals[row] = float32(total)
		}
	}
}

func widened(f func(float64) float64) Kernel {
	return Unary(func(x float32) float32 { return float32(f(float64(x))) })
}

func sigmoid(x float64) float64 { return region.Sigmoid.OnFloats(x, 0) }

func plus(a, b float64) float64 { return a + b }

func minus(a, b float32) float32 { return a - b }

func first(a, _ float32) float32 { return a }

func pick(holds bool, yes, no float32) float32 {
	if holds {
		return yes
	}
	return no
}

var portable = Kernels{
	Copy: Unary(func(a uint32) uint32 { return a }),
	Add:  Binary(func(a, b float32) float32 { return a + b }),
	Sub:  Binary(minus),
	Mul:  Binary(func(a, b float32) float32 { return a * b }),
	Div:  Binary(func(a, b float32) float32 { return a / b }),
	Min:  Binary(func(a, b float32) float32 { return min(a, b) }),
	Max:  Binary(func(a, b float32) float32 { return max(a, b) }),
	Neg:  Unary(func(a float32) float32 { return -a }),

	Abs: widened(math.Abs), Round: widened(math.RoundToEven), Floor: widened(math.Floor), Ceil: widened(math.Ceil),
	Sqrt: widened(math.Sqrt), Exp: widened(math.Exp), Expm1: widened(math.Expm1), Log: widened(math.Log),
	Tanh: widened(math.Tanh), Erf: widened(math.Erf), Sigmoid: widened(sigmoid),
	Softplus: widened(func(x float64) float64 { return region.Softplus.OnFloats(x, 0) }),

	GELU:      widened(func(x float64) float64 { return x * math.Erfc(-x/math.Sqrt2) / 2 }),
	SiLU:      widened(func(x float64) float64 { return x * sigmoid(x) }),
	CubicGate: ternary(func(a, b, c float32) float32 { return a * float32(sigmoid(float64(a*(b+c*(a*a))))) }),
	// The conversions keep the compiler from fusing the two roundings.
	HardSwish: Unary(func(a float32) float32 { return a * min(max(float32(a*(1.0/6))+0.5, 0), 1) }),
	MulAdd:    ternary(func(a, b, c float32) float32 { return float32(a*b) + c }),
	AddMul:    ternary(func(a, b, c float32) float32 { return (a + b) * c }),
	SubMul:    ternary(func(a, b, c float32) float32 { return (a - b) * c }),
	Clamp:     ternary(func(a, b, c float32) float32 { return min(max(a, b), c) }),

	Lerp:          quaternary(func(a, b, c, d float32) float32 { return a*b + c*d }),
	IfEqual:       quaternary(func(a, b, c, d float32) float32 { return pick(a == b, c, d) }),
	IfLess:        quaternary(func(a, b, c, d float32) float32 { return pick(a < b, c, d) }),
	IfLessOrEqual: quaternary(func(a, b, c, d float32) float32 { return pick(a <= b, c, d) }),

	RowSum:     folding(1, false, 0, plus, first),
	RowMax:     folding(1, false, math.Inf(-1), func(a, b float64) float64 { return max(a, b) }, first),
	RowBound:   folding(1, false, math.Inf(-1), func(a, b float64) float64 { return max(a, b) }, first),
	RowMin:     folding(1, false, math.Inf(1), func(a, b float64) float64 { return min(a, b) }, first),
	RowPeak:    folding(1, false, 0, func(a, b float64) float64 { return max(a, math.Abs(b)) }, first),
	RowSquares: folding(2, false, 0, plus, func(a, b float32) float32 { return (a - b) * (a - b) }),
	SubSum:     folding(2, true, 0, plus, minus),
	ExpSum:     folding(2, true, 0, plus, func(a, b float32) float32 { return float32(math.Exp(float64(a - b))) }),
}
