package command

import (
	"io"
	"maps"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/exec"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/inspect"
	"github.com/kiln/kiln/internal/host/outfile"
	"github.com/kiln/kiln/internal/suite"
	"github.com/kiln/kiln/tensor"
)

type benchFlags struct {
	load    loadFlags
	inputs  inputFlags
	dims    map[string]int
	runs    int
	json    bool
	profile bool
	cycle   bool
	reuse   bool
	trace   string
	callers int
}

func benchCommand() *cobra.Command {
	f := benchFlags{dims: map[string]int{}, callers: 1}
	cmd := &cobra.Command{
		Use:   "bench MODEL|DIR",
		Short: "Time a model",
		Long: "Time warm runs from host inputs to host outputs. The inputs are those of -i, else the first data\n" +
			"set of a test folder, else random. With --dim they are random for a test folder too.",
		Example: "  kiln bench model.onnx --dim batch=8 --profile",
		Args:    f.inputs.takesModel("a model or a test folder"),
		RunE:    f.inputs.onModelOrCase(f.run),
	}
	f.load.register(cmd)
	f.inputs.register(cmd)
	flags := cmd.Flags()
	flags.Var(dimensions(f.dims), "dim", "the size of a dynamic dimension of random inputs (default 1)")
	flags.Var(atLeast(1, &f.runs), "runs", "runs to time (default: enough to fill a second, at least 10)")
	flags.BoolVar(&f.json, "json", false, "print JSON")
	flags.BoolVar(&f.profile, "profile", false, "also time each node, and show its kernel")
	flags.StringVar(&f.trace, "trace", "", "write a trace for Perfetto to `FILE`")
	flags.Var(atLeast(1, &f.callers), "concurrency", "goroutines that run the model side by side (default 1)")
	flags.BoolVar(&f.cycle, "cycle", false, "take all the data sets of a test folder in turn")
	flags.BoolVar(&f.reuse, "reuse-outputs", false, "write each run's outputs over the last one's, as RunInto can")
	cmd.MarkFlagsMutuallyExclusive("reuse-outputs", "cycle")
	cmd.MarkFlagsMutuallyExclusive("reuse-outputs", "concurrency")
	cmd.MarkFlagsMutuallyExclusive("cycle", "dim")
	cmd.MarkFlagsMutuallyExclusive("cycle", "input")
	return cmd
}

func (f *benchFlags) run(cmd *cobra.Command, path string) error {
	var folder suite.Case
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		folder = suite.Case(path)
		path = folder.Model()
	}
	start := time.Now()
	model, sources, err := f.load.open(path)
	if err != nil {
		return err
	}
	loadTime := time.Since(start)
	defer model.Close()
	sets, err := f.values(model.Graph(), folder)
	if err != nil {
		return err
	}
	var turns atomic.Uint64
	reused := kiln.Values{}
	run := func(options ...kiln.RunOption) error {
		in, out := sets[(turns.Add(1)-1)%uint64(len(sets))], reused
		if !f.reuse {
			out = kiln.Values{}
		}
		return model.RunInto(cmd.Context(), in, out, options...)
	}
	observed := func(observer exec.Observer, rebind bool) error { return run(kiln.WithObserver(observer, rebind)) }
	result, err := inspect.MeasureConcurrently(func() error { return run() }, f.runs, f.callers, loadTime)
	if err == nil && f.profile {
		err = result.AddProfile(model.Plan().Report().Nodes, observed)
	}
	if err == nil && f.trace != "" {
		sources = slices.Concat(f.inputs.sources(sources), folder.Files())
		err = outfile.Write(f.trace, sources, func(w io.Writer) error { return inspect.WriteTrace(w, observed) })
	}
	if err != nil {
		return err
	}
	in := sets[0]
	result.Inputs = []inspect.Port{}
	for _, name := range slices.Sorted(maps.Keys(in)) {
		result.Inputs = append(result.Inputs, inspect.Port{Name: name, Type: in[name].String()})
	}
	return printReport(cmd, result, f.json)
}

// values returns the sets of inputs that the runs take in turn.
func (f *benchFlags) values(g *graph.Graph, folder suite.Case) ([]map[string]tensor.Value, error) {
	if folder == "" || len(f.inputs.args)+len(f.dims) > 0 {
		reader := f.inputs.reader(g)
		in, err := reader.Read(f.inputs.args)
		if err != nil {
			return nil, err
		}
		return []map[string]tensor.Value{in}, reader.FillRandom(in, f.dims)
	}
	dataSets, err := folder.DataSets()
	if err != nil {
		return nil, err
	}
	if !f.cycle {
		dataSets = dataSets[:1]
	}
	sets := make([]map[string]tensor.Value, len(dataSets))
	for i := 0; i < len(sets) && err == nil; i++ {
		sets[i], err = suite.ReadInputs(dataSets[i], g.Inputs)
	}
	return sets, err
}
