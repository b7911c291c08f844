package cpu

import (
	"fmt"

	"github.com/kiln/kiln/cpu/internal/recur"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/recurrent"
	"github.com/kiln/kiln/tensor"
)

func init() { device.Register(registry, nil, compileRecurrent) }

// recurrentLayer is a compiled RNN, GRU or LSTM.
type recurrentLayer struct {
	*session
	recurrent.Form
	cell    recur.Cell
	weights []recur.Weights // for each direction
}

func compileRecurrent(s *session, n *graph.Node, op *recurrent.Layer) (*device.Kernel, error) {
	in, form := recurrent.Named(n.Inputs), op.Form()
	if err := needFloat32(in.X); err != nil {
		return nil, err
	}
	w, r := in.W.Const(), in.R.Const()
	switch {
	case !form.Standard || in.Peepholes != nil:
		return nil, device.Refuse("the tuned kernel takes the default activations, without peepholes or input_forget")
	case w == nil || r == nil || in.Bias != nil && in.Bias.Const() == nil:
		return nil, device.Refuse("the tuned kernel takes constant weights")
	case in.Lengths != nil && in.Lengths.Type.DType != tensor.Int32:
		return nil, device.Refuse("the tuned kernel takes lengths of int32")
	case w.Len() == 0 || !form.Fits(w, r, in.Bias.Const()):
		return nil, device.Refuse("the weights are empty or do not fit together")
	}
	l := &recurrentLayer{session: s, Form: form, cell: recur.Cell{
		Gates: form.Gates, Inputs: w.Dim(2), Hidden: r.Dim(2), Clip: float32(form.Clip), LinearBeforeReset: form.LinearBeforeReset,
	}}
	for d := range form.Reversed {
		part := func(t *tensor.Tensor) []float32 {
			if t == nil {
				return nil
			}
			size := t.Len() / len(form.Reversed)
			return ops.Must(tensor.Data[float32](t))[d*size:][:size]
		}
		packed := l.cell.Pack(s.level, part(w), part(r), part(in.Bias.Const()), s.threads)
		s.keep(packed.Input, packed.State, packed.Candidate, packed.Bias, packed.CandidateBias)
		l.weights = append(l.weights, packed)
	}
	return s.kernel("recurrent", l.bind, 1, 2, 3), nil
}

func (l *recurrentLayer) bind(args *device.Args) (device.Launch, error) {
	in, size, directions := recurrent.Named(args.In), l.cell.Hidden, len(l.Reversed)
	steps, batch := in.X.Shape[0], in.X.Shape[1]
	// A direction's rows start at some multiple of its number, in Y as in the states.
	y, direction, stateStride := recur.Layout{Step: directions * batch * size, Sequence: size}, batch*size, size
	if l.BatchFirst {
		steps, batch = batch, steps
		y, direction, stateStride = recur.Layout{Step: directions * size, Sequence: steps * directions * size}, size, directions*size
	}
	kernel := l.cell.Plan(l.level, steps, batch, l.BatchFirst, l.threads)
	scratch, floats := floatScratch(args, kernel.Scratch()), device.Slice[float32]
	firsts, lasts := [2]*device.Buffer{in.Hidden, in.Cell}, [2]*device.Buffer{}
	copy(lasts[:], args.Out[1:])
	return func(env *ops.Env) error {
		o := recur.Operands{X: floats(in.X), YLayout: y, Lengths: device.Slice[int32](in.Lengths), Scratch: floats(scratch), Stop: env.Context}
		for b, length := range o.Lengths {
			if length < 0 || int(length) > steps {
				return fmt.Errorf("sequence_lens[%d] is %d, want 0 to %d", b, length, steps)
			}
		}
		var states [2][]float32
		states[0], states[1] = kernel.States(o.Scratch)
		for d, reversed := range l.Reversed {
			for i, state := range states {
				clear(state)
				for b := 0; b < batch && firsts[i] != nil; b++ {
					// A sequence of no steps ends with states of zero.
					if steps > 0 && (o.Lengths == nil || o.Lengths[b] > 0) {
						copy(state[b*size:][:size], floats(firsts[i])[d*direction+b*stateStride:])
					}
				}
			}
			if steps > 0 {
				o.Weights, o.Reversed, o.Y = &l.weights[d], reversed, floats(args.Out[0])[d*direction:]
				kernel.Run(o)
			}
			for i, state := range states {
				for b := 0; b < batch && lasts[i] != nil; b++ {
					copy(floats(lasts[i])[d*direction+b*stateStride:], state[b*size:][:size])
				}
			}
		}
		return nil
	}, nil
}
