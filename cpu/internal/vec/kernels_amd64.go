package vec

import (
	"unsafe"

	"github.com/kiln/kiln/internal/host/isa"
	"github.com/kiln/kiln/tensor"
)

var kernelsAVX2 = Kernels{
	Copy: copyAVX2, Add: addAVX2, Sub: subAVX2, Mul: mulAVX2, Div: divAVX2,
	Min: minAVX2, Max: maxAVX2, Neg: negAVX2, Abs: absAVX2,
	Round: roundAVX2, Floor: floorAVX2, Ceil: ceilAVX2, Sqrt: sqrtAVX2,
	Exp: expAVX2, Expm1: expm1AVX2, Log: logAVX2, Tanh: tanhAVX2, Erf: erfAVX2,
	Sigmoid: sigmoidAVX2, Softplus: softplusAVX2, GELU: geluAVX2, SiLU: siluAVX2, CubicGate: cubicGateAVX2,
	HardSwish: hardSwishAVX2, MulAdd: mulAddAVX2, AddMul: addMulAVX2, SubMul: subMulAVX2, Clamp: clampAVX2, Lerp: lerpAVX2,
	IfEqual: ifEqualAVX2, IfLess: ifLessAVX2, IfLessOrEqual: ifLessOrEqualAVX2,
	RowSum: rowSumAVX2, RowMax: rowMaxAVX2, RowBound: rowBoundAVX2, RowMin: rowMinAVX2, RowPeak: rowPeakAVX2,
	RowSquares: rowSquaresAVX2, SubSum: subSumAVX2, ExpSum: expSumAVX2,
}

var kernelsAVX512 = Kernels{
	Copy: copyAVX512, Add: addAVX512, Sub: subAVX512, Mul: mulAVX512, Div: divAVX512,
	Min: minAVX512, Max: maxAVX512, Neg: negAVX512, Abs: absAVX512,
	Round: roundAVX512, Floor: floorAVX512, Ceil: ceilAVX512, Sqrt: sqrtAVX512,
	Exp: expAVX512, Expm1: expm1AVX512, Log: logAVX512, Tanh: tanhAVX512, Erf: erfAVX512,
	Sigmoid: sigmoidAVX512, Softplus: softplusAVX512, GELU: geluAVX512, SiLU: siluAVX512, CubicGate: cubicGateAVX512,
	HardSwish: hardSwishAVX512, MulAdd: mulAddAVX512, AddMul: addMulAVX512, SubMul: subMulAVX512, Clamp: clampAVX512, Lerp: lerpAVX512,
	IfEqual: ifEqualAVX512, IfLess: ifLessAVX512, IfLessOrEqual: ifLessOrEqualAVX512,
	RowSum: rowSumAVX512, RowMax: rowMaxAVX512, RowBound: rowBoundAVX512, RowMin: rowMinAVX512, RowPeak: rowPeakAVX512,
	RowSquares: rowSquaresAVX512, SubSum: subSumAVX512, ExpSum: expSumAVX512,
}

func assembly(level isa.Level) *Kernels {
	switch level {
	case isa.AVX512:
		return &kernelsAVX512
	case isa.AVX2:
		return &kernelsAVX2
	default:
		return nil
	}
}

// Transpose copies 4-byte elements from an operand whose Row is 4, and whose Step may be anything.
// It does as many rows and columns as suit the level, and returns how many.
func Transpose(level isa.Level, dst, src Operand, rows, cols int) (rowsDone, colsDone int) {
	if level < isa.AVX2 {
		return 0, 0
	}
	const aliasedStep = 2 << 10
	var args Args // a literal would be built elsewhere, and copied
	args.Dst, args.In[0], args.Rows, args.Cols = dst, src, rows, cols
	switch {
	case level == isa.AVX512 && min(rows, cols) >= 16:
		transposeAVX512(&args)
		if done := cols &^ 15; cols-done >= 8 {
			args.Dst.Ptr, args.In[0].Ptr, args.Rows, args.Cols = unsafe.Add(dst.Ptr, 4*done), unsafe.Add(src.Ptr, done*src.Step), rows&^15, 8
			transposeAVX2(&args)
		}
		if done := rows &^ 15; rows-done >= 8 {
			args.Dst.Ptr, args.In[0].Ptr, args.Rows, args.Cols = unsafe.Add(dst.Ptr, done*dst.Row), unsafe.Add(src.Ptr, 4*done), 8, cols
			transposeAVX2(&args)
		}
	case src.Step%aliasedStep == 0 && dst.Row%aliasedStep != 0:
		// Such rows share a set of the L1 cache, which holds eight. Those are read to their ends before the next.
		for col := 0; col+8 <= cols; col += 8 {
			args.Dst.Ptr, args.In[0].Ptr, args.Cols = unsafe.Add(dst.Ptr, 4*col), unsafe.Add(src.Ptr, col*src.Step), 8
			transposeAVX2(&args)
		}
	default:
		transposeAVX2(&args)
	}
	return rows &^ 7, cols &^ 7
}

// Chainer returns the function that runs a Chain, and how many columns it takes at once.
// It is nil if the level has none.
func Chainer(level isa.Level) (run func(*Chain), width int) {
	switch level {
	case isa.AVX512:
		return chainAVX512, 128
	case isa.AVX2:
		return chainAVX2, 64
	default:
		return nil, 0
	}
}

func conversion(level isa.Level, from, to tensor.DType) func(dst, src *byte, vectors int) {
	switch {
	case level < isa.AVX2:
		return nil
	case to == tensor.Float32 && from == tensor.Float16: // every processor with AVX2 has F16C
		return widenHalvesAVX2
	case to == tensor.Float16 && from == tensor.Float32:
		return narrowToHalvesAVX2
	default:
		return nil
	}
}

func typedAssembly(level isa.Level, key string) func(*span) {
	switch level {
	case isa.AVX512:
		return typedAVX512(key)
	case isa.AVX2:
		return typedAVX2(key)
	default:
		return nil
	}
}
