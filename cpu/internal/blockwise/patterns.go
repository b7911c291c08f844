package blockwise

import (
	"math"
	"slices"

	"github.com/kiln/kiln/cpu/internal/vec"
	"github.com/kiln/kiln/ops/region"
	"github.com/kiln/kiln/tensor"
)

var vectorForms = map[region.Func]vec.Func{
	region.Add: vec.Add, region.Sub: vec.Sub, region.Mul: vec.Mul, region.Div: vec.Div, region.Min: vec.Min, region.Max: vec.Max,
	region.Neg: vec.Neg, region.Abs: vec.Abs, region.Round: vec.Round, region.Floor: vec.Floor, region.Ceil: vec.Ceil,
	region.Sqrt: vec.Sqrt, region.Exp: vec.Exp, region.Expm1: vec.Expm1, region.Log: vec.Log, region.Tanh: vec.Tanh,
	region.Erf: vec.Erf, region.Sigmoid: vec.Sigmoid, region.Softplus: vec.Softplus,
}

var selections = map[region.Func]vec.Func{region.Equal: vec.IfEqual, region.Less: vec.IfLess, region.LessOrEqual: vec.IfLessOrEqual}

// recognise finds a kernel that covers a float32 instruction and some of those before it.
// It returns no operands if there is none.
func (c *compiler) recognise(ref region.Ref) (vec.Func, []int) {
	in := c.instr(ref)
	switch in.Func {
	case region.Add:
		if product, addend, found := c.either(in, c.isOnly(region.Mul)); found {
			if f, _ := c.gate(product); f == vec.Copy {
				return vec.MulAdd, c.valuesOf(c.instr(product).Args[0], c.instr(product).Args[1], addend)
			}
		}
	case region.Mul:
		return c.product(ref)
	case region.Min, region.Max:
		return c.clamp(in)
	case region.Pow:
		switch base, power := in.Args[0], in.Args[1]; c.numberAt(power) {
		case 2:
			return vec.Mul, c.valuesOf(base, base)
		case 3:
			x := c.valueOf(base)
			return vec.Mul, []int{c.temporary(c.vector(vec.Mul), tensor.Float32, x, x), x}
		case 0.5: // which differs from a square root at minus infinity
			x := c.valueOf(base)
			return vec.IfEqual, []int{x, c.number(math.Inf(-1)), c.number(math.Inf(1)), c.temporary(c.vector(vec.Sqrt), tensor.Float32, x)}
		case -1:
			return vec.Div, []int{c.number(1), c.valueOf(base)}
		}
	case region.Where:
		if c.isLeaky(in) {
			return vec.Max, c.valuesOf(in.Args[1], in.Args[2])
		}
		if c.comparesFloats(in.Args[0]) {
			return c.selection(in.Args[0], c.valueOf(in.Args[1]), c.valueOf(in.Args[2]))
		}
	case region.Cast:
		if c.comparesFloats(in.Args[0]) {
			return c.selection(in.Args[0], c.number(1), c.number(0))
		}
	}
	return vec.Copy, nil
}

// isLeaky reports whether a Where takes a fraction of x if x is negative, and else x: the greater of the two.
func (c *compiler) isLeaky(in *region.Instr) bool {
	test, scaled, x := c.instr(in.Args[0]), c.instr(in.Args[1]), in.Args[2]
	if test.Func != region.Less || test.Args[0] != x || c.numberAt(test.Args[1]) != 0 || scaled.Func != region.Mul {
		return false
	}
	_, factor, found := c.either(scaled, func(r region.Ref) bool { return r == x })
	slope := float32(c.numberAt(factor))
	return found && slope > 0 && slope <= 1
}

// comparesFloats reports whether ref is a comparison of float32 values, or the opposite of one.
func (c *compiler) comparesFloats(ref region.Ref) bool {
	in := c.instr(ref)
	if in.Func == region.Not {
		return c.comparesFloats(in.Args[0])
	}
	return in.Func.Compares() && c.instr(in.Args[0]).Type == tensor.Float32
}

// selection chooses between two float32 values by a condition that comparesFloats.
func (c *compiler) selection(condition region.Ref, yes, no int) (vec.Func, []int) {
	test := c.instr(condition)
	if test.Func == region.Not {
		return c.selection(test.Args[0], no, yes)
	}
	return selections[test.Func], append(c.valuesOf(test.Args[0], test.Args[1]), yes, no)
}

// numberAt returns the value of a constant, and NaN for any other instruction.
func (c *compiler) numberAt(ref region.Ref) float64 {
	if in := c.instr(ref); in.Func == region.Const {
		return in.Float
	}
	return math.NaN()
}

func (c *compiler) isNumber(ref region.Ref) bool { return !math.IsNaN(c.numberAt(ref)) }

// isOnly returns a test for a function whose result is read once.
func (c *compiler) isOnly(f region.Func) func(region.Ref) bool {
	return func(ref region.Ref) bool { return c.instr(ref).Func == f && c.reads[ref] == 1 }
}

// either orders the operands of a commutative instruction so that the first passes a test.
func (c *compiler) either(in *region.Instr, test func(region.Ref) bool) (passed, other region.Ref, found bool) {
	if test(in.Args[0]) {
		return in.Args[0], in.Args[1], true
	}
	return in.Args[1], in.Args[0], test(in.Args[1])
}

