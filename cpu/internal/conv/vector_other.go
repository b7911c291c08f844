//go:build !amd64 && !arm64

package conv

import "github.com/kiln/kiln/internal/host/isa"

func (k *windows) slide(s *strip) { k.slidePortable(s) }

const noAssembly = "conv: a kernel was chosen that exists only in assembly"

func (k *windows) roll(_, _, _, _ int) { panic(noAssembly) }

func (k *windows) sweepWide(_, _, _ int) { panic(noAssembly) }

func spread(isa.Level, int, *transformArgs) { panic(noAssembly) }

func gather(isa.Level, int, *transformArgs) { panic(noAssembly) }
