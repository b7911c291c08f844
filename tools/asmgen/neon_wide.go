package main

import "github.com/kiln/kiln/tools/asmgen/arm64"

func init() {
	neonFamilies["wide"] = func() {
		for _, filter := range wideFilters {
			filter.emitNEON()
		}
		neonChoose("wide", "wideArgs", wideNames())
	}
}

// emitNEON writes the kernel that conv.wideArgs describes.
func (f wideFilter) emitNEON() {
	args := neonFunction(f.name(), "wideArgs")
	srcStep, tapStep, dstStep := args.word("srcStep"), args.word("tapStep"), args.word("dstStep")
	inside, pixels := args.word("inside"), args.word("pixels")
	var picks arm64.X
	if f.mixed {
		picks = args.word("picks")
	}
	args.eachVector(func(channel arm64.X) {
		at := func(name string) arm64.X { return arm.Sum(args.word(name), channel) }
		sums, bias := make([]arm64.V, widePixels), arm.LoadVector(arm64.At(at("bias"), 0))
		for pixel := range sums {
			sums[pixel] = arm.CopyVector(bias)
		}
		addRow := func(src, filter arm64.X, read func(arm64.Mem) arm64.V) {
			src, filter = arm.Copy(src), arm.Copy(filter)
			weights := make([]arm64.V, f.taps)
			for tap := range weights {
				weights[tap] = arm.LoadVector(arm64.At(filter, 0))
				arm.Advance(filter, tapStep)
			}
			for column := range f.columns() {
				arm.If(arm.HasBit(inside, column), func() {
					x := read(arm64.At(src, 0))
					arm.Advance(src, srcStep)
					f.eachUse(column, func(pixel, tap int) { arm.Update(arm64.AddProduct, sums[pixel], x, weights[tap]) })
				})
			}
		}
		start := func(name string) arm64.X {
			if f.mixed && name == "src" {
				return arm.Sum(args.word(name), arm.Load(neonVector(picks, 1)))
			}
			if !f.grouped {
				return at(name)
			}
			return arm.Indexed(args.word(name), arm.Shifted(channel, -4), args.word(name+"GroupStep"))
		}
		src, filter := start("src"), start("weights")
		row := func() {
			switch {
			case f.mixed:
				lanes, back := arm.LoadVector(neonVector(picks, 0)), neonBits(1<<32-0x04040404)
				arm.Repeat(args.word("inputs"), func() {
					addRow(src, filter, func(at arm64.Mem) arm64.V { return arm.Vector(arm64.PickBytes, arm.LoadVector(at), lanes) })
					arm.Into(arm64.SubIntegers, lanes, lanes, back)
					arm.Advance(filter, dstStep)
				})
			case f.grouped:
				arm.Repeat(args.word("inputs"), func() {
					addRow(src, filter, arm.Broadcast)
					arm.Advance(src, 4)
					arm.Advance(filter, neon.bytes())
				})
			default:
				addRow(src, filter, arm.LoadVector)
			}
			arm.Advance(src, args.word("srcRowSkip"))
			arm.Advance(filter, args.word("weightRowSkip"))
		}
		arm.Consume(args.word("planes"), 1, func() {
			arm.Repeat(args.word("rows"), row)
			arm.Advance(src, args.word("srcPlaneSkip"))
			arm.Advance(filter, args.word("weightPlaneSkip"))
		})
		eachPixel := func(image string, visit func(sum arm64.V, at arm64.Mem)) {
			address, done := at(image), arm.NewLabel()
			for pixel, sum := range sums {
				if pixel > 0 {
					arm.If(arm.Equal(pixels, pixel), func() { arm.Jump(done) })
					arm.Advance(address, dstStep)
				}
				visit(sum, arm64.At(address, 0))
			}
			arm.Place(done)
		}
		if f.mixed {
			arm.Advance(picks, neon.bytes()+8)
		}
		if f.grouped || f.mixed {
			args.ifSet("residual", func() {
				eachPixel("residual", func(sum arm64.V, at arm64.Mem) { neonAdd(sum, arm.LoadVector(at)) })
			})
		}
		args.clamp([][]arm64.V{sums})
		eachPixel("dst", arm.StoreVector)
	})
}
