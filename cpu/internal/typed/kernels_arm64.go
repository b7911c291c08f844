package typed

import "github.com/kiln/kiln/internal/host/isa"

func runTile(_ isa.Level, kernel int, args *tileArgs) { tileNEON(args, kernel) }
