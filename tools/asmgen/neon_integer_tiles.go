package main

import (
	"fmt"

	"github.com/kiln/kiln/tools/asmgen/arm64"
)

const neonIntegerVectors = 4

func init() {
	neonFamilies["tiles"] = func() {
		for _, rows := range []int{4, 2, 1} {
			neonIntegerTile("dotTile", rows, true)
		}
		for _, rows := range []int{2, 1} {
			neonIntegerTile("plainTile", rows, false)
		}
		neonPrepareRows()
	}
}

// neonIntegerTile takes four quads in a step. Without dot products, a column has two lanes until the end.
func neonIntegerTile(name string, rows int, dots bool) {
	args := neonFunction(fmt.Sprintf("%s%d", name, rows), "tileArgs")
	first, stride, c, ahead, aheadStep := args.word("a"), args.word("aStride"), args.word("sums"), args.word("ahead"), args.word("aheadStep")
	arm.Repeat(args.word("tiles"), func() {
		bases, sums := make([]arm64.X, rows), make([][]arm64.V, rows)
		for row := range rows {
			bases[row], sums[row] = arm.Copy(first), neonZeros(neonIntegerVectors)
			if arm.Advance(first, stride); !dots {
				sums[row] = append(sums[row], neonZeros(neonIntegerVectors)...)
			}
		}
		b := args.word("b")
		arm.Repeat(args.word("steps"), func() {
			a := make([]arm64.V, rows)
			for row, base := range bases {
				a[row] = arm.LoadVector(arm64.At(base, 0))
				arm.Advance(base, 16)
			}
			for quad := range 4 {
				neonAddQuad(sums, a, b, quad, dots)
			}
			arm.Prefetch(arm64.At(ahead, 0), arm64.ForLaterLoad)
			arm.Advance(ahead, aheadStep)
			arm.Advance(b, 4*neonIntegerVectors*neon.bytes())
		})
		for _, row := range sums {
			for v := range neonIntegerVectors {
				sum := row[v]
				if !dots {
					sum = arm.Vector(arm64.AddNeighbours, sum, row[neonIntegerVectors+v])
				}
				arm.StoreVector(sum, neonVector(c, v))
			}
			arm.Advance(c, args.word("sumsStride"))
		}
	})
}

func neonAddQuad(sums [][]arm64.V, a []arm64.V, b arm64.X, quad int, dots bool) {
	weights := make([]arm64.V, neonIntegerVectors)
	for v := range weights {
		weights[v] = arm.LoadVector(neonVector(b, quad*neonIntegerVectors+v))
	}
	for row, sum := range sums {
		if dots {
			for v, w := range weights {
				arm.Update(arm64.AddDotsByLane(quad), sum[v], w, a[row])
			}
			continue
		}
		spread := arm.Vector(arm64.SpreadLane(quad), a[row])
		for v, w := range weights {
			low, high := arm.Vector(arm64.MulLowBytes, w, spread), arm.Vector(arm64.MulHighBytes, w, spread)
			arm.Update(arm64.AddShortPairs, sum[v], low)
			arm.Update(arm64.AddShortPairs, sum[neonIntegerVectors+v], high)
		}
	}
}

func neonPrepareRows() {
	args := neonFunction("prepareBytes", "prepareArgs")
	dst, src, terms, flip := args.word("dst"), args.word("src"), args.word("terms"), arm.Broadcast(args.field("flip"))
	arm.Repeat(args.word("rows"), func() {
		sum := neonBits(0)
		neonEachGroup(args.word("count"), func(at arm64.X) {
			bytes := arm.Vector(arm64.Xor, arm.Vector(arm64.LoadIndexed, src, at), flip)
			arm.StoreVector(bytes, arm64.At(arm.Sum(dst, at), 0))
			arm.Update(arm64.AddShortPairs, sum, arm.Vector(arm64.SumBytePairs, bytes))
		})
		arm.StoreLow(arm.Vector(arm64.SumLanes, sum), arm64.At(terms, 4), 4)
		arm.Advance(terms, 8)
		arm.Advance(src, args.word("srcStride"))
		arm.Advance(dst, args.word("dstStride"))
	})
}
