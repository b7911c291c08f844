package main

import "github.com/kiln/kiln/tools/asmgen/arm64"

func init() {
	neonFamilies["lanes"] = func() {
		for _, output := range sumsOutputs {
			neonFinishSums(output)
		}
		neonSpans()
		neonExtremes()
		neonDepthwiseBytes()
		neonMaximumBytes()
	}
}

// neonEachGroup is eachGroup. It uses up count.
func neonEachGroup(count arm64.X, body func(at arm64.X)) {
	at := arm.Copy(0)
	arm.Consume(count, byteGroup, func() {
		body(at)
		arm.Advance(at, byteGroup)
	})
}

// neonLoadGroup reads the group of 32-bit values at an index.
func neonLoadGroup(base, at arm64.X) []arm64.V {
	values, from := make([]arm64.V, byteGroup/neon.lanes), arm.Sum(base, arm.Shifted(at, 2))
	for i := range values {
		values[i] = arm.LoadVector(neonVector(from, i))
	}
	return values
}

func neonStoreGroup(values []arm64.V, base, at arm64.X) {
	to := arm.Sum(base, arm.Shifted(at, 2))
	for i, v := range values {
		arm.StoreVector(v, neonVector(to, i))
	}
}

func neonNarrower(args neonArgs) func(values []arm64.V, base, at arm64.X) {
	low, high := arm.Broadcast(args.field("low")), arm.Broadcast(args.field("high"))
	zero := arm.Vector(arm64.SpreadFirstByte, arm.LoadLow(args.field("zero"), 4))
	return func(values []arm64.V, base, at arm64.X) {
		for _, v := range values {
			arm.Into(arm64.MaxNumber, v, v, low)
			arm.Into(arm64.Min, v, v, high)
			arm.Into(arm64.ToIntegers, v, v)
		}
		front, back := arm.Vector(arm64.EvenShorts, values[0], values[1]), arm.Vector(arm64.EvenShorts, values[2], values[3])
		arm.StoreVector(arm.Vector(arm64.AddBytes, arm.Vector(arm64.EvenBytes, front, back), zero), arm64.At(arm.Sum(base, at), 0))
	}
}

func neonFinishSums(output sumsOutput) {
	args := neonFunction(string(output), "finishArgs")
	dst, sums, terms, offsets, zeros := args.word("dst"), args.word("sums"), args.word("terms"), args.word("offsets"), args.word("zeros")
	var scales, bias, residual arm64.X
	store := neonStoreGroup
	switch output {
	case toFloats:
		scales, bias, residual = args.word("scales"), args.word("bias"), args.word("residual")
	case toBytes:
		scales, store = args.word("scales"), neonNarrower(args)
	}
	arm.Repeat(args.word("rows"), func() {
		neonEachGroup(args.word("cols"), func(at arm64.X) {
			values := neonLoadGroup(sums, at)
			apply := func(form arm64.Form, base arm64.X) {
				for i, operand := range neonLoadGroup(base, at) {
					arm.Into(form, values[i], values[i], operand)
				}
			}
			apply(arm64.AddIntegers, offsets)
			arm.If(arm.NonZero(zeros), func() {
				rowSum := arm.Broadcast(arm64.At(terms, 4))
				for i, zero := range neonLoadGroup(zeros, at) {
					arm.Update(arm64.SubIntegerProduct, values[i], zero, rowSum)
				}
			})
			if output != toIntegers {
				for _, v := range values {
					arm.Into(arm64.FromIntegers, v, v)
				}
				apply(arm64.Mul, scales)
			}
			if output == toFloats {
				arm.If(arm.NonZero(bias), func() { apply(arm64.Add, bias) })
				arm.If(arm.NonZero(residual), func() { apply(arm64.Add, residual) })
			}
			store(values, dst, at)
		})
		arm.Advance(dst, args.word("dstStride"))
		arm.Advance(sums, args.word("sumsStride"))
		arm.Advance(terms, 8)
		if output == toFloats {
			arm.If(arm.NonZero(residual), func() { arm.Advance(residual, args.word("dstStride")) })
		}
	})
}

// neonWidenBytes reads 16 bytes, flips them, and returns them as unsigned shorts.
func neonWidenBytes(base, at arm64.X, flip arm64.V) []arm64.V {
	bytes := arm.Vector(arm64.Xor, arm.Vector(arm64.LoadIndexed, base, at), flip)
	return []arm64.V{arm.Vector(arm64.WidenBytes, bytes), arm.Vector(arm64.WidenHighBytes, bytes)}
}

