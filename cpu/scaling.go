package cpu

import (
	"math"
	"slices"

	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/region"
	"github.com/kiln/kiln/tensor"
)

// bindScaling quantises or dequantises with any scales, by a formula of a value, its scale and its zero point, if it has one.
func (s *session) bindScaling(args *device.Args, axis, block int, dtype tensor.DType, body func(formula, []term) term) device.Launch {
	return s.bindRecipe(args, func(r *recipe, in, out []shaped) {
		in = slices.DeleteFunc(in, func(operand shaped) bool { return operand.Buffer == nil })
		dims, each := in[0].dims, func(parameter shaped) shaped { return parameter.as() }
		if in[1].Len() > 1 {
			outer, size, inner := ops.Around(dims, ops.Must(ops.Axis(axis, len(dims))))
			switch dims = []int{outer, size, inner}; {
			case block == 0:
				each = func(parameter shaped) shaped { return parameter.as(size, 1) }
			case size%block == 0 || size < block:
				dims = []int{outer, max(1, size/block), min(size, block), inner}
				each = func(parameter shaped) shaped { return parameter.as(outer, dims[1], 1, inner) }
			default:
				each = func(parameter shaped) shaped { return r.overBlocks(parameter, lines{outer, size, inner}, block) }
			}
		}
		for i, parameter := range in[1:] {
			in[1+i] = each(parameter)
		}
		in[0] = in[0].as(dims...)
		r.compute(out[0].as(dims...), dtype, body, in...)
	})
}

// overBlocks repeats a parameter for each element of lines whose last block is short.
func (r *recipe) overBlocks(parameter shaped, l lines, block int) shaped {
	blocks := l.size/block + 1
	full := r.compute(r.scratch(parameter.DType, l.outer, blocks, block, l.inner), parameter.DType, firstTerm, parameter.as(l.outer, blocks, 1, l.inner))
	cut := r.scratch(parameter.DType, l.outer, l.size, l.inner)
	r.then(r.bindCopy(cut.dims, whole(cut.Buffer), place{full.Buffer, ops.View{Strides: []int{blocks * block * l.inner, l.inner, 1}}}))
	return cut
}

// quantizing makes NaN the lowest level.
func quantizing(to tensor.DType) func(formula, []term) term {
	low, levels := 0.0, math.Ldexp(1, to.Bits())
	if !to.IsUnsigned() {
		low = -levels / 2
	}
	return func(f formula, x []term) term {
		y := f.Apply(region.Round, f.div(x[0], x[1]))
		if len(x) > 2 {
			y = f.add(y, x[2])
		}
		return f.Apply(region.Min, f.or(f.Apply(region.Less, f.Number(y, low), y), y, low), f.Number(y, low+levels-1))
	}
}

func dequantizing(f formula, x []term) term {
	if len(x) > 2 {
		return f.mul(f.sub(x[0], x[2]), x[1])
	}
	return multiplied(f, x)
}
