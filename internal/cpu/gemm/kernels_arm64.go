package gemm

import "github.com/kiln/kiln/internal/cpu/isa"

func runTiles(_ isa.Level, rows, vectors int, args *tileArgs) { tileNEON(args, rows, vectors) }

func copyRows(dst *float32, dstStride int, src *float32, srcStride, rows, blocks int, scale float32) {
	copyRowsNEON(dst, dstStride, src, srcStride, rows, blocks, scale)
}

func transposeStrip(dst *float32, dstStride int, src *float32, srcStride, blocks int, scale float32) {
	transposeStripNEON(dst, dstStride, src, srcStride, blocks, scale)
}
