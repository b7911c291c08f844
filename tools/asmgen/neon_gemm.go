package main

import (
	"fmt"

	"github.com/kiln/kiln/tools/asmgen/arm64"
)

// The widest tile's 24 sums, a vector of each row of A and two of B are all 32 registers.
const neonTileVectors = 4

func init() {
	neonFamilies["gemm"] = func() {
		for rows := 1; rows <= tileRows; rows++ {
			for vectors := 1; vectors <= neonTileVectors; vectors++ {
				neonMultiplyTiles(rows, vectors)
			}
		}
		neonChooseTile()
		neonCopyRows()
		neonTransposeStrip()
	}
}

// neonTile is a block of the product that lives in registers.
type neonTile struct {
	neonArgs
	row  arm64.X
	sums [][]arm64.V // by row, then by vector
}

// neonMultiplyTiles emits the kernel that gemm.tileArgs describes.
func neonMultiplyTiles(rows, vectors int) {
	k := neonTile{neonArgs: neonFunction(fmt.Sprintf("tile%dx%d", rows, vectors), "tileArgs")}
	for range rows {
		k.sums = append(k.sums, neon.vecs(vectors))
	}
	k.row = k.word("row")
	ahead, edge := k.word("ahead"), arm.Masked(k.word("lastLanes"), neon.lanes-1)
	arm.Repeat(k.word("tiles"), func() {
		k.eachRow("c", func(_ []arm64.V, at arm64.X) { arm.Prefetch(arm64.At(at, 0), arm64.ForStore) })
		k.start(edge)
		k.multiply(k.rowPointers(), ahead)
		arm.IfElse(arm.Zero(edge), func() { k.finish(nil) }, func() { k.finish(edge) })
		arm.Advance(k.row, rows)
	})
	arm.Store(k.row, k.field("row"))
	arm.Store(ahead, k.field("ahead"))
}

// neonChooseTile emits a jump to the kernel of a given size.
func neonChooseTile() {
	arm.Function("tile"+neon.suffix, "args *tileArgs", "rows int", "vectors int")
	height, width := neonParam("rows"), neonParam("vectors")
	for rows := tileRows; rows >= 1; rows-- {
		arm.If(arm.Equal(height, rows), func() {
			for vectors := neonTileVectors; vectors >= 1; vectors-- {
				arm.If(arm.Equal(width, vectors), func() { arm.TailCall(fmt.Sprintf("tile%dx%d%s", rows, vectors, neon.suffix)) })
			}
		})
	}
}

// eachRow visits the tile's rows with their addresses in the named matrix.
func (k neonTile) eachRow(matrix string, visit func(sums []arm64.V, at arm64.X)) {
	stride := k.word(matrix + "Stride")
	at := arm.Indexed(k.word(matrix), k.row, stride)
	for r, sums := range k.sums {
		if r > 0 {
			arm.Advance(at, stride)
		}
		visit(sums, at)
	}
}

// start sets every row to the bias, or to zero. edge is the lanes of the last vector, or 0 for all.
func (k neonTile) start(edge arm64.X) {
	first, bias := k.sums[0], k.word("bias")
	load := func(v int, lanes arm64.X) { arm.SetVector(first[v], arm.LoadLanes(neonVector(bias, v), lanes)) }
	arm.IfElse(arm.Zero(bias), func() {
		for _, sum := range first {
			arm.SetVector(sum, neon.constant(0))
		}
	}, func() {
		last := len(first) - 1
		for v := range last {
			load(v, nil)
		}
		arm.IfElse(arm.Zero(edge), func() { load(last, nil) }, func() { load(last, edge) })
	})
	for _, sums := range k.sums[1:] {
		for v, sum := range sums {
			arm.SetVector(sum, first[v])
		}
	}
}

// rowPointers finds the tile's rows of A, from the table if there is one.
func (k neonTile) rowPointers() []arm64.X {
	rows, starts := make([]arm64.X, len(k.sums)), k.word("rowStarts")
	for r := range rows {
		rows[r] = arm.NewX()
	}
	arm.IfElse(arm.Zero(starts), func() {
		stride := k.word("aStride")
		arm.Set(rows[0], arm.Indexed(k.word("a"), k.row, stride))
		for r, above := range rows[:len(rows)-1] {
			arm.Set(rows[r+1], arm.Sum(above, stride))
		}
	}, func() {
		a, entries := k.word("a"), arm.Sum(starts, arm.Shifted(k.row, 3))
		for r, row := range rows {
			arm.Set(row, arm.Sum(a, arm.Shifted(arm.Load(arm64.At(entries, 8*r)), 2)))
		}
	})
	return rows
}

