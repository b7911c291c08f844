package cpu

import (
	"cmp"
	"math"
	"math/bits"
	"slices"
	"unsafe"

	"github.com/kiln/kiln/cpu/internal/vec"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/num/philox"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/sampling"
	"github.com/kiln/kiln/tensor"
)

func init() {
	device.Register(registry, nil, compileRandomFill)
	device.Register(registry, nil, compileBernoulli)
	device.Register(registry, nil, compileMultinomial)
}

const (
	drawBlock  = 1024 // values that a worker draws at once
	drawValues = 8    // the cost of one, in values that are only moved
)

// draw adds the pass that gives visit the random numbers from 0 to count, a block at a time.
func (r *recipe) draw(seed *uint64, normal bool, count int, visit func(first int, drawn []float64)) {
	l, kernel, source := r.newLoop(count, drawValues), vec.Drawer(r.level, normal), new(philox.Source)
	runners, scratch := r.runnersFor(l), r.args.Scratch(l.workers*drawBlock*8)
	l.body = func(worker, from, to int) {
		for first := from; first < to; first += drawBlock {
			n := min(drawBlock, to-first)
			indices, drawn := device.Slice[uint64](scratch)[worker*drawBlock:][:n], device.Slice[float64](scratch)[worker*drawBlock:][:n]
			for i := range indices {
				indices[i] = uint64(first + i)
			}
			runners[worker].Size(1, n).Apply(kernel, vec.Line(drawn), vec.Line(indices), vec.Scalar(&source.Key), vec.Scalar(&source.Nonce))
			visit(first, drawn)
		}
	}
	r.passes = append(r.passes, func(env *ops.Env) error {
		*source = env.Source(seed)
		l.run()
		return nil
	})
}

func compileRandomFill(s *session, n *graph.Node, op *sampling.RandomFill) (*device.Kernel, error) {
	if err := needFullFloats(n.Outputs...); err != nil {
		return nil, err
	}
	return s.recipeKernel("random", func(r *recipe, _, out []shaped) {
		y, fill := out[0].Buffer, byFloat(out[0].DType, fillRandom[float32], fillRandom[float64])
		r.draw(op.Seed, op.Normal, y.Len(), func(first int, drawn []float64) { fill(op, y, first, drawn) })
	}), nil
}

// fillRandom rounds as philox.Source.Between does.
func fillRandom[T float32 | float64](op *sampling.RandomFill, out *device.Buffer, first int, drawn []float64) {
	y, factor, offset, limit := device.Slice[T](out)[first:][:len(drawn)], op.High-op.Low, op.Low, math.NaN()
	if op.Normal {
		factor, offset = op.Scale, op.Mean
	} else if op.Low < op.High {
		limit = op.High
	}
	for i, u := range drawn {
		x := T(math.FMA(u, factor, offset))
		if float64(x) >= limit {
			x = T(offset)
		}
		y[i] = x
	}
}

func compileBernoulli(s *session, n *graph.Node, op *sampling.Bernoulli) (*device.Kernel, error) {
	if err := needFullFloats(n.Inputs...); err != nil {
		return nil, err
	}
	if dtype := n.Outputs[0].Type.DType; dtype != tensor.Uint64 && foldedTypes[dtype] == 0 {
		return nil, device.Refuse("the tuned kernel does not give %s", dtype)
	}
	return s.recipeKernel("random", func(r *recipe, in, out []shaped) {
		x, below := in[0].Buffer, byFloat(in[0].DType, markBelow[float32], markBelow[float64])
		marks := r.scratch(tensor.Bool, in[0].dims...)
		r.draw(op.Seed, false, x.Len(), func(first int, drawn []float64) { below(device.Slice[bool](marks.Buffer)[first:], x, first, drawn) })
		r.compute(out[0], out[0].DType, firstTerm, marks)
	}), nil
}

func markBelow[T float32 | float64](marks []bool, limits *device.Buffer, first int, drawn []float64) {
	for i, limit := range device.Slice[T](limits)[first:][:len(drawn)] {
		marks[i] = drawn[i] < float64(limit)
	}
}

