package cpu

import (
	"cmp"

	"github.com/kiln/kiln/cpu/internal/gemm"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/host/pool"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/norm"
	"github.com/kiln/kiln/ops/reduction"
	"github.com/kiln/kiln/ops/region"
	"github.com/kiln/kiln/tensor"
)

// The norms here are recipes.
func init() {
	device.Register(registry, nil, compileBatchNorm)
	device.Register(registry, nil, compileMeanVariance)
	device.Register(registry, nil, compileLpNorm)
	device.Register(registry, nil, compileLocalResponse)
}

func (r *recipe) meanOf(f folding, x shaped, axes ...int) shaped {
	count := ops.Product(ops.Permute(x.dims, axes))
	return r.update(r.fold(f, x, axes...), func(f formula, x []term) term { return f.over(x[0], count) })
}

// centre writes x less its mean to y, and returns that mean.
func (r *recipe) centre(x, y shaped, axes ...int) shaped {
	count := max(1, ops.Product(ops.Permute(x.dims, axes))) // the mean of nothing is 0
	mean := r.update(r.fold(folding{reduction.ReduceSum, true}, x, axes...), func(f formula, x []term) term { return f.over(x[0], count) })
	r.compute(y, tensor.Float64, difference, x, mean)
	return mean
}

// inverseDeviation is for an x that is centred.
func (r *recipe) inverseDeviation(x shaped, epsilon float64, axes ...int) shaped {
	return r.update(r.meanOf(squaresOf, x, axes...), func(f formula, x []term) term { return f.inverse(f.sqrt(f.plus(x[0], epsilon))) })
}

// scaled multiplies its first three terms, and adds any fourth.
func scaled(f formula, x []term) term {
	y := f.mul(f.mul(x[0], x[1]), x[2])
	if len(x) > 3 {
		return f.add(y, x[3])
	}
	return y
}

func compileWideLayerNorm(s *session, n *graph.Node, op *norm.LayerNorm) (*device.Kernel, error) {
	if err := cmp.Or(needFullFloats(n.Inputs...), needFullFloats(n.Outputs...)); err != nil {
		return nil, err
	}
	return s.recipeKernel("layernorm", func(r *recipe, in, out []shaped) {
		var axes []int
		x := in[0]
		for axis := ops.Must(ops.Axis(op.Axis, len(x.dims))); axis < len(x.dims); axis++ {
			axes = append(axes, axis)
		}
		if !op.RMS {
			x = r.scratch(tensor.Float64, x.dims...)
			r.compute(out[1], tensor.Float64, firstTerm, r.centre(in[0], x, axes...))
		}
		operands := []shaped{x, r.inverseDeviation(x, op.Epsilon, axes...), in[1]}
		if len(in) > 2 && in[2].Buffer != nil {
			operands = append(operands, in[2])
		}
		r.compute(out[0], tensor.Float64, scaled, operands...)
		r.compute(out[len(out)-1], tensor.Float64, firstTerm, operands[1])
	}), nil
}

func compileWideGroupNorm(s *session, n *graph.Node, op *norm.GroupNorm) (*device.Kernel, error) {
	if err := needFullFloats(n.Inputs...); err != nil {
		return nil, err
	}
	return s.recipeKernel("groupnorm", func(r *recipe, in, out []shaped) {
		groups, batch := cmp.Or(op.Groups, in[0].dims[1]), in[0].dims[0]
		perGroup := in[1].Len() / groups // of scales
		y := out[0].as(batch, groups, perGroup, in[0].Len()/(batch*groups*perGroup))
		r.centre(in[0].as(y.dims...), y, 2, 3)
		r.update(y, scaled, r.inverseDeviation(y, op.Epsilon, 2, 3), in[1].as(groups, perGroup, 1), in[2].as(groups, perGroup, 1))
	}), nil
}

func compileBatchNorm(s *session, n *graph.Node, op *norm.BatchNorm) (*device.Kernel, error) {
	if err := needFullFloats(n.Inputs...); err != nil {
		return nil, err
	}
	return s.recipeKernel("batchnorm", func(r *recipe, in, out []shaped) {
		batch, channels, inner := op.Around(in[0].dims)
		x, y := in[0].as(batch, channels, inner), out[0].as(batch, channels, inner)
		each := func(parameter shaped) shaped { return parameter.as(1, channels, 1) }
		mean, variance := each(in[3]), each(in[4])
		if op.Training {
			mean = r.centre(x, y, 0, 2)
			variance = r.meanOf(squaresOf, y, 0, 2)
			for i, current := range []shaped{mean, variance} {
				r.compute(each(out[1+i]), tensor.Float64, func(f formula, x []term) term {
					return f.add(f.times(x[0], op.Momentum), f.times(x[1], 1-op.Momentum))
				}, each(in[3+i]), current)
				r.compute(each(out[3+i]), tensor.Float64, firstTerm, current)
			}
		}
		dtype := x.DType
		if in[3].DType == tensor.Float64 {
			dtype = tensor.Float64
		}
		factors := r.compute(r.scratch(dtype, 1, channels, 1), tensor.Float64, func(f formula, x []term) term {
			return f.div(x[0], f.sqrt(f.plus(x[1], op.Epsilon)))
		}, each(in[1]), variance)
		if op.Training {
			r.update(y, func(f formula, x []term) term { return f.add(f.mul(x[0], x[1]), x[2]) }, factors, each(in[2]))
			return
		}
		r.compute(y, dtype, func(f formula, x []term) term { return f.add(f.mul(f.sub(x[0], x[1]), x[2]), x[3]) }, x, mean, factors, each(in[2]))
	}), nil
}

