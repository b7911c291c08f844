package cpu

import (
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/indexing"
	"github.com/kiln/kiln/ops/opkit"
	"github.com/kiln/kiln/ops/rearrange"
	"github.com/kiln/kiln/tensor"
)

func init() {
	device.Register(registry, nil, compileGatherElements)
	device.Register(registry, nil, compileScatterElements)
	device.Register(registry, nil, compileScatterND)
	device.Register(registry, nil, compileTrilu)
}

// locator numbers the slice of the data that each index names, or fails if one is out of range.
type locator func(positions []int) error

// elementLocator is the locator of indices that each replace one coordinate of their own position.
func elementLocator(args *device.Args, op *indexing.GatherElements) locator {
	if args.In[1].DType == tensor.Int32 {
		return locateElements[int32](args.In[0].Shape, args.In[1], op)
	}
	return locateElements[int64](args.In[0].Shape, args.In[1], op)
}

func locateElements[T int32 | int64](shape []int, indices *device.Buffer, op *indexing.GatherElements) locator {
	axis, last := op.AxisIn(len(shape)), len(shape)-1
	strides := ops.DenseStrides(shape)
	size, step, width := shape[axis], strides[axis], indices.Shape[last]
	strides[axis] = 0
	return func(positions []int) (err error) {
		values := device.Slice[T](indices)
		for first := 0; first < len(values); first += width {
			start := 0
			for a, rest := last-1, first/width; a >= 0; a, rest = a-1, rest/indices.Shape[a] {
				start += rest % indices.Shape[a] * strides[a]
			}
			for j, index := range values[first:][:width] {
				at := int(index)
				if index < 0 || int64(index) >= int64(size) {
					if at, err = opkit.Index(int64(index), size); err != nil {
						return err
					}
				}
				positions[first+j] = start + j*strides[last] + at*step
			}
		}
		return nil
	}
}

func compileGatherElements(s *session, _ *graph.Node, op *indexing.GatherElements) (*device.Kernel, error) {
	return s.kernel("gather", func(args *device.Args) (device.Launch, error) {
		return s.bindTake(args, 1, args.In[0].Len(), 1, args.In[1].Len(), elementLocator(args, op)), nil
	}), nil
}

func compileScatterElements(s *session, _ *graph.Node, op indexing.ScatterElements) (*device.Kernel, error) {
	return s.scatterKernel(op.Reduction, func(args *device.Args) (int, locator) {
		return args.In[1].Len(), elementLocator(args, op.Gather)
	})
}

func compileScatterND(s *session, _ *graph.Node, op indexing.ScatterND) (*device.Kernel, error) {
	return s.scatterKernel(op.Reduction, func(args *device.Args) (int, locator) {
		indices := args.In[1].Shape
		last := len(indices) - 1
		by := sliceIndices{batches: 1, count: ops.Product(indices[:last]), sizes: args.In[0].Shape[:indices[last]]}
		return by.count, by.locator(args.In[1])
	})
}

// scatterKernel applies the updates in order, so that of several to one place the last counts.
func (s *session) scatterKernel(reduction indexing.Reduction, plan func(*device.Args) (count int, _ locator)) (*device.Kernel, error) {
	if reduction != "none" {
		return nil, device.Refuse("the tuned kernel takes no reduction")
	}
	return s.kernel("scatter", func(args *device.Args) (device.Launch, error) {
		count, locate := plan(args)
		y, updates := args.Out[0], args.In[2]
		copyData, scratch := s.bindCopy(y.Shape, whole(y), whole(args.In[0])), scratchLike(args, tensor.Int64, []int{count})
		run := updates.Size() / max(count, 1)
		return func(*ops.Env) error {
			positions := device.Slice[int](scratch)[:count]
			if err := locate(positions); err != nil {
				return err
			}
			copyData()
			dst, src := device.Slice[byte](y), device.Slice[byte](updates)
			for i, at := range positions {
				copy(dst[at*run:], src[i*run:][:run])
			}
			return nil
		}, nil
	}), nil
}

func compileTrilu(s *session, _ *graph.Node, op *rearrange.Trilu) (*device.Kernel, error) {
	return s.kernel("trilu", func(args *device.Args) (device.Launch, error) {
		x, k := args.In[0], op.Diagonal(args.Types)
		rows, cols, size := x.Shape[len(x.Shape)-2], x.Shape[len(x.Shape)-1], x.DType.Size()
		l := s.newLoop(x.Len()/cols, cols)
		l.body = func(_, from, to int) {
			src, dst := device.Slice[byte](x), device.Slice[byte](args.Out[0])
			for row := from; row < to; row++ {
				start, end := 0, min(max(row%rows+k+1, 0), cols)
				if op.Upper {
					start, end = min(max(row%rows+k, 0), cols), cols
				}
				out := dst[row*cols*size:][:cols*size]
				clear(out[:start*size])
				copy(out[start*size:end*size], src[(row*cols+start)*size:])
				clear(out[end*size:])
			}
		}
		return launchOf(l.run), nil
	}, 1), nil
}
