package integer

import (
	"golang.org/x/sys/cpu"

	"github.com/kiln/kiln/internal/host/isa"
)

func neonWith(name string, tiles ...tile) *Kernels {
	return &Kernels{
		name: name, panelCols: 16, depthStep: 16, signedRows: true, tiles: tiles, prepare: prepareBytesNEON, tapsTogether: 1,
		lanes: lanes{
			finish:   [...]func(*finishArgs){finishIntegersNEON, finishFloatsNEON, finishBytesNEON},
			quantize: quantizeNEON, dequantize: dequantizeNEON, add: addNEON, extremes: extremesNEON,
			depthwise: depthwiseNEON, maximum: maximumNEON,
		},
	}
}

var (
	neon    = neonWith("neon", tile{2, plainTile2NEON}, tile{1, plainTile1NEON})
	neonDot = neonWith("neon-dot", tile{4, dotTile4NEON}, tile{2, dotTile2NEON}, tile{1, dotTile1NEON})
)

func vectorKernels(isa.Level) []*Kernels {
	if cpu.ARM64.HasASIMDDP {
		return []*Kernels{neon, neonDot}
	}
	return []*Kernels{neon}
}
