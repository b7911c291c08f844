package main

import (
	"fmt"

	"github.com/kiln/kiln/tools/asmgen/arm64"
)

func init() {
	neonFamilies["sweep"] = func() {
		for _, shape := range sweepShapes {
			neonSweepPanels(shape[0], shape[1])
		}
	}
}

func neonSweepPanels(rows, panels int) {
	k := neonTile{neonArgs: neonFunction(fmt.Sprintf("sweep%dx%d", rows, panels), "tileArgs")}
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
				weights := arm.LoadVector(neonVector(b[p], v))
				for r, x := range values {
					arm.Update(arm64.AddProduct, k.sums[r][p*neonTileVectors+v], weights, x)
				}
			}
			arm.Advance(b[p], neonTileVectors*neon.bytes())
		}
		arm.Advance(at, 4)
	})
	k.finish(nil)
}
