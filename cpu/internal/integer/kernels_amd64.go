package integer

import (
	"golang.org/x/sys/cpu"

	"github.com/kiln/kiln/internal/host/isa"
)

var avx2 = Kernels{
	name: "avx2", panelCols: 16, depthStep: 8, prepare: prepareWordsAVX2, widen: widenPanelAVX2,
	tiles:        []tile{{4, wideningTile4AVX2}, {2, wideningTile2AVX2}, {1, wideningTile1AVX2}},
	wideTiles:    []tile{{4, wideTile4AVX2}, {2, wideTile2AVX2}, {1, wideTile1AVX2}},
	tapsTogether: 2, lanes: avx2Short.lanes, short: &avx2Short, patches: &patchesAVX2,
}

var avx2Short = Kernels{
	name: "avx2-short", panelCols: 16, depthStep: 8, prepare: prepareBytesAVX2,
	tiles: []tile{{4, shortTile4AVX2}, {2, shortTile2AVX2}, {1, shortTile1AVX2}},
	lanes: lanesWith(finishIntegersAVX2, finishFloatsAVX2, finishBytesAVX2),
}

var avxVNNI = Kernels{
	name: "avx-vnni", panelCols: 16, depthStep: 8, prepare: prepareBytesAVX2,
	tiles:        []tile{{6, dotTile6AVX2}, {4, dotTile4AVX2}, {2, dotTile2AVX2}, {1, dotTile1AVX2}},
	tapsTogether: 2, lanes: avx2.lanes,
}

var avx512 = Kernels{
	name: "avx512", panelCols: 32, depthStep: 8, prepare: prepareWordsAVX2, widen: widenPanelAVX2,
	tiles:        []tile{{8, wideningTile8AVX512}, {4, wideningTile4AVX512}, {2, wideningTile2AVX512}, {1, wideningTile1AVX512}},
	wideTiles:    []tile{{8, wideTile8AVX512}, {4, wideTile4AVX512}, {2, wideTile2AVX512}, {1, wideTile1AVX512}},
	tapsTogether: 2, lanes: avx512Short.lanes, short: &avx512Short, patches: &patchesAVX2,
}

var avx512Short = Kernels{
	name: "avx512-short", panelCols: 32, depthStep: 8, prepare: prepareBytesAVX2,
	tiles: []tile{{8, shortTile8AVX512}, {4, shortTile4AVX512}, {2, shortTile2AVX512}, {1, shortTile1AVX512}},
	lanes: lanesWith(finishIntegersAVX512, finishFloatsAVX512, finishBytesAVX512),
}

var avx512VNNI = Kernels{
	name: "avx512-vnni", panelCols: 32, depthStep: 8, prepare: prepareBytesAVX2,
	tiles:        []tile{{12, dotTile12AVX512}, {8, dotTile8AVX512}, {4, dotTile4AVX512}, {2, dotTile2AVX512}, {1, dotTile1AVX512}},
	tapsTogether: 2, lanes: avx512.lanes,
}

var amx = Kernels{
	name: "amx", panelCols: 32, depthStep: 8, depthUnit: 64, prepare: prepareBytesAVX2,
	tiles:        append([]tile{{32, amxTile32AVX512}, {16, amxTile16AVX512}}, avx512VNNI.tiles...),
	tapsTogether: 2, lanes: avx512.lanes,
}

var patchesAVX2 = patchKernels{bytesToPatchesAVX2, pairTermsAVX2, patchesToSumsAVX2}

func lanesWith(integers, floats, bytes func(*finishArgs)) lanes {
	return lanes{
		finish:   [...]func(*finishArgs){integers, floats, bytes},
		quantize: quantizeAVX2, dequantize: dequantizeAVX2, add: addAVX2, extremes: extremesAVX2,
		depthwise: depthwiseAVX2, maximum: maximumAVX2, quantizeToWords: quantizeToWordsAVX2,
	}
}

func vectorKernels(level isa.Level) []*Kernels {
	switch {
	case level == isa.AVX2 && cpu.X86.HasAVXVNNI:
		return []*Kernels{&avx2, &avxVNNI}
	case level == isa.AVX2:
		return []*Kernels{&avx2}
	case cpu.X86.HasAVX512VNNI && cpu.X86.HasAMXInt8 && isa.HasAMX():
		return []*Kernels{&avx512, &avx512VNNI, &amx}
	case cpu.X86.HasAVX512VNNI:
		return []*Kernels{&avx512, &avx512VNNI}
	default:
		return []*Kernels{&avx512}
	}
}
