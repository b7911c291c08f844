package main

import "github.com/kiln/kiln/tools/asmgen/arm64"

func init() {
	neonFamilies["convert"] = func() {
		neonConvert("widenHalves", 2, 4, func(from, to arm64.X) {
			for v := range 2 {
				arm.StoreVector(arm.Vector(arm64.WidenHalves, arm.LoadLow(arm64.At(from, 8*v), 8)), neonVector(to, v))
			}
		})
		neonConvert("narrowToHalves", 4, 2, func(from, to arm64.X) {
			for v := range 2 {
				arm.StoreLow(arm.Vector(arm64.NarrowToHalves, arm.LoadVector(neonVector(from, v))), arm64.At(to, 8*v), 8)
			}
		})
	}
}

// neonConvert emits a loop over at least one group of eight elements, which change their size.
func neonConvert(name string, fromSize, toSize int, convert func(from, to arm64.X)) {
	arm.Function(name+neon.suffix, "dst *byte", "src *byte", "vectors int")
	dst, src := neonParam("dst"), neonParam("src")
	arm.Repeat(neonParam("vectors"), func() {
		convert(src, dst)
		arm.Advance(src, 8*fromSize)
		arm.Advance(dst, 8*toSize)
	})
}
