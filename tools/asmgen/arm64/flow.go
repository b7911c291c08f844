package arm64

import "fmt"

// Condition emits a test that goes on if it holds, and otherwise branches to a label.
type Condition func(otherwise string)

// NonZero holds if x is not zero.
func (f *File) NonZero(x X) Condition { return func(to string) { f.branch("CBZ", to, x) } }

// Zero holds if x is zero.
func (f *File) Zero(x X) Condition { return func(to string) { f.branch("CBNZ", to, x) } }

// HasBit holds when a bit of x is set, counting from the lowest.
func (f *File) HasBit(x X, bit int) Condition { return func(to string) { f.branch("TBZ", to, bit, x) } }

// Equal holds if x = y.
func (f *File) Equal(x X, y Operand) Condition { return f.compare(x, y, "BNE") }

// Less holds if x < y.
func (f *File) Less(x X, y Operand) Condition { return f.compare(x, y, "BGE") }

func (f *File) compare(x X, y Operand, opposite string) Condition {
	return func(to string) {
		f.emit("CMP", y, x)
		f.branch(opposite, to)
	}
}

// NewLabel returns a label that is yet to be placed.
func (f *File) NewLabel() string {
	f.labels++
	return fmt.Sprint("l", f.labels)
}

// Place puts a label before the next instruction.
func (f *File) Place(label string) { f.code = append(f.code, instruction{label: label}) }

// Jump goes to a label.
func (f *File) Jump(label string) { f.branch("B", label) }

func (f *File) branch(op, label string, operands ...any) {
	in := native(op, append(operands, label)...)
	in.label, in.ends = label, op == "B"
	f.code = append(f.code, in)
}

// TailCall hands the parameters on to another function. This one must have no Local.
func (f *File) TailCall(name string) {
	in := native("B", "·"+name+"(SB)")
	in.ends = true
	f.code = append(f.code, in)
}

// If runs body when the condition holds.
func (f *File) If(holds Condition, body func()) {
	end := f.NewLabel()
	holds(end)
	body()
	f.Place(end)
}

// IfElse runs yes when the condition holds, and otherwise no.
func (f *File) IfElse(holds Condition, yes, no func()) {
	end := f.NewLabel()
	f.If(holds, func() {
		yes()
		f.Jump(end)
	})
	no()
	f.Place(end)
}

// Repeat runs body count times, which is at least once, and counts count down to zero.
func (f *File) Repeat(count X, body func()) {
	top := f.NewLabel()
	f.Place(top)
	body()
	f.emit("SUBS", 1, count, count)
	f.branch("BNE", top)
}

// Consume runs body, and takes step from left, for as long as left has that much.
func (f *File) Consume(left X, step int, body func()) {
	top, end := f.NewLabel(), f.NewLabel()
	f.emit("SUBS", step, left, left)
	f.branch("BLT", end)
	f.Place(top)
	body()
	f.emit("SUBS", step, left, left)
	f.branch("BGE", top)
	f.Place(end)
	f.Advance(left, step)
}

// WhileRoom runs body, and adds step to counter, for as long as counter+step is within limit.
func (f *File) WhileRoom(counter X, step int, limit Mem, body func()) {
	top := f.NewLabel()
	f.Place(top)
	f.If(f.compare(f.Sum(counter, step), f.Load(limit), "BGT"), func() {
		body()
		f.Advance(counter, step)
		f.Jump(top)
	})
}
