// Package blockwise runs an elementwise program over blocks that fit the L1 cache, so that no
// intermediate reaches memory: as a chain in registers where it can, and else one kernel after another.
package blockwise

import (
	"fmt"
	"slices"
	"unsafe"

	"github.com/kiln/kiln/cpu/internal/vec"
	"github.com/kiln/kiln/internal/host/isa"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/region"
	"github.com/kiln/kiln/tensor"
)

// Code is a compiled program, which any number of goroutines may bind.
//
// Its values are numbered: the inputs, then the outputs, then constants and intermediates.
// Inputs and outputs together are its views.
type Code struct {
	steps         []step
	values        []value
	inputs, views int
	buffers       int // how many intermediates are alive at once
	widest        int // bytes in the largest element
	cost          int // of one element, in additions
	narrowCols    int // shorter rows fill no turn of some kernel

	links      []link // the steps as a chain, or nil
	chainer    func(*vec.Chain)
	chainWidth int
}

type value struct {
	size     int
	constant unsafe.Pointer
	sources  uint64 // the set of inputs that it depends on; every bit if one is past the 64th
}

type step struct {
	routine
	in     []int
	out    int
	size   int // of the result's elements
	buffer int // where the result goes, or -1 if it is an output
}

// Rough costs of an element, which decide how much work is worth a thread.
const (
	costSimple       = 1
	costFunction     = 6
	costWideFunction = 16
	costGoLoop       = 30
)

// Check returns an error if the program has an element type that Compile does not take.
func Check(p *region.Program) error {
	for _, in := range p.Instrs {
		if _, plain := types[in.Type]; !plain && !isHalf(in.Type) {
			return fmt.Errorf("elementwise kernels do not take %s", in.Type)
		}
	}
	return nil
}

// Compile translates a program that Check accepts.
func Compile(level isa.Level, p *region.Program) *Code {
	c := &compiler{
		Code:    &Code{inputs: len(p.Inputs), views: len(p.Inputs) + len(p.Outputs), narrowCols: vectorCols},
		program: p, level: level, reads: make([]int, len(p.Instrs)), done: map[region.Ref]int{},
	}
	for i, dtype := range p.Inputs {
		sources := ^uint64(0)
		if i < 64 {
			sources = 1 << i
		}
		c.define(value{size: dtype.Size(), sources: sources})
	}
	for i, out := range p.Outputs {
		c.define(value{size: p.OutputType(i).Size(), sources: ^uint64(0)})
		c.reads[out]++
	}
	for _, in := range p.Instrs {
		for _, arg := range in.Operands() {
			c.reads[arg]++
		}
	}
	for _, out := range p.Outputs {
		c.valueOf(out)
	}
	for i, out := range p.Outputs {
		if v := c.valueOf(out); v != c.inputs+i {
			c.emit(c.mover(p.OutputType(i)), c.inputs+i, v)
		}
	}
	if slices.ContainsFunc(c.steps, func(s step) bool { return s.function == noFunction && s.cost != costGoLoop }) {
		c.narrowCols = typedCols
	}
	c.allocate()
	c.links = c.link()
	c.chainer, c.chainWidth = vec.Chainer(level)
	return c.Code
}

// Steps returns the number of passes over each block.
func (c *Code) Steps() int { return len(c.steps) }

type compiler struct {
	*Code
	program *region.Program
	level   isa.Level
	reads   []int
	done    map[region.Ref]int
}

// routine is a kernel with its cost.
type routine struct {
	kernel   vec.Kernel
	cost     int
	function vec.Func // noFunction unless it is one in assembly
}

const noFunction = vec.FuncCount

func goLoop(kernel vec.Kernel) routine { return routine{kernel, costGoLoop, noFunction} }

func (c *compiler) define(v value) int {
	c.values, c.widest = append(c.values, v), max(c.widest, v.size)
	return len(c.values) - 1
}

func (c *compiler) constant(dtype tensor.DType, t *tensor.Tensor) int {
	bytes := ops.Must(ops.Must(t.Convert(dtype)).Bytes())
	return c.define(value{size: dtype.Size(), constant: unsafe.Pointer(&bytes[0])})
}

func (c *compiler) number(x float64) int { return c.constant(tensor.Float32, tensor.Scalar(x)) }

