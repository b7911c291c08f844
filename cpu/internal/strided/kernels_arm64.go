package strided

import "github.com/kiln/kiln/internal/host/isa"

func hasShuffles(level isa.Level) bool { return level == isa.NEON }

func shuffleLines(args *sweep) {
	switch args.pattern.windows {
	case 1:
		shuffle1NEON(args)
	case 2:
		shuffle2NEON(args)
	case 3:
		shuffle3NEON(args)
	default:
		shuffle4NEON(args)
	}
}

func transposeBand(size int, args *sweep) {
	if size == 1 {
		transposeBytesNEON(args)
	} else {
		transposeShortsNEON(args)
	}
}
