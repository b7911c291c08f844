package main

import (
	"fmt"
	"math"
	"slices"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

func init() {
	families["window"] = func(t target) {
		for _, kind := range []string{"depthwise", "maximum", "average"} {
			slideWindows(t, kind)
		}
	}
}

// windows is a kernel that reduces a window of pixels, channel by channel.
type windows struct {
	target
	kind  string
	field func(string) Mem
	// pixel counts output pixels, and channel counts bytes into a pixel.
	pixel, channel reg.GPVirtual
}

// slideWindows emits the kernel that conv.windowArgs describes.
func slideWindows(t target, kind string) {
	k := windows{target: t, kind: kind, field: t.structFunction(kind, "windowArgs"), pixel: GP64(), channel: GP64()}
	XORQ(k.pixel, k.pixel)
	if kind == "average" { // whose row sums take as many registers again
		k.sweep(3, 2)
	} else {
		k.sweep(4, 2)
	}
	k.sweep(1, 4)
	t.ret()
}

// whileRoom repeats body, and adds step to counter, while counter+step is within limit.
func whileRoom(label string, counter reg.Register, step int, limit Mem, body func()) {
	Label(label)
	after := GP64()
	LEAQ(Mem{Base: counter, Disp: step}, after)
	CMPQ(after, limit)
	JG(LabelRef(label + "Done"))
	body()
	ADDQ(U32(step), counter)
	JMP(LabelRef(label))
	Label(label + "Done")
}

// sweep takes pixels a few at a time, through all their channels.
func (k windows) sweep(pixels, vectors int) {
	label := fmt.Sprintf("pixels%d", pixels)
	whileRoom(label, k.pixel, pixels, k.field("pixels"), func() {
		XORQ(k.channel, k.channel)
		for _, n := range []int{vectors, 1} {
			name := fmt.Sprintf("%sx%d", label, n)
			whileRoom(name, k.channel, n*k.bytes(), k.field("channelBytes"), func() { k.block(name, pixels, n, nil) })
		}
		lanes := loadField(k.field("channelBytes"))
		SUBQ(k.channel, lanes)
		JZ(LabelRef(label + "Whole"))
		SHRQ(U8(2), lanes)
		k.block(label+"Edge", pixels, 1, k.firstLanes(lanes))
		Label(label + "Whole")
	})
}

// address returns where the current pixel and channel lie in an image.
func (k windows) address(image, step string) reg.GPVirtual {
	at := loadField(k.field(step))
	IMULQ(k.pixel, at)
	ADDQ(k.field(image), at)
	ADDQ(k.channel, at)
	return at
}

// block computes pixels by vectors results.
func (k windows) block(label string, pixels, vectors int, mask reg.Register) {
	results := make([][]reg.VecVirtual, pixels)
	for p := range results {
		results[p] = k.vecs(vectors)
		for _, result := range results[p] {
			if k.kind == "maximum" {
				VBROADCASTSS(scalarBits(math.Float32bits(float32(math.Inf(-1)))), result)
			} else {
				VXORPS(result, result, result)
			}
		}
	}
	each := func(at reg.Register, visit func(result reg.VecVirtual, at Mem)) {
		for p, row := range results {
			if p > 0 {
				ADDQ(k.field("dstStep"), at)
			}
			for v, result := range row {
				visit(result, Mem{Base: at, Disp: v * k.bytes()})
			}
		}
	}
	skipIfZero(k.field("planes"), label+"Reduced", func() { k.reduce(label, results, mask) })
	switch k.kind {
	case "average":
		divisor := k.broadcast(k.field("divisor"))
		for _, result := range slices.Concat(results...) {
			VDIVPS(divisor, result, result)
		}
	case "depthwise":
		skipIfZero(k.field("bias"), label+"Residual", func() {
			at := loadField(k.field("bias"))
			for v := range vectors {
				bias := k.loadMasked(Mem{Base: at, Index: k.channel, Scale: 1, Disp: v * k.bytes()}, mask)
				for _, row := range results {
					VADDPS(bias, row[v], row[v])
				}
			}
		})
		skipIfZero(k.field("residual"), label+"Clamp", func() {
			each(k.address("residual", "dstStep"), func(result reg.VecVirtual, at Mem) { VADDPS(k.operand(at, mask), result, result) })
		})
		k.clamp(k.field, label, results)
	}
	each(k.address("dst", "dstStep"), func(result reg.VecVirtual, at Mem) { k.storeMasked(result, at, mask) })
}

// reduce loops over the window's planes, rows and columns.
func (k windows) reduce(label string, results [][]reg.VecVirtual, mask reg.Register) {
	src, planes, rows, cols := k.address("src", "srcStep"), loadField(k.field("planes")), GP64(), GP64()
	step, step3, weights := loadField(k.field("srcStep")), GP64(), loadField(k.field("weights"))
	LEAQ(Mem{Base: step, Index: step, Scale: 2}, step3)
	ADDQ(k.channel, weights)
	pixels := []Mem{{Base: src}, {Base: src, Index: step, Scale: 1}, {Base: src, Index: step, Scale: 2}, {Base: src, Index: step3, Scale: 1}}

	Label(label + "Plane")
	MOVQ(k.field("rows"), rows)
	Label(label + "Row")
	into := results
	if k.kind == "average" { // summing each row apart keeps a large window accurate
		into = make([][]reg.VecVirtual, len(results))
		for p := range into {
			for range results[p] {
				into[p] = append(into[p], k.zero())
			}
		}
	}
	MOVQ(k.field("cols"), cols)
	Label(label + "Col")
	for v := range into[0] {
		var weight reg.VecVirtual
		if k.kind == "depthwise" {
			weight = k.loadMasked(Mem{Base: weights, Disp: v * k.bytes()}, mask)
		}
		for p, row := range into {
			switch at := pixels[p].Offset(v * k.bytes()); k.kind {
			case "depthwise":
				VFMADD231PS(k.operand(at, mask), weight, row[v])
			case "average":
				VADDPS(k.operand(at, mask), row[v], row[v])
			default:
				k.keepLarger(row[v], k.loadMasked(at, mask))
			}
		}
	}
	ADDQ(k.field("srcColStep"), src)
	ADDQ(k.field("weightColStep"), weights)
	DECQ(cols)
	JNZ(LabelRef(label + "Col"))
	if k.kind == "average" {
		totals := slices.Concat(results...)
		for i, sum := range slices.Concat(into...) {
			VADDPS(sum, totals[i], totals[i])
		}
	}
	ADDQ(k.field("srcRowSkip"), src)
	ADDQ(k.field("weightRowSkip"), weights)
	DECQ(rows)
	JNZ(LabelRef(label + "Row"))
	ADDQ(k.field("srcPlaneSkip"), src)
	ADDQ(k.field("weightPlaneSkip"), weights)
	DECQ(planes)
	JNZ(LabelRef(label + "Plane"))
}

// keepLarger sets best to the larger of best and x, or to NaN if either is.
func (k windows) keepLarger(best, x reg.VecVirtual) {
	const unordered = U8(3)
	VMAXPS(best, x, best)
	if k.target == avx512 {
		isNaN := K()
		VCMPPS(unordered, x, x, isNaN)
		VMOVAPS(x, isNaN, best)
		return
	}
	VCMPPS(unordered, x, x, x)
	VORPS(x, best, best)
}
