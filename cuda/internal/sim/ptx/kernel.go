// Package ptx reads NVIDIA's portable assembly. It knows the syntax, and gives no instruction a meaning
// but call and ret, which it expands.
package ptx

import "fmt"

// Kernel is an entry point, with every function that it calls written out in place.
type Kernel struct {
	Name       string
	Capability int  // of the target, as major*10 + minor
	Specific   bool // the target has instructions of its own, as sm_90a has
	MaxThreads int  // in a block; 0 if it does not say
	Parameters []*Variable
	Registers  []int // the bits of each; 1 for a predicate
	Code       []Instruction
}

// Space is a state space.
type Space int

// The state spaces. The parameters of a called function are Local.
const (
	Generic Space = iota
	Global
	Shared
	Local
	Param
)

// Variable is memory with a name.
type Variable struct {
	Name      string
	Space     Space
	Alignment int
	Bytes     int
	Dynamic   bool   // shared memory whose size the launch gives
	Initial   []byte // the first bytes of a Global; the rest are zero
}

// Instruction is one statement, such as `@!%p1 ld.global.v2.f32 {%f1, %f2}, [%rd1+8];`.
type Instruction struct {
	Line      int
	Guard     *Operand // nil for none
	Opcode    string
	Modifiers []string
	Operands  []Operand
}

// Kind is the form of an Operand.
type Kind int

// The kinds of operand, with the fields that they use.
const (
	Register Kind = iota // Index, Negated
	Special              // Name, such as %tid.x
	Integer              // Bits
	Single               // Bits of a float32
	Double               // Bits of a float64
	Symbol               // Variable
	Label                // Index in Code
	Sink                 // the underscore
	Vector               // List
	Pair                 // List: a result and a predicate, as in %r1|%p1
	Address              // List[0] plus Bits
)

// Operand is an argument or a result of an Instruction.
type Operand struct {
	Kind     Kind
	Index    int
	Negated  bool
	Bits     uint64
	Name     string
	Variable *Variable
	List     []Operand
}

// Error is a fault at a line of PTX.
type Error struct {
	Kernel  string
	Line    int
	Problem string
}

func (e *Error) Error() string {
	return fmt.Sprintf("kernel %s, PTX line %d: %s", e.Kernel, e.Line, e.Problem)
}
