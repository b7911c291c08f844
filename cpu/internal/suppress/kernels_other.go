//go:build !amd64 && !arm64

package suppress

import "github.com/kiln/kiln/internal/host/isa"

func assembly(isa.Level, *query) bool { return false }
