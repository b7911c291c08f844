package gemm

import "github.com/kiln/kiln/internal/host/isa"

func runTiles(level isa.Level, rows, vectors int, args *tileArgs) {
	if level == isa.AVX512 {
		tileAVX512(args, rows, vectors)
	} else {
		tileAVX2(args, rows, vectors)
	}
}

func copyRows(dst *float32, dstStride int, src *float32, srcStride, rows, blocks int, scale float32) {
	copyRowsAVX2(dst, dstStride, src, srcStride, rows, blocks, scale)
}

func transposeStrip(dst *float32, dstStride int, src *float32, srcStride, blocks int, scale float32) {
	transposeStripAVX2(dst, dstStride, src, srcStride, blocks, scale)
}

func runSweep(level isa.Level, rows, panels int, args *tileArgs) {
	if level == isa.AVX512 {
		runSweepAVX512(rows, panels, args)
		return
	}
	switch {
	case panels == 4:
		sweep1x4AVX2(args)
	case rows == 1:
		sweep1x2AVX2(args)
	case rows == 2:
		sweep2x2AVX2(args)
	default:
		sweep3x2AVX2(args)
	}
}

func runSweepAVX512(rows, panels int, args *tileArgs) {
	switch {
	case panels == 4:
		sweep1x4AVX512(args)
	case rows == 1:
		sweep1x2AVX512(args)
	case rows == 2:
		sweep2x2AVX512(args)
	default:
		sweep3x2AVX512(args)
	}
}

func runUnpacked(level isa.Level, kernel int, args *tileArgs) {
	if level == isa.AVX512 {
		unpackedAVX512(args, kernel)
	} else {
		unpackedAVX2(args, kernel)
	}
}

func runDots(level isa.Level, args *dotArgs) {
	if level == isa.AVX512 {
		dotsAVX512(args)
	} else {
		dotsAVX2(args)
	}
}
