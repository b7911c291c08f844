package cpu

import (
	"cmp"

	"github.com/kiln/kiln/cpu/internal/rowwise"
	"github.com/kiln/kiln/cpu/internal/vec"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/compound"
	"github.com/kiln/kiln/ops/norm"
)

func init() {
	device.Register(registry, nil, compileLayerNorm)
	device.RegisterLowered(registry, checkGroupNorm, func(s *session, n *graph.Node, op *norm.InstanceNorm) (*device.Kernel, error) {
		return compileGroupNorm(s, n, &norm.GroupNorm{Epsilon: op.Epsilon})
	})
	device.RegisterLowered(registry, checkGroupNorm, compileGroupNorm)
}

func compileLayerNorm(s *session, n *graph.Node, op *norm.LayerNorm) (*device.Kernel, error) {
	if cmp.Or(needFloat32(n.Inputs...), needFloat32(n.Outputs...)) != nil {
		return compileWideLayerNorm(s, n, op)
	}
	return s.kernel("layernorm", func(args *device.Args) (device.Launch, error) { return s.bindLayerNorm(args, op), nil }), nil
}

func (s *session) bindLayerNorm(args *device.Args, op *norm.LayerNorm) device.Launch {
	x, y, factors := args.In[0], args.Out[0], args.Out[len(args.Out)-1]
	rows, size := op.Rows(x.Shape)
	var stages []func()
	parameters, strides := present(args.In[1:]), [2]int{}
	for i, p := range parameters {
		if !op.IsRowVector(x.Shape, p.Shape) {
			parameters[i], strides[i] = scratchLike(args, x.DType, x.Shape), size
			stages = append(stages, s.bindCopy(x.Shape, whole(parameters[i]), place{p, ops.View{Strides: ops.BroadcastStrides(p.Shape, x.Shape)}}))
		}
	}
	parameter := func(i, row int) vec.Operand {
		return vec.Matrix(device.Slice[float32](parameters[i])[row*strides[i]:], strides[i])
	}
	return inOrder(append(stages, s.rowLoop(args, rows, size, func(w rowwise.Worker, row, rows int) {
		b := blockOf(x, y, row*size, rows, size, size)
		w.Standardize(b, op.Epsilon, !op.RMS)
		if result := vec.Matrix(b.Y, size); len(parameters) == 1 {
			w.Map(vec.Mul, result, result, parameter(0, row))
		} else {
			w.Map(vec.MulAdd, result, result, parameter(0, row), parameter(1, row))
		}
		if means := args.Out[1]; means != nil && !op.RMS {
			copy(device.Slice[float32](means)[row:], w.Means[:rows])
		}
		if factors != nil {
			copy(device.Slice[float32](factors)[row:], w.Factors[:rows])
		}
	}).run)...)
}

func checkGroupNorm[Op any](_ *session, n *graph.Node, _ Op) error {
	switch lowered := compound.AsLowered(n); {
	case lowered.ChannelsLast:
		return checkLowered(n)
	case lowered.Epilogue != nil:
		return device.Refuse("it takes an epilogue only with its channels last")
	default:
		return nil
	}
}

// compileGroupNorm takes no Groups to mean one for each channel.
func compileGroupNorm(s *session, n *graph.Node, op *norm.GroupNorm) (*device.Kernel, error) {
	if compound.AsLowered(n).ChannelsLast {
		return compileLastNorm(s, n, op)
	}
	if needFloat32(n.Inputs...) != nil {
		return compileWideGroupNorm(s, n, op)
	}
	return s.kernel("groupnorm", func(args *device.Args) (device.Launch, error) {
		x, y := args.In[0], args.Out[0]
		groups := cmp.Or(op.Groups, x.Shape[1])
		size, perGroup := ops.Product(x.Shape[1:])/groups, args.In[1].Len()/groups // of values, and of scales
		return launchOf(s.rowLoop(args, x.Shape[0]*groups, size, func(w rowwise.Worker, row, rows int) {
			b := blockOf(x, y, row*size, rows, size, size)
			w.Standardize(b, op.Epsilon, true)
			scales, biases := device.Slice[float32](args.In[1]), device.Slice[float32](args.In[2])
			for done, part := 0, 0; done < rows; done += part { // as far as the end of an image
				group := (row + done) % groups
				part = min(rows-done, groups-group)
				result := vec.Matrix(b.Y[done*size:], size/perGroup)
				w.Size(part*perGroup, size/perGroup).Map(vec.MulAdd, result, result, vec.Column(scales[group*perGroup:]), vec.Column(biases[group*perGroup:]))
			}
		}).run), nil
	}), nil
}
