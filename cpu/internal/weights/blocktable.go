package weights

import (
	"github.com/kiln/kiln/cpu/internal/gemm"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/ops/blockquant"
	"github.com/kiln/kiln/tensor"
)

// NewBlockTable returns the matrix of a GatherBlockQuantized. It is read where it lies, on each run:
// a gather touches few rows, so packing would not pay, and the table need not be constant. zeros may be nil.
func NewBlockTable(op *blockquant.Gather, data, scales, zeros *device.Buffer) Table {
	t := &blockTable{data: data, scales: scales, zeros: zeros, bits: 8 / op.PerElement(data.DType), block: op.Block}
	if data.DType == tensor.Uint8 {
		t.unsetZero = 1 << (op.Bits - 1)
	}
	return t
}

// blockTable is a quantised matrix. In memory int4 and uint4 have 8 bits.
type blockTable struct {
	data, scales, zeros    *device.Buffer
	bits, block, unsetZero int
}

func (t *blockTable) number(row []byte, i int) int {
	if t.data.DType == tensor.Int4 {
		return int(int8(row[i]))
	}
	return int(blockquant.Field(row, i, t.bits))
}

func (t *blockTable) Row(y []float32, row int) {
	levels, blocks := device.Slice[byte](t.data)[row*t.data.Shape[1]:], gemm.CeilDiv(len(y), t.block)
	for b, scale := range device.Slice[float32](t.scales)[row*blocks:][:blocks] {
		zero := t.unsetZero
		if t.zeros != nil {
			zero = t.number(device.Slice[byte](t.zeros)[row*t.zeros.Shape[1]:], b)
		}
		for i := b * t.block; i < min((b+1)*t.block, len(y)); i++ {
			y[i] = float32(t.number(levels, i)-zero) * scale
		}
	}
}
