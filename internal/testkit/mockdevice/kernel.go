package mockdevice

import (
	"slices"

	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

// scratchBytes is what every kernel asks for, and spoils.
const scratchBytes = 100

func (s *session) Compile(n *graph.Node) (*device.Kernel, error) {
	if !s.accepts(n) {
		return nil, device.Refuse("%s is refused", n.OpType)
	}
	absorbed := ops.ValueInputs(n.Op)
	return &device.Kernel{Name: Name, Absorbed: absorbed, Bind: func(args *device.Args) (device.Launch, error) {
		outTypes, err := ops.Infer(n, args.Types)
		if err != nil {
			return nil, err
		}
		read := slices.Clone(args.In)
		for _, i := range absorbed {
			if i < len(read) {
				read[i] = nil
			}
		}
		table := tensor.Scalar(n.Stream)
		if s.Literals {
			read = append(read, args.Literal(table))
		}
		written := append(slices.Clone(args.Out), args.Scratch(scratchBytes))
		return args.Stream.(*stream).bind(read, written, func(env *ops.Env, in, out []*tensor.Tensor) error {
			types := slices.Clone(args.Types)
			if s.Literals && !slices.Equal(ops.Ints(in[len(types)]), ops.Ints(table)) {
				return s.misused("a literal has other contents than Bind gave it")
			}
			for i, t := range in[:len(types)] {
				if t != nil {
					types[i].Const = t
				}
			}
			results, err := ops.Evaluate(env, n, types, outTypes)
			for i := 0; err == nil && i < len(results); i++ {
				if out[i] != nil {
					err = out[i].CopyFrom(results[i])
				}
			}
			return err
		})
	}}, nil
}

func (s *stream) BindView(dst, src *device.Buffer, view ops.View) (device.Launch, error) {
	return s.bind([]*device.Buffer{src}, []*device.Buffer{dst}, func(_ *ops.Env, in, out []*tensor.Tensor) error {
		return out[0].CopyFrom(view.Of(in[0], out[0].Shape()))
	})
}

// bind returns a launch that notes its addresses and its Env when it is queued, as a real one does.
func (s *stream) bind(read, written []*device.Buffer, work func(env *ops.Env, in, out []*tensor.Tensor) error) (device.Launch, error) {
	s.count(&s.counts.Binds, 1)
	return func(env *ops.Env) error {
		envNow, buffers := *env, make([]device.Buffer, len(read)+len(written))
		for i, b := range slices.Concat(read, written) {
			if b != nil {
				buffers[i] = *b
			}
		}
		return s.enqueue(&s.counts.Launches, func() error {
			tensors, err := s.resolve(buffers, len(read))
			if err != nil {
				return err
			}
			return work(&envNow, tensors[:len(read)], tensors[len(read):])
		})
	}, s.checkEntered()
}

// resolve returns a tensor over each buffer. Those from firstWritten on must overlap no other, and are spoiled.
func (d *Device) resolve(buffers []device.Buffer, firstWritten int) ([]*tensor.Tensor, error) {
	tensors := make([]*tensor.Tensor, len(buffers))
	for i, b := range buffers {
		if !b.DType.Valid() {
			continue
		}
		data, err := d.at(b.Pointer, b.Size())
		if err != nil {
			return nil, err
		}
		if data != nil && b.Device%device.RemoteAlignment != 0 {
			return nil, d.misused("buffer %d of a launch is not aligned", i)
		}
		if i >= firstWritten {
			if at := slices.IndexFunc(buffers[:i], func(other device.Buffer) bool { return overlap(b, other) }); at >= 0 {
				return nil, d.misused("buffer %d of a launch overlaps buffer %d", i, at)
			}
			spoil(data)
		}
		if tensors[i], err = tensor.FromBytes(b.DType, data, b.Shape...); err != nil {
			return nil, d.misused("buffer %d of a launch: %w", i, err)
		}
	}
	return tensors, nil
}

func overlap(a, b device.Buffer) bool {
	return b.DType.Valid() && max(a.Device, b.Device) < min(a.Device+uint64(a.Size()), b.Device+uint64(b.Size()))
}
