package main

import "github.com/kiln/kiln/tools/asmgen/arm64"

func init() {
	neonFamilies["rows"] = func() {
		neonDotRows()
		neonMixRows()
	}
}

func neonZeros(n int) []arm64.V {
	sums := neon.vecs(n)
	for _, sum := range sums {
		arm.SetVector(sum, neon.constant(0))
	}
	return sums
}

func neonDotRows() {
	args := neonFunction("dotRows", "rowArgs")
	next, stride, out := args.word("rows"), args.word("stride"), args.word("out")
	arm.Consume(args.word("count"), dottedRows, func() {
		rows := make([]arm64.X, dottedRows)
		for r := range rows {
			rows[r] = arm.Copy(next)
			arm.Advance(next, stride)
		}
		x, at, sums := args.word("x"), arm.Copy(0), neonZeros(dottedRows)
		arm.Consume(args.word("width"), neon.bytes(), func() {
			v := arm.Vector(arm64.LoadIndexed, x, at)
			for r, sum := range sums {
				arm.Update(arm64.AddProduct, sum, v, arm.Vector(arm64.LoadIndexed, rows[r], at))
			}
			arm.Advance(at, neon.bytes())
		})
		lanes := arm.Transpose(sums)
		neonAdd(lanes[0], lanes[1])
		neonAdd(lanes[2], lanes[3])
		arm.StoreVector(arm.Vector(arm64.Add, lanes[0], lanes[2]), arm64.At(out, 0))
		arm.Advance(out, 4*dottedRows)
	})
}

func neonMixRows() {
	args := neonFunction("mixRows", "rowArgs")
	first, stride, out, width := args.word("rows"), args.word("stride"), args.word("out"), args.word("width")
	for vectors := 16; vectors >= 2; vectors /= 2 {
		arm.Consume(width, vectors*neon.bytes(), func() {
			x, row, sums := args.word("x"), arm.Copy(first), neonZeros(vectors)
			arm.Repeat(args.word("count"), func() {
				weight := arm.Broadcast(arm64.At(x, 0))
				for v, sum := range sums {
					arm.Update(arm64.AddProduct, sum, weight, arm.LoadVector(neonVector(row, v)))
				}
				arm.Advance(x, 4)
				arm.Advance(row, stride)
			})
			for v, sum := range sums {
				arm.StoreVector(sum, neonVector(out, v))
			}
			arm.Advance(first, vectors*neon.bytes())
			arm.Advance(out, vectors*neon.bytes())
		})
	}
}
