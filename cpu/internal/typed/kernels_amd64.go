package typed

import "github.com/kiln/kiln/internal/host/isa"

func runTile(level isa.Level, kernel int, args *tileArgs) {
	if level == isa.AVX512 {
		tileAVX512(args, kernel)
	} else {
		tileAVX2(args, kernel)
	}
}
