package cpu

import (
	"math"
	"unsafe"

	"github.com/kiln/kiln/cpu/internal/blend"
	"github.com/kiln/kiln/cpu/internal/gemm"
	"github.com/kiln/kiln/cpu/internal/strided"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/ops"
)

// sampler describes an operator that makes, for each of some groups, points in every channel of one image.
// Its result is [groups, channels, points...], and all the channels of a point have the same taps.
type sampler struct {
	op       blend.Op
	usual    int // taps of a point
	mostRoom int // that emit asks for at once
	image    func(group int) int
	// emit gives the batch the taps of some points of a group.
	emit func(b *blend.Batch, worker, group, from, to int)
	// shortcut, if not nil, may make some points of every plane without a batch, and reports whether it has.
	shortcut func(dst, src blend.Matrix, group, from, to int) bool
}

// bindSampler blends in vectors across channels, from a copy with those last, unless they or the points are too few.
func (s *session) bindSampler(args *device.Args, sm sampler) device.Launch {
	const leastChannels, leastRoom = 8, 1024
	x, y := args.In[0], args.Out[0]
	images, channels, pixels := x.Shape[0], x.Shape[1], ops.Product(x.Shape[2:])
	groups, points := y.Shape[0], ops.Product(y.Shape[2:])
	planar := channels < leastChannels || 4*groups*points*sm.usual < images*pixels || pixels == 0
	block := gemm.EvenPart(points, blend.BatchPoints, 8)
	blocks := gemm.CeilDiv(points, block)
	l := s.newLoop(groups*blocks, block*sm.usual*(4+channels/4))
	var turned func(worker int) []float32
	turn := func() {}
	if !planar {
		shape := []int{images, pixels, channels}
		last := scratchLike(args, x.DType, shape)
		turn = s.bindCopy(shape, whole(last), place{x, ops.View{Strides: []int{channels * pixels, 1, pixels}}})
		x, turned = last, workerScratch[float32](args, l.workers, block*channels)
	}
	taps, batches := workerScratch[blend.Tap](args, l.workers, max(sm.mostRoom, leastRoom)), make([]blend.Batch, l.workers)
	var start float32
	if sm.op == blend.Greatest {
		start = float32(math.Inf(-1))
	}
	var env *ops.Env
	l.body = func(worker, from, to int) {
		b := &batches[worker]
		b.Blender, b.Channels, b.Planar = blend.Blender{Level: s.level, Op: sm.op, Onto: true}, channels, planar
		for ; from < to; from++ {
			group, first := from/blocks, from%blocks*block
			n, dst := min(block, points-first), device.Slice[float32](y)[group*channels*points+first:]
			src := device.Slice[float32](x)[sm.image(group)*channels*pixels:][:channels*pixels]
			if planar && sm.shortcut != nil && sm.shortcut(blend.Matrix{Data: dst, Stride: points}, blend.Matrix{Data: src, Stride: pixels}, group, first, first+n) {
				continue
			}
			b.Stop, b.Taps, b.Src.Data = env.Context, taps(worker), src
			if planar {
				b.Dst, b.Src.Stride = blend.Matrix{Data: dst, Stride: points}, pixels
				for c := range channels {
					fillFloats(dst[c*points:][:n], start)
				}
			} else {
				b.Dst, b.Src.Stride = blend.Matrix{Data: turned(worker), Stride: channels}, channels
				fillFloats(turned(worker)[:n*channels], start)
			}
			sm.emit(b, worker, group, first, first+n)
			if b.Finish(); !planar {
				strided.TransposeFloats(s.level, dst, points, turned(worker), channels, channels, n)
			}
		}
	}
	return func(running *ops.Env) error {
		turn()
		env = running
		return l.runUntil(env)
	}
}

func fillFloats(values []float32, pattern ...float32) {
	bytesOf := func(x []float32) []byte { return unsafe.Slice((*byte)(unsafe.Pointer(&x[0])), 4*len(x)) }
	strided.Repeat(bytesOf(values), bytesOf(pattern))
}
