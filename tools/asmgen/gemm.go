package main

import (
	"fmt"

	. "github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/ir"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

func init() {
	families["gemm"] = func(t target) {
		widest := t.panelVectors()
		for rows := 1; rows <= tileRows; rows++ {
			for vectors := 1; vectors <= widest; vectors++ {
				multiplyTiles(t, rows, vectors)
			}
		}
		chooseTile(t, widest)
		if t == avx2 {
			copyRows(t)
			transposeStrip(t)
		}
	}
}

const (
	tileRows   = 6
	tileUnroll = 4
	lineBytes  = 64
)

// tile is a block of the product that lives in registers.
type tile struct {
	target
	field func(string) Mem
	sums  [][]reg.VecVirtual // by row, then by vector
	// addWords multiplies in place of a float32 multiply-add, if it is not nil.
	addWords func(weights, x, sum reg.VecVirtual)
}

func (k tile) addProduct(weights, x, sum reg.VecVirtual) {
	if k.addWords != nil {
		k.addWords(weights, x, sum)
	} else {
		VFMADD231PS(weights, x, sum)
	}
}

// multiplyTiles emits the kernel that gemm.tileArgs describes.
func multiplyTiles(t target, rows, vectors int) {
	k := tile{target: t, field: t.structFunction(fmt.Sprintf("tile%dx%d", rows, vectors), "tileArgs")}
	for range rows {
		k.sums = append(k.sums, t.vecs(vectors))
	}
	Label("tile")
	k.prefetchRows("c")
	skipIfZero(k.field("residual"), "start", func() { k.prefetchRows("residual") })
	k.start()
	k.multiply(k.rowPointers())
	k.finishEither()
	t.ret()
}

// finishEither stores a tile, whole or at an edge, and goes back to the label "tile" if there are more.
func (k tile) finishEither() {
	CMPQ(k.field("lastLanes"), U8(k.lanes))
	JNE(LabelRef("edge"))
	k.finish("whole", nil)
	JMP(LabelRef("next"))
	Label("edge")
	k.finish("edge", k.firstLanes(loadField(k.field("lastLanes"))))

	Label("next")
	ADDQ(U8(len(k.sums)), k.field("row"))
	DECQ(k.field("tiles"))
	JNZ(LabelRef("tile"))
}

// chooseTile emits a jump to the kernel of a given size. Calling through a
// table of Go function values would move the arguments to the heap.
func chooseTile(t target, widest int) {
	t.function("tile", "func(args *struct{ tileArgs bool }, rows, vectors int)")
	size := Load(Param("rows"), GP64())
	SHLQ(U8(4), size)
	ADDQ(Load(Param("vectors"), GP64()), size)
	for rows := tileRows; rows >= 1; rows-- {
		for vectors := widest; vectors >= 1; vectors-- {
			other := fmt.Sprintf("not%dx%d", rows, vectors)
			CMPQ(size, U8(rows<<4+vectors))
			JNE(LabelRef(other))
			Instruction(&ir.Instruction{
				Opcode: "JMP", IsTerminal: true,
				Operands: []Op{NewDataAddr(Symbol{Name: fmt.Sprintf("·tile%dx%d%s", rows, vectors, t.suffix)}, 0)},
			})
			Label(other)
		}
	}
	RET()
}

// vecs returns n new vector registers.
func (t target) vecs(n int) []reg.VecVirtual {
	vs := make([]reg.VecVirtual, n)
	for i := range vs {
		vs[i] = t.vec()
	}
	return vs
}

func loadField(field Mem) reg.GPVirtual {
	r := GP64()
	MOVQ(field, r)
	return r
}

// loadOffset returns the address in field, moved on by offset bytes.
func loadOffset(field Mem, offset reg.Register) reg.GPVirtual {
	address := loadField(field)
	ADDQ(offset, address)
	return address
}

// skipIfZero emits body so that it runs only when field is not zero.
func skipIfZero(field Mem, label string, body func()) {
	CMPQ(field, U8(0))
	JE(LabelRef(label))
	body()
	Label(label)
}

// each visits the tile's vectors with their addresses in the named matrix.
func (k tile) each(matrix string, visit func(sum reg.VecVirtual, at Mem, last bool)) {
	stride, row := loadField(k.field(matrix+"Stride")), loadField(k.field("row"))
	IMULQ(stride, row)
	ADDQ(k.field(matrix), row)
	for r, sums := range k.sums {
		if r > 0 {
			ADDQ(stride, row)
		}
		for v, sum := range sums {
			visit(sum, Mem{Base: row, Disp: v * k.bytes()}, v == len(sums)-1)
		}
	}
}

// prefetchRows asks for the lines that finish will need, a whole tile ahead of their use.
func (k tile) prefetchRows(matrix string) {
	k.each(matrix, func(_ reg.VecVirtual, at Mem, _ bool) {
		if at.Disp%lineBytes == 0 {
			PREFETCHT0(at)
		}
	})
}

// start sets every row to the bias, or to zero.
func (k tile) start() {
	first := k.sums[0]
	for _, sum := range first {
		VXORPS(sum, sum, sum)
	}
	skipIfZero(k.field("bias"), "spread", func() {
		bias := Mem{Base: loadField(k.field("bias"))}
		last := len(first) - 1
		for v, sum := range first[:last] {
			VMOVUPS(bias.Offset(v*k.bytes()), sum)
		}
		VMOVAPS(k.loadMasked(bias.Offset(last*k.bytes()), k.firstLanes(loadField(k.field("lastLanes")))), first[last])
	})
	for _, sums := range k.sums[1:] {
		for v, sum := range sums {
			VMOVAPS(first[v], sum)
		}
	}
}

// rowPointers finds the tile's rows of A, from the table if there is one.
func (k tile) rowPointers() []reg.GPVirtual {
	rows := make([]reg.GPVirtual, len(k.sums))
	a, row, starts := loadField(k.field("a")), loadField(k.field("row")), loadField(k.field("rowStarts"))
	TESTQ(starts, starts)
	JZ(LabelRef("strided"))
	for r := range rows {
		rows[r] = GP64()
		MOVQ(Mem{Base: starts, Index: row, Scale: 8, Disp: 8 * r}, rows[r])
		LEAQ(Mem{Base: a, Index: rows[r], Scale: 4}, rows[r])
	}
	JMP(LabelRef("located"))
	Label("strided")
	k.stride(rows, a, row)
	Label("located")
	return rows
}

// stridedRows is rowPointers for an A that has no table.
func (k tile) stridedRows() []reg.GPVirtual {
	rows := make([]reg.GPVirtual, len(k.sums))
	for r := range rows {
		rows[r] = GP64()
	}
	k.stride(rows, loadField(k.field("a")), loadField(k.field("row")))
	return rows
}

func (k tile) stride(rows []reg.GPVirtual, a, row reg.GPVirtual) {
	stride := loadField(k.field("aStride"))
	IMULQ(stride, row)
	LEAQ(Mem{Base: a, Index: row, Scale: 1}, rows[0])
	for r := 1; r < len(rows); r++ {
		LEAQ(Mem{Base: rows[r-1], Index: stride, Scale: 1}, rows[r])
	}
}

// multiply adds the products of every span of the rows with the panel of B.
func (k tile) multiply(rows []reg.GPVirtual) {
	width := len(k.sums[0]) * k.bytes()
	b, span, spansLeft := loadField(k.field("b")), loadField(k.field("spans")), loadField(k.field("spanCount"))
	ahead, aheadStep := loadField(k.field("ahead")), loadField(k.field("aheadStep"))
	at, left := GP64(), GP64()
	steps := func(n int) {
		for u := range n {
			if streams := (width + lineBytes - 1) / lineBytes; u < streams && n >= streams {
				PREFETCHT1(Mem{Base: ahead})
				if u > 0 && u == streams-1 {
					ADDQ(k.field("aheadBack"), ahead)
				} else {
					ADDQ(aheadStep, ahead)
				}
			}
			weights := k.vecs(len(k.sums[0]))
			for v, w := range weights {
				VMOVUPS(Mem{Base: b, Disp: u*width + v*k.bytes()}, w)
			}
			for r, row := range rows {
				value := Mem{Base: row, Index: at, Scale: 4, Disp: 4 * u}
				if k.target == avx512 && len(weights) == 1 && k.addWords == nil {
					VFMADD231PS_BCST(value, weights[0], k.sums[r][0])
					continue
				}
				x := k.broadcast(value)
				for v, w := range weights {
					k.addProduct(w, x, k.sums[r][v])
				}
			}
		}
		ADDQ(U32(n*width), b)
		ADDQ(U8(n), at)
	}

	Label("span")
	MOVQ(Mem{Base: span}, at)
	MOVQ(Mem{Base: span, Disp: 8}, left)
	SUBQ(U8(tileUnroll), left)
	JL(LabelRef("rest"))
	Label("unrolled")
	steps(tileUnroll)
	SUBQ(U8(tileUnroll), left)
	JGE(LabelRef("unrolled"))
	Label("rest")
	ADDQ(U8(tileUnroll), left)
	JZ(LabelRef("spanDone"))
	Label("single")
	steps(1)
	DECQ(left)
	JNZ(LabelRef("single"))
	Label("spanDone")
	ADDQ(U8(16), span)
	DECQ(spansLeft)
	JNZ(LabelRef("span"))
	MOVQ(ahead, k.field("ahead"))
}

// finish applies the epilogue and stores the tile. edge masks each row's last vector.
func (k tile) finish(label string, edge reg.Register) {
	mask := func(last bool) reg.Register {
		if last {
			return edge
		}
		return nil
	}
	add := func(sum reg.VecVirtual, at Mem, last bool) { VADDPS(k.operand(at, mask(last)), sum, sum) }
	skipIfZero(k.field("accumulate"), label+"Residual", func() { k.each("c", add) })
	skipIfZero(k.field("residual"), label+"Clamp", func() { k.each("residual", add) })
	k.clamp(k.field, label, k.sums)
	k.each("c", func(sum reg.VecVirtual, at Mem, last bool) { k.storeMasked(sum, at, mask(last)) })
}

// operand returns from as an instruction's operand, loading it first if it needs a mask.
func (t target) operand(from Mem, mask reg.Register) Op {
	if mask == nil {
		return from
	}
	return t.loadMasked(from, mask)
}

// clamp applies the bounds in the fields low and high, where hasLow and
// hasHigh are set. The value is the operand that wins when either is NaN.
func (t target) clamp(field func(string) Mem, label string, values [][]reg.VecVirtual) {
	bound := func(name, flag string, pick func(...Op)) {
		skipIfZero(field(flag), label+flag, func() {
			limit := t.broadcast(field(name))
			for _, row := range values {
				for _, value := range row {
					pick(value, limit, value)
				}
			}
		})
	}
	bound("low", "hasLow", VMAXPS)
	bound("high", "hasHigh", VMINPS)
}

// copyRows emits the kernel that copies rows of 8*blocks values, scaled. Strides are in bytes.
func copyRows(t target) {
	const rowsAhead = 8 // rows lie too far apart for the processor to foresee
	t.function("copyRows", "func(dst *float32, dstStride int, src *float32, srcStride, rows, blocks int, scale float32)")
	dst, dstStride := Load(Param("dst"), GP64()), Load(Param("dstStride"), GP64())
	src, srcStride := Load(Param("src"), GP64()), Load(Param("srcStride"), GP64())
	rows, end := Load(Param("rows"), GP64()), Load(Param("blocks"), GP64())
	scale, at, ahead, v := t.broadcast(Load(Param("scale"), XMM())), GP64(), GP64(), t.vec()
	SHLQ(U8(5), end)
	Label("row")
	LEAQ(Mem{Base: src, Index: srcStride, Scale: rowsAhead}, ahead)
	XORQ(at, at)
	Label("block")
	PREFETCHT0(Mem{Base: ahead, Index: at, Scale: 1})
	VMULPS(Mem{Base: src, Index: at, Scale: 1}, scale, v)
	VMOVUPS(v, Mem{Base: dst, Index: at, Scale: 1})
	ADDQ(U8(32), at)
	CMPQ(at, end)
	JL(LabelRef("block"))
	ADDQ(srcStride, src)
	ADDQ(dstStride, dst)
	DECQ(rows)
	JNZ(LabelRef("row"))
	t.ret()
}

// transposeStrip emits the kernel that turns 8 rows of 8*blocks values into
// 8*blocks rows of 8, scaled. Strides are in bytes.
func transposeStrip(t target) {
	t.function("transposeStrip", "func(dst *float32, dstStride int, src *float32, srcStride, blocks int, scale float32)")
	dst, dstStride := Load(Param("dst"), GP64()), Load(Param("dstStride"), GP64())
	src, srcStride := Load(Param("src"), GP64()), Load(Param("srcStride"), GP64())
	blocks, scale := Load(Param("blocks"), GP64()), t.broadcast(Load(Param("scale"), XMM()))
	upper, lower := GP64(), GP64()
	Label("block")
	for half := range 2 {
		// Rows r and r+4 share a register, which leaves a 4x4 transpose in each half of it.
		MOVQ(src, upper)
		LEAQ(Mem{Base: src, Index: srcStride, Scale: 4}, lower)
		rows, pairs := t.vecs(4), t.vecs(4)
		for _, row := range rows {
			VMOVUPS(Mem{Base: upper, Disp: 16 * half}, row.AsX())
			VINSERTF128(U8(1), Mem{Base: lower, Disp: 16 * half}, row, row)
			VMULPS(scale, row, row)
			ADDQ(srcStride, upper)
			ADDQ(srcStride, lower)
		}
		VUNPCKLPS(rows[1], rows[0], pairs[0])
		VUNPCKHPS(rows[1], rows[0], pairs[1])
		VUNPCKLPS(rows[3], rows[2], pairs[2])
		VUNPCKHPS(rows[3], rows[2], pairs[3])
		for column, pick := range []U8{0x44, 0xee, 0x44, 0xee} {
			out := t.vec()
			VSHUFPS(pick, pairs[2+column/2], pairs[column/2], out)
			VMOVUPS(out, Mem{Base: dst})
			ADDQ(dstStride, dst)
		}
	}
	ADDQ(U8(32), src)
	DECQ(blocks)
	JNZ(LabelRef("block"))
	t.ret()
}