func (c *compiler) product(ref region.Ref) (vec.Func, []int) {
	if f, g := c.gate(ref); f == vec.CubicGate {
		return f, []int{c.valueOf(g.x), c.number(g.linear), c.number(g.cubic)}
	} else if f != vec.Copy {
		return f, c.valuesOf(g.x)
	}
	for i, f := range []region.Func{region.Add, region.Sub} {
		if sum, factor, found := c.either(c.instr(ref), c.isOnly(f)); found {
			return []vec.Func{vec.AddMul, vec.SubMul}[i], c.valuesOf(c.instr(sum).Args[0], c.instr(sum).Args[1], factor)
		}
	}
	return vec.Copy, nil
}

// isHardSigmoid reports whether ref is min(max(x/6 + 1/2, 0), 1), with the sixth as a factor.
func (c *compiler) isHardSigmoid(ref, x region.Ref) bool {
	for _, layer := range []struct {
		f      region.Func
		number float32
	}{{region.Min, 1}, {region.Max, 0}, {region.Add, 0.5}, {region.Mul, 1.0 / 6}} {
		if c.instr(ref).Func != layer.f {
			return false
		}
		_, inner, found := c.either(c.instr(ref), func(r region.Ref) bool { return float32(c.numberAt(r)) == layer.number })
		if !found {
			return false
		}
		ref = inner
	}
	return ref == x
}

func (c *compiler) clamp(in *region.Instr) (vec.Func, []int) {
	bound, x, found := c.either(in, c.isNumber)
	if !found {
		return vec.Copy, nil
	}
	low, high := c.numberAt(bound), math.Inf(1)
	if in.Func == region.Min {
		if low, high = math.Inf(-1), low; c.isOnly(region.Max)(x) {
			if bound, inner, found := c.either(c.instr(x), c.isNumber); found {
				x, low = inner, c.numberAt(bound)
			}
		}
	}
	return vec.Clamp, []int{c.valueOf(x), c.number(low), c.number(high)}
}

// gated is x times a function of linear x + cubic x³.
type gated struct {
	x             region.Ref
	linear, cubic float64
}

// gate recognises hard-swish, and GELU in both its forms and SiLU however their products are bracketed.
// It returns vec.Copy for anything else.
func (c *compiler) gate(ref region.Ref) (vec.Func, gated) {
	for i, args := 0, c.instr(ref).Args; i < 2; i++ {
		if c.isHardSigmoid(args[1-i], args[i]) {
			return vec.HardSwish, gated{x: args[i]}
		}
	}
	factors := c.factors(ref)
	half := slices.IndexFunc(factors, func(r region.Ref) bool { return c.numberAt(r) == 0.5 })
	if half >= 0 {
		factors = slices.Delete(factors, half, half+1)
	}
	for i := 0; i < 2 && len(factors) == 2; i++ {
		x, curve := factors[i], c.instr(factors[1-i])
		if half >= 0 { // a half of 1 + erf or of 1 + tanh
			_, term, found := c.either(curve, func(r region.Ref) bool { return c.numberAt(r) == 1 })
			if curve.Func != region.Add || !found {
				continue
			}
			curve = c.instr(term)
		}
		p, ok := c.polynomial(curve.Args[0], x, 6)
		if !ok || p[0] != 0 || p[2] != 0 {
			continue
		}
		switch isCubic := p[1] > 0 && p[3] > 1e-6 && p[1]+p[3] < 1e6; {
		case half >= 0 && curve.Func == region.Erf && math.Abs(p[1]*math.Sqrt2-1) < 1e-7 && p[3] == 0:
			return vec.GELU, gated{x: x}
		case half >= 0 && curve.Func == region.Tanh && isCubic: // (1 + tanh u) / 2 = sigmoid 2u
			return vec.CubicGate, gated{x, 2 * p[1], 2 * p[3]}
		case half < 0 && curve.Func == region.Sigmoid && isCubic:
			return vec.CubicGate, gated{x, p[1], p[3]}
		case half < 0 && curve.Func == region.Sigmoid && curve.Args[0] == x:
			return vec.SiLU, gated{x: x}
		}
	}
	return vec.Copy, gated{}
}

// factors returns what a product multiplies, looking into products that nothing else reads.
func (c *compiler) factors(ref region.Ref) (factors []region.Ref) {
	for _, arg := range c.instr(ref).Operands() {
		if c.isOnly(region.Mul)(arg) {
			factors = append(factors, c.instr(arg).Operands()...)
		} else {
			factors = append(factors, arg)
		}
	}
	return factors
}

// cubic holds the coefficients of a polynomial, lowest power first.
type cubic [4]float64

// polynomial returns ref as a polynomial in x with no negative coefficient, so that nothing in it
// cancels, if it is one within depth instructions.
func (c *compiler) polynomial(ref, x region.Ref, depth int) (cubic, bool) {
	in := c.instr(ref)
	switch {
	case ref == x:
		return cubic{1: 1}, true
	case in.Func == region.Const:
		return cubic{in.Float}, in.Float > 0
	case in.Func == region.Pow && in.Args[0] == x && c.numberAt(in.Args[1]) == 3:
		return cubic{3: 1}, true
	case depth == 0 || in.Func != region.Add && in.Func != region.Mul && (in.Func != region.Div || !c.isNumber(in.Args[1])):
		return cubic{}, false
	}
	a, okA := c.polynomial(in.Args[0], x, depth-1)
	b, okB := c.polynomial(in.Args[1], x, depth-1)
	if in.Func == region.Div {
		b[0] = 1 / b[0]
	}
	var p [2 * len(cubic{})]float64
	for i := range a {
		if in.Func == region.Add {
			p[i] = a[i] + b[i]
			continue
		}
		for j := range b {
			p[i+j] += a[i] * b[j]
		}
	}
	return cubic(p[:]), okA && okB && cubic(p[len(a):]) == cubic{}
}
