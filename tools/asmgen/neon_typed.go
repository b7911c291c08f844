package main

import "github.com/kiln/kiln/tools/asmgen/arm64"

func init() {
	neonFamilies["typed"] = func() { neonChoose("tile", "tileArgs", eachTypedTile(neonTileVectors, typedTile.emitNEON)) }
}

func (k typedTile) emitNEON() {
	args := neonFunction(k.name(), "tileArgs")
	rows, sums := make([]arm64.X, k.rows), neonZeros(k.rows*k.vectors)
	for r := range rows {
		rows[r] = arm.Load(args.field("rows").Offset(8 * r))
	}
	b, step := args.word("b"), args.word("aStep")
	arm.Repeat(args.word("depth"), func() {
		columns := make([]arm64.V, k.vectors)
		for v := range columns {
			columns[v] = arm.LoadVector(neonVector(b, v))
		}
		for r, row := range rows {
			var x arm64.V
			if k.isDouble() {
				x = arm.Vector(arm64.SpreadFloat64, arm.LoadLow(arm64.At(row, 0), 8))
			} else {
				x = arm.Broadcast(arm64.At(row, 0))
			}
			for v, y := range columns {
				k.accumulateNEON(sums[r*k.vectors+v], x, y)
			}
			arm.Advance(row, step)
		}
		arm.Advance(b, k.vectors*neon.bytes())
	})
	out, stride := args.word("out"), args.word("outStride")
	for i, sum := range sums {
		if i > 0 && i%k.vectors == 0 {
			arm.Advance(out, stride)
		}
		arm.StoreVector(sum, neonVector(out, i%k.vectors))
	}
}

func (k typedTile) accumulateNEON(sum, x, y arm64.V) {
	switch k.kind {
	case "product64":
		arm.Update(arm64.AddFloat64Product, sum, x, y)
	case "productInt32":
		arm.Update(arm64.AddInt32Product, sum, x, y)
	case "distance32":
		difference := arm.Vector(arm64.Sub, x, y)
		arm.Update(arm64.AddProduct, sum, difference, difference)
	default:
		difference := arm.Vector(arm64.SubtractFloat64, x, y)
		arm.Update(arm64.AddFloat64Product, sum, difference, difference)
	}
}
