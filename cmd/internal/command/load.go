package command

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/import/onnx"
	"github.com/kiln/kiln/inspect"
	"github.com/kiln/kiln/internal/host/limit"
	"github.com/kiln/kiln/internal/host/pool"
)

// loadFlags are the flags of every command that loads a model.
type loadFlags struct {
	device     deviceFlag
	opened     device.Device // nil until openDevice
	threads    int
	seed       *uint64
	budget     *int
	precision  kiln.Precision
	noOptimize bool
	skip       []string
	limits     kiln.Limits
}

var precisions = map[string]kiln.Precision{"fp32": kiln.FP32, "tf32": kiln.TF32, "fp16": kiln.FP16}

func (f *loadFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.Var(&f.device, "device", "where to run")
	flags.Var(atLeast(0, &f.threads), "threads", "CPU threads (default: one for each core)")
	flags.Var(parsed{"N", f.setSeed}, "seed", "the seed of random operators (default: a new one)")
	flags.Var(parsed{"SIZE", f.setBudget}, "memory-budget", "the most memory for a model's weights and all its runs together; runs wait for room (default: none)")
	completeFlag(cmd, "device", words("cpu", "cuda"))
	f.registerPlanning(cmd)
}

// registerPlanning adds the flags that decide whether a model loads, and which kernels it gets.
func (f *loadFlags) registerPlanning(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.Var(parsed{"NAME", f.setPrecision}, "precision", "the least exact arithmetic allowed: fp32 (default), tf32 or fp16")
	flags.BoolVar(&f.noOptimize, "no-optimize", false, "run the graph as the file has it")
	flags.StringSliceVar(&f.skip, "skip-pass", nil, "leave out the pass of this `NAME`; may be repeated")
	registerLimits(cmd, &f.limits)
	completeFlag(cmd, "precision", words(slices.Sorted(maps.Keys(precisions))...))
	completeFlag(cmd, "skip-pass", listOf(f.passNames))
}

func registerLimits(cmd *cobra.Command, limits *kiln.Limits) {
	flags := cmd.Flags()
	flags.Var(byteSize(&limits.Memory), "max-memory", "the most memory for the weights, and for a run, such as 2GiB (default: the machine's)")
	flags.Var(atLeast(1, &limits.Rank), "max-rank", fmt.Sprintf("the most dimensions of a tensor (default %d)", limit.DefaultRank))
	flags.Var(atLeast(1, &limits.Nesting), "max-nesting", fmt.Sprintf("the most levels of subgraphs and functions (default %d)", limit.DefaultNesting))
	flags.Var(atLeast(1, &limits.Nodes), "max-nodes", fmt.Sprintf("the most nodes that functions expand to (default %d)", limit.DefaultNodes))
}

func (f *loadFlags) setPrecision(name string) error {
	var known bool
	if f.precision, known = precisions[name]; !known {
		return errors.New("want fp32, tf32 or fp16")
	}
	return nil
}

func (f *loadFlags) setSeed(text string) error {
	seed, err := strconv.ParseUint(text, 10, 64)
	if f.seed = &seed; err != nil {
		return errors.New("want a whole number of at least 0")
	}
	return nil
}

func (f *loadFlags) setBudget(text string) error {
	var bytes int
	err := byteSize(&bytes).Set(text)
	f.budget = &bytes
	return err
}

// options returns what the flags ask for, with the device if it has been opened.
func (f *loadFlags) options() []kiln.Option {
	options := []kiln.Option{kiln.WithThreads(f.threads), kiln.WithPrecision(f.precision), kiln.WithLimits(f.limits)}
	if f.opened != nil {
		options = append(options, kiln.WithDevice(device.NewHandle(f.opened)))
	}
	if f.seed != nil {
		options = append(options, kiln.WithSeed(*f.seed))
	}
	if f.budget != nil {
		options = append(options, kiln.WithMemoryBudget(*f.budget))
	}
	if f.noOptimize {
		options = append(options, kiln.WithoutOptimization())
	}
	for _, name := range f.skip {
		options = append(options, kiln.WithoutPass(name))
	}
	return options
}

// read reads the model in a file, within the limits.
func (f *loadFlags) read(path string) (*graph.Model, error) { return f.readFile(path, false) }

// readToRun is read for a model that is only compiled, whose weights can wait in the file until then.
func (f *loadFlags) readToRun(path string) (*graph.Model, error) {
	return f.readFile(path, !f.device.cuda)
}

func (f *loadFlags) readFile(path string, deferred bool) (*graph.Model, error) {
	limits := limit.Limits(f.limits)
	if err := limits.Validate(); err != nil {
		return nil, err
	}
	return onnx.ReadFile(path, onnx.Options{Threads: pool.Threads(f.threads), Limits: &limits, Defer: deferred})
}

// open loads the model in a file. It also returns the paths that the model was read from.
func (f *loadFlags) open(path string) (model *kiln.Model, sources []string, err error) {
	if err := f.openDevice(); err != nil {
		return nil, nil, err
	}
	file, err := f.readToRun(path)
	if err != nil {
		return nil, nil, err
	}
	sources = file.Sources
	model, err = f.compile(file)
	return model, sources, inFile(path, err)
}

// compile loads a model that has been read.
func (f *loadFlags) compile(file *graph.Model) (*kiln.Model, error) {
	if err := f.openDevice(); err != nil {
		return nil, err
	}
	return kiln.Compile(file, f.options()...)
}

// openDevice opens the device once, for all the models of a command.
func (f *loadFlags) openDevice() (err error) {
	if f.opened == nil {
		f.opened, err = f.device.open()
	}
	return err
}

// passNames returns the passes of the chosen device and precision, or none if the device does not open.
func (f *loadFlags) passNames() []string {
	if f.openDevice() != nil {
		return nil
	}
	names, _ := inspect.PassNames(f.options()...) // completion has nowhere to show an error
	return names
}

// inFile adds a file's name to an error, which may be nil.
func inFile(path string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", path, err)
}
