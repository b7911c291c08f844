package nbits

import (
	"math/bits"
	"slices"

	"github.com/kiln/kiln/cpu/internal/gemm"
	"github.com/kiln/kiln/internal/host/isa"
	"github.com/kiln/kiln/ops/blockquant"
)

// looseCodes is weights whose blocks do not follow the columns, so that panels would need a scale
// for each. They stay as the file has them, and are only ever expanded into strips.
type looseCodes struct {
	kStride, nStride int
	blockShift       int
	scales           []float32
}

// PackBnb4 lays out the weights of a MatMulBnb4.
func PackBnb4(level isa.Level, op *blockquant.Bnb4, codes []byte, scales []float32, threads int) *Weights {
	// Pieces of this size lie within one block and one column.
	piece := min(op.Block, op.K&-op.K)
	if !op.Transposed || piece < stepSize {
		loose := &looseCodes{blockShift: bits.TrailingZeros(uint(op.Block)), scales: slices.Clone(scales)}
		loose.kStride, loose.nStride = op.Strides()
		return &Weights{
			level: level, k: op.K, n: op.N, bits: 4, block: op.K, blocks: 1, width: gemm.PanelWidth(level),
			table: op.Table, loose: loose, data: slices.Clone(codes),
		}
	}
	src := Source{K: op.K, N: op.N, Bits: 4, Block: piece, Table: op.Table, Levels: make([]byte, len(codes))}
	for i, pair := range codes {
		src.Levels[i] = bits.RotateLeft8(pair, 4)
	}
	src.Scales = make([]float32, op.K*op.N/piece)
	for i := range src.Scales {
		src.Scales[i] = scales[i*piece/op.Block]
	}
	return Pack(level, src, threads)
}

// expandLoose writes a panel as floats, row by row.
func (w *Weights) expandLoose(dst []float32, panel int) {
	l, first := w.loose, panel*w.width
	cols := min(w.width, w.n-first)
	for k := range w.k {
		row, at := dst[k*w.width:][:w.width], k*l.kStride+first*l.nStride
		for col := range row[:cols] {
			row[col] = w.table[blockquant.Bnb4Code(w.data, at)&15] * l.scales[at>>l.blockShift]
			at += l.nStride
		}
		clear(row[cols:])
	}
}
