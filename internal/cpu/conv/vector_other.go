//go:build !amd64

package conv

import "github.com/kiln/kiln/internal/cpu/isa"

func (k *windows) slide(s *strip) { k.slidePortable(s) }

const noWinograd = "conv: Winograd was chosen for a level that has no transforms"

func spread(isa.Level, int, *transformArgs) { panic(noWinograd) }

func gather(isa.Level, int, *transformArgs) { panic(noWinograd) }