// multiply adds the products of every span of the rows with the panel of B.
func (k neonTile) multiply(rows []arm64.X, ahead arm64.X) {
	b, span, aheadStep := k.word("b"), k.word("spans"), k.word("aheadStep")
	arm.Repeat(k.word("spanCount"), func() {
		at, left := arm.Shifted(arm.Load(arm64.At(span, 0)), 2), arm.Load(arm64.At(span, 8))
		arm.Consume(left, neon.lanes, func() {
			arm.Prefetch(arm64.At(ahead, 0), arm64.ForLaterLoad)
			arm.Advance(ahead, aheadStep)
			k.steps(neon.lanes, rows, at, b, func(row arm64.X) arm64.V { return arm.Vector(arm64.LoadIndexed, row, at) })
		})
		arm.Consume(left, 1, func() {
			k.steps(1, rows, at, b, func(row arm64.X) arm64.V { return arm.LoadLow(arm64.At(arm.Sum(row, at), 0), 4) })
		})
		arm.Advance(span, 16)
	})
}

// steps takes n rows of B, each with one lane of what load reads from each row of A.
func (k neonTile) steps(n int, rows []arm64.X, at, b arm64.X, load func(row arm64.X) arm64.V) {
	values, vectors := make([]arm64.V, len(rows)), len(k.sums[0])
	for r, row := range rows {
		values[r] = load(row)
	}
	next := arm.LoadVector(neonVector(b, 0))
	for i := range n * vectors {
		weights := next
		if i+1 < n*vectors { // early, for cores that run in order
			next = arm.LoadVector(neonVector(b, i+1))
		}
		for r, x := range values {
			arm.Update(arm64.AddProductByLane(i/vectors), k.sums[r][i%vectors], weights, x)
		}
	}
	arm.Advance(b, n*vectors*neon.bytes())
	arm.Advance(at, 4*n)
}

// finish applies the epilogue and stores the tile. edge, if not nil, is the lanes of each row's last vector.
func (k neonTile) finish(edge arm64.X) {
	each := func(matrix string, visit func(sum arm64.V, at arm64.Mem, lanes arm64.X)) {
		k.eachRow(matrix, func(sums []arm64.V, at arm64.X) {
			last := len(sums) - 1
			for v, sum := range sums[:last] {
				visit(sum, neonVector(at, v), nil)
			}
			visit(sums[last], neonVector(at, last), edge)
		})
	}
	add := func(sum arm64.V, at arm64.Mem, lanes arm64.X) { neonAdd(sum, arm.LoadLanes(at, lanes)) }
	k.ifSet("accumulate", func() { each("c", add) })
	k.ifSet("residual", func() { each("residual", add) })
	k.clamp(k.sums)
	each("c", arm.StoreLanes)
}

// neonCopyRows emits the kernel that copies rows of 8*blocks values, scaled. Strides are in bytes.
func neonCopyRows() {
	arm.Function("copyRows"+neon.suffix, "dst *float32", "dstStride int", "src *float32", "srcStride int", "rows int", "blocks int", "scale float32")
	dst, dstStride, src, srcStride := neonParam("dst"), neonParam("dstStride"), neonParam("src"), neonParam("srcStride")
	scale, blocks := arm.Broadcast(arm.Param("scale")), neonParam("blocks")
	ahead := arm.Shifted(srcStride, 3) // rows lie too far apart for the processor to foresee
	arm.Repeat(neonParam("rows"), func() {
		arm.Prefetch(arm64.At(arm.Sum(src, ahead), 0), arm64.ForLoad)
		from, to := arm.Copy(src), arm.Copy(dst)
		arm.Repeat(arm.Copy(blocks), func() {
			for v := range 2 {
				arm.StoreVector(arm.Vector(arm64.Mul, arm.LoadVector(neonVector(from, v)), scale), neonVector(to, v))
			}
			arm.Advance(from, 32)
			arm.Advance(to, 32)
		})
		arm.Advance(src, srcStride)
		arm.Advance(dst, dstStride)
	})
}

// neonTransposeStrip emits the kernel that turns 8 rows of 8*blocks values into
// 8*blocks rows of 8, scaled. Strides are in bytes.
func neonTransposeStrip() {
	arm.Function("transposeStrip"+neon.suffix, "dst *float32", "dstStride int", "src *float32", "srcStride int", "blocks int", "scale float32")
	dst, dstStride, src, srcStride := neonParam("dst"), neonParam("dstStride"), neonParam("src"), neonParam("srcStride")
	scale := arm.Broadcast(arm.Param("scale"))
	arm.Repeat(arm.Shifted(neonParam("blocks"), 1), func() {
		from, rows := arm.Copy(src), make([]arm64.V, 8)
		for r := range rows {
			rows[r] = arm.Vector(arm64.Mul, arm.LoadVector(neonVector(from, 0)), scale)
			arm.Advance(from, srcStride)
		}
		left, right := arm.Transpose(rows[:4]), arm.Transpose(rows[4:])
		for r := range left {
			arm.StoreVector(left[r], neonVector(dst, 0))
			arm.StoreVector(right[r], neonVector(dst, 1))
			arm.Advance(dst, dstStride)
		}
		arm.Advance(src, neon.bytes())
	})
}
