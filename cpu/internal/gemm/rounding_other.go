//go:build !amd64

package gemm

import "github.com/kiln/kiln/internal/host/isa"

// wordForms is empty: NEON multiplies no more words at once than floats.
func wordForms(isa.Level) []Form { return nil }

const noWords = "gemm: words were chosen, which exist only on amd64"

func (*Packed) roundPanel(int, []float32, []float32) bool { panic(noWords) }

func (*Product) round(*rounded, int, int, int) bool { panic(noWords) }

func (*Product) multiplyRounded(*rounded, int, Block) { panic(noWords) }

func (*Packed) tilePanel(int, []float32) { panic(noWords) }

// Fetch does nothing here.
func Fetch(isa.Level, []float32) {}
