package command

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/engine"
	"github.com/kiln/kiln/internal/host/limit"
)

// loadFlags are the flags of every command that loads a model.
type loadFlags struct {
	device deviceFlag
	config engine.Config
}

var precisions = map[string]device.Precision{"fp32": device.FP32, "tf32": device.TF32, "fp16": device.FP16}

func (f *loadFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.Var(&f.device, "device", "where to run")
	flags.Var(atLeast(0, &f.config.Options.Threads), "threads", "CPU threads (default: one for each core)")
	flags.Var(parsed{"N", f.setSeed}, "seed", "the seed of random operators (default: a new one)")
	flags.Var(parsed{"SIZE", f.setBudget}, "memory-budget", "the most memory for a model's weights and all its runs together; runs wait for room (default: none)")
	completeFlag(cmd, "device", words("cpu", "cuda"))
	f.registerPlanning(cmd)
}

// registerPlanning adds the flags that decide whether a model loads, and which kernels it gets.
func (f *loadFlags) registerPlanning(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.Var(parsed{"NAME", f.setPrecision}, "precision", "the least exact arithmetic allowed: fp32 (default), tf32 or fp16")
	flags.BoolVar(&f.config.NoOptimize, "no-optimize", false, "run the graph as the file has it")
	flags.StringSliceVar(&f.config.Skip, "skip-pass", nil, "leave out the pass of this `NAME`; may be repeated")
	registerLimits(cmd, &f.config.Limits)
	completeFlag(cmd, "precision", words(slices.Sorted(maps.Keys(precisions))...))
	completeFlag(cmd, "skip-pass", listOf(f.passNames))
}

func registerLimits(cmd *cobra.Command, limits *limit.Limits) {
	flags := cmd.Flags()
	flags.Var(byteSize(&limits.Memory), "max-memory", "the most memory for the weights, and for a run, such as 2GiB (default: the machine's)")
	flags.Var(atLeast(1, &limits.Rank), "max-rank", fmt.Sprintf("the most dimensions of a tensor (default %d)", limit.DefaultRank))
	flags.Var(atLeast(1, &limits.Nesting), "max-nesting", fmt.Sprintf("the most levels of subgraphs and functions (default %d)", limit.DefaultNesting))
	flags.Var(atLeast(1, &limits.Nodes), "max-nodes", fmt.Sprintf("the most nodes that functions expand to (default %d)", limit.DefaultNodes))
}

func (f *loadFlags) setPrecision(name string) error {
	var known bool
	if f.config.Options.Precision, known = precisions[name]; !known {
		return errors.New("want fp32, tf32 or fp16")
	}
	return nil
}

func (f *loadFlags) setSeed(text string) error {
	seed, err := strconv.ParseUint(text, 10, 64)
	if f.config.Seed = &seed; err != nil {
		return errors.New("want a whole number of at least 0")
	}
	return nil
}

func (f *loadFlags) setBudget(text string) error {
	var bytes int
	err := byteSize(&bytes).Set(text)
	f.config.Budget = &bytes
	return err
}

// open loads the model in a file.
func (f *loadFlags) open(path string) (*engine.Engine, error) {
	if err := f.openDevice(); err != nil {
		return nil, err
	}
	return engine.Load(path, f.config)
}

// prepare loads a model that has been read.
func (f *loadFlags) prepare(file *graph.Model) (*engine.Engine, error) {
	if err := f.openDevice(); err != nil {
		return nil, err
	}
	return engine.Prepare(file, f.config)
}

// openDevice opens the device once, for all the models of a command.
func (f *loadFlags) openDevice() (err error) {
	if f.config.Device == nil {
		f.config.Device, err = f.device.open()
	}
	return err
}

// passNames returns the passes of the chosen device and precision, or none if the device does not open.
func (f *loadFlags) passNames() []string {
	if f.openDevice() != nil {
		return nil
	}
	session, err := f.config.Device.Open(f.config.Options)
	if err != nil {
		return nil
	}
	defer session.Close()
	return engine.PassNames(engine.Pipeline(session))
}
