package simt

import "math"

func init() {
	register(map[string]func(*decoder){"fma": decodeFloatProduct, "copysign": decodeCopySign})
	for name := range floatFunctions {
		if name != "div" { // integers share it
			decoders[name] = decodeFloatFunction
		}
	}
}

// decodeFloatProduct treats add, sub and mul as cases of a·b+c. It never contracts a mul and an add,
// as the assembler may where they name no rounding.
func decodeFloatProduct(d *decoder) {
	t, mode := d.scalar(floatTypes), d.optional("rn rz rm rp")
	if mode == "" {
		mode = "rn"
	}
	flush, saturate := t == f32 && d.has("ftz"), t == f32 && d.has("sat")
	sources := []scalar{t, t}
	if d.in.Opcode == "fma" {
		sources = append(sources, t)
	}
	if f := plainFloat(d.in.Opcode + "." + t.name); mode == "rn" && !flush && !saturate {
		d.computes(f, sources...)
		return
	}
	name, read, write := d.in.Opcode, reader(t, flush), writer(t, mode, flush)
	d.computes(eachLane(func(x, y, z uint64) uint64 {
		a, b, c := read(x), read(y), read(z)
		switch name {
		case "add":
			b, c = 1, b
		case "sub":
			b, c = 1, -b
		case "mul":
			c = math.Copysign(0, a*b)
		}
		sum := oddSum(a*b, c)
		if t != f32 {
			sum = directedFMA(a, b, c, mode)
		}
		if sum == 0 && mode == "rm" && math.Signbit(a*b) != math.Signbit(c) {
			sum = math.Copysign(0, -1)
		}
		if saturate {
			sum = saturated(sum)
		}
		return write(sum)
	}), sources...)
}

// plainFloat has the forms that round to nearest, where nearly all of a kernel's time goes.
func plainFloat(form string) kernelFunc {
	double, doubleBits := math.Float64frombits, math.Float64bits
	switch form {
	case "add.f32":
		return eachLane(func(a, b, _ uint64) uint64 { return singleBits(single(a) + single(b)) })
	case "sub.f32":
		return eachLane(func(a, b, _ uint64) uint64 { return singleBits(single(a) - single(b)) })
	case "mul.f32":
		return eachLane(func(a, b, _ uint64) uint64 { return singleBits(single(a) * single(b)) })
	case "fma.f32":
		return singleFMA
	case "add.f64":
		return eachLane(func(a, b, _ uint64) uint64 { return doubleBits(double(a) + double(b)) })
	case "sub.f64":
		return eachLane(func(a, b, _ uint64) uint64 { return doubleBits(double(a) - double(b)) })
	case "mul.f64":
		return eachLane(func(a, b, _ uint64) uint64 { return doubleBits(double(a) * double(b)) })
	}
	return eachLane(func(a, b, c uint64) uint64 { return doubleBits(math.FMA(double(a), double(b), double(c))) })
}

// singleFMA rounds twice, which is right unless the first lands on a tie of the second. Those sums
// take the careful way, as do NaNs, and subnormals, whose ties lie elsewhere.
func singleFMA(d, a, b, c *lanes) {
	const dropped, tie, smallest, infinity = 1<<29 - 1, 1 << 28, (1023 - 126) << 53, 0x7ff << 53
	_, _, _, _ = d[0], a[0], b[0], c[0]
	for i := range d {
		sum := float64(single(a[i]))*float64(single(b[i])) + float64(single(c[i]))
		if bits := math.Float64bits(sum); bits&dropped == tie || bits<<1-1 < smallest || bits<<1 > infinity {
			d[i] = carefulFMA(a[i], b[i], c[i])
		} else {
			d[i] = uint64(math.Float32bits(float32(sum)))
		}
	}
}

func carefulFMA(a, b, c uint64) uint64 {
	return singleBits(float32(oddSum(float64(single(a))*float64(single(b)), float64(single(c)))))
}

func saturated(x float64) float64 {
	if x > 0 {
		return min(x, 1)
	}
	return 0
}

// floatFunctions are exact here even where a card only approximates them.
var floatFunctions = map[string]func(a, b float64) float64{
	"div":   func(a, b float64) float64 { return a / b },
	"rcp":   func(a, _ float64) float64 { return 1 / a },
	"sqrt":  func(a, _ float64) float64 { return math.Sqrt(a) },
	"rsqrt": func(a, _ float64) float64 { return 1 / math.Sqrt(a) },
	"ex2":   func(a, _ float64) float64 { return math.Exp2(a) },
	"lg2":   func(a, _ float64) float64 { return math.Log2(a) },
	"sin":   func(a, _ float64) float64 { return math.Sin(a) },
	"cos":   func(a, _ float64) float64 { return math.Cos(a) },
	"tanh":  func(a, _ float64) float64 { return math.Tanh(a) },
}

func decodeFloatFunction(d *decoder) {
	t, mode, f := d.scalar(floatTypes), d.choose("rn approx full"), floatFunctions[d.in.Opcode]
	flush := d.has("ftz") && t == f32
	sources := []scalar{t}
	if d.in.Opcode == "div" {
		if sources = append(sources, t); mode == "approx" {
			f = func(a, b float64) float64 {
				if math.Abs(b) > 0x1p126 { // the card multiplies by a reciprocal, which is flushed
					return a * math.Copysign(0, b)
				}
				return a / b
			}
		}
	}
	read, write := reader(t, flush), writer(t, "rn", flush)
	d.computes(eachLane(func(a, b, _ uint64) uint64 { return write(f(read(a), read(b))) }), sources...)
}

func decodeFloatExtreme(d *decoder) {
	t := d.scalar(floatTypes)
	flush, keepNaN, greatest := t == f32 && d.has("ftz"), t == f32 && d.has("NaN"), d.in.Opcode == "max"
	read, write := reader(t, flush), writer(t, "rn", false)
	d.computes(eachLane(func(x, y, _ uint64) uint64 {
		switch a, b := read(x), read(y); {
		case math.IsNaN(a) && !keepNaN:
			return write(b)
		case math.IsNaN(b) && !keepNaN:
			return write(a)
		case greatest:
			return write(max(a, b))
		default:
			return write(min(a, b))
		}
	}), t, t)
}

func decodeFloatSign(d *decoder) {
	t := d.scalar(floatTypes)
	flush, sign, negates := t == f32 && d.has("ftz"), uint64(1)<<(t.bits-1), d.in.Opcode == "neg"
	d.computes(eachLane(func(a, _, _ uint64) uint64 {
		if flush {
			a = flushed(a)
		}
		if negates {
			return a ^ sign
		}
		return a &^ sign
	}), t)
}

func decodeCopySign(d *decoder) {
	t := d.scalar(floatTypes)
	sign := uint64(1) << (t.bits - 1)
	d.computes(eachLane(func(a, b, _ uint64) uint64 { return a&sign | b&^sign }), t, t)
}
