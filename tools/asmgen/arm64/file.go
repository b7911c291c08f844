// Package arm64 writes Go assembly for arm64 from instructions on virtual registers.
//
// Go's assembler lacks most vector arithmetic, so that is encoded here and written as WORD, with
// the instruction in a comment. Scalar instructions, loads and branches keep Go's spelling, which
// lets them use labels and the field offsets of go_asm.h.
package arm64

import (
	"fmt"
	"slices"
	"strings"

	"github.com/mmcloughlin/avo/reg"
)

// The virtual registers are avo's, so that one formula can be written for either architecture.
type (
	// X is a general register.
	X = reg.GPVirtual
	// V is a vector register.
	V = reg.VecVirtual
)

// File is a file of assembly functions. Instructions go to the function that was started last.
type File struct {
	*function
	functions []*function
	vectors   [][4]uint32 // the table of constants
}

type function struct {
	name      string
	params    []string
	frame     int
	code      []instruction
	registers *reg.Collection
	labels    int
	table     X // the address of the constants, if the function uses any
}

// numbering gives the machine register that a virtual one was assigned.
type numbering func(reg.Register) int

type instruction struct {
	text          func(numbering) string // nil for a label
	writes, reads []reg.Register
	label         string // of this place, or where a branch goes
	ends          bool   // control never reaches the next instruction
	copies        bool   // it only copies a register, and vanishes if both get the same number
}

// Function starts a function with no results. Each parameter is a name and a type, such as "n int".
func (f *File) Function(name string, params ...string) {
	f.function = &function{name: name, params: params, registers: reg.NewCollection()}
	f.functions = append(f.functions, f.function)
}

// NewX returns a new general register.
func (f *File) NewX() X { return f.registers.GP64() }

// NewV returns a new vector register.
func (f *File) NewV() V { return f.registers.XMM() }

// Param returns the place of a parameter.
func (f *File) Param(name string) Mem {
	i := slices.IndexFunc(f.params, func(param string) bool { return strings.HasPrefix(param, name+" ") })
	return Mem{pseudo: fmt.Sprintf("%s+%d(FP)", name, paramBytes(f.params[:i]))}
}

// paramBytes takes every parameter to be a word, but for a float32 at the end.
func paramBytes(params []string) int {
	if n := len(params); n > 0 && strings.HasSuffix(params[n-1], " float32") {
		return 8*n - 4
	}
	return 8 * len(params)
}

// Local reserves a vector's worth of the stack, and returns a register that points at it.
func (f *File) Local() X {
	f.frame += 16
	return f.compute("MOVD", fmt.Sprintf("$local-%d(SP)", f.frame))
}

// Constant returns a new vector with the given lanes.
func (f *File) Constant(lanes [4]uint32) V {
	if lanes == [4]uint32{} {
		return f.Vector(zero)
	}
	if f.table == nil {
		f.table = f.NewX()
		f.code = slices.Insert(f.code, 0, native("MOVD", "$constants<>(SB)", f.table))
	}
	if !slices.Contains(f.vectors, lanes) {
		f.vectors = append(f.vectors, lanes)
	}
	return f.LoadVector(At(f.table, 16*slices.Index(f.vectors, lanes)))
}

// Assembly returns the text of the file. It fails if a function needs more registers than there are.
func (f *File) Assembly() (string, error) {
	var b strings.Builder
	b.WriteString("#include \"go_asm.h\"\n#include \"textflag.h\"\n")
	if len(f.vectors) > 0 {
		b.WriteString("\n")
		for i, v := range f.vectors {
			fmt.Fprintf(&b, "DATA constants<>+%d(SB)/8, $0x%08x%08x\n", 16*i, v[1], v[0])
			fmt.Fprintf(&b, "DATA constants<>+%d(SB)/8, $0x%08x%08x\n", 16*i+8, v[3], v[2])
		}
		fmt.Fprintf(&b, "GLOBL constants<>(SB), RODATA|NOPTR, $%d\n", 16*len(f.vectors))
	}
	for _, fn := range f.functions {
		number, err := allocate(fn.code)
		if err != nil {
			return "", fmt.Errorf("%s: %w", fn.name, err)
		}
		fmt.Fprintf(&b, "\n// %s\nTEXT ·%s(SB), NOSPLIT, $%d-%d\n", fn.declaration(), fn.name, fn.frame, paramBytes(fn.params))
		for _, in := range fn.code {
			switch {
			case in.text == nil:
				fmt.Fprintf(&b, "%s:\n", in.label)
			case !in.copies || number(in.writes[0]) != number(in.reads[0]):
				fmt.Fprintf(&b, "\t%s\n", in.text(number))
			}
		}
		b.WriteString("\tRET\n")
	}
	return b.String(), nil
}

// Declarations returns the Go declarations of the functions.
func (f *File) Declarations(pkg string) string {
	var b strings.Builder
	fmt.Fprintf(&b, "package %s\n", pkg)
	for _, fn := range f.functions {
		fmt.Fprintf(&b, "\n//go:noescape\n%s\n", fn.declaration())
	}
	return b.String()
}

func (fn *function) declaration() string {
	return fmt.Sprintf("func %s(%s)", fn.name, strings.Join(fn.params, ", "))
}
