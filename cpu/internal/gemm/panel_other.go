//go:build !amd64 && !arm64

package gemm

import "github.com/kiln/kiln/internal/host/isa"

func (p *Product) multiplyPanel(s *pass) { p.multiplyPortable(s) }

func packBlocks(isa.Level, []float32, int, Matrix, float32) (rows, cols int) { return 0, 0 }

func (p *Product) sweep(block Block) Block { return block }
