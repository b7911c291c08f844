package main

import (
	"fmt"
	"math"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// target is a vector instruction set. Most instructions are spelled the same
// for both on amd64; its methods cover the ones that are not. Only vec,
// constant and the methods of batch serve neon too.
type target struct {
	suffix string // ends the name of each function
	lanes  int    // float32 values in a vector
}

var (
	avx2   = target{"AVX2", 8}
	avx512 = target{"AVX512", 16}
)

// bytes is the size of a vector.
func (t target) bytes() int { return 4 * t.lanes }

// function starts a function, such as function("exp", "func(dst, src *float32, n int)").
func (t target) function(name, signature string) {
	TEXT(name+t.suffix, NOSPLIT, signature)
	Pragma("noescape")
}

// structFunction starts a function whose one argument points at a struct that
// the Go package declares, and returns a way to address that struct's fields.
func (t target) structFunction(name, structName string) (field func(name string) Mem) {
	// avo cannot see the type, so it gets a stand-in that generate renames.
	t.function(name, "func(args *struct{ "+structName+" bool })")
	args := Load(Param("args"), GP64())
	return func(name string) Mem { return Mem{Symbol: Symbol{Name: structName + "_" + name}, Base: args} }
}

// ret ends a function. Compiled Go uses SSE, which dirty upper halves slow down.
func (t target) ret() {
	VZEROUPPER()
	RET()
}

// vec returns a new vector register.
func (t target) vec() reg.VecVirtual {
	switch t {
	case neon:
		return arm.NewV()
	case avx512:
		return ZMM()
	default:
		return YMM()
	}
}

// zero returns a new vector of zeros.
func (t target) zero() reg.VecVirtual {
	v := t.vec()
	VXORPS(v, v, v)
	return v
}

// load returns a new vector read from memory.
func (t target) load(from Mem) reg.VecVirtual {
	v := t.vec()
	VMOVUPS(from, v)
	return v
}

// broadcast returns a new vector with one float32 in every lane.
func (t target) broadcast(from Op) reg.VecVirtual {
	v := t.vec()
	VBROADCASTSS(from, v)
	return v
}

var tables = map[string]Mem{}

// table returns read-only data, which is emitted once however often it is named.
func table(name string, words ...uint32) Mem {
	if _, ok := tables[name]; !ok {
		tables[name] = GLOBL(name, RODATA|NOPTR)
		for i, word := range words {
			DATA(4*i, U32(word))
		}
	}
	return tables[name]
}

// scalarBits returns the address of a 32-bit constant.
func scalarBits(bits uint32) Mem { return table(fmt.Sprintf("bits%08x", bits), bits) }

// constant returns a new vector with value in every lane.
func (t target) constant(value float32) reg.VecVirtual {
	return batch{t, 1}.number(value)[0]
}

// firstLanes returns a mask of the first n lanes, for 0 <= n <= t.lanes. It
// is an opmask register under AVX-512 and a vector under AVX2.
func (t target) firstLanes(n reg.Register) reg.Register {
	if t == avx512 {
		bits, mask := GP64(), K()
		XORQ(bits, bits)
		BTSQ(n, bits)
		DECQ(bits)
		KMOVW(bits.As32(), mask)
		return mask
	}
	const on = math.MaxUint32
	window, back := GP64(), GP64()
	LEAQ(table("laneWindow", on, on, on, on, on, on, on, on, 0, 0, 0, 0, 0, 0, 0, 0), window)
	MOVQ(n, back)
	NEGQ(back)
	return t.load(Mem{Base: window, Index: back, Scale: 4, Disp: t.bytes()})
}

// loadMasked returns a new vector that is zero outside mask, where memory is
// not touched. A nil mask means every lane.
func (t target) loadMasked(from Mem, mask reg.Register) reg.VecVirtual {
	v := t.vec()
	switch {
	case mask == nil:
		VMOVUPS(from, v)
	case t == avx512:
		VMOVUPS_Z(from, mask, v)
	default:
		VMASKMOVPS(from, mask, v)
	}
	return v
}

// storeMasked writes the lanes of v that are in mask. A nil mask means every lane.
func (t target) storeMasked(v reg.Register, to Mem, mask reg.Register) {
	switch {
	case mask == nil:
		VMOVUPS(v, to)
	case t == avx512:
		VMOVUPS(v, mask, to)
	default:
		VMASKMOVPS(v, mask, to)
	}
}