// compileDropping takes a Dropout that is not certain to be in evaluation.
func compileDropping(s *session, n *graph.Node, op *sampling.Dropout) (*device.Kernel, error) {
	if err := needFullFloats(n.Inputs[0]); err != nil {
		return nil, err
	}
	return s.recipeKernel("dropout", func(r *recipe, in, out []shaped) {
		x, y := in[0], out[0]
		if op.Mode(r.args.Types) == sampling.DropoutEvaluation {
			r.compute(y, y.DType, firstTerm, x)
			r.compute(out[1], x.DType, func(f formula, x []term) term { return f.Number(x[0], 1) }, x)
			return
		}
		ratio, _ := op.ResolveRatio(r.args.Types)
		kept := r.scratch(tensor.Bool, x.dims...)
		r.draw(op.Seed, false, x.Len(), func(first int, drawn []float64) {
			marks := device.Slice[bool](kept.Buffer)[first:][:len(drawn)]
			for i, u := range drawn {
				marks[i] = u >= ratio
			}
		})
		r.compute(y, y.DType, func(f formula, x []term) term { return f.mul(x[0], f.times(x[1], 1/(1-ratio))) }, x, kept)
		r.compute(out[1], tensor.Bool, firstTerm, kept)
	}, 1, 2), nil
}

func compileMultinomial(s *session, n *graph.Node, op *sampling.Multinomial) (*device.Kernel, error) {
	if !op.Replacement {
		return nil, device.Refuse("the tuned kernel draws with replacement")
	}
	if err := needFullFloats(n.Inputs...); err != nil {
		return nil, err
	}
	return s.recipeKernel("multinomial", func(r *recipe, in, out []shaped) {
		picks, peaks := out[0], r.fold(peakOf, in[0], 1)
		if picks.DType != tensor.Int64 {
			picks = r.scratch(tensor.Int64, picks.dims...)
		}
		bind := byFloat(in[0].DType, bindMultinomial[float32], bindMultinomial[float64])
		if r.passes = append(r.passes, bind(r, op, in[0].Buffer, peaks.Buffer, picks.Buffer)); picks.Buffer != out[0].Buffer {
			r.compute(out[0], tensor.Int64, firstTerm, picks)
		}
	}), nil
}

// bindMultinomial draws as the reference kernel does, from integer weights.
func bindMultinomial[T float32 | float64](r *recipe, op *sampling.Multinomial, logits, peaks, picks *device.Buffer) device.Launch {
	classes, weigh := logits.Shape[1], vec.Weigher(r.level)
	l, unit := r.newLoop(logits.Shape[0], (classes+op.Samples)*drawValues), float64(uint64(1)<<(62-bits.Len(uint(classes))))
	runners, scratch := r.runnersFor(l), r.args.Scratch(l.workers*classes*8)
	var source philox.Source
	l.body = func(worker, from, to int) {
		sums := device.Slice[uint64](scratch)[worker*classes:][:classes]
		weights := unsafe.Slice((*float64)(unsafe.Pointer(&sums[0])), classes)
		for row := from; row < to; row++ {
			peak, total := device.Slice[float64](peaks)[row], uint64(0)
			for c, logit := range device.Slice[T](logits)[row*classes:][:classes] {
				if weights[c] = float64(logit) - peak; float64(logit) == peak {
					weights[c] = 0 // also where both are +Inf
				}
			}
			runners[worker].Size(1, classes).Apply(weigh, vec.Line(weights), vec.Line(weights))
			for c, weight := range weights {
				total += uint64(int64(weight * unit))
				sums[c] = total
			}
			for i, y := row*op.Samples, device.Slice[int64](picks); i < (row+1)*op.Samples; i++ {
				target, _ := bits.Mul64(source.Bits(uint64(i)), total)
				class, _ := slices.BinarySearch(sums, target+1)
				y[i] = int64(class)
			}
		}
	}
	return func(env *ops.Env) error {
		if row := slices.IndexFunc(device.Slice[float64](peaks), func(peak float64) bool { return !cmp.Less(math.Inf(-1), peak) }); row >= 0 {
			return sampling.MultinomialRowError(row)
		}
		source = env.Source(op.Seed)
		l.run()
		return nil
	}
}
