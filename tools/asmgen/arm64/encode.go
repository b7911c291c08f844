package arm64

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/mmcloughlin/avo/reg"
)

// Form is an instruction whose registers are still to be filled in.
type Form struct {
	syntax string // as GNU objdump prints it, with D, N and M for the registers' numbers
	bits   uint32 // with zero in those fields
}

func onFloats(name string, bits uint32) Form { return Form{name + " vD.4s, vN.4s, vM.4s", bits} }
func onBits(name string, bits uint32) Form   { return Form{name + " vD.16b, vN.16b, vM.16b", bits} }
func onOne(name string, bits uint32) Form    { return Form{name + " vD.4s, vN.4s", bits} }

// The forms for Vector. The comparisons set every bit of a lane where they hold.
var (
	Add            = onFloats("fadd", 0x4e20d400)
	Sub            = onFloats("fsub", 0x4ea0d400)
	Mul            = onFloats("fmul", 0x6e20dc00)
	Div            = onFloats("fdiv", 0x6e20fc00)
	Max            = onFloats("fmax", 0x4e20f400) // NaN wins, here and in Min
	Min            = onFloats("fmin", 0x4ea0f400)
	Equal          = onFloats("fcmeq", 0x4e20e400)
	Greater        = onFloats("fcmgt", 0x6ea0e400)
	GreaterOrEqual = onFloats("fcmge", 0x6e20e400)
	SubIntegers    = onFloats("sub", 0x6ea08400)
	GreaterInteger = onFloats("cmgt", 0x4ea03400)

	And = onBits("and", 0x4e201c00)
	Or  = onBits("orr", 0x4ea01c00)
	Xor = onBits("eor", 0x6e201c00)

	Sqrt         = onOne("fsqrt", 0x6ea1f800)
	RoundToEven  = onOne("frintn", 0x4e218800)
	RoundDown    = onOne("frintm", 0x4e219800)
	RoundUp      = onOne("frintp", 0x4ea18800)
	FromIntegers = onOne("scvtf", 0x4e21d800)

	ToExponent   = Form{"shl vD.4s, vN.4s, #23", 0x4f375400}
	FromExponent = Form{"sshr vD.4s, vN.4s, #23", 0x4f290400}

	SpreadInteger = Form{"dup vD.4s, wN", 0x4e040c00}
	RotateOne     = Form{"ext vD.16b, vN.16b, vM.16b, #4", 0x6e002000}
	RotateTwo     = Form{"ext vD.16b, vN.16b, vM.16b, #8", 0x6e004000}

	WidenBytes      = Form{"uxtl vD.8h, vN.8b", 0x2f08a400}
	WidenLowShorts  = Form{"uxtl vD.4s, vN.4h", 0x2f10a400}
	WidenHighShorts = Form{"uxtl2 vD.4s, vN.8h", 0x6f10a400}
	WidenHalves     = Form{"fcvtl vD.4s, vN.4h", 0x0e217800}
	NarrowToHalves  = Form{"fcvtn vD.4h, vN.4s", 0x0e216800}

	// LoadIndexed reads at the sum of two general registers.
	LoadIndexed = Form{"ldr qD, [xN, xM]", 0x3ce06800}

	zero        = Form{"movi vD.2d, #0x0", 0x6f00e400}
	spreadFirst = Form{"dup vD.4s, vN.s[0]", 0x4e040400}
	spreadThird = Form{"dup vD.4s, vN.s[2]", 0x4e140400}
	evenLanes   = onFloats("trn1", 0x4e802800)
	oddLanes    = onFloats("trn2", 0x4e806800)
	lowHalves   = Form{"trn1 vD.2d, vN.2d, vM.2d", 0x4ec02800}
	highHalves  = Form{"trn2 vD.2d, vN.2d, vM.2d", 0x4ec06800}
)

// The forms for Update.
var (
	AddProduct = onFloats("fmla", 0x4e20cc00)
	SubProduct = onFloats("fmls", 0x4ea0cc00)
	// Select replaces a mask with the first operand where it is set, and the second elsewhere.
	Select = onBits("bsl", 0x6e601c00)

	insertThird = Form{"mov vD.s[2], vN.s[0]", 0x6e140400}
)

// AddProductByLane is AddProduct with one lane of the second operand for all four.
func AddProductByLane(lane int) Form {
	return Form{fmt.Sprintf("fmla vD.4s, vN.4s, vM.s[%d]", lane), 0x4f801000 | uint32(lane&1)<<21 | uint32(lane>>1)<<11}
}

// spell returns the instruction on the registers D, N and M, of which it may have fewer.
func (form Form) spell(numbers ...int) string {
	bits, syntax := form.bits, form.syntax
	for i, number := range numbers {
		bits |= uint32(number) << []int{0, 5, 16}[i]
		syntax = strings.Replace(syntax, "DNM"[i:i+1], strconv.Itoa(number), 1)
	}
	return fmt.Sprintf("WORD $0x%08x // %s", bits, syntax)
}

func (form Form) on(dst V, operands []reg.Register) instruction {
	return instruction{writes: []reg.Register{dst}, reads: operands, text: func(number numbering) string {
		numbers := []int{number(dst)}
		for _, operand := range operands {
			numbers = append(numbers, number(operand))
		}
		return form.spell(numbers...)
	}}
}

// Vector returns a new vector with the result of an instruction.
func (f *File) Vector(form Form, operands ...reg.Register) V {
	v := f.NewV()
	f.Into(form, v, operands...)
	return v
}

// Into is Vector with a register that already exists.
func (f *File) Into(form Form, dst V, operands ...reg.Register) {
	f.code = append(f.code, form.on(dst, operands))
}

// Update applies an instruction that reads its destination too.
func (f *File) Update(form Form, dst V, operands ...reg.Register) {
	in := form.on(dst, operands)
	in.reads = append([]reg.Register{dst}, operands...)
	f.code = append(f.code, in)
}

// SetVector gives to the value of from.
func (f *File) SetVector(to, from V) {
	f.code = append(f.code, instruction{
		writes: []reg.Register{to}, reads: []reg.Register{from}, copies: true,
		text: func(number numbering) string { return fmt.Sprintf("VMOV V%d.B16, V%d.B16", number(from), number(to)) },
	})
}

// CopyVector returns a new vector with the value of from.
func (f *File) CopyVector(from V) V {
	to := f.NewV()
	f.SetVector(to, from)
	return to
}

// Transpose returns the columns of a square of four rows.
func (f *File) Transpose(rows []V) []V {
	evenTop, oddTop := f.Vector(evenLanes, rows[0], rows[1]), f.Vector(oddLanes, rows[0], rows[1])
	evenBottom, oddBottom := f.Vector(evenLanes, rows[2], rows[3]), f.Vector(oddLanes, rows[2], rows[3])
	return []V{
		f.Vector(lowHalves, evenTop, evenBottom), f.Vector(lowHalves, oddTop, oddBottom),
		f.Vector(highHalves, evenTop, evenBottom), f.Vector(highHalves, oddTop, oddBottom),
	}
}
