package blockwise

import (
	"slices"

	"github.com/kiln/kiln/cpu/internal/vec"
	"github.com/kiln/kiln/internal/host/isa"
	"github.com/kiln/kiln/ops/region"
	"github.com/kiln/kiln/tensor"
)

// Vector arithmetic is on float32, float64, int32 and int64. Other types borrow the kernels of one
// of those: as they are where only their bits matter, and else between two casts.

var integerOfSize = [...]tensor.DType{1: tensor.Int8, 2: tensor.Int16, 4: tensor.Int32, 8: tensor.Int64}

// signless are the functions that give the same bits with and without a sign.
var signless = []region.Func{
	region.Add, region.Sub, region.Mul, region.Neg, region.And, region.Or, region.Xor, region.Not, region.ShiftLeft, region.Equal,
}

func signed(dtype tensor.DType) tensor.DType {
	if dtype.IsInteger() {
		return integerOfSize[dtype.Size()]
	}
	return dtype
}

// widerInteger returns the type with arithmetic that holds every value of a narrower integer, or else dtype.
func widerInteger(dtype tensor.DType) tensor.DType {
	switch {
	case dtype == tensor.Uint32:
		return tensor.Int64
	case !dtype.IsFloat() && dtype.Size() < 4:
		return tensor.Int32
	default:
		return dtype
	}
}

// typed returns the vector form of a Go loop, or else the loop.
func (c *compiler) typed(f region.Func, loop vec.Kernel, out tensor.DType, in ...tensor.DType) routine {
	switch kernel := vec.Typed(c.level, f.String(), loop, out, in...); {
	case kernel == nil:
		return goLoop(loop)
	case f >= region.Div && f <= region.Pow || f >= region.Sqrt && f <= region.Atanh:
		return routine{kernel, costWideFunction, noFunction}
	default:
		return routine{kernel, costSimple, noFunction}
	}
}

// apply returns the last kernel of a function of operands of one type, and that kernel's operands.
func (c *compiler) apply(f region.Func, from, to tensor.DType, operands []int) (routine, []int) {
	in, out := from, to
	if from == tensor.Bool && f != region.Not {
		if in = tensor.Int8; !f.Compares() {
			out = in
		}
	} else if slices.Contains(signless, f) {
		in, out = signed(from), signed(to)
	}
	direct, wide := c.typed(f, types[from].apply(f), out, slices.Repeat([]tensor.DType{in}, len(operands))...), widerInteger(from)
	if direct.cost != costGoLoop || wide == from || c.level == isa.Generic {
		return direct, operands
	}
	widened := make([]int, len(operands))
	for i, v := range operands {
		widened[i] = c.temporary(c.converter(from, wide), wide, v)
	}
	if f.Compares() {
		return c.apply(f, wide, to, widened)
	}
	r, widened := c.apply(f, wide, wide, widened)
	return c.converter(wide, to), []int{c.temporary(r, wide, widened...)}
}

// cast goes through other types where there is no kernel for the two, and the result is the same.
func (c *compiler) cast(v int, from, to tensor.DType) (routine, []int) {
	if through := c.castStep(from, to); through != from && through != to {
		r, operands := c.cast(v, from, through)
		return c.cast(c.temporary(r, through, operands...), through, to)
	}
	return c.converter(from, to), []int{v}
}

func (c *compiler) castStep(from, to tensor.DType) tensor.DType {
	switch {
	case isHalf(from), isHalf(to) && (from == tensor.Float32 || from.Size() <= 2):
		return tensor.Float32
	case isHalf(to):
		return tensor.Float64
	case c.level == isa.Generic || c.converter(from, to).cost != costGoLoop:
		return from
	case widerInteger(from) != from:
		return widerInteger(from)
	case to == tensor.Bool:
		return from
	default: // a float saturates to this type before it wraps
		return widerInteger(to)
	}
}

func (c *compiler) converter(from, to tensor.DType) routine {
	loop := caster(from, to)
	if !to.IsFloat() && from.Size() >= to.Size() {
		from = signed(from)
	} else if from == tensor.Bool {
		from = tensor.Uint8
	}
	if !from.IsFloat() || to.Size() < 4 {
		to = signed(to)
	}
	return c.typed(region.Cast, loop, to, from)
}
