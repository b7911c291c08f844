package region

import (
	"fmt"
	"math"
	"slices"

	"github.com/kiln/kiln/tensor"
)

// Builder assembles a Program, sharing repeated instructions. The first type error is kept for
// Finish. The zero Builder is ready to use.
type Builder struct {
	program Program
	err     error
}

func (b *Builder) emit(in Instr) Ref {
	const searched = 256 // the latest instructions, since a Sum may have any number of operands
	first := max(len(b.program.Instrs)-searched, 0)
	at := slices.IndexFunc(b.program.Instrs[first:], func(old Instr) bool {
		return old == in && math.Signbit(old.Float) == math.Signbit(in.Float)
	})
	if at >= 0 {
		return Ref(first + at)
	}
	b.program.Instrs = append(b.program.Instrs, in)
	return Ref(len(b.program.Instrs) - 1)
}

func (b *Builder) failf(format string, args ...any) {
	if b.err == nil {
		b.err = fmt.Errorf(format, args...)
	}
}

// Type returns the element type of a result.
func (b *Builder) Type(x Ref) tensor.DType { return b.program.Instrs[x].Type }

// Input adds an operand to the program.
func (b *Builder) Input(dtype tensor.DType) Ref {
	if !isReal(dtype) {
		b.failf("%s is not supported here", dtype)
	}
	b.program.Inputs = append(b.program.Inputs, dtype)
	return b.emit(Instr{Func: Input, Type: dtype, Index: len(b.program.Inputs) - 1})
}

// Number returns a constant of the same type as like.
func (b *Builder) Number(like Ref, value float64) Ref {
	t, err := tensor.Scalar(value).Convert(b.Type(like))
	if err != nil {
		b.failf("%w", err)
		return like
	}
	return b.Scalar(t)
}

// Scalar returns the one element of t as a constant.
func (b *Builder) Scalar(t *tensor.Tensor) Ref {
	in := Instr{Func: Const, Type: t.DType()}
	switch c, err := load(t); {
	case err != nil || t.Len() != 1:
		b.failf("%s is not a single number", t)
	case t.DType().IsFloat():
		in.Float = c.floats[0]
	default:
		in.Int = c.ints[0]
	}
	return b.emit(in)
}

// Cast converts x to a type.
func (b *Builder) Cast(x Ref, to tensor.DType) Ref {
	if !isReal(to) {
		b.failf("%s is not supported here", to)
	}
	if b.Type(x) == to {
		return x
	}
	return b.emit(Instr{Func: Cast, Type: to, Args: [3]Ref{x}})
}

// Widen converts floats narrower than float32 to it, so that arithmetic applies.
func (b *Builder) Widen(x Ref) Ref {
	if isNarrowFloat(b.Type(x)) {
		return b.Cast(x, tensor.Float32)
	}
	return x
}

// Apply returns f of the operands.
func (b *Builder) Apply(f Func, args ...Ref) Ref {
	in := Instr{Func: f, Type: b.Type(args[len(args)-1])}
	copy(in.Args[:], args)
	def, values := definitions[f], args
	switch {
	case len(args) != def.arity:
		b.failf("%s takes %d operands, got %d", f, def.arity, len(args))
	case f == Where:
		if values = args[1:]; b.Type(args[0]) != tensor.Bool {
			b.failf("the condition is %s, not bool", b.Type(args[0]))
		}
	case isNarrowFloat(in.Type), in.Type.IsFloat() && def.float == nil, !in.Type.IsFloat() && def.signed == nil,
		in.Type == tensor.Bool && !slices.Contains([]Func{And, Or, Xor, Not, Equal, Min, Max}, f):
		b.failf("%s does not apply to %s", f, in.Type)
	}
	if first := b.Type(values[0]); first != in.Type {
		b.failf("operands have different types, %s and %s", first, in.Type)
	}
	if f.Compares() {
		in.Type = tensor.Bool
	}
	return b.emit(in)
}

// Inline appends another program, reading args for its inputs, and returns its outputs.
func (b *Builder) Inline(p *Program, args ...Ref) []Ref {
	moved := make([]Ref, len(p.Instrs))
	for i, in := range p.Instrs {
		if in.Func == Input {
			if moved[i] = args[in.Index]; b.Type(moved[i]) != in.Type {
				b.failf("operand %d is %s, not %s", in.Index, b.Type(moved[i]), in.Type)
			}
			continue
		}
		moved[i] = b.emit(in.renumbered(moved))
	}
	outputs := make([]Ref, len(p.Outputs))
	for i, out := range p.Outputs {
		outputs[i] = moved[out]
	}
	return outputs
}

func (in *Instr) renumbered(moved []Ref) Instr {
	out := *in
	for i, arg := range in.Operands() {
		out.Args[i] = moved[arg]
	}
	return out
}

// Finish returns the program that computes the outputs, without the instructions they do not need.
func (b *Builder) Finish(outputs ...Ref) (*Program, error) {
	if b.err != nil {
		return nil, b.err
	}
	instrs := b.program.Instrs
	live := make([]bool, len(instrs))
	for _, out := range outputs {
		live[out] = true
	}
	for i := len(instrs) - 1; i >= 0; i-- {
		for _, arg := range instrs[i].Operands() {
			live[arg] = live[arg] || live[i]
		}
	}
	p := &Program{Inputs: slices.Clone(b.program.Inputs)}
	moved := make([]Ref, len(instrs))
	for i, in := range instrs {
		if live[i] {
			moved[i] = Ref(len(p.Instrs))
			p.Instrs = append(p.Instrs, in.renumbered(moved))
		}
	}
	for _, out := range outputs {
		p.Outputs = append(p.Outputs, moved[out])
	}
	return p, nil
}

func isReal(d tensor.DType) bool { return d.IsFloat() || d.IsInteger() || d == tensor.Bool }

func isNarrowFloat(d tensor.DType) bool { return d.IsFloat() && d.Bits() < 32 }
