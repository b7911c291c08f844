package gemm

import "github.com/kiln/kiln/internal/cpu/isa"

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
