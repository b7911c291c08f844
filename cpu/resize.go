package cpu

import (
	"cmp"
	"slices"

	"github.com/kiln/kiln/cpu/internal/vec"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/compound"
	"github.com/kiln/kiln/ops/spatial"
)

func init() { device.RegisterLowered(registry, checkResize, compileResize) }

func checkResize(_ *session, n *graph.Node, op *spatial.Resize) error {
	switch {
	case compound.AsLowered(n).Epilogue != nil:
		return device.Refuse("Resize takes no epilogue")
	case op.Coordinates == "tf_crop_and_resize":
		return device.Refuse("%s has no tuned kernel", op.Coordinates)
	case op.Mode == "nearest":
		return nil
	default:
		return needFloat32(n.Inputs[0])
	}
}

func compileResize(s *session, n *graph.Node, op *spatial.Resize) (*device.Kernel, error) {
	lowered := compound.AsLowered(n)
	return s.kernel("resize", func(args *device.Args) (device.Launch, error) {
		tables := op.Sampling(lowered.BaseTypes(args.Types))
		for i := 0; lowered.ChannelsLast && i < len(tables); i++ {
			tables[i].Axis = ops.ToChannelsFirst(len(args.In[0].Shape))[tables[i].Axis]
		}
		return s.bindSampling(args, tables), nil
	}, op.ValueInputs()...), nil
}

// bindSampling resamples the first operand one axis at a time.
func (s *session) bindSampling(args *device.Args, tables []spatial.AxisSampling) device.Launch {
	x := args.In[0]
	if len(tables) == 0 {
		return launchOf(s.bindCopy(x.Shape, whole(args.Out[0]), whole(x)))
	}
	// Inner axes move the shortest runs, so each goes when the tensor is smallest: last of those
	// that shrink, and first of those that grow.
	turn := func(t spatial.AxisSampling) int {
		if t.Out < t.In {
			return t.Axis - 2*len(x.Shape)
		}
		return -t.Axis
	}
	slices.SortFunc(tables, func(a, b spatial.AxisSampling) int { return cmp.Compare(turn(a), turn(b)) })
	stages := make([]func(), len(tables))
	for i, table := range tables {
		y := args.Out[0]
		if i < len(tables)-1 {
			shape := slices.Clone(x.Shape)
			shape[table.Axis] = table.Out
			y = scratchLike(args, x.DType, shape)
		}
		if table.Taps == 1 {
			outer, _, inner := ops.Around(x.Shape, table.Axis)
			stages[i] = s.takeLoop(y, x, outer, table.In, inner, table.Out, func() []int { return table.Indices }).run
		} else {
			stages[i] = s.blendLoop(y, x, table).run
		}
		x = y
	}
	return inOrder(stages...)
}

// tap is a weighted position along an axis.
type tap struct {
	at     int
	weight float32
}

// tapsOf returns the taps of each output position, without those of weight 0, which would make an infinity NaN.
func tapsOf(table spatial.AxisSampling) [][]tap {
	each, all := make([][]tap, table.Out), make([]tap, 0, len(table.Weights))
	for i := range each {
		for t := i * table.Taps; t < (i+1)*table.Taps; t++ {
			if table.Weights[t] != 0 {
				all = append(all, tap{table.Indices[t], float32(table.Weights[t])})
			}
		}
		each[i], all = all, all[len(all):]
	}
	return each
}

func (s *session) blendLoop(y, x *device.Buffer, table spatial.AxisSampling) *loop {
	outer, size, inner := ops.Around(x.Shape, table.Axis)
	l, taps := s.newLoop(outer*table.Out, inner*table.Taps), tapsOf(table)
	runners := s.runnersFor(l)
	var pairs [][2]tap
	if table.Taps == 2 && inner == 1 {
		pairs = pairsOf(taps)
	}
	l.body = func(worker, from, to int) {
		dst, src := device.Slice[float32](y), device.Slice[float32](x)
		for matrix, first := from/table.Out, from%table.Out; from < to; matrix, first = matrix+1, 0 {
			part := taps[first:min(table.Out, first+to-from)]
			switch dst, src := dst[from*inner:], src[matrix*size*inner:]; {
			case pairs != nil:
				blendPairs(dst, src, pairs[first:][:len(part)])
			case inner < leastColumns:
				blendValues(dst, src, part, inner)
			default:
				blendRuns(runners[worker].Size(1, inner), dst, src, part, inner)
			}
			from += len(part)
		}
	}
	return l
}

// pairsOf gives each position exactly two taps, by halving a lone one.
func pairsOf(each [][]tap) [][2]tap {
	pairs := make([][2]tap, len(each))
	for i, taps := range each {
		if copy(pairs[i][:], taps) == 1 {
			pairs[i][0].weight /= 2
			pairs[i][1] = pairs[i][0]
		}
	}
	return pairs
}

func blendPairs(dst, src []float32, pairs [][2]tap) {
	for i := range dst[:len(pairs)] {
		p := &pairs[i]
		dst[i] = p[0].weight*src[p[0].at] + p[1].weight*src[p[1].at]
	}
}

func blendValues(dst, src []float32, each [][]tap, inner int) {
	for j := range inner {
		for i, taps := range each {
			var sum float32
			for _, t := range taps {
				sum += t.weight * src[t.at*inner+j]
			}
			dst[i*inner+j] = sum
		}
	}
}

func blendRuns(r *vec.Runner, dst, src []float32, each [][]tap, inner int) {
	run := func(t tap) vec.Operand { return vec.Matrix(src[t.at*inner:], 0) }
	for i, taps := range each {
		sum := vec.Matrix(dst[i*inner:], 0)
		switch len(taps) {
		case 0:
			clear(dst[i*inner:][:inner])
		case 1:
			r.Map(vec.Mul, sum, run(taps[0]), vec.Scalar(&taps[0].weight))
		default:
			r.Map(vec.Lerp, sum, run(taps[0]), vec.Scalar(&taps[0].weight), run(taps[1]), vec.Scalar(&taps[1].weight))
		}
		for t := 2; t < len(taps); t++ {
			r.Map(vec.MulAdd, sum, run(taps[t]), vec.Scalar(&taps[t].weight), sum)
		}
	}
}
