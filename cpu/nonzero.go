package cpu

import (
	"encoding/binary"
	"math/bits"
	"slices"

	"github.com/kiln/kiln/cpu/internal/gemm"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/indexing"
	"github.com/kiln/kiln/ops/opkit"
	"github.com/kiln/kiln/tensor"
)

func init() {
	device.RegisterCall(registry, nil, compileNonZero)
	device.RegisterCall(registry, nil, compileCompress)
}

// finder finds the elements that are not zero: it packs a bit for each, and counts those of each
// chunk, which tells the chunks where their positions go.
type finder struct {
	words, starts func(int) []uint64
	mark, list    *loop
	convert       func()
}

// newFinder returns a finder whose list visits each chunk: its bits, its first element, and its range of the positions.
func (s *session) newFinder(args *device.Args, x *device.Buffer, visit func(words []uint64, first, from, to int)) *finder {
	f, n := &finder{convert: func() {}}, x.Len()
	if x.DType.Size() > 1 || x.DType.IsFloat() {
		x, f.convert = s.converted(args, x, tensor.Bool)
	}
	count := gemm.CeilDiv(n, 64)
	f.mark, f.list = s.newLoop(count, 32), s.newLoop(count, 32)
	f.words, f.starts = workerScratch[uint64](args, 1, count), workerScratch[uint64](args, 1, f.mark.chunks+1)
	f.mark.body = func(_, from, to int) {
		f.starts(0)[from/f.mark.perChunk+1] = markBytes(f.words(0)[from:to], device.Slice[byte](x)[64*from:min(64*to, n)])
	}
	f.list.body = func(_, from, to int) {
		starts := f.starts(0)[from/f.list.perChunk:]
		visit(f.words(0)[from:to], 64*from, int(starts[0]), int(starts[1]))
	}
	return f
}

// markBytes sets a bit for each byte that is not zero, and counts them.
func markBytes(words []uint64, flags []byte) (count uint64) {
	const low, high, gather = 0x7f7f7f7f7f7f7f7f, 0x8080808080808080, 0x0002040810204081
	for i := range words {
		var word uint64
		if part := flags[64*i:]; len(part) >= 64 {
			for j := range 8 {
				eight := binary.LittleEndian.Uint64(part[8*j:])
				word = word>>8 | ((eight&low+low)|eight)&high*gather&(0xff<<56)
			}
		} else {
			for j, flag := range part {
				word |= uint64(min(flag, 1)) << j
			}
		}
		words[i], count = word, count+uint64(bits.OnesCount64(word))
	}
	return count
}

// count marks the elements, and returns how many are set.
func (f *finder) count() int {
	f.convert()
	f.mark.run()
	starts := f.starts(0)
	starts[0] = 0
	for i := range starts[1:] {
		starts[i+1] += starts[i]
	}
	return int(starts[len(starts)-1])
}

// listBits writes the positions of the bits that are set, counting from first.
func listBits[T int | int64](positions []T, words []uint64, first int) {
	n := 0
	for i, word := range words {
		for ; word != 0; word, n = word&(word-1), n+1 {
			positions[n] = T(first + 64*i + bits.TrailingZeros64(word))
		}
	}
}

func compileNonZero(s *session, n *graph.Node, _ indexing.NonZero) (*device.Kernel, error) {
	return s.kernel("nonzero", func(args *device.Args) (device.Launch, error) {
		x, y := args.In[0], args.Out[0]
		strides := ops.DenseStrides(x.Shape)
		f := s.newFinder(args, x, func(words []uint64, first, from, to int) {
			row := func(axis int) []int64 { return device.Slice[int64](y)[axis*y.Shape[1]:][from:to] }
			rest := row(len(strides) - 1)
			listBits(rest, words, first)
			for axis, stride := range strides[:len(strides)-1] {
				divide(row(axis), rest, int64(stride))
			}
		})
		return func(*ops.Env) error {
			y.Shape[1] = f.count()
			err := args.Results.Make(0)
			if err == nil && y.Len() > 0 {
				f.list.run()
			}
			return err
		}, nil
	}), needCasts(n.Inputs[0])
}

// divide leaves the remainders in place. Neighbours mostly have the same quotient.
func divide(quotients, values []int64, by int64) {
	var quotient, multiple int64
	for i, value := range values {
		if uint64(value-multiple) >= uint64(by) {
			quotient = value / by
			multiple = quotient * by
		}
		quotients[i], values[i] = quotient, value-multiple
	}
}

func compileCompress(s *session, n *graph.Node, op indexing.Compress) (*device.Kernel, error) {
	if n.Inputs[0].Type.DType == tensor.String {
		return nil, device.Refuse("the tuned kernel takes no strings")
	}
	return s.kernel("compress", func(args *device.Args) (device.Launch, error) {
		x, y, shape, axis := args.In[0], args.Out[0], []int{args.In[0].Len()}, 0
		if !op.Flatten {
			shape, axis = x.Shape, ops.Must(ops.Axis(op.Axis, len(x.Shape)))
		}
		outer, size, inner := ops.Around(shape, axis)
		room := workerScratch[int](args, 1, args.In[1].Len())
		positions := func() []int { return room(0)[:y.Shape[axis]] }
		take := s.taker(y, x, outer, size, inner, positions)
		f := s.newFinder(args, args.In[1], func(words []uint64, first, from, to int) { listBits(positions()[from:to], words, first) })
		return func(*ops.Env) error {
			y.Shape[axis] = f.count()
			if err := args.Results.Make(0); err != nil || y.Len() == 0 {
				return err
			}
			f.list.run()
			if beyond, _ := slices.BinarySearch(positions(), size); beyond < y.Shape[axis] {
				return opkit.IndexError(int64(positions()[beyond]), size)
			}
			take()
			return nil
		}, nil
	}), nil
}
