// Package cpu is the CPU device. Each kernel file registers the operators that it compiles; the
// arithmetic itself is in the subpackages.
package cpu

import (
	"cmp"
	"fmt"
	"reflect"

	"github.com/kiln/kiln/cpu/internal/integer"
	"github.com/kiln/kiln/cpu/internal/nbits"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/host/isa"
	"github.com/kiln/kiln/internal/host/pool"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/compound"
	"github.com/kiln/kiln/passes"
	"github.com/kiln/kiln/passes/lower"
	"github.com/kiln/kiln/passes/rewrite"
	"github.com/kiln/kiln/tensor"
)

// New returns the CPU at the widest level that the machine has and KILN_CPU allows.
func New() (device.Device, error) {
	level, err := isa.Detect()
	if err != nil {
		return nil, err
	}
	return At(level), nil
}

// At returns the CPU at a level, which must be one of [isa.Available].
func At(level isa.Level) device.Device { return processor{level} }

type processor struct{ level isa.Level }

func (processor) Name() string { return "cpu" }

func (p processor) Open(options device.Options) (device.Session, error) {
	return &session{level: p.level, threads: pool.Threads(options.Threads), packedWeights: map[packedKey][]float32{}, packedIntegers: map[integerKey]*integer.Weights{}}, nil
}

type session struct {
	level       isa.Level
	threads     int         // at least 1; worker numbers are below it
	flushes     bool        // subnormal weights are packed as zeros
	flushesNode func() bool // and the node that is being compiled has some

	packedBytes    int
	packedWeights  map[packedKey][]float32
	packedIntegers map[integerKey]*integer.Weights
	packedNBits    map[nbitsKey]*nbits.Weights
}

func (s *session) Passes() []rewrite.Pass {
	accept := func(n *graph.Node) bool {
		_, err := s.compilerOf(n)
		return err == nil
	}
	return []rewrite.Pass{
		passes.QDQ(), lower.ChannelsLast(accept), lower.MergeProjections(accept), lower.CacheReads(accept), lower.ShareWeights(),
		lower.Epilogues(accept), s.chainPass(), s.winogradPass(), s.flushPass(),
	}
}

// EarlyPasses implements device.EarlyPasser.
func (s *session) EarlyPasses() []rewrite.Pass {
	return []rewrite.Pass{lower.BlockWeights, lower.Widen}
}

func (s *session) NewStream() (device.Stream, error) { return stream{s}, nil }

// PackedBytes implements device.Packer.
func (s *session) PackedBytes() int { return s.packedBytes }

// keep counts packed weights that a kernel holds on to, and flushes their subnormal values.
func (s *session) keep(packed ...[]float32) {
	for _, values := range packed {
		s.packedBytes += 4 * len(values)
	}
	s.flush(packed...)
}

// Close lets go of the packed weights, since a closed model may stay reachable.
func (s *session) Close() error {
	clear(s.packedWeights)
	clear(s.packedIntegers)
	clear(s.packedNBits)
	return nil
}

// compiler makes the kernels of one operator.
type compiler struct {
	// check, if not nil, says that the operator can run as an ops.Lowered, and refuses the forms that cannot.
	check   func(s *session, n *graph.Node) error
	compile func(s *session, n *graph.Node) (*device.Kernel, error)
}

var compilers = map[reflect.Type]compiler{}

// register adds the kernel of an operator that is never lowered.
func register[Op graph.Op](compile func(s *session, n *graph.Node, op Op) (*device.Kernel, error)) {
	compilers[reflect.TypeFor[Op]()] = compiler{
		compile: func(s *session, n *graph.Node) (*device.Kernel, error) { return compile(s, n, n.Op.(Op)) },
	}
}

// registerLowered adds the kernel of an operator that may be the Base of an ops.Lowered. The passes
// ask check about many candidates, so it must be cheap; compile sees only nodes that check accepted.
func registerLowered[Op ops.Kernel](
	check func(s *session, n *graph.Node, op Op) error,
	compile func(s *session, n *graph.Node, op Op) (*device.Kernel, error),
) {
	base := func(n *graph.Node) Op { return compound.AsLowered(n).Base.(Op) }
	compilers[reflect.TypeFor[Op]()] = compiler{
		check:   func(s *session, n *graph.Node) error { return check(s, n, base(n)) },
		compile: func(s *session, n *graph.Node) (*device.Kernel, error) { return compile(s, n, base(n)) },
	}
}

// compilerOf returns the compiler that takes n, or the reason why there is none.
func (s *session) compilerOf(n *graph.Node) (compiler, error) {
	op := n.Op
	if _, ok := op.(ops.Elementwise); ok {
		return compiler{compile: compileElementwise}, nil
	}
	lowered, isLowered := op.(*compound.Lowered)
	if isLowered {
		op = lowered.Base
	}
	c, found := compilers[reflect.TypeOf(op)]
	switch {
	case !found:
		return c, device.Refuse("%s has no tuned kernel", n.OpType)
	case c.check != nil && isLowered:
		return c, cmp.Or(checkProgram(lowered.Epilogue), c.check(s, n))
	case c.check != nil:
		return c, c.check(s, n)
	case isLowered:
		return c, device.Refuse("the %s kernel takes no epilogue or other layout", n.OpType)
	}
	return c, nil
}

func (s *session) Compile(n *graph.Node) (*device.Kernel, error) {
	c, err := s.compilerOf(n)
	if err != nil {
		return nil, err
	}
	return s.compileFlushing(c, n)
}

// kernel returns a kernel whose name also tells the level.
func (s *session) kernel(name string, bind func(*device.Args) (device.Launch, error), absorbed ...int) *device.Kernel {
	return &device.Kernel{Name: fmt.Sprintf("%s/%s", name, s.level), Bind: bind, Absorbed: absorbed}
}

// needFloat32 refuses values of another element type. Omitted ones pass.
func needFloat32(values ...*graph.Value) error {
	for _, v := range values {
		if v != nil && v.Type.DType != tensor.Float32 {
			return device.Refuse("the tuned kernel takes float32, not %s", v.Type.DType)
		}
	}
	return nil
}
