package main

import (
	"fmt"

	"github.com/kiln/kiln/tools/asmgen/arm64"
)

func init() {
	neonFamilies["shuffle"] = func() {
		for windows := 1; windows <= mostWindows; windows++ {
			neonShuffle(windows)
		}
		neonTransposeNarrow("transposeBytes", arm64.ZipLowBytes, arm64.ZipHighBytes, 8)
		neonTransposeNarrow("transposeShorts", arm64.ZipLowShorts, arm64.ZipHighShorts, windowBytes)
	}
}

func neonShuffle(windows int) {
	args := neonFunction(fmt.Sprint("shuffle", windows), "sweep")
	pattern := args.word("pattern")
	masks, offsets := make([]arm64.V, windows), make([]arm64.X, windows)
	for i := range windows {
		masks[i], offsets[i] = arm.LoadVector(neonVector(pattern, i)), arm.Load(arm64.At(pattern, windowBytes*mostWindows+8*i))
	}
	dst, src, dstStep, srcStep := args.word("dst"), args.word("src"), args.word("dstStep"), args.word("srcStep")
	arm.Repeat(args.word("lines"), func() {
		arm.Repeat(args.word("count"), func() {
			var result arm64.V
			for i, mask := range masks {
				v := arm.Vector(arm64.PermuteBytes, arm.Vector(arm64.LoadIndexed, src, offsets[i]), mask)
				if i > 0 {
					v = arm.Vector(arm64.Or, result, v)
				}
				result = v
			}
			arm.StoreVector(result, arm64.At(dst, 0))
			arm.Advance(src, srcStep)
			arm.Advance(dst, dstStep)
		})
		arm.Advance(src, args.word("srcSkip"))
		arm.Advance(dst, args.word("dstSkip"))
	})
}

func neonTransposeNarrow(name string, low, high arm64.Form, rowBytes int) {
	args := neonFunction(name, "sweep")
	band, src, dstStep, srcStep := args.word("dst"), args.word("src"), args.word("dstStep"), args.word("srcStep")
	arm.Repeat(args.word("count"), func() {
		rows := make([]arm64.V, zippedRows)
		for i := range rows {
			rows[i] = arm.LoadVector(arm64.At(src, 0))
			arm.Advance(src, srcStep)
		}
		dst := arm.Copy(band)
		for _, v := range zipRows(rows, func(a, b arm64.V) []arm64.V { return []arm64.V{arm.Vector(low, a, b), arm.Vector(high, a, b)} }) {
			for done := 0; done < windowBytes; done += rowBytes {
				if done > 0 {
					v = arm.Vector(arm64.RotateTwo, v, v)
				}
				arm.StoreLow(v, arm64.At(dst, 0), rowBytes)
				arm.Advance(dst, dstStep)
			}
		}
		arm.Advance(band, args.word("dstSkip"))
	})
}
