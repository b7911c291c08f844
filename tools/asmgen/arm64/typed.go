package arm64

import (
	"fmt"
	"strings"

	"github.com/mmcloughlin/avo/reg"
)

// The forms for Vector that kernels on other types than float32 add.
var (
	EqualIntegers = onFloats("cmeq", 0x6ea08c00)
	MulIntegers   = onFloats("mul", 0x4ea09c00)
	ShiftByLanes  = onFloats("ushl", 0x6ea04400) // up, or down for a negative count
	MinSigned     = onFloats("smin", 0x4ea06c00)
	MaxSigned     = onFloats("smax", 0x4ea06400)
	MinUnsigned   = onFloats("umin", 0x6ea06c00)
	MaxUnsigned   = onFloats("umax", 0x6ea06400)
	AndNot        = onBits("bic", 0x4e601c00)
	OrNot         = onBits("orn", 0x4ee01c00)
	RoundToZero   = onOne("frintz", 0x4ea19800)
	MulLowWords   = Form{"umull vD.2d, vN.2s, vM.2s", 0x2ea0c000}
	WidenFloats   = Form{"fcvtl vD.2d, vN.2s", 0x0e617800}
	NarrowFloats  = Form{"fcvtn vD.2s, vN.2d", 0x0e616800}
)

// OnLanesOf changes a form on lanes of 4 bytes to lanes of 8, or one on integers to lanes of 1.
func (form Form) OnLanesOf(bytes int) Form {
	const size = 22
	switch bytes {
	case 1:
		return Form{strings.ReplaceAll(form.syntax, ".4s", ".16b"), form.bits &^ (3 << size)}
	case 8:
		return Form{strings.ReplaceAll(form.syntax, ".4s", ".2d"), form.bits | 1<<size}
	default:
		return form
	}
}

var lowHalf, whole = map[int]string{1: "8b", 2: "4h", 4: "2s"}, map[int]string{2: "8h", 4: "4s", 8: "2d"}

// Extend doubles the size of the integers, of some bytes each, in the low half of a vector.
func Extend(bytes int, signed bool) Form {
	name, bits := "uxtl", uint32(0x2f00a400)
	if signed {
		name, bits = "sxtl", 0x0f00a400
	}
	return Form{fmt.Sprintf("%s vD.%s, vN.%s", name, whole[2*bytes], lowHalf[bytes]), bits | uint32(bytes)<<19}
}

// Shorten undoes Extend.
func Shorten(bytes int) Form {
	return Form{fmt.Sprintf("xtn vD.%s, vN.%s", lowHalf[bytes], whole[2*bytes]), 0x0e212800 | uint32(bytes/2)<<22}
}

// Shift moves the bits of lanes of some bytes up, or down for a negative count, and fills with zeros.
func Shift(bytes, count int) Form {
	if count < 0 {
		return Form{fmt.Sprintf("ushr vD.%s, vN.%[1]s, #%d", whole[bytes], -count), 0x6f000400 | uint32(16*bytes+count)<<16}
	}
	return Form{fmt.Sprintf("shl vD.%s, vN.%[1]s, #%d", whole[bytes], count), 0x4f005400 | uint32(8*bytes+count)<<16}
}

// LoadFirst is LoadLow, for 2 bytes too.
func (f *File) LoadFirst(at X, bytes int) V {
	if bytes > 2 {
		return f.LoadLow(At(at, 0), bytes)
	}
	return f.Vector(Form{"ldr hD, [xN]", 0x7d400000}, at)
}

// StoreFirst is StoreLow, for 2 bytes too.
func (f *File) StoreFirst(v V, at X, bytes int) {
	if bytes > 2 {
		f.StoreLow(v, At(at, 0), bytes)
		return
	}
	store := Form{"str hD, [xN]", 0x7d000000}.on(v, []reg.Register{at})
	store.writes, store.reads = nil, []reg.Register{v, at}
	f.code = append(f.code, store)
}

// LeastLane returns the least of four unsigned lanes.
func (f *File) LeastLane(v V) X {
	return f.compute("FMOVD", f.Vector(Form{"uminv sD, vN.4s", 0x6eb1a800}, v))
}
