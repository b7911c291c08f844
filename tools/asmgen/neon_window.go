package main

import (
	"math"

	"github.com/kiln/kiln/tools/asmgen/arm64"
)

func init() {
	neonFamilies["window"] = func() {
		for _, kind := range []string{"depthwise", "maximum", "average"} {
			neonSlideWindows(kind)
		}
	}
}

// neonWindows is a kernel that reduces a window of pixels, channel by channel.
type neonWindows struct {
	neonArgs
	kind string
	// pixel counts output pixels, and channel counts bytes into a pixel.
	pixel, channel arm64.X
}

// neonSlideWindows emits the kernel that conv.windowArgs describes.
func neonSlideWindows(kind string) {
	k := neonWindows{neonArgs: neonFunction(kind, "windowArgs"), kind: kind, pixel: arm.Copy(0), channel: arm.NewX()}
	if kind != "average" { // whose row sums take the registers that more pixels would need
		k.sweep(4)
	}
	k.sweep(1)
}

// sweep takes pixels a few at a time, through all their channels.
func (k neonWindows) sweep(pixels int) {
	arm.WhileRoom(k.pixel, pixels, k.field("pixels"), func() {
		arm.Set(k.channel, 0)
		for _, vectors := range []int{4, 1} {
			arm.WhileRoom(k.channel, vectors*neon.bytes(), k.field("channelBytes"), func() { k.block(pixels, vectors, nil) })
		}
		lanes := arm.Shifted(arm.Difference(k.word("channelBytes"), k.channel), -2)
		arm.If(arm.NonZero(lanes), func() { k.block(pixels, 1, lanes) })
	})
}

// address returns where the current pixel and channel lie in an image whose pixels are step apart.
func (k neonWindows) address(image string, step arm64.X) arm64.X {
	return arm.Indexed(arm.Sum(k.word(image), k.channel), k.pixel, step)
}

func neonFilled(rows, vectors int, x float32) [][]arm64.V {
	grid := make([][]arm64.V, rows)
	for r := range grid {
		for range vectors {
			grid[r] = append(grid[r], neon.constant(x))
		}
	}
	return grid
}

// block computes pixels by vectors results. lanes, if not nil, is how much of a vector exists.
func (k neonWindows) block(pixels, vectors int, lanes arm64.X) {
	var identity float32
	if k.kind == "maximum" {
		identity = float32(math.Inf(-1))
	}
	results := neonFilled(pixels, vectors, identity)
	each := func(image string, visit func(result arm64.V, at arm64.Mem)) {
		step := k.word("dstStep")
		at := k.address(image, step)
		for p, row := range results {
			if p > 0 {
				arm.Advance(at, step)
			}
			for v, result := range row {
				visit(result, neonVector(at, v))
			}
		}
	}
	k.ifSet("planes", func() { k.reduce(results, lanes) })
	switch k.kind {
	case "average":
		divisor := arm.Broadcast(k.field("divisor"))
		for _, result := range results[0] {
			arm.Into(arm64.Div, result, result, divisor)
		}
	case "depthwise":
		k.ifSet("bias", func() {
			at := arm.Sum(k.word("bias"), k.channel)
			for v := range vectors {
				bias := arm.LoadLanes(neonVector(at, v), lanes)
				for _, row := range results {
					neonAdd(row[v], bias)
				}
			}
		})
		k.ifSet("residual", func() {
			each("residual", func(result arm64.V, at arm64.Mem) { neonAdd(result, arm.LoadLanes(at, lanes)) })
		})
		k.clamp(results)
	}
	each("dst", func(result arm64.V, at arm64.Mem) { arm.StoreLanes(result, at, lanes) })
}

// reduce loops over the window's planes, rows and columns.
func (k neonWindows) reduce(results [][]arm64.V, lanes arm64.X) {
	step, colStep := k.word("srcStep"), k.word("srcColStep")
	src, weights, weightStep := k.address("src", step), arm.Sum(k.word("weights"), k.channel), k.word("weightColStep")
	row := func() {
		into := results
		if k.kind == "average" { // summing each row apart keeps a large window accurate
			into = neonFilled(1, len(results[0]), 0)
		}
		arm.Repeat(k.word("cols"), func() {
			k.tap(into, src, step, weights, lanes)
			arm.Advance(src, colStep)
			arm.Advance(weights, weightStep)
		})
		if k.kind == "average" {
			for v, sum := range into[0] {
				neonAdd(results[0][v], sum)
			}
		}
		arm.Advance(src, k.word("srcRowSkip"))
		arm.Advance(weights, k.word("weightRowSkip"))
	}
	arm.Repeat(k.word("planes"), func() {
		arm.Repeat(k.word("rows"), row)
		arm.Advance(src, k.word("srcPlaneSkip"))
		arm.Advance(weights, k.word("weightPlaneSkip"))
	})
}

// tap takes one pixel of each window into its results.
func (k neonWindows) tap(results [][]arm64.V, src, step, weights, lanes arm64.X) {
	var factors []arm64.V
	if k.kind == "depthwise" {
		for v := range results[0] {
			factors = append(factors, arm.LoadLanes(neonVector(weights, v), lanes))
		}
	}
	for p, row := range results {
		if p > 0 {
			src = arm.Sum(src, step)
		}
		for v, result := range row {
			switch x := arm.LoadLanes(neonVector(src, v), lanes); k.kind {
			case "depthwise":
				arm.Update(arm64.AddProduct, result, x, factors[v])
			case "average":
				neonAdd(result, x)
			default:
				arm.Into(arm64.Max, result, result, x)
			}
		}
	}
}
