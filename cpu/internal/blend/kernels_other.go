//go:build !amd64 && !arm64

package blend

import "github.com/kiln/kiln/internal/host/isa"

func assembly(isa.Level, Op, *call) bool { return false }
