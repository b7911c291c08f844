package vec

import "unsafe"

//go:generate go run -C ../../../tools ./asmgen chain vec

// Chain is one call of the assembly that applies a whole list of operations to a few vectors, in
// registers, before it goes on to the next few. Arithmetic then overlaps the wait for memory.
type Chain struct {
	Links *Link // the first of a list that ends with End
	Rows  int
	Bytes int // in a row; a multiple of the width that Chainer gives
	Ahead int // as in Args, for the stores
}

// Link is one operation on the accumulator. The assembly relies on its size.
type Link struct {
	Op       LinkOp
	Ptr      unsafe.Pointer
	Row      int // bytes from one row of the operand to the next
	Advances int // -1 if the operand moves along the row, and 0 if it stays
}

// LinkOp is what a Link does to the accumulator a.
type LinkOp int

// End and Store need no other operation.
const (
	End   LinkOp = iota
	Store        // writes a to the operand
)

// These combine a with the operand x. Each has a second form, WithScalar more, that reads one value.
const (
	Load LinkOp = 2 + 2*iota
	Plus
	Times
	Minus
	AtLeast // x is not NaN, here and in AtMost
	AtMost
	TakenFrom // x - a
	Over
	Under // x / a
	Least
	Greatest
	AndBits
	XorBits
	IsEqual // every bit is set if a = x; likewise the next two
	IsLess
	IsLessOrEqual
	firstFunction

	WithScalar LinkOp = 1
)

// Link returns the operation that applies a function from Neg to HardSwish.
func (f Func) Link() LinkOp { return firstFunction + LinkOp(f-Neg) }
