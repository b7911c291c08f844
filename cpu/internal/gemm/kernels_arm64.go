package gemm

import "github.com/kiln/kiln/internal/host/isa"

func runTiles(_ *Packed, rows, vectors int, args *tileArgs) { tileNEON(args, rows, vectors) }

func copyRows(dst *float32, dstStride int, src *float32, srcStride, rows, blocks int, scale float32) {
	copyRowsNEON(dst, dstStride, src, srcStride, rows, blocks, scale)
}

func transposeStrip(dst *float32, dstStride int, src *float32, srcStride, blocks int, scale float32) {
	transposeStripNEON(dst, dstStride, src, srcStride, blocks, scale)
}

func runSweep(b *Packed, kernel int, args *tileArgs) {
	sweepNEON(args, int(b.form)*sweepsOfAForm+kernel)
}

func runWiden(b *Packed, dst, src *byte, vectors int) {
	if b.form == Halves {
		widenHalvesNEON(dst, src, vectors)
	} else {
		widenBFloatsNEON(dst, src, vectors)
	}
}

func runUnpacked(_ isa.Level, kernel int, args *tileArgs) { unpackedNEON(args, kernel) }

func runDots(_ isa.Level, args *dotArgs) { dotsNEON(args) }