// emit adds a step, and returns the value that it writes.
func (c *compiler) emit(r routine, out int, in ...int) int {
	for _, v := range in {
		c.values[out].sources |= c.values[v].sources
	}
	c.steps, c.cost = append(c.steps, step{routine: r, in: in, out: out, size: c.values[out].size}), c.cost+r.cost
	return out
}

// temporary adds a step that no instruction stands for.
func (c *compiler) temporary(r routine, dtype tensor.DType, in ...int) int {
	return c.emit(r, c.define(value{size: dtype.Size()}), in...)
}

// valueOf adds the steps that compute an instruction. It works back from the result, so an
// instruction that a larger kernel covers is never computed by itself.
func (c *compiler) valueOf(ref region.Ref) int {
	v, done := c.done[ref]
	switch in := c.instr(ref); {
	case done:
	case in.Func == region.Input:
		v = in.Index
	case in.Func == region.Const && in.Type.IsFloat():
		v = c.constant(in.Type, tensor.Scalar(in.Float))
	case in.Func == region.Const:
		v = c.constant(in.Type, tensor.Scalar(in.Int))
	default:
		r, operands := c.translate(ref)
		if output := slices.Index(c.program.Outputs, ref); output >= 0 {
			v = c.emit(r, c.inputs+output, operands...)
		} else {
			v = c.temporary(r, in.Type, operands...)
		}
	}
	c.done[ref] = v
	return v
}

func (c *compiler) valuesOf(refs ...region.Ref) []int {
	values := make([]int, len(refs))
	for i, ref := range refs {
		values[i] = c.valueOf(ref)
	}
	return values
}

func (c *compiler) instr(ref region.Ref) *region.Instr { return &c.program.Instrs[ref] }

// translate chooses the last kernel of an instruction, and computes that kernel's operands.
func (c *compiler) translate(ref region.Ref) (routine, []int) {
	in := c.instr(ref)
	if in.Type == tensor.Float32 {
		if f, operands := c.recognise(ref); operands != nil {
			return c.vector(f), operands
		}
	}
	operands, from := c.valuesOf(in.Operands()...), c.instr(in.Args[0]).Type
	switch f, isVector := vectorForms[in.Func]; {
	case in.Func == region.Cast:
		return c.cast(operands[0], from, in.Type)
	case in.Func == region.Where:
		bits := integerOfSize[in.Type.Size()]
		return c.typed(in.Func, choosers[in.Type.Size()], bits, tensor.Bool, bits, bits), operands
	case isVector && from == tensor.Float32:
		return c.vector(f), operands
	case in.Func == region.Pow && (c.numberAt(in.Args[1]) == 2 || c.instr(in.Args[1]).Int == 2):
		return c.apply(region.Mul, from, in.Type, []int{operands[0], operands[0]})
	default:
		return c.apply(in.Func, from, in.Type, operands)
	}
}

func (c *compiler) vector(f vec.Func) routine {
	switch kernel := vec.At(c.level)[f]; {
	case c.level == isa.Generic:
		return goLoop(kernel)
	case f >= vec.Sqrt && f <= vec.CubicGate && f != vec.HardSwish:
		return routine{kernel, costFunction, f}
	default:
		return routine{kernel, costSimple, f}
	}
}

func (c *compiler) mover(dtype tensor.DType) routine {
	if dtype.Size() == 4 {
		return c.vector(vec.Copy)
	}
	return goLoop(movers[dtype.Size()])
}

// allocate gives each intermediate a buffer that no living value has.
func (c *Code) allocate() {
	lastRead := make([]int, len(c.values))
	for i, s := range c.steps {
		for _, v := range s.in {
			lastRead[v] = i
		}
	}
	var holders []int // the value in each buffer
	for i := range c.steps {
		s := &c.steps[i]
		if s.buffer = -1; s.out < c.views {
			continue
		}
		// A step may overwrite its operand if their elements lie alike, as they do with the same sources.
		out := c.values[s.out]
		s.buffer = slices.IndexFunc(holders, func(v int) bool { return lastRead[v] == i && c.values[v] == out && out.sources != ^uint64(0) })
		if s.buffer < 0 {
			s.buffer = slices.IndexFunc(holders, func(v int) bool { return lastRead[v] < i })
		}
		if s.buffer < 0 {
			s.buffer, holders = len(holders), append(holders, 0)
		}
		holders[s.buffer] = s.out
	}
	c.buffers = len(holders)
}
