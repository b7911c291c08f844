package region

import "errors"

// ErrDivisionByZero is the one way in which a program can fail.
var ErrDivisionByZero = errors.New("integer division by zero")

// DividesIntegers reports whether the instruction fails if its second operand is zero.
func (in *Instr) DividesIntegers() bool {
	return (in.Func == Div || in.Func == Mod || in.Func == Fmod) && !in.Type.IsFloat()
}

// Divisors returns the integers that the program divides by, but for its own constants other than zero.
func (p *Program) Divisors() (divisors []Ref) {
	for _, in := range p.Instrs {
		if by := p.Instrs[in.Args[1]]; in.DividesIntegers() && (by.Func != Const || by.Int == 0) {
			divisors = append(divisors, in.Args[1])
		}
	}
	return divisors
}
