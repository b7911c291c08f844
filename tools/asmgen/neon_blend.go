package main

import "github.com/kiln/kiln/tools/asmgen/arm64"

func init() {
	neonFamilies["blend"] = func() {
		for _, how := range blendings {
			neonBlendRows(how)
		}
	}
}

func neonBlendRows(how blending) {
	args := neonFunction(how.name, "call")
	dst, first, counts, srcRow := args.word("dst"), args.word("taps"), args.word("counts"), args.word("srcRow")
	block := func(col arm64.X, vectors int, lanes arm64.X) {
		to, from, results := arm.Sum(dst, col), arm.Sum(args.word("src"), col), make(value, vectors)
		for v := range results {
			results[v] = neon.constant(0)
		}
		args.ifSet("onto", func() {
			for v, result := range results {
				arm.SetVector(result, arm.LoadLanes(neonVector(to, v), lanes))
			}
		})
		tap := arm.Copy(first)
		arm.Consume(arm.Load(arm64.At(counts, 0)), 1, func() {
			row, weight := arm.Indexed(from, arm.Load(arm64.At(tap, 0)), srcRow), arm.Broadcast(arm64.At(tap, tapWeight))
			for v, result := range results {
				arm.SetVector(result, how.step(batch{neon, 1}, value{result}, value{weight}, value{arm.LoadLanes(neonVector(row, v), lanes)})[0])
			}
			arm.Advance(tap, tapBytes)
		})
		for v, result := range results {
			arm.StoreLanes(result, neonVector(to, v), lanes)
		}
	}
	arm.Repeat(args.word("rows"), func() {
		col := arm.Copy(0)
		for _, vectors := range blendWidths {
			arm.WhileRoom(col, vectors*neon.bytes(), args.field("bytes"), func() { block(col, vectors, nil) })
		}
		lanes := arm.Shifted(arm.Difference(args.word("bytes"), col), -2)
		arm.If(arm.NonZero(lanes), func() { block(col, 1, lanes) })
		arm.Set(first, arm.Indexed(first, arm.Load(arm64.At(counts, 0)), arm.Copy(tapBytes)))
		arm.Advance(counts, 8)
		arm.Advance(dst, args.word("dstRow"))
	})
}
