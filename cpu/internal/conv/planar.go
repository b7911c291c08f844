package conv

import (
	"unsafe"

	"github.com/kiln/kiln/cpu/internal/gemm"
	"github.com/kiln/kiln/cpu/internal/strided"
	"github.com/kiln/kiln/internal/host/isa"
	"github.com/kiln/kiln/internal/host/pool"
)

// Part is some channels of a layer that read no others.
type Part struct {
	In, Out int
	Filter  []float32 // packed, or nil for a pool
	Dense   bool      // whether it multiplies matrices, and so needs many pixels for each fetch of its weights
	Plan    func(s Shape, threads int) Kernel
}

// PartGroups returns how many groups of a filter make a Part. A pool has groups of one channel.
func PartGroups(in, out int) int {
	const leastChannels = 32
	return gemm.CeilDiv(leastChannels, max(min(in, out), 1))
}

// planar is a kernel for images with their channels first. It turns a piece of the image, computes
// it with channels last, and turns the result back, all within the cache.
type planar struct {
	Operands
	level          isa.Level
	parts          []Part
	pieces         []piece
	inner          int           // the threads of a piece, if there are too few pieces to share
	plans          [][]piecePlan // by worker, then by kind
	in, out, spare int           // the values of each in a worker's scratch
}

type piece struct {
	kind, part    int
	x, y, channel int // where it starts in X, Y and the bias
}

// pieceKind is what pieces that share a plan have in common.
type pieceKind struct {
	Shape
	in, out int
}

type piecePlan struct {
	kernel  Kernel
	in, out *strided.Copy // in is nil if the windows hold only padding
}

// NewPlanar returns the kernel that runs a layer's parts on X and Y with channels first. Of an epilogue
// it takes only the bias. Parts with as many channels must plan alike, and the result is not empty.
func NewPlanar(level isa.Level, s Shape, parts []Part, threads int) Kernel {
	k := &planar{level: level, parts: parts, inner: 1}
	size, whole := pieceSize(s, parts[0], len(parts)), pieceKind{Shape: s}
	for _, p := range parts {
		whole.in, whole.out = whole.in+p.In, whole.out+p.Out
	}
	kinds := k.cut(whole, size)
	workers := max(1, min(threads, len(k.pieces), (s.inPixels()*whole.in+s.outPixels()*whole.out)/(4*leastMoved)))
	if parts[0].Dense {
		if workers = threads; len(k.pieces) < 4*threads && len(k.pieces)%threads != 0 {
			workers, k.inner = 1, threads
		}
	}
	k.plans = make([][]piecePlan, workers)
	for worker := range k.plans {
		k.plans[worker] = make([]piecePlan, len(kinds))
		for _, p := range k.pieces {
			if plan := &k.plans[worker][p.kind]; plan.kernel == nil {
				*plan = k.plan(whole, kinds[p.kind], parts[p.part])
			}
		}
	}
	return k
}

// pieceSize halves a piece, outer axes first, until it fits the cache and there are several.
// Kernels round by their shapes, so the threads do not count.
func pieceSize(s Shape, p Part, pieces int) (size [4]int) {
	const (
		mostValues  = 1 << 16
		leastPieces = 8
		leastValues = 1 << 13
		leastPixels = 192 // for which a product fetches its weights
		leastRun    = 64  // of a line
	)
	axes := [4]Axis{{In: s.Batch, Out: s.Batch, Kernel: 1, Stride: 1, Dilation: 1}, s.D, s.H, s.W}
	size = [4]int{s.Batch, s.D.Out, s.H.Out, s.W.Out}
	for i, a := range axes {
		for size[i] > 1 {
			inPixels, outPixels := 1, 1
			for j, b := range axes {
				b.Out = size[j]
				inPixels, outPixels = inPixels*min(b.reach(), b.In), outPixels*b.Out
			}
			values, half := inPixels*p.In+outPixels*p.Out, gemm.CeilDiv(size[i], 2)
			if half > 4 && i > 1 { // whole tiles of Winograd's method
				half = gemm.CeilDiv(half, 4) * 4
			}
			shared := (a.Kernel-1)*a.Dilation + 1 - a.Stride // pixels that two pieces both turn
			if values <= mostValues && (pieces >= leastPieces || values <= 2*leastValues || p.Dense) ||
				half*a.Stride < 4*shared || p.Dense && outPixels < 2*leastPixels || i == 3 && half < leastRun {
				break
			}
			size[i], pieces = half, 2*pieces
		}
	}
	return size
}

