package main

import "github.com/kiln/kiln/tools/asmgen/arm64"

func init() {
	neonFamilies["unpacked"] = func() {
		neonChoose("unpacked", "tileArgs", eachUnpackedTile(neonTileVectors, neonUnpackedTiles))
		neonDotProducts()
	}
}

func neonUnpackedTiles(name string, rows, vectors int) {
	k := neonTile{neonArgs: neonFunction(name, "tileArgs")}
	for range rows {
		k.sums = append(k.sums, neon.vecs(vectors))
	}
	k.row = k.word("row")
	edge := arm.Masked(k.word("lastLanes"), neon.lanes-1)
	multiply := func(lanes arm64.X) {
		a, b, span, stride := k.rowPointers(), k.word("b"), k.word("spans"), k.word("panelStride")
		at := arm.Shifted(arm.Load(arm64.At(span, 0)), 2)
		arm.Repeat(arm.Load(arm64.At(span, 8)), func() {
			weights := make([]arm64.V, vectors)
			for v := range vectors - 1 {
				weights[v] = arm.LoadVector(neonVector(b, v))
			}
			weights[vectors-1] = arm.LoadLanes(neonVector(b, vectors-1), lanes)
			for r, row := range a {
				x := arm.LoadLow(arm64.At(arm.Sum(row, at), 0), 4)
				for v, w := range weights {
					arm.Update(arm64.AddProductByLane(0), k.sums[r][v], w, x)
				}
			}
			arm.Advance(b, stride)
			arm.Advance(at, 4)
		})
		k.finish(lanes)
	}
	arm.Repeat(k.word("tiles"), func() {
		k.start(edge)
		arm.IfElse(arm.Zero(edge), func() { multiply(nil) }, func() { multiply(edge) })
		arm.Advance(k.row, rows)
	})
	arm.Store(k.row, k.field("row"))
}

func neonDotProducts() {
	args := neonFunction("dots", "dotArgs")
	a, b, out, edge := args.word("a"), args.word("b"), args.word("out"), args.word("lastLanes")
	arm.Repeat(args.word("count"), func() {
		sums, x, y, left := neonZeros(dotVectors), arm.Copy(a), arm.Copy(b), args.word("wholeBytes")
		add := func(sum arm64.V, v int, lanes arm64.X) {
			arm.Update(arm64.AddProduct, sum, arm.LoadLanes(neonVector(x, v), lanes), arm.LoadLanes(neonVector(y, v), lanes))
		}
		for _, n := range []int{dotVectors, 1} {
			arm.Consume(left, n*neon.bytes(), func() {
				for v, sum := range sums[:n] {
					add(sum, v, nil)
				}
				arm.Advance(x, n*neon.bytes())
				arm.Advance(y, n*neon.bytes())
			})
		}
		arm.If(arm.NonZero(edge), func() { add(sums[1], 0, edge) })
		sum := arm.Vector(arm64.Add, arm.Vector(arm64.Add, sums[0], sums[1]), arm.Vector(arm64.Add, sums[2], sums[3]))
		neonAdd(sum, arm.Vector(arm64.RotateTwo, sum, sum))
		neonAdd(sum, arm.Vector(arm64.RotateOne, sum, sum))
		arm.StoreLow(sum, arm64.At(out, 0), 4)
		arm.Advance(a, args.word("aStep"))
		arm.Advance(b, args.word("bStep"))
		arm.Advance(out, 4)
	})
}
