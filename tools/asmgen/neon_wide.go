package main

import "github.com/kiln/kiln/tools/asmgen/arm64"

func init() {
	neonFamilies["wide"] = func() {
		for _, filter := range wideFilters {
			filter.emitNEON()
		}
	}
}

// emitNEON writes the kernel that conv.wideArgs describes.
func (f wideFilter) emitNEON() {
	args := neonFunction(f.name(), "wideArgs")
	pixelBytes, inside, pixels := args.word("pixelBytes"), args.word("inside"), args.word("pixels")
	args.eachVector(func(channel arm64.X) {
		at := func(name string) arm64.X { return arm.Sum(args.word(name), channel) }
		sums, bias := make([]arm64.V, widePixels), arm.LoadVector(arm64.At(at("bias"), 0))
		for pixel := range sums {
			sums[pixel] = arm.CopyVector(bias)
		}
		src, filter := at("src"), at("weights")
		arm.Consume(args.word("rows"), 1, func() {
			weights := make([]arm64.V, f.taps)
			for tap := range weights {
				weights[tap] = arm.LoadVector(arm64.At(filter, 0))
				arm.Advance(filter, pixelBytes)
			}
			for column := range f.columns() {
				arm.If(arm.HasBit(inside, column), func() {
					x := arm.LoadVector(arm64.At(src, 0))
					arm.Advance(src, pixelBytes)
					f.eachUse(column, func(pixel, tap int) { arm.Update(arm64.AddProduct, sums[pixel], x, weights[tap]) })
				})
			}
			arm.Advance(src, args.word("rowSkip"))
		})
		args.clamp([][]arm64.V{sums})
		dst, stored := at("dst"), arm.NewLabel()
		for pixel, sum := range sums {
			if pixel > 0 {
				arm.If(arm.Equal(pixels, pixel), func() { arm.Jump(stored) })
				arm.Advance(dst, pixelBytes)
			}
			arm.StoreVector(sum, arm64.At(dst, 0))
		}
		arm.Place(stored)
	})
}
