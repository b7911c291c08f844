package gemm

import "github.com/kiln/kiln/internal/host/isa"

func runTiles(_ isa.Level, rows, vectors int, args *tileArgs) { tileNEON(args, rows, vectors) }

func copyRows(dst *float32, dstStride int, src *float32, srcStride, rows, blocks int, scale float32) {
	copyRowsNEON(dst, dstStride, src, srcStride, rows, blocks, scale)
}

func transposeStrip(dst *float32, dstStride int, src *float32, srcStride, blocks int, scale float32) {
	transposeStripNEON(dst, dstStride, src, srcStride, blocks, scale)
}

func runSweep(_ isa.Level, rows, panels int, args *tileArgs) {
	switch {
	case panels == 4:
		sweep1x4NEON(args)
	case rows == 1:
		sweep1x2NEON(args)
	case rows == 2:
		sweep2x2NEON(args)
	default:
		sweep3x2NEON(args)
	}
}

func runUnpacked(_ isa.Level, kernel int, args *tileArgs) { unpackedNEON(args, kernel) }

func runDots(_ isa.Level, args *dotArgs) { dotsNEON(args) }
