package main

import "github.com/kiln/kiln/tools/asmgen/arm64"

func init() {
	neonFamilies["sweep"] = func() {
		neonChoose("sweep", "tileArgs", eachSweep(neonSweepPanels))
		for _, form := range sweptForms[1:] {
			step, load := neonLoader(form)
			arm.Function("widen"+form+neon.suffix, "dst *byte", "src *byte", "vectors int")
			dst, src := neonParam("dst"), neonParam("src")
			arm.Repeat(neonParam("vectors"), func() {
				arm.StoreVector(load(arm64.At(src, 0)), neonVector(dst, 0))
				arm.Advance(src, step)
				arm.Advance(dst, neon.bytes())
			})
		}
	}
}

func neonLoader(form string) (bytes int, load func(arm64.Mem) arm64.V) {
	const narrow = 8
	switch form {
	case "Halves":
		return narrow, func(from arm64.Mem) arm64.V { return arm.Vector(arm64.WidenHalves, arm.LoadLow(from, narrow)) }
	case "BFloats":
		return narrow, func(from arm64.Mem) arm64.V {
			return arm.Vector(arm64.Shift(4, 16), arm.Vector(arm64.WidenLowShorts, arm.LoadLow(from, narrow)))
		}
	default:
		return neon.bytes(), arm.LoadVector
	}
}

func neonSweepPanels(name, form string, rows, panels int) {
	k := neonTile{neonArgs: neonFunction(name, "tileArgs")}
	step, load := neonLoader(form)
	for range rows {
		k.sums = append(k.sums, neon.vecs(panels*neonTileVectors))
	}
	k.row = k.word("row")
	k.start(arm.Copy(0))
	a, b := k.rowPointers(), []arm64.X{k.word("b")}
	for p := range panels - 1 {
		b = append(b, arm.Sum(b[p], k.word("panelStride")))
	}
	span := k.word("spans")
	at := arm.Shifted(arm.Load(arm64.At(span, 0)), 2)
	arm.Repeat(arm.Load(arm64.At(span, 8)), func() {
		values := make([]arm64.V, rows)
		for r := range values {
			values[r] = arm.Broadcast(arm64.At(arm.Sum(a[r], at), 0))
		}
		for p := range b {
			for v := range neonTileVectors {
				weights := load(arm64.At(b[p], v*step))
				for r, x := range values {
					arm.Update(arm64.AddProduct, k.sums[r][p*neonTileVectors+v], weights, x)
				}
			}
			arm.Advance(b[p], neonTileVectors*step)
		}
		arm.Advance(at, 4)
	})
	k.finish(nil)
}
