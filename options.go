package kiln

import (
	"github.com/kiln/kiln/exec"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/internal/engine"
	"github.com/kiln/kiln/passes/rewrite"
)

// Option changes how a model is loaded.
type Option struct{ setting }

type setting = engine.Setting

func configure(options []Option) engine.Config { return engine.Configure(options) }

// Device is a processor other than the CPU. Package cuda opens one.
type Device interface {
	device.Holder
}

// WithDevice runs the model on a device. Nodes that it has no kernel for run on the CPU.
func WithDevice(d Device) Option {
	return Option{func(cfg *engine.Config) { cfg.Device = device.From(d) }}
}

// WithThreads limits the CPU threads that one run uses. The default, 0, follows GOMAXPROCS.
func WithThreads(n int) Option {
	return Option{func(cfg *engine.Config) { cfg.Options.Threads = n }}
}

// WithMemoryBudget limits the bytes that the model's weights, the working memory of all its runs
// and the buffers of its States take together. A run waits for room, in order of arrival, until its
// context ends. A load or a run that can never fit returns a [*BudgetError].
//
// A run may be started again to make room for an earlier one. That changes no result, but an
// [Operator] may then be called twice.
func WithMemoryBudget(bytes int) Option {
	return Option{func(cfg *engine.Config) { cfg.Budget = &bytes }}
}

// Precision is the least exact arithmetic that a device may use for a model's float32 values.
// Inputs and outputs keep their types, and a device without such arithmetic uses float32.
type Precision int

// The precisions.
const (
	FP32 = Precision(device.FP32) // float32 throughout; the default
	TF32 = Precision(device.TF32) // products about as exact as of operands with 10 bits of mantissa
	FP16 = Precision(device.FP16) // float16 or bfloat16 weights and activations, with sums in float32
)

// WithPrecision allows faster, less exact arithmetic.
func WithPrecision(p Precision) Option {
	return Option{func(cfg *engine.Config) { cfg.Options.Precision = device.Precision(p) }}
}

// WithSeed fixes the seed of the model's random operators. Without it, one is drawn at load.
func WithSeed(seed uint64) Option {
	return Option{func(cfg *engine.Config) { cfg.Seed = &seed }}
}

// WithoutOptimization runs the graph as the file has it, apart from what a device's kernels require.
func WithoutOptimization() Option {
	return Option{func(cfg *engine.Config) { cfg.NoOptimize = true }}
}

// WithoutPass leaves out one optimisation pass. `kiln inspect` lists their names.
func WithoutPass(name string) Option {
	return Option{func(cfg *engine.Config) { cfg.Skip = append(cfg.Skip, name) }}
}

// WithPass adds a pass. It runs on the simplified graph, before Kiln merges and fuses nodes, and
// after the passes of earlier options.
func WithPass(pass rewrite.Pass) Option {
	return Option{func(cfg *engine.Config) { cfg.Passes = append(cfg.Passes, pass) }}
}

// RunOption changes one run.
type RunOption struct {
	fixesNumber bool
	number      uint64
	observer    *exec.Observer // a pointer, so that options can be compared
	rebind      bool
	footprint   *int
}

// WithRunNumber makes a run draw the random numbers of the model's run with that number, counting
// from 0. The run itself is not counted.
func WithRunNumber(number uint64) RunOption { return RunOption{fixesNumber: true, number: number} }

func runOptions(options []RunOption) (opts engine.RunOptions) {
	for _, option := range options {
		if option.fixesNumber {
			opts.FixedNumber, opts.Number = true, option.number
		}
		if option.observer != nil {
			opts.Observer, opts.Rebind = *option.observer, option.rebind
		}
		if option.footprint != nil {
			opts.Footprint = option.footprint
		}
	}
	return opts
}
