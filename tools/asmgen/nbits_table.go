package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// lookup loads the table of 16 floats, and returns the function that reads it by the low 4 bits of each lane.
func (k *nbitsTile) lookup() func(codes reg.VecVirtual) reg.VecVirtual {
	low := k.load(k.field("table"))
	if k.target == avx512 {
		return func(codes reg.VecVirtual) reg.VecVirtual {
			values := k.vec()
			VPERMPS(low, codes, values)
			return values
		}
	}
	high := k.load(k.field("table").Offset(k.bytes()))
	return func(codes reg.VecVirtual) reg.VecVirtual {
		values, upper := k.vec(), k.vec()
		VPERMPS(low, codes, values)
		VPERMPS(high, codes, upper)
		sign := k.vec()
		VPSLLD(U8(28), codes, sign)
		VBLENDVPS(sign, upper, values, values)
		return values
	}
}

// eachCode emits one step, and gives body the numbers at each position of it, for one vector of columns.
func (k *nbitsTile) eachCode(read func(reg.VecVirtual) reg.VecVirtual, body func(position, v int, values reg.VecVirtual)) {
	k.eachWord(func(position int, words []reg.VecVirtual) {
		for i := range 32 / k.bits {
			for v, word := range words {
				if i > 0 {
					VPSRLD(U8(k.bits), word, word)
				}
				body(position+i, v, read(word))
			}
		}
	})
}

// onTable multiplies floats by weights that are codes into the table.
func (k *nbitsTile) onTable() {
	copies := 1
	if k.rows == 1 {
		copies = 2 // of the sums, to hide their latency
	}
	k.multiply(floatRecord, copies, func(a Mem, sums [][]reg.VecVirtual) {
		k.eachCode(k.lookup(), func(position, v int, values reg.VecVirtual) {
			for row := range k.rows {
				x, sum := a.Offset(row*floatRecord+4*position), sums[row+position%copies*k.rows][v]
				if k.target == avx512 {
					VFMADD231PS_BCST(x, values, sum)
				} else {
					VFMADD231PS(k.broadcast(x), values, sum)
				}
			}
		})
	}, func(reg.VecVirtual) {})
}

// expandTable writes one panel of codes as floats.
func (k *nbitsTile) expandTable() {
	c, read := loadField(k.field("c")), k.lookup()
	k.eachBlock(func() {
		scales, steps := k.vecs(k.vectors), loadField(k.field("steps"))
		for v, scale := range scales {
			VMOVUPS(Mem{Base: k.header, Disp: v * k.bytes()}, scale)
		}
		IMULQ(k.field("groups"), steps)
		countDown(steps, "steps", func() {
			k.eachCode(read, func(position, v int, values reg.VecVirtual) {
				VMULPS(scales[v], values, values)
				VMOVUPS(values, Mem{Base: c, Disp: (position*k.vectors + v) * k.bytes()})
			})
			ADDQ(U32(nbitsStep*k.vectors*k.bytes()), c)
		})
	})
	k.ret()
}
