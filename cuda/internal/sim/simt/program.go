// Package simt executes PTX a warp at a time, and stops at the first thing that a card would not
// be bound to get right. docs/internals/simulator.md lists those.
package simt

import (
	"fmt"
	"strings"

	"github.com/kiln/kiln/cuda/internal/sim/ptx"
)

const warpSize = 32

// lanes is a register in each thread of a warp. Bits above the register's width are zero. A
// predicate is a mask in the first element.
type lanes [warpSize]uint64

// kernelFunc computes a result in every lane, active or not, so it must not panic.
type kernelFunc func(d, a, b, c *lanes)

type control uint8

const (
	computes control = iota
	acts
	waits
	branches
	exits
)

// instruction is ready to run. Its numbers are registers; constants have registers too.
type instruction struct {
	control    control
	guard      int
	invert     uint32 // the guard's mask is xored with this
	compute    kernelFunc
	d, a, b, c int
	act        func(w *warp, mask uint32)
	wait       func(w *warp, mask uint32) bool // reports whether the lanes may go on
	target     int

	line     int
	mentions []int // registers that no wgmma may be using
	isCopy   bool  // a mov, which is gone once registers are allocated
}

// Program is a kernel that can run.
type Program struct {
	*ptx.Kernel
	StaticShared   int // bytes
	ParameterBytes int

	lines     []string
	code      []instruction
	registers int
	constants map[uint64]int
	specials  map[string]int
	carry     int // the register of the condition code

	addresses  map[*ptx.Variable]uint64
	globals    []*ptx.Variable
	shared     []span // of the static variables
	dynamicAt  uint64
	hasDynamic bool
	localBytes int
	grainShift int // shared memory is accessed in multiples of 1<<grainShift bytes
	hasWgmma   bool
}

// Load decodes a kernel. An instruction that the simulator does not know is an error even if it
// would never run.
func Load(text, name string) (_ *Program, err error) {
	kernel, err := ptx.Parse(text, name)
	if err != nil {
		return nil, err
	}
	p := &Program{
		Kernel: kernel, lines: strings.Split(text, "\n"), code: make([]instruction, len(kernel.Code)), grainShift: 4,
		registers: len(kernel.Registers), constants: map[uint64]int{}, specials: map[string]int{}, addresses: map[*ptx.Variable]uint64{},
	}
	p.carry = p.newRegister()
	p.placeVariables()
	line := 0
	defer catch(&err, func(problem string) error { return p.errorAt(line, problem) })
	for i := range kernel.Code {
		line = kernel.Code[i].Line
		p.code[i] = p.decode(&kernel.Code[i])
	}
	return p, nil
}

func (p *Program) newRegister() int {
	p.registers++
	return p.registers - 1
}

func (p *Program) constant(value uint64) int {
	if _, found := p.constants[value]; !found {
		p.constants[value] = p.newRegister()
	}
	return p.constants[value]
}

// fault is the panic of whatever a kernel does wrong.
type fault string

func failf(format string, args ...any) { panic(fault(fmt.Sprintf(format, args...))) }

// catch is deferred, to turn a fault into an error.
func catch(err *error, explain func(problem string) error) {
	switch failure := recover().(type) {
	case nil:
	case fault:
		*err = explain(string(failure))
	default:
		panic(failure)
	}
}

func (p *Program) errorAt(line int, problem string) error {
	const longest = 100
	text := strings.Join(strings.Fields(p.lines[line-1]), " ")
	if len(text) > longest {
		text = text[:longest] + "..."
	}
	return &ptx.Error{Kernel: p.Name, Line: line, Problem: fmt.Sprintf("%s: `%s`", problem, text)}
}