// part returns the axis of n windows or fewer from out on, and the pixel with which it starts.
func (a Axis) part(out, n int) (part Axis, first int) {
	start := out*a.Stride - a.Pad
	first = min(max(start, 0), a.In)
	a.Out, a.Pad = min(n, a.Out-out), first-start
	a.In = max(min(start+a.reach(), a.In)-first, 0)
	return a, first
}

// cut lists the pieces, and returns their kinds.
func (k *planar) cut(whole pieceKind, size [4]int) (kinds []pieceKind) {
	s, numbers := whole.Shape, map[pieceKind]int{}
	deep, down, across := gemm.CeilDiv(s.D.Out, size[1]), gemm.CeilDiv(s.H.Out, size[2]), gemm.CeilDiv(s.W.Out, size[3])
	for image := 0; image < s.Batch; image += size[0] {
		in, out := 0, 0
		for number, p := range k.parts {
			for i := range deep * down * across {
				z, y, x := i/across/down*size[1], i/across%down*size[2], i%across*size[3]
				d, front := s.D.part(z, size[1])
				h, top := s.H.part(y, size[2])
				w, left := s.W.part(x, size[3])
				kind := pieceKind{Shape{min(size[0], s.Batch-image), d, h, w}, p.In, p.Out}
				if _, known := numbers[kind]; !known {
					numbers[kind], kinds = len(kinds), append(kinds, kind)
				}
				k.pieces = append(k.pieces, piece{
					kind: numbers[kind], part: number, channel: out,
					x: (((image*whole.in+in)*s.D.In+front)*s.H.In+top)*s.W.In + left,
					y: (((image*whole.out+out)*s.D.Out+z)*s.H.Out+y)*s.W.Out + x,
				})
			}
			in, out = in+p.In, out+p.Out
		}
	}
	return kinds
}

func (k *planar) plan(whole, kind pieceKind, p Part) piecePlan {
	plan := piecePlan{kernel: p.Plan(kind.Shape, k.inner)}
	if kind.inPixels()*kind.in > 0 {
		shape := []int{kind.Batch, kind.D.In, kind.H.In, kind.W.In, kind.in}
		last, first := bothStrides(shape, whole.in, whole.D.In, whole.H.In, whole.W.In)
		plan.in = strided.NewCopy(k.level, 4, shape, last, first)
	}
	shape := []int{kind.Batch, kind.D.Out, kind.H.Out, kind.W.Out, kind.out}
	last, first := bothStrides(shape, whole.out, whole.D.Out, whole.H.Out, whole.W.Out)
	inOrder := func(list []int) []int { return []int{list[0], list[4], list[1], list[2], list[3]} }
	plan.out = strided.NewCopy(k.level, 4, inOrder(shape), inOrder(first), inOrder(last))
	lines := func(n int) int { return gemm.CeilDiv(n, winogradUnit) * winogradUnit }
	k.in, k.out, k.spare = max(k.in, lines(kind.inPixels()*kind.in)), max(k.out, lines(kind.outPixels()*kind.out)), max(k.spare, lines(plan.kernel.Scratch()))
	return plan
}

// bothStrides returns the strides of a piece with its channels last: by itself, and within a planar volume.
func bothStrides(piece []int, channels, depth, height, width int) (last, first []int) {
	last = []int{0, 0, 0, 0, 1}
	for i := len(last) - 1; i > 0; i-- {
		last[i-1] = last[i] * piece[i]
	}
	return last, []int{channels * depth * height * width, height * width, width, 1, depth * height * width}
}

func (k *planar) Scratch() int { return len(k.plans) * (k.in + k.out + k.spare) }

func (k *planar) Run(o Operands) {
	k.Operands = o
	pool.Until(o.Stop, len(k.plans), len(k.pieces), k)
	k.Operands = Operands{}
}

func (k *planar) Chunk(worker, chunk int) {
	p := k.pieces[chunk]
	plan, scratch := &k.plans[worker][p.kind], k.Operands.Scratch[worker*(k.in+k.out+k.spare):]
	o := Operands{X: scratch[:k.in], Y: scratch[k.in:][:k.out], Scratch: scratch[k.in+k.out:][:k.spare], Filter: k.parts[p.part].Filter, Stop: k.Stop}
	if k.Bias != nil {
		o.Bias = k.Bias[p.channel:]
	}
	if plan.in != nil {
		plan.in.Run(k.inner, unsafe.Pointer(&o.X[0]), unsafe.Pointer(&k.X[p.x]))
	}
	plan.kernel.Run(o)
	plan.out.Run(k.inner, unsafe.Pointer(&k.Y[p.y]), unsafe.Pointer(&o.Y[0]))
}
