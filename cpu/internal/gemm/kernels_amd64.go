package gemm

import "github.com/kiln/kiln/internal/host/isa"

func runTiles(b *Packed, rows, vectors int, args *tileArgs) {
	switch kernel := (vectors-1)*tileRows + rows - 1; {
	case !b.form.Rounds() && b.level == isa.AVX512:
		tileAVX512(args, rows, vectors)
	case !b.form.Rounds():
		tileAVX2(args, rows, vectors)
	case b.level == isa.AVX512:
		dotWordTileAVX512(args, kernel)
	case b.form == DotWords:
		dotWordTileAVX2(args, kernel)
	default:
		wordTileAVX2(args, kernel)
	}
}

func copyRows(dst *float32, dstStride int, src *float32, srcStride, rows, blocks int, scale float32) {
	copyRowsAVX2(dst, dstStride, src, srcStride, rows, blocks, scale)
}

func transposeStrip(dst *float32, dstStride int, src *float32, srcStride, blocks int, scale float32) {
	transposeStripAVX2(dst, dstStride, src, srcStride, blocks, scale)
}

func runSweep(b *Packed, kernel int, args *tileArgs) {
	switch {
	case !b.form.Rounds() && b.level == isa.AVX512:
		sweepAVX512(args, int(b.form)*sweepsOfAForm+kernel)
	case !b.form.Rounds():
		sweepAVX2(args, int(b.form)*sweepsOfAForm+kernel)
	case b.level == isa.AVX512:
		dotWordSweepAVX512(args, kernel)
	case b.form == DotWords:
		dotWordSweepAVX2(args, kernel)
	default:
		wordSweepAVX2(args, kernel)
	}
}

func runWiden(b *Packed, dst, src *byte, vectors int) {
	switch {
	case b.form == Halves && b.level == isa.AVX512:
		widenHalvesAVX512(dst, src, vectors)
	case b.form == Halves:
		widenHalvesAVX2(dst, src, vectors)
	case b.level == isa.AVX512:
		widenBFloatsAVX512(dst, src, vectors)
	default:
		widenBFloatsAVX2(dst, src, vectors)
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

type fetchArgs struct {
	ahead  Streams
	rounds int
}

// Fetch brings values that will soon be read into the L2 cache, at a level where Streams pay.
func Fetch(level isa.Level, values []float32) {
	const most, valuesInARound = 128 << 10, 8 * lineValues
	if level == isa.AVX512 && len(values) > 0 && len(values) <= most {
		args := fetchArgs{rounds: CeilDiv(len(values), valuesInARound)}
		args.ahead.Aim(as[byte](values), args.rounds)
		fetchAVX512(&args)
	}
}
