//go:build !amd64 && !arm64

package gemm

import "github.com/kiln/kiln/internal/host/isa"

func (p *Product) multiplyPanel(s *pass) { p.multiplyPortable(s) }

func packBlocks(isa.Level, []float32, int, Matrix, float32) (rows, cols int) { return 0, 0 }

func (p *Product) sweep(block Block) Block { return block }

const noAssembly = "gemm: a method was chosen that exists only in assembly"

func (t *Batch) dots(_, _, _ []float32, _, _ int) { panic(noAssembly) }

func (t *Batch) multiplyUnpacked(_, _ int, _ Block) { panic(noAssembly) }

func (p *Product) widen(*pass) { panic(noAssembly) }
