// Package region defines the small program that an elementwise operator, or a fused group of
// them, applies to each element. Devices interpret or compile it; Eval says what it means.
// Only the names that docs/graph.md shows are promised.
package region

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/kiln/kiln/tensor"
)

// Ref is the result of the instruction at that position.
type Ref int

// Instr is one step of a program.
//
// Arithmetic is on float32, float64, integers and booleans only. Narrower floats appear as the
// type of an Input, a Const, a Where or a Cast.
type Instr struct {
	Func  Func
	Type  tensor.DType // of the result
	Args  [3]Ref       // the first Func.Arity() are used
	Index int          // which operand, for Input
	Float float64      // the value of a floating-point Const
	Int   int64        // the value of any other Const; the bits of a uint64
}

// Operands returns the results that the instruction reads.
func (in *Instr) Operands() []Ref { return in.Args[:in.Func.Arity()] }

// Program computes its outputs from one element of each input. It is never changed once built.
// Every input shapes the result through broadcasting, even one that no instruction reads.
type Program struct {
	Inputs  []tensor.DType
	Instrs  []Instr // each after those it reads
	Outputs []Ref
}

// OutputType returns the element type of an output.
func (p *Program) OutputType(i int) tensor.DType { return p.Instrs[p.Outputs[i]].Type }

// String returns the program as formulas, such as "y0 = max(add(x0, x1), 0)".
func (p *Program) String() string {
	reads := make([]int, len(p.Instrs))
	for _, in := range p.Instrs {
		for _, arg := range in.Operands() {
			reads[arg]++
		}
	}
	for _, out := range p.Outputs {
		reads[out]++
	}
	var lines []string
	text := make([]string, len(p.Instrs))
	for i, in := range p.Instrs {
		text[i] = in.spell(text)
		if reads[i] > 1 && in.Func.Arity() > 0 {
			name := "t" + strconv.Itoa(len(lines))
			lines, text[i] = append(lines, name+" = "+text[i]), name
		}
	}
	for i, out := range p.Outputs {
		lines = append(lines, fmt.Sprintf("y%d = %s", i, text[out]))
	}
	return strings.Join(lines, "; ")
}

func (in *Instr) spell(earlier []string) string {
	switch {
	case in.Func == Input:
		return "x" + strconv.Itoa(in.Index)
	case in.Func == Const && in.Type.IsFloat():
		return strconv.FormatFloat(in.Float, 'g', -1, max(32, in.Type.Bits()))
	case in.Func == Const:
		return strconv.FormatInt(in.Int, 10)
	case in.Func == Cast:
		return fmt.Sprintf("%s(%s)", in.Type, earlier[in.Args[0]])
	}
	var args []string
	for _, arg := range in.Operands() {
		args = append(args, earlier[arg])
	}
	return fmt.Sprintf("%s(%s)", in.Func, strings.Join(args, ", "))
}
