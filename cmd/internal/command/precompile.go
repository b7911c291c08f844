package command

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/exec"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
)

// precompiler is the device of a cuda.Precompiler.
type precompiler interface {
	device.Device
	io.Closer
	// Blind returns a device that compiles the same kernels, and spares the time of computing.
	Blind() device.Device
	// Finish waits for the kernels, and describes them.
	Finish() (string, error)
}

type precompileFlags struct {
	load   loadFlags
	inputs inputFlags
	card   string
	sizes  dimensionSizes
}

func precompileCommand() *cobra.Command {
	f := precompileFlags{sizes: dimensionSizes{}}
	cmd := &cobra.Command{
		Use:   "precompile MODEL",
		Short: "Compile a model's CUDA kernels ahead, for a machine that has only the driver",
		Long: "Fill the kernel cache, KILN_CACHE, with what a card needs to run a model on the given shapes.\n" +
			"This needs NVRTC, and no GPU. Inputs that -i does not give are random.",
		Example: "  kiln precompile model.onnx --card h100 --precision fp16 --dim batch=1,batch=8 --dim length=1..512",
		Args:    f.inputs.takesModel("a model"),
		RunE:    f.inputs.onModel(f.run),
	}
	f.load.registerPlanning(cmd)
	f.inputs.register(cmd)
	cmd.Flags().StringVar(&f.card, "card", "",
		"the `CARD`: a name such as t4, l4, a10, a100 or h100, or numbers from kiln devices such as 9.0,132,227 (default: this machine's)")
	cmd.Flags().Var(parsed{"NAME=N[..M]", f.sizes.add}, "dim", "sizes of a dynamic dimension (default 1); repeat it for more, and every combination is compiled")
	return cmd
}

func (f *precompileFlags) run(cmd *cobra.Command, path string) error {
	target, err := openPrecompiler(f.card)
	if err != nil {
		return err
	}
	defer target.Close() // Finish reports the same errors
	f.load.opened = target.Blind()
	model, err := kiln.Load(path, f.load.options()...)
	steered := err == nil && hostReadsResults(model)
	if steered {
		f.load.opened = target
		if err = model.Close(); err == nil {
			model, err = kiln.Load(path, f.load.options()...)
		}
	}
	if err != nil {
		return err
	}
	if err := errors.Join(f.runShapes(cmd.Context(), model), model.Close()); err != nil {
		return err
	}
	summary, err := target.Finish()
	if err != nil {
		return err
	}
	if steered {
		summary += "This model's branches or shapes may depend on its data: only those that these inputs led to are covered\n"
	}
	_, err = io.WriteString(cmd.OutOrStdout(), summary)
	return err
}

func (f *precompileFlags) runShapes(ctx context.Context, model *kiln.Model) error {
	reader := f.inputs.reader(model.Graph())
	given, err := reader.Read(f.inputs.args)
	if err != nil {
		return err
	}
	for _, dims := range f.sizes.combinations() {
		in := maps.Clone(given)
		if err := reader.FillRandom(in, dims); err != nil {
			return err
		}
		if _, err := model.Run(ctx, in); err != nil {
			return err
		}
	}
	return nil
}

// hostReadsResults reports whether the host may do more with a value from the GPU than return it.
func hostReadsResults(model *kiln.Model) bool {
	report := model.Plan().Report()
	steers := func(v *graph.Value) func(graph.Use) bool {
		return func(use graph.Use) bool {
			return !v.Type.DType.IsFloat() || slices.ContainsFunc(report.Nodes, func(p *exec.Placement) bool {
				return p.Node == use.Node.Name && p.Device == "cpu" && p.Kernel != exec.ShapeKernel
			})
		}
	}
	returned := map[string]bool{}
	for _, out := range model.Graph().Outputs {
		returned[out.Value.Name] = !slices.ContainsFunc(out.Value.Uses(), steers(out.Value))
	}
	for _, c := range report.Copies {
		if c.To == "cpu" {
			if !returned[c.Value] {
				return true
			}
			delete(returned, c.Value) // a subgraph may have a value of the same name
		}
	}
	return false
}

// dimensionSizes lists the sizes that each dynamic dimension takes.
type dimensionSizes map[string][]int

const maxShapes = 1 << 16

func (s dimensionSizes) add(list string) error {
	for pair := range strings.SplitSeq(list, ",") {
		name, span, _ := strings.Cut(pair, "=")
		from, to, isRange := strings.Cut(span, "..")
		if !isRange {
			to = from
		}
		var first, last int
		if atLeast(0, &first).Set(from) != nil || atLeast(first, &last).Set(to) != nil {
			return errors.New("want a name and a size or a range, such as batch=8 or length=1..512")
		}
		for i := range min(last-first, maxShapes) + 1 {
			s[name] = append(s[name], first+i)
		}
		shapes := 1
		for _, sizes := range s {
			if shapes *= len(sizes); shapes > maxShapes {
				return fmt.Errorf("that makes more than %d shapes", maxShapes)
			}
		}
	}
	return nil
}

func (s dimensionSizes) combinations() []map[string]int {
	all := []map[string]int{{}}
	for _, name := range slices.Sorted(maps.Keys(s)) {
		var longer []map[string]int
		for _, dims := range all {
			for _, size := range s[name] {
				dims[name] = size
				longer = append(longer, maps.Clone(dims))
			}
		}
		all = longer
	}
	return all
}
