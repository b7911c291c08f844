//go:build !amd64 && !arm64

package strided

import "github.com/kiln/kiln/internal/host/isa"

func hasShuffles(isa.Level) bool { return false }

func shuffleLines(*sweep) {}

func transposeBand(int, *sweep) {}