func neonDequantizer(args neonArgs, operand string) func(at arm64.X) []arm64.V {
	base, scale := args.word(operand), arm.Broadcast(args.field(operand+"Scale"))
	flip, zero := arm.Broadcast(args.field(operand+"Flip")), arm.Broadcast(args.field(operand+"Zero"))
	return func(at arm64.X) (values []arm64.V) {
		for _, shorts := range neonWidenBytes(base, at, flip) {
			for _, widen := range []arm64.Form{arm64.WidenLowShorts, arm64.WidenHighShorts} {
				centred := arm.Vector(arm64.SubIntegers, arm.Vector(widen, shorts), zero)
				values = append(values, arm.Vector(arm64.Mul, arm.Vector(arm64.FromIntegers, centred), scale))
			}
		}
		return values
	}
}

func neonQuantizeGroups(args neonArgs, read func(at arm64.X) []arm64.V) {
	dst, scale, narrow := args.word("dst"), arm.Broadcast(args.field("scale")), neonNarrower(args)
	neonEachGroup(args.word("count"), func(at arm64.X) {
		values := read(at)
		for _, v := range values {
			arm.Into(arm64.Div, v, v, scale)
		}
		narrow(values, dst, at)
	})
}

func neonSpans() {
	args := neonFunction("quantize", "spanArgs")
	src := args.word("a")
	neonQuantizeGroups(args, func(at arm64.X) []arm64.V { return neonLoadGroup(src, at) })

	args = neonFunction("add", "spanArgs")
	a, b := neonDequantizer(args, "a"), neonDequantizer(args, "b")
	neonQuantizeGroups(args, func(at arm64.X) []arm64.V {
		values := a(at)
		for i, v := range b(at) {
			neonAdd(values[i], v)
		}
		return values
	})

	args = neonFunction("dequantize", "spanArgs")
	dst, read := args.word("dst"), neonDequantizer(args, "a")
	neonEachGroup(args.word("count"), func(at arm64.X) { neonStoreGroup(read(at), dst, at) })
}

func neonExtremes() {
	args := neonFunction("extremes", "spanArgs")
	src, bounds := args.word("a"), neonZeros(4)
	neonEachGroup(args.word("count"), func(at arm64.X) {
		for i, v := range neonLoadGroup(src, at) {
			arm.Into(arm64.Min, bounds[i%2], bounds[i%2], v)
			arm.Into(arm64.Max, bounds[2+i%2], bounds[2+i%2], v)
		}
	})
	neonStoreGroup(bounds, args.word("dst"), arm.Copy(0))
}

// neonEachWindow is eachWindow. Its body gets the function that visits the taps.
func neonEachWindow(args neonArgs, startPixel func(), body func(dst, at arm64.X, eachTap func(func(tap, from arm64.X)))) {
	dst, pixel := args.word("dst"), arm.Copy(0)
	arm.Repeat(args.word("pixels"), func() {
		startPixel()
		neonEachGroup(args.word("channels"), func(at arm64.X) {
			body(dst, at, func(visit func(tap, from arm64.X)) {
				taps, from := args.word("taps"), arm.Sum(pixel, at)
				arm.Repeat(args.word("count"), func() {
					visit(arm.Load(arm64.At(taps, 0)), from)
					arm.Advance(taps, 8)
				})
			})
		})
		arm.Advance(pixel, args.word("step"))
		arm.Advance(dst, args.word("dstStride"))
	})
}

func neonDepthwiseBytes() {
	args := neonFunction("depthwise", "windowArgs")
	flip, weights := arm.Broadcast(args.field("flip")), arm.NewX()
	neonEachWindow(args, func() { arm.Set(weights, args.word("weights")) }, func(dst, at arm64.X, eachTap func(func(tap, from arm64.X))) {
		sums := neonZeros(4)
		eachTap(func(tap, from arm64.X) {
			for i, shorts := range neonWidenBytes(tap, from, flip) {
				w := arm.LoadVector(neonVector(weights, i))
				arm.Update(arm64.AddLowProducts, sums[2*i], shorts, w)
				arm.Update(arm64.AddHighProducts, sums[2*i+1], shorts, w)
			}
			arm.Advance(weights, 2*neon.bytes())
		})
		neonStoreGroup(sums, dst, at)
	})
}

func neonMaximumBytes() {
	args := neonFunction("maximum", "windowArgs")
	flip := arm.Broadcast(args.field("flip"))
	neonEachWindow(args, func() {}, func(dst, at arm64.X, eachTap func(func(tap, from arm64.X))) {
		most := neonBits(0)
		eachTap(func(tap, from arm64.X) {
			arm.Into(arm64.MaxBytes, most, most, arm.Vector(arm64.Xor, arm.Vector(arm64.LoadIndexed, tap, from), flip))
		})
		arm.StoreVector(arm.Vector(arm64.Xor, most, flip), arm64.At(arm.Sum(dst, at), 0))
	})
}
