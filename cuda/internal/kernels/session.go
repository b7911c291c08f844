// Package kernels is the CUDA device as the executor sees it. Each Go file registers the operators
// that it compiles, and binds the kernels in the .cu files beside it.
package kernels

import (
	"embed"
	"errors"
	"slices"
	"sync"
	"weak"

	"github.com/kiln/kiln/cuda/internal/gpu"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/quant"
	"github.com/kiln/kiln/passes/lower"
	"github.com/kiln/kiln/passes/rewrite"
	"github.com/kiln/kiln/tensor"
)

// Device runs models on a card.
type Device struct{ Card *gpu.Card }

// Name implements device.Device.
func (d Device) Name() string { return d.Card.Label() }

// Open implements device.Device.
func (d Device) Open(options device.Options) (device.Session, error) {
	if err := d.Card.Hold(); err != nil {
		return nil, err
	}
	return &session{card: d.Card, precision: options.Precision, packed: map[packedKey]*device.Buffer{}}, nil
}

type session struct {
	card      *gpu.Card
	precision device.Precision
	memory    []*gpu.Memory
	faults    []gpu.Fault
	packed    map[packedKey]*device.Buffer
}

// packedKey does not keep the weight on the host alive.
type packedKey struct {
	weight weak.Pointer[tensor.Tensor]
	form   string
}

func (s *session) Passes() []rewrite.Pass {
	accept := registry.Accepts(s)
	lowering := []rewrite.Pass{lower.BlockWeights, lower.ChannelsLast(accept), lower.MergeProjections(accept), lower.CacheReads(accept), lower.Epilogues(accept)}
	if s.precision == device.FP16 {
		lowering = append(lowering, lower.HalfPrecision(accept))
	}
	return lowering
}

func (s *session) Constant(t *tensor.Tensor) (device.Pointer, error) {
	data, err := t.Bytes()
	if err != nil {
		return device.Pointer{}, err
	}
	memory, err := s.card.Alloc(len(data))
	if err != nil {
		return device.Pointer{}, err
	}
	s.memory = append(s.memory, memory)
	at := device.Pointer{Device: memory.Address()}
	return at, s.card.Transfer(func(st *gpu.Stream) error { return st.Upload(at, data) })
}

func (s *session) Alloc(bytes int) (tensor.DeviceMemory, error) {
	memory, err := s.card.Alloc(bytes)
	if err != nil {
		return nil, err
	}
	return memory, nil
}

// pack uploads a constant in the form that rearrange gives it, once for all the nodes that ask for
// that form. The kernel lists the operand as Absorbed.
func (s *session) pack(weight *tensor.Tensor, form string, rearrange func() *tensor.Tensor) (*device.Buffer, error) {
	key := packedKey{weak.Make(weight), form}
	if b := s.packed[key]; b != nil {
		return b, nil
	}
	t := rearrange()
	at, err := s.Constant(t)
	if err != nil {
		return nil, err
	}
	s.packed[key] = &device.Buffer{Pointer: at, DType: t.DType(), Shape: t.Shape()}
	return s.packed[key], nil
}

// fault registers what a kernel of n can report about its data.
func (s *session) fault(n *graph.Node, explain func(value, limit int64) error) gpu.Fault {
	f := s.card.NewFault(func(value, limit int64) error { return ops.Blame(n, n.InputTypes(), explain(value, limit)) })
	s.faults = append(s.faults, f)
	return f
}

// useTF32 reports whether float32 products may round their operands for the tensor cores.
func (s *session) useTF32() bool { return s.precision != device.FP32 && s.card.Capability >= 80 }

func (s *session) NewStream() (device.Stream, error) {
	st, err := s.card.NewStream()
	return stream{st, map[*groupQuery]*groupQueryLaunch{}}, err
}

func (s *session) Close() (err error) {
	for _, f := range s.faults {
		s.card.DropFault(f)
	}
	for _, memory := range s.memory {
		err = errors.Join(err, memory.Close())
	}
	return errors.Join(err, s.card.Release())
}

type stream struct {
	*gpu.Stream
	groupQueries map[*groupQuery]*groupQueryLaunch // the latest of each node
}

// Close implements device.Stream.
func (st stream) Close() error {
	err := st.Stream.Close()
	for _, l := range st.groupQueries {
		err = errors.Join(err, l.journal.close())
	}
	return err
}

var (
	_ device.RemoteSession = (*session)(nil)
	_ device.RemoteStream  = stream{}
	_ device.Describer     = stream{}
)

func streamOf(args *device.Args) stream { return args.Stream.(stream) }

//go:embed *.cu *.cuh
var files embed.FS

var sources sync.Map // of *gpu.Source, by name

// call starts a launch of the kernel in name.cu, which comes after the named .cuh files.
func (st stream) call(name string, headers ...string) *gpu.Call {
	source, ok := sources.Load(name)
	if !ok {
		var text []byte
		for _, header := range headers {
			text = append(text, ops.Must(files.ReadFile(header+".cuh"))...)
		}
		text = append(append(text, "#line 1\n"...), ops.Must(files.ReadFile(name+".cu"))...)
		source, _ = sources.LoadOrStore(name, &gpu.Source{Name: name, Text: string(text)})
	}
	return st.Call(source.(*gpu.Source))
}

// inOrder joins launches into one.
func inOrder(launches ...device.Launch) device.Launch {
	return func(env *ops.Env) error {
		for _, launch := range launches {
			if err := launch(env); err != nil {
				return err
			}
		}
		return nil
	}
}

var registry = device.NewRegistry[*session](device.Kind{Name: "cuda", Noun: "kernel", CheckEpilogue: checkProgram, Rewrites: quant.IsProduct})

func (s *session) Compile(n *graph.Node) (*device.Kernel, error) {
	kernel, err := registry.Compile(s, n)
	if err != nil {
		return nil, err
	}
	bind := kernel.Bind
	kernel.Bind = func(args *device.Args) (device.Launch, error) {
		launch, err := bind(args)
		return streamOf(args).Overwriting(slices.Concat(args.Out, args.Scratches), launch), err
	}
	return kernel, nil
}

// needFloats refuses values that are not float32, float64, float16 or bfloat16. Omitted ones pass.
func needFloats(values ...*graph.Value) error {
	for _, v := range values {
		if v != nil && (!v.Type.DType.IsFloat() || !gpu.Computes(v.Type.DType)) {
			return device.Refuse("the kernel takes floats of 16 bits or more, not %s", v.Type.DType)
		}
	}
	return nil
}

// needSingleOrHalf is needFloats for a kernel that computes in float32.
func needSingleOrHalf(v *graph.Value) error {
	if v.Type.DType == tensor.Float64 {
		return device.Refuse("the kernel takes floats of 16 or 32 bits, not float64")
	}
	return needFloats(v)
}

func ceilDiv(a, b int) int { return (a + b - 1) / b }

// vectorWidth returns the largest power of two, up to limit, that divides every length.
func vectorWidth(limit int, lengths ...int) int {
	all := limit
	for _, n := range lengths {
		all |= n
	}
	return all & -all
}
