package strided

import "github.com/kiln/kiln/internal/host/isa"

func hasShuffles(level isa.Level) bool { return level >= isa.AVX2 }

func shuffleLines(args *sweep) {
	switch args.pattern.windows {
	case 1:
		shuffle1AVX2(args)
	case 2:
		shuffle2AVX2(args)
	case 3:
		shuffle3AVX2(args)
	default:
		shuffle4AVX2(args)
	}
}

func transposeBand(size int, args *sweep) {
	if size == 1 {
		transposeBytesAVX2(args)
	} else {
		transposeShortsAVX2(args)
	}
}
