package arm64

import (
	"fmt"
	"strings"

	"github.com/mmcloughlin/avo/reg"
)

// Mem is a place in memory.
type Mem struct {
	base   X
	field  string // a name from go_asm.h, which adds to offset
	offset int
	pseudo string // replaces the rest, for a parameter
}

// At returns the place that lies offset bytes after base.
func At(base X, offset int) Mem { return Mem{base: base, offset: offset} }

// Field returns a field of the Go struct that base points at.
func Field(base X, structName, name string) Mem {
	return Mem{base: base, field: structName + "_" + name}
}

// Offset returns the place that lies some bytes after m.
func (m Mem) Offset(bytes int) Mem {
	m.offset += bytes
	return m
}

func (m Mem) spell(number numbering) string {
	switch {
	case m.pseudo != "":
		return m.pseudo
	case m.offset == 0:
		return fmt.Sprintf("%s(R%d)", m.field, number(m.base))
	case m.field == "":
		return fmt.Sprintf("%d(R%d)", m.offset, number(m.base))
	default:
		return fmt.Sprintf("(%s+%d)(R%d)", m.field, m.offset, number(m.base))
	}
}

// Operand is an X, or an int for a constant.
type Operand any

// native returns an instruction in Go's spelling. Its operands are registers, places, constants
// and literal text. It writes the last one if that is a register, and reads the others.
func native(op string, operands ...any) instruction {
	var in instruction
	for i, operand := range operands {
		switch o := operand.(type) {
		case reg.Register:
			if i == len(operands)-1 && op != "CMP" {
				in.writes = append(in.writes, o)
			} else {
				in.reads = append(in.reads, o)
			}
		case Mem:
			if o.base != nil {
				in.reads = append(in.reads, o.base)
			}
		}
	}
	in.text = func(number numbering) string {
		parts := make([]string, len(operands))
		for i, operand := range operands {
			parts[i] = spell(operand, number)
		}
		return op + " " + strings.Join(parts, ", ")
	}
	return in
}

func spell(operand any, number numbering) string {
	switch o := operand.(type) {
	case reg.Register:
		if o.Kind() == reg.KindVector {
			return fmt.Sprintf("F%d", number(o))
		}
		return fmt.Sprintf("R%d", number(o))
	case Mem:
		return o.spell(number)
	case int:
		return fmt.Sprintf("$%d", o)
	default:
		return fmt.Sprint(o)
	}
}

func (f *File) emit(op string, operands ...any) { f.code = append(f.code, native(op, operands...)) }

func (f *File) compute(op string, operands ...any) X {
	x := f.NewX()
	f.emit(op, append(operands, x)...)
	return x
}

// Load returns a new register with a word from memory.
func (f *File) Load(from Mem) X { return f.compute("MOVD", from) }

// Store writes a word.
func (f *File) Store(x X, to Mem) { f.emit("MOVD", x, to) }

// Copy returns a new register with the value of x.
func (f *File) Copy(x Operand) X {
	to := f.NewX()
	f.Set(to, x)
	return to
}

// Set gives to the value of x.
func (f *File) Set(to X, x Operand) {
	in := native("MOVD", x, to)
	in.copies = len(in.reads) > 0
	f.code = append(f.code, in)
}

// Advance adds to x.
func (f *File) Advance(x X, by Operand) { f.emit("ADD", by, x, x) }

// Sum returns x + y.
func (f *File) Sum(x X, y Operand) X { return f.compute("ADD", y, x) }

// Difference returns x - y.
func (f *File) Difference(x X, y Operand) X { return f.compute("SUB", y, x) }

// Masked returns the bits that x and y share.
func (f *File) Masked(x X, y Operand) X { return f.compute("AND", y, x) }

// Shifted returns x times 2 to a power, which may be negative.
func (f *File) Shifted(x X, power int) X {
	if power < 0 {
		return f.compute("ASR", -power, x)
	}
	return f.compute("LSL", power, x)
}

// Indexed returns base + index*stride.
func (f *File) Indexed(base, index, stride X) X { return f.compute("MADD", index, base, stride) }

// The kinds of Prefetch.
const (
	ForLoad      = "PLDL1KEEP"
	ForLaterLoad = "PLDL2KEEP"
	ForStore     = "PSTL1KEEP"
)

// Prefetch asks for a cache line. It never faults.
func (f *File) Prefetch(at Mem, kind string) { f.emit("PRFM", at, kind) }

// LoadVector returns a new vector read from memory.
func (f *File) LoadVector(from Mem) V { return f.LoadLow(from, 16) }

// StoreVector writes a vector.
func (f *File) StoreVector(v V, to Mem) { f.StoreLow(v, to, 16) }

var moves = map[int]string{4: "FMOVS", 8: "FMOVD", 16: "FMOVQ"}

// LoadLow returns a new vector that has 4, 8 or 16 bytes from memory, and then zeros.
func (f *File) LoadLow(from Mem, bytes int) V {
	v := f.NewV()
	f.emit(moves[bytes], from, v)
	return v
}

// StoreLow writes the first 4, 8 or 16 bytes of a vector.
func (f *File) StoreLow(v V, to Mem, bytes int) { f.emit(moves[bytes], v, to) }

// Broadcast returns a new vector with one float32 from memory in every lane.
func (f *File) Broadcast(from Mem) V { return f.Vector(spreadFirst, f.LoadLow(from, 4)) }

// LoadLanes returns a new vector whose first n lanes, of 1 to 3, come from memory, and whose
// others are zero. It touches no memory beyond them. A nil n means the whole vector.
func (f *File) LoadLanes(from Mem, n X) V {
	if n == nil {
		return f.LoadVector(from)
	}
	v := f.LoadLow(from, 4)
	f.If(f.HasBit(n, 1), func() {
		f.emit("FMOVD", from, v)
		f.If(f.HasBit(n, 0), func() { f.Update(insertThird, v, f.LoadLow(from.Offset(8), 4)) })
	})
	return v
}

// StoreLanes writes the first n lanes of v, with n as in LoadLanes.
func (f *File) StoreLanes(v V, to Mem, n X) {
	if n == nil {
		f.StoreVector(v, to)
		return
	}
	f.StoreLow(v, to, 4)
	f.If(f.HasBit(n, 1), func() {
		f.StoreLow(v, to, 8)
		f.If(f.HasBit(n, 0), func() { f.StoreLow(f.Vector(spreadThird, v), to.Offset(8), 4) })
	})
}