func compileMeanVariance(s *session, n *graph.Node, op *norm.MeanVariance) (*device.Kernel, error) {
	if err := needFullFloats(n.Inputs...); err != nil {
		return nil, err
	}
	return s.recipeKernel("mean-variance", func(r *recipe, in, out []shaped) {
		axes, _ := (&reduction.Reduce{Axes: op.Axes}).ResolveAxes(r.args.Types)
		if r.centre(in[0], out[0], axes...); op.OnlyCentres {
			return
		}
		factors := r.update(r.meanOf(squaresOf, out[0], axes...), func(f formula, x []term) term {
			return f.inverse(f.plus(f.sqrt(x[0]), op.Epsilon))
		})
		r.compute(out[0], tensor.Float64, multiplied, out[0], factors)
	}), nil
}

func compileLpNorm(s *session, n *graph.Node, op *norm.Lp) (*device.Kernel, error) {
	if err := needFullFloats(n.Inputs...); err != nil {
		return nil, err
	}
	return s.recipeKernel("lpnorm", func(r *recipe, in, out []shaped) {
		outer, size, inner := op.Rows.Around(in[0].dims)
		x, y, total := in[0].as(outer, size, inner), out[0].as(outer, size, inner), folding{kind: reduction.ReduceL1}
		if op.P == 2 {
			total = squaresOf
		}
		if x.DType == tensor.Float64 { // whose squares, or the inverse of whose sum, have no wider type to fit in
			peaks := r.fold(peakOf, r.compute(y, y.DType, func(f formula, x []term) term { return f.Apply(region.Abs, x[0]) }, x), 1)
			r.update(peaks, func(f formula, x []term) term {
				return f.or(f.Apply(region.And, f.isFinite(x[0]), f.isNonZero(x[0])), x[0], 1)
			})
			x = r.compute(y, y.DType, func(f formula, x []term) term { return f.div(x[0], x[1]) }, x, peaks)
		}
		factors := r.update(r.fold(total, x, 1), func(f formula, x []term) term {
			length := f.or(f.isNonZero(x[0]), x[0], 1)
			if op.P == 2 {
				length = f.sqrt(length)
			}
			return f.inverse(length)
		})
		r.compute(y, tensor.Float64, multiplied, x, factors)
	}), nil
}

func compileLocalResponse(s *session, n *graph.Node, op *norm.LocalResponse) (*device.Kernel, error) {
	if err := needFullFloats(n.Inputs...); err != nil {
		return nil, err
	}
	return s.recipeKernel("lrn", func(r *recipe, in, out []shaped) {
		sums := r.scratch(tensor.Float64, in[0].dims...)
		l := byFloat(in[0].DType, windowSquares[float32], windowSquares[float64])(s, op.Size, in[0].Buffer, sums.Buffer)
		r.passes = append(r.passes, l.untilStopped)
		r.compute(out[0], tensor.Float64, func(f formula, x []term) term {
			base := f.plus(f.times(x[1], op.Alpha/float64(op.Size)), op.Bias)
			return f.div(x[0], f.Apply(region.Pow, base, f.Number(base, op.Beta)))
		}, in[0], sums)
	}), nil
}

// untilStopped is the launch of a loop that can take much longer than a pass over its memory.
func (l *loop) untilStopped(env *ops.Env) error {
	pool.Until(env.Context, l.workers, l.chunks, l)
	return nil
}

// windowSquares totals the squares in a window of channels around each element.
func windowSquares[T float32 | float64](s *session, size int, x, sums *device.Buffer) *loop {
	batch, channels, inner := ops.Around(x.Shape, 1)
	bands := gemm.CeilDiv(inner, bandWidth)
	l := s.newLoop(batch*bands*channels, min(size, channels)*min(inner, bandWidth))
	runners, fold := s.runnersFor(l), columnFolder[T, float64](s, reduction.ReduceSumSquare, x.DType, 0, inner)
	l.body = func(worker, from, to int) {
		values, totals := device.Slice[T](x), device.Slice[float64](sums)
		for item := from; item < to; item++ {
			c, col := item%channels, item/channels%bands*bandWidth
			first, start := max(0, c-(size-1)/2), item/channels/bands*channels*inner+col
			rows := c + min(channels-c, size/2+1) - first
			fold(&runners[worker], totals[start+c*inner:][:min(bandWidth, inner-col)], values[start+first*inner:], rows)
		}
	}
	return l
}
