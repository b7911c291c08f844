package cpu

import (
	"math"
	"slices"
	"unsafe"

	"github.com/kiln/kiln/cpu/internal/order"
	"github.com/kiln/kiln/cpu/internal/strided"
	"github.com/kiln/kiln/cpu/internal/vec"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/ordering"
	"github.com/kiln/kiln/ops/reduction"
	"github.com/kiln/kiln/tensor"
)

func init() { device.Register(registry, nil, compileTopK) }

// orderedType returns the type in which package order reads a value.
func orderedType(v *graph.Value) (tensor.DType, error) {
	if order.Reads(v.Type.DType) {
		return v.Type.DType, nil
	}
	return tensor.Float32, needCasts(v)
}

// selection finds the k best of a line. In a long line of float32, it first takes the best of each block with
// vectors. The k best of those set a bar that few elements pass, and only their blocks are read again.
type selection struct {
	k, size  int
	smallest bool
	block    int // 0 to read everything
	room     func(worker int) []order.Item
	peaks    func(worker int) []float32
	runners  []vec.Runner
}

func compileTopK(s *session, n *graph.Node, op ordering.TopK) (*device.Kernel, error) {
	dtype, err := orderedType(n.Inputs[0])
	return s.kernel("top-k", func(args *device.Args) (device.Launch, error) {
		x, y, axis := args.In[0], args.Out[0], op.AxisIn(len(args.In[0].Shape))
		outer, size, inner := ops.Around(x.Shape, axis)
		if y.Shape[axis] == 1 && !op.Smallest && x.DType == tensor.Float32 {
			return s.bindGreatest(args, lines{outer, size, inner}), nil
		}
		keys, convert := s.converted(args, x, dtype)
		turn := func() {}
		if inner > 1 { // lines that lie across the rows would each fetch a cache line for an element
			shape := []int{outer, inner, size}
			lines := scratchLike(args, dtype, shape)
			keys, turn = lines, s.bindCopy(shape, whole(lines), place{keys, ops.View{Strides: []int{size * inner, 1, inner}}})
		}
		k, bytes, l := y.Shape[axis], x.DType.Size(), s.newLoop(outer*inner, 4*size)
		sel := &selection{k: k, size: size, smallest: op.Smallest, room: workerScratch[order.Item](args, l.workers, order.Room(k, size))}
		if dtype == tensor.Float32 && size >= 32*k {
			sel.block = min(max(int(math.Sqrt(float64(4*size/k)))&^15, 16), 1024)
			sel.peaks, sel.runners = workerScratch[float32](args, l.workers, size/sel.block), s.runnersFor(l)
		}
		places := workerScratch[int](args, l.workers, k)
		l.body = func(worker, from, to int) {
			line, positions, indices := order.Line{DType: dtype, Step: dtype.Size()}, places(worker), device.Slice[int64](args.Out[1])
			if !op.Smallest {
				line.Flip = math.MaxUint64
			}
			for matrix, col := from/inner, from%inner; from < to; from++ {
				src, dst := matrix*size*inner+col, matrix*k*inner+col
				line.Data = unsafe.Add(keys.Host, from*size*dtype.Size())
				for i, item := range sel.best(worker, &line) {
					if positions[i] = src + item.At*inner; indices != nil {
						indices[dst+i*inner] = int64(item.At)
					}
				}
				for i, run := 0, sel.run(inner); i < k; i += run {
					strided.Take(unsafe.Add(y.Host, (dst+i*inner)*bytes), x.Host, bytes, positions[i:i+run], strided.Single)
				}
				if col++; col == inner {
					matrix, col = matrix+1, 0
				}
			}
		}
		return inOrder(convert, turn, l.run), nil
	}, op.ValueInputs()...), err
}

// bindGreatest is the top 1 of float32, which is what ArgMax finds.
func (s *session) bindGreatest(args *device.Args, l lines) device.Launch {
	return s.bindRecipe(args, func(r *recipe, in, out []shaped) {
		positions := out[1]
		if positions.Buffer == nil {
			positions = r.scratch(tensor.Int64, l.outer, l.inner)
		}
		r.findExtremes(&reduction.ArgReduce{}, l, in[0], positions)
		r.then(r.bandLoop(l, func(_, start, line, width int) {
			x, y := device.Slice[float32](in[0].Buffer)[start:], device.Slice[float32](out[0].Buffer)[line:]
			for j, at := range device.Slice[int64](positions.Buffer)[line:][:width] {
				y[j] = x[int(at)*l.inner+j]
			}
		}).run)
	})
}

// run returns how many results of a line are neighbours.
func (sel *selection) run(inner int) int {
	if inner == 1 {
		return sel.k
	}
	return 1
}

func (sel *selection) best(worker int, line *order.Line) []order.Item {
	best, done := order.NewBest(sel.k, sel.room(worker), order.NoBar), 0
	if peaks := sel.peaksOf(worker, line); peaks != nil {
		best.Offer(&order.Line{DType: tensor.Float32, Data: unsafe.Pointer(&peaks[0]), Step: 4, Flip: line.Flip}, 0, len(peaks))
		bar := best.Bar()
		best, done = order.NewBest(sel.k, sel.room(worker), bar), len(peaks)*sel.block
		for i, peak := range peaks {
			if order.Float32Key(peak)^line.Flip <= bar {
				best.Offer(line, i*sel.block, (i+1)*sel.block)
			}
		}
	}
	best.Offer(line, done, sel.size)
	return best.Sorted()
}

// peaksOf returns the best element of each whole block, or nil.
func (sel *selection) peaksOf(worker int, line *order.Line) []float32 {
	if sel.block == 0 {
		return nil
	}
	peaks, fold := sel.peaks(worker), vec.RowMax
	if sel.smallest {
		fold = vec.RowMin
	}
	sel.runners[worker].Size(len(peaks), sel.block).Fold(fold, peaks, vec.Operand{}, vec.Matrix(unsafe.Slice((*float32)(line.Data), sel.size), sel.block))
	if sel.smallest && slices.ContainsFunc(peaks, isNaN) {
		return nil // it hides the least of its block
	}
	return peaks
}

func isNaN(x float32) bool { return math.IsNaN(float64(x)) }
