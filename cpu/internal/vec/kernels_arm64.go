package vec

import (
	"github.com/kiln/kiln/internal/host/isa"
	"github.com/kiln/kiln/tensor"
)

var kernelsNEON = Kernels{
	Copy: copyNEON, Add: addNEON, Sub: subNEON, Mul: mulNEON, Div: divNEON,
	Min: minNEON, Max: maxNEON, Neg: negNEON, Abs: absNEON,
	Round: roundNEON, Floor: floorNEON, Ceil: ceilNEON, Sqrt: sqrtNEON,
	Exp: expNEON, Expm1: expm1NEON, Log: logNEON, Tanh: tanhNEON, Erf: erfNEON,
	Sigmoid: sigmoidNEON, Softplus: softplusNEON, GELU: geluNEON, SiLU: siluNEON, CubicGate: cubicGateNEON,
	HardSwish: hardSwishNEON, MulAdd: mulAddNEON, AddMul: addMulNEON, SubMul: subMulNEON, Clamp: clampNEON, Lerp: lerpNEON,
	IfEqual: ifEqualNEON, IfLess: ifLessNEON, IfLessOrEqual: ifLessOrEqualNEON,
	RowSum: rowSumNEON, RowMax: rowMaxNEON, RowBound: rowBoundNEON, RowMin: rowMinNEON, RowPeak: rowPeakNEON,
	RowSquares: rowSquaresNEON, SubSum: subSumNEON, ExpSum: expSumNEON,
}

func assembly(level isa.Level) *Kernels {
	if level != isa.NEON {
		return nil
	}
	return &kernelsNEON
}

// Transpose copies 4-byte elements from an operand whose Row is 4, and whose Step may be anything.
// It does as many rows and columns as suit the level, and returns how many.
func Transpose(level isa.Level, dst, src Operand, rows, cols int) (rowsDone, colsDone int) {
	if level != isa.NEON {
		return 0, 0
	}
	transposeNEON(&Args{Dst: dst, In: [4]Operand{src}, Rows: rows, Cols: cols})
	return rows &^ 3, cols &^ 3
}

// Chainer returns the function that runs a Chain, and how many columns it takes at once.
// It is nil if the level has none.
func Chainer(level isa.Level) (run func(*Chain), width int) {
	if level != isa.NEON {
		return nil, 0
	}
	return chainNEON, 64
}

func conversion(level isa.Level, from, to tensor.DType) func(dst, src *byte, vectors int) {
	switch {
	case level != isa.NEON:
		return nil
	case to == tensor.Float32 && from == tensor.Float16:
		return widenHalvesNEON
	case to == tensor.Float16 && from == tensor.Float32:
		return narrowToHalvesNEON
	default:
		return nil
	}
}

func typedAssembly(level isa.Level, key string) func(*span) {
	if level != isa.NEON {
		return nil
	}
	return typedNEON(key)
}
