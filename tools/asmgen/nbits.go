package main

import (
	"fmt"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// The kernels of package nbits, whose documentation gives the layouts.
func init() {
	families["nbits"] = func(t target) {
		for _, bits := range []int{4, 8} {
			for rows := 1; rows <= nbitsRows; rows++ {
				newNbitsTile(t, "float", bits, rows).onFloats()
				newNbitsTile(t, "int", bits, rows).onBytes()
				if t == avx512 {
					newNbitsTile(t, "dot", bits, rows).onDots()
				}
			}
			newNbitsTile(t, "expand", bits, 0).expand()
		}
		for rows := 1; rows <= nbitsRows; rows++ {
			newNbitsTile(t, "table", 4, rows).onTable()
		}
		newNbitsTile(t, "expandTable", 4, 0).expandTable()
		if t == avx2 {
			prepareFloats(t)
			prepareBytes(t)
		}
	}
}

// These repeat constants of package nbits.
const (
	nbitsRows                 = 4
	nbitsStep                 = 16 // positions along K in one turn of the innermost loop
	recordSum, recordScale    = 0, 4
	recordData                = 8
	floatRecord, byteRecord   = recordData + 4*32, recordData + 32
	wholeZeros, floatingZeros = 1, 2
	nbitsLeastPeak            = 0x1p-100
	nbitsPrefetch             = 2048 // bytes
)

type nbitsTile struct {
	target
	field               func(string) Mem
	bits, rows, vectors int
	weights, header     reg.GPVirtual
}

func nbitsName(kind string, bits, rows int) string {
	if rows == 0 {
		return fmt.Sprint(kind, bits)
	}
	return fmt.Sprintf("%s%dx%d", kind, bits, rows)
}

func newNbitsTile(t target, kind string, bits, rows int) *nbitsTile {
	k := &nbitsTile{target: t, bits: bits, rows: rows, vectors: map[target]int{avx2: 2, avx512: 4}[t], header: GP64()}
	k.field = t.structFunction(nbitsName(kind, bits, rows), "tileArgs")
	k.weights = loadField(k.field("weights"))
	return k
}

// countedLoop emits body to run as many times as a field says, which is at least once.
func countedLoop(field func(string) Mem, name string, body func()) {
	countDown(loadField(field(name)), name, body)
}

func countDown(count reg.GPVirtual, label string, body func()) {
	Label(label)
	body()
	DECQ(count)
	JNZ(LabelRef(label))
}

func (k *nbitsTile) splat(bits uint32) reg.VecVirtual { return k.broadcast(scalarBits(bits)) }

func (k *nbitsTile) eachBlock(body func()) {
	countedLoop(k.field, "blocks", func() {
		MOVQ(k.weights, k.header)
		ADDQ(k.field("headerBytes"), k.weights)
		if k.target == avx512 {
			fetchStreams(k.field)
		} else {
			PREFETCHT0(Mem{Base: k.header, Disp: nbitsPrefetch})
		}
		body()
	})
}

// fetchStreams emits a round of the prefetches that gemm.Streams describes, for arguments that embed one as ahead.
func fetchStreams(field func(string) Mem) {
	const streams = 8
	at, apart, step := loadField(field("ahead")), loadField(field("ahead").Offset(8)), loadField(field("ahead").Offset(16))
	ADDQ(step, field("ahead"))
	for range streams / 2 {
		PREFETCHT1(Mem{Base: at})
		PREFETCHT1(Mem{Base: at, Index: apart, Scale: 1})
		LEAQ(Mem{Base: at, Index: apart, Scale: 2}, at)
	}
}

// eachWord emits one step, and tells body where in it each row of words starts.
func (k *nbitsTile) eachWord(body func(position int, words []reg.VecVirtual)) {
	rowBytes, count := k.vectors*k.bytes(), nbitsStep*k.bits/32
	for row := range count {
		if k.target == avx512 && row%2 == 0 {
			fetchStreams(k.field)
		}
		words := make([]reg.VecVirtual, k.vectors)
		for v := range words {
			offset := row*rowBytes + v*k.bytes()
			if k.target == avx2 && offset%lineBytes == 0 {
				PREFETCHT0(Mem{Base: k.weights, Disp: offset + nbitsPrefetch})
			}
			words[v] = k.load(Mem{Base: k.weights, Disp: offset})
		}
		body(row*32/k.bits, words)
	}
	ADDQ(U32(count*rowBytes), k.weights)
}

// scale returns a vector of those of the current block.
func (k *nbitsTile) scale(v int) reg.VecVirtual {
	scale, label := k.vec(), fmt.Sprint("scale", v)
	skipIfZero(k.field("halfScales"), label+"Wide", func() {
		VCVTPH2PS(Mem{Base: k.header, Disp: v * k.bytes() / 2}, scale)
		JMP(LabelRef(label))
	})
	VMOVUPS(Mem{Base: k.header, Disp: v * k.bytes()}, scale)
	Label(label)
	return scale
}

// zeroPoints returns those of the current block.
func (k *nbitsTile) zeroPoints() []reg.VecVirtual {
	zeros, at := k.vecs(k.vectors), Mem{Base: k.header, Disp: k.vectors * k.bytes()}
	for _, zero := range zeros {
		VBROADCASTSS(k.field("zero"), zero)
	}
	CMPQ(k.field("zeros"), U8(wholeZeros))
	JB(LabelRef("zerosDone"))
	JE(LabelRef("wholeZeros"))
	for v, zero := range zeros {
		VMOVUPS(at.Offset(v*k.bytes()), zero)
	}
	JMP(LabelRef("zerosDone"))
	Label("wholeZeros")
	for v, zero := range zeros {
		VPMOVZXBD(at.Offset(v*k.lanes), zero)
		VCVTDQ2PS(zero, zero)
	}
	Label("zerosDone")
	return zeros
}

// multiply emits the loops of a tile. step adds to the sums of a group, given the activations of
// its first row, and settle turns one of those sums into floats.
func (k *nbitsTile) multiply(record, copies int, step func(a Mem, sums [][]reg.VecVirtual), settle func(sum reg.VecVirtual)) {
	c, stride, lower := loadField(k.field("c")), loadField(k.field("cStride")), GP64()
	result := func(row, v int) Mem {
		at := Mem{Base: []reg.Register{c, lower}[row/2], Disp: v * k.bytes()}
		if row%2 == 1 {
			at.Index, at.Scale = stride, 1
		}
		return at
	}
	countedLoop(k.field, "panels", func() {
		LEAQ(Mem{Base: c, Index: stride, Scale: 2}, lower)
		zero := k.zero()
		for i := range k.rows * k.vectors {
			VMOVUPS(zero, result(i/k.vectors, i%k.vectors))
		}
		records := loadField(k.field("records"))
		k.eachBlock(func() {
			countedLoop(k.field, "groups", func() {
				sums := make([][]reg.VecVirtual, k.rows*copies)
				for i := range len(sums) * k.vectors {
					sums[i/k.vectors] = append(sums[i/k.vectors], k.zero())
				}
				a := GP64()
				LEAQ(Mem{Base: records, Disp: recordData}, a)
				countedLoop(k.field, "steps", func() {
					step(Mem{Base: a}, sums)
					ADDQ(U8((record-recordData)/2), a)
				})
				zeros := k.zeroPoints()
				for row := range k.rows {
					total := k.broadcast(Mem{Base: records, Disp: row*record + recordSum})
					for v, sum := range sums[row] {
						for other := row + k.rows; other < len(sums); other += k.rows {
							VADDPS(sums[other][v], sum, sum)
						}
						settle(sum)
						VFNMADD231PS(total, zeros[v], sum)
					}
					if record == byteRecord {
						scale := k.broadcast(Mem{Base: records, Disp: row*record + recordScale})
						for _, sum := range sums[row] {
							VMULPS(scale, sum, sum)
						}
					}
				}
				for v := range k.vectors {
					scale := k.scale(v)
					for row := range k.rows {
						VFMADD213PS(result(row, v), scale, sums[row][v])
						VMOVUPS(sums[row][v], result(row, v))
					}
				}
				ADDQ(U32(k.rows*record), records)
			})
		})
		ADDQ(U32(k.vectors*k.bytes()), c)
	})
	k.ret()
}

// onFloats masks each weight where it lies in a half of its word. The activations make up for the missing shift.
func (k *nbitsTile) onFloats() {
	perHalf, copies := 16/k.bits, 1
	if k.rows == 1 {
		copies = 2 // of the sums, to hide their latency
	}
	maskOf := func(i int) reg.VecVirtual { return k.splat((1<<k.bits - 1) << (i * k.bits)) }
	if k.rows <= 2 || k.target == avx512 {
		var kept []reg.VecVirtual
		for i := range perHalf {
			kept = append(kept, maskOf(i))
		}
		maskOf = func(i int) reg.VecVirtual { return kept[i] }
	}
	k.multiply(floatRecord, copies, func(a Mem, sums [][]reg.VecVirtual) {
		k.eachWord(func(position int, words []reg.VecVirtual) {
			for i := range 2 * perHalf {
				mask, levels := maskOf(i%perHalf), k.vecs(k.vectors)
				for v, word := range words {
					if i == perHalf {
						VPSRLD(U8(16), word, word)
					}
					VANDPS(mask, word, levels[v])
					VCVTDQ2PS(levels[v], levels[v])
				}
				for row := range k.rows {
					x := k.broadcast(a.Offset(row*floatRecord + 4*(position+i)))
					for v, level := range levels {
						VFMADD231PS(x, level, sums[row+i%copies*k.rows][v])
					}
				}
			}
		})
	}, func(reg.VecVirtual) {})
}

// eachQuad calls add with the four activations of each row and the four weights of each column, as bytes.
func (k *nbitsTile) eachQuad(a Mem, nibbles reg.VecVirtual, add func(row, v int, x, levels reg.VecVirtual)) {
	k.eachWord(func(position int, words []reg.VecVirtual) {
		for half := range 8 / k.bits {
			levels := words
			if k.bits == 4 {
				levels = k.vecs(k.vectors)
				for v, word := range words {
					if half == 1 {
						VPSRLD(U8(4), word, word)
					}
					k.andIntegers(nibbles, word, levels[v])
				}
			}
			for row := range k.rows {
				x := k.broadcast(a.Offset(row*byteRecord + position + 4*half))
				for v, level := range levels {
					add(row, v, x, level)
				}
			}
		}
	})
}

func (k *nbitsTile) andIntegers(x, y, to Op) {
	if k.target == avx512 {
		VPANDD(x, y, to)
	} else {
		VPAND(x, y, to)
	}
}

// onBytes never saturates. A 16-bit lane sums 16 products of at most 15·127 in a group, and 8-bit
// weights are split so that a pair of products is at most 2·128·127.
func (k *nbitsTile) onBytes() {
	const shortOnes = 0x00010001
	if k.bits == 4 {
		nibbles := k.splat(0x0f0f0f0f)
		k.multiply(byteRecord, 1, func(a Mem, sums [][]reg.VecVirtual) {
			k.eachQuad(a, nibbles, func(row, v int, x, levels reg.VecVirtual) {
				pairs := k.vec()
				VPMADDUBSW(x, levels, pairs)
				VPADDW(pairs, sums[row][v], sums[row][v])
			})
		}, func(sum reg.VecVirtual) {
			VPMADDWD(k.splat(shortOnes), sum, sum)
			VCVTDQ2PS(sum, sum)
		})
		return
	}
	ones := k.splat(shortOnes)
	k.multiply(byteRecord, 1, func(a Mem, sums [][]reg.VecVirtual) {
		k.eachWord(func(position int, words []reg.VecVirtual) {
			for _, bits := range []uint32{0x7f7f7f7f, 0x80808080} {
				mask, parts := k.splat(bits), k.vecs(k.vectors)
				for v, word := range words {
					k.andIntegers(mask, word, parts[v])
				}
				for row := range k.rows {
					x := k.broadcast(a.Offset(row*byteRecord + position))
					for v, part := range parts {
						pairs := k.vec()
						VPMADDUBSW(x, part, pairs)
						VPMADDWD(ones, pairs, pairs)
						VPADDD(pairs, sums[row][v], sums[row][v])
					}
				}
			}
		})
	}, func(sum reg.VecVirtual) { VCVTDQ2PS(sum, sum) })
}

// onDots needs VNNI.
func (k *nbitsTile) onDots() {
	nibbles := k.splat(0x0f0f0f0f)
	k.multiply(byteRecord, 1, func(a Mem, sums [][]reg.VecVirtual) {
		k.eachQuad(a, nibbles, func(row, v int, x, levels reg.VecVirtual) { VPDPBUSD(x, levels, sums[row][v]) })
	}, func(sum reg.VecVirtual) { VCVTDQ2PS(sum, sum) })
}

// expand writes one panel as floats.
func (k *nbitsTile) expand() {
	c, mask := loadField(k.field("c")), k.splat(1<<k.bits-1)
	k.eachBlock(func() {
		zeros, scales := k.zeroPoints(), k.vecs(k.vectors)
		for v := range scales {
			scales[v] = k.scale(v)
		}
		steps := loadField(k.field("steps"))
		IMULQ(k.field("groups"), steps)
		countDown(steps, "steps", func() {
			k.eachWord(func(position int, words []reg.VecVirtual) {
				for i := range 32 / k.bits {
					for v, word := range words {
						if i > 0 {
							VPSRLD(U8(k.bits), word, word)
						}
						w := k.vec()
						k.andIntegers(mask, word, w)
						VCVTDQ2PS(w, w)
						VSUBPS(zeros[v], w, w)
						VMULPS(scales[v], w, w)
						VMOVUPS(w, Mem{Base: c, Disp: ((position+i)*k.vectors + v) * k.bytes()})
					}
				}
			})
			ADDQ(U32(nbitsStep*k.vectors*k.bytes()), c)
		})
	})
	k.ret()
}

// acrossLanes combines the lanes of an AVX2 vector, and leaves the result in all of them.
func acrossLanes(combine func(...Op), x reg.VecVirtual) {
	other := YMM()
	VPERM2F128(U8(1), x, x, other)
	combine(other, x, x)
	for _, order := range []U8{0x4e, 0xb1} {
		VPERMILPS(order, x, other)
		combine(other, x, x)
	}
}

// fillRecords emits the loop over the groups of a block. step stores 16 activations, and leaves them as they are to be summed.
func fillRecords(t target, field func(string) Mem, src, record reg.GPVirtual, size int, step func(to Mem, low, high reg.VecVirtual), finish func()) {
	countedLoop(field, "groups", func() {
		sum, to := t.zero(), GP64()
		LEAQ(Mem{Base: record, Disp: recordData}, to)
		countedLoop(field, "steps", func() {
			low, high := t.load(Mem{Base: src}), t.load(Mem{Base: src, Disp: t.bytes()})
			step(Mem{Base: to}, low, high)
			VADDPS(high, low, low)
			VADDPS(low, sum, sum)
			ADDQ(U8(4*nbitsStep), src)
			ADDQ(U8(size*nbitsStep), to)
		})
		acrossLanes(VADDPS, sum)
		VMOVSS(sum.AsX(), Mem{Base: record, Disp: recordSum})
		finish()
		ADDQ(field("stride"), record)
	})
}

func prepareFloats(t target) {
	field := t.structFunction("prepareFloats", "rowArgs")
	src, record, factors := loadField(field("src")), loadField(field("records")), t.load(field("factors"))
	countedLoop(field, "blocks", func() {
		fillRecords(t, field, src, record, 4, func(to Mem, low, high reg.VecVirtual) {
			for i, x := range []reg.VecVirtual{low, high} {
				scaled := t.vec()
				VMULPS(factors, x, scaled)
				VMOVUPS(scaled, to.Offset(i*t.bytes()))
			}
		}, func() {})
	})
	t.ret()
}

func prepareBytes(t target) {
	field := t.structFunction("prepareBytes", "rowArgs")
	src, record := loadField(field("src")), loadField(field("records"))
	magnitude, top := t.broadcast(scalarBits(signBit-1)), t.constant(127)
	countedLoop(field, "blocks", func() {
		peak, at, steps := t.constant(nbitsLeastPeak), GP64(), loadField(field("steps"))
		MOVQ(src, at)
		IMULQ(field("groups"), steps)
		countDown(steps, "peak", func() {
			for i := range 2 {
				size := t.vec()
				VPAND(Mem{Base: at, Disp: i * t.bytes()}, magnitude, size)
				VPMAXSD(size, peak, peak) // as integers, so that NaN wins
			}
			ADDQ(U8(4*nbitsStep), at)
		})
		acrossLanes(VPMAXSD, peak)
		factor, scale := t.vec(), XMM()
		VDIVPS(peak, top, factor)
		VDIVSS(top.AsX(), peak.AsX(), scale)
		fillRecords(t, field, src, record, 1, func(to Mem, low, high reg.VecVirtual) {
			whole, upper := t.vecs(2), XMM()
			for i, x := range []reg.VecVirtual{low, high} {
				VMULPS(factor, x, x)
				VROUNDPS(U8(8), x, x)
				VCVTPS2DQ(x, whole[i])
			}
			packed := whole[0]
			VPACKSSDW(whole[1], packed, packed)
			VPERMQ(U8(0xd8), packed, packed)
			VEXTRACTI128(U8(1), packed, upper)
			VPACKSSWB(upper, packed.AsX(), upper)
			VPSHUFB(field("order"), upper, upper)
			VMOVDQU(upper, to)
		}, func() { VMOVSS(scale, Mem{Base: record, Disp: recordScale}) })
	})
	t.ret()
}
