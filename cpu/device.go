// Package cpu is the CPU device. Each kernel file registers the operators that it compiles; the
// arithmetic and the formats of weights are in cpu/internal.
// None of its names is promised.
package cpu

import (
	"fmt"

	"github.com/kiln/kiln/cpu/internal/gemm"
	"github.com/kiln/kiln/cpu/internal/weights"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/host/isa"
	"github.com/kiln/kiln/internal/host/pool"
	"github.com/kiln/kiln/ops/quant"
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
	return &session{level: p.level, threads: pool.Threads(options.Threads), precision: options.Precision}, nil
}

type session struct {
	level       isa.Level
	threads     int // at least 1; worker numbers are below it
	precision   device.Precision
	choice      gemm.Choice // of the weights of the node that is being compiled
	flushes     bool        // subnormal weights are packed as zeros
	flushesNode func() bool // and the node that is being compiled has some
	store       weights.Store
}

func (s *session) Passes() []rewrite.Pass {
	accept := registry.Accepts(s)
	return []rewrite.Pass{
		lower.BlockWeights, lower.Widen, lower.Rotations(accept),
		passes.QDQ(), lower.ChannelsLast(accept), lower.MergeProjections(accept), lower.CacheReads(accept), lower.ShareWeights(),
		lower.Epilogues(accept), s.chainPass(), s.winogradPass(), lower.LoneWindows(accept), s.flushPass(),
	}
}

func (s *session) NewStream() (device.Stream, error) { return stream{s}, nil }

// Close lets go of the packed weights, since a closed model may stay reachable.
func (s *session) Close() error {
	s.store.Forget()
	return nil
}

var registry = device.NewRegistry[*session](device.Kind{
	Name: "cpu", Noun: "tuned kernel", CheckEpilogue: checkProgram, Rewrites: quant.IsProduct,
})

func (s *session) Compile(n *graph.Node) (*device.Kernel, error) {
	s.choice = gemm.Choice{}
	return s.compileFlushing(n)
}

// kernel returns a kernel whose name also tells the level, and any form of its weights but float32.
func (s *session) kernel(name string, bind func(*device.Args) (device.Launch, error), absorbed ...int) *device.Kernel {
	k := &device.Kernel{Bind: bind, Absorbed: absorbed}
	if s.choice.Form != gemm.Floats {
		name += "-" + s.choice.Form.String()
	}
	if s.choice.Refusal != "" {
		k.Note = "stays in float32: " + s.choice.Refusal
	}
	k.Name = fmt.Sprintf("%s/%s", name, s.level)
	return k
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
