package nbits

import (
	"encoding/binary"
	"math"

	"github.com/x448/float16"

	"github.com/kiln/kiln/ops/blockquant"
)

func floatAt(data []byte, i int) float32 {
	return math.Float32frombits(binary.LittleEndian.Uint32(data[4*i:]))
}

// scaleAndZero reads a column's part of a block's header.
func (w *Weights) scaleAndZero(block []byte, col int) (scale, zero float32) {
	switch w.zeros {
	case wholeZeros:
		zero = float32(block[4*w.width+col])
	case floatingZeros:
		zero = floatAt(block, w.width+col)
	default:
		zero = w.zero
	}
	if w.halfScales {
		return float16.Frombits(binary.LittleEndian.Uint16(block[2*col:])).Float32(), zero
	}
	return floatAt(block, col), zero
}

// expandPortable writes a panel as floats, row by row.
func (w *Weights) expandPortable(dst []float32, panel int) {
	mask, v := uint32(1)<<w.bits-1, w.values()
	for b := range w.blocks {
		block := w.blockAt(panel, b)
		for col := range w.width {
			scale, zero := w.scaleAndZero(block, col)
			to := b*w.block*w.width + col
			for from := w.headerBytes + 4*col; from < len(block); from += 4 * w.width {
				word := binary.LittleEndian.Uint32(block[from:])
				for shift := 0; shift < 32; shift, to = shift+w.bits, to+w.width {
					dst[to] = (v[byte(word>>(shift&31)&mask)] - zero) * scale
				}
			}
		}
	}
}

// levelValues spares a conversion, which waits for its register's last value on amd64.
var levelValues = func() (values [256]float32) {
	for i := range values {
		values[i] = float32(i)
	}
	return values
}()

// values returns the number for each level.
func (w *Weights) values() [256]float32 {
	values := levelValues
	if w.table != nil {
		copy(values[:], w.table[:])
	}
	return values
}

// multiplyPortable multiplies one row by the first columns of a panel.
func (w *Weights) multiplyPortable(c, a []float32, panel int) {
	clear(c)
	v, perWord := w.values(), 32/w.bits
	for b := range w.blocks {
		block := w.blockAt(panel, b)
		for col := range c {
			scale, zero := w.scaleAndZero(block, col)
			var even, odd float32
			for from, k := w.headerBytes+4*col, b*w.block; from < len(block); from, k = from+4*w.width, k+perWord {
				q := binary.LittleEndian.Uint32(block[from:])
				if w.bits == 8 {
					x := (*[4]float32)(a[k:])
					even += x[0]*(v[q&255]-zero) + x[2]*(v[q>>16&255]-zero)
					odd += x[1]*(v[q>>8&255]-zero) + x[3]*(v[q>>24]-zero)
					continue
				}
				x := (*[8]float32)(a[k:])
				even += x[0]*(v[q&15]-zero) + x[2]*(v[q>>8&15]-zero) + (x[4]*(v[q>>16&15]-zero) + x[6]*(v[q>>24&15]-zero))
				odd += x[1]*(v[q>>4&15]-zero) + x[3]*(v[q>>12&15]-zero) + (x[5]*(v[q>>20&15]-zero) + x[7]*(v[q>>28]-zero))
			}
			c[col] += scale * (even + odd)
		}
	}
}

// Column fills dst with the K weights of one column, as floats.
func (w *Weights) Column(dst []float32, n int) {
	if l := w.loose; l != nil {
		for k := range dst {
			at := k*l.kStride + n*l.nStride
			dst[k] = w.table[blockquant.Bnb4Code(w.data, at)&15] * l.scales[at>>l.blockShift]
		}
		return
	}
	v, col, perWord := w.values(), n%w.width, 32/w.bits
	for place := range w.depth() {
		k := place
		if w.order != nil {
			k = w.order[place]
		}
		if k < 0 || k >= w.k {
			continue
		}
		block, i := w.blockAt(n/w.width, place/w.block), place%w.block
		scale, zero := w.scaleAndZero(block, col)
		word := block[w.headerBytes+4*(i/perWord*w.width+col):]
		dst[k] = (v[blockquant.Field(word, i%perWord, w.bits)] - zero) * scale
	}
}
