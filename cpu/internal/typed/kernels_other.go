//go:build !amd64 && !arm64

package typed

import "github.com/kiln/kiln/internal/host/isa"

func runTile(isa.Level, int, *tileArgs) {
	panic("typed: a kernel was chosen that exists only in assembly")
}
