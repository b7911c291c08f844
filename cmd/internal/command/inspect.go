package command

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/inspect"
	"github.com/kiln/kiln/internal/host/outfile"
)

type inspectFlags struct {
	load                     loadFlags
	inputs                   inputFlags
	dims                     map[string]int
	diff, why, html          string
	json, plan, dot, profile bool
}

func inspectCommand() *cobra.Command {
	f := inspectFlags{dims: map[string]int{}}
	cmd := &cobra.Command{
		Use:   "inspect MODEL",
		Short: "Show a model's inputs, outputs and operators, and what each pass did",
		Example: "  kiln inspect model.onnx --dim batch=8\n" +
			"  kiln inspect model.onnx --why /layer1/Relu\n" +
			"  kiln inspect model.onnx --html model.html --profile",
		Args: cobra.MatchAll(f.inputs.takesModel("a model"), f.checkUsage),
		RunE: f.inputs.onModel(f.run),
	}
	f.load.register(cmd)
	f.inputs.register(cmd)
	flags := cmd.Flags()
	flags.Var(dimensions(f.dims), "dim", "the size of a dynamic dimension, for FLOPs and memory (default 1)")
	flags.BoolVar(&f.json, "json", false, "print JSON, with every rewrite and node")
	flags.Var(named("PASS", &f.diff), "diff", "print what a pass changed in the graph's text")
	flags.Var(named("NODE", &f.why), "why", "follow a node, or the one that makes a value, through the passes")
	flags.BoolVar(&f.plan, "plan", false, "print the schedule, with kernels, layouts and buffers")
	flags.BoolVar(&f.dot, "dot", false, "print the graph as it runs, for Graphviz")
	flags.Var(named("FILE", &f.html), "html", "write a page that draws the graph at every pass")
	flags.BoolVar(&f.profile, "profile", false, "run the model, on -i or random inputs, and time each node")
	completeFlag(cmd, "diff", listOf(f.load.passNames))
	cmd.MarkFlagsMutuallyExclusive("json", "diff", "why", "plan", "dot")
	return cmd
}

// named is a flag whose value cannot be empty.
func named(placeholder string, name *string) parsed {
	return parsed{placeholder, func(text string) error {
		if *name = text; text == "" {
			return errors.New("want a name")
		}
		return nil
	}}
}

func (f *inspectFlags) checkUsage(*cobra.Command, []string) error {
	if len(f.inputs.args) > 0 && !f.profile {
		return errors.New("inputs are for --profile: without it, give sizes with --dim")
	}
	return nil
}

func (f *inspectFlags) run(cmd *cobra.Command, path string) error {
	file, err := f.load.read(path)
	if err != nil {
		return err
	}
	sizing, err := f.sizing(file.Graph)
	if err == nil {
		err = f.load.openDevice()
	}
	if err != nil {
		return err
	}
	report, model, err := inspect.Compile(file, sizing, f.load.options()...)
	switch err = inFile(path, err); {
	case report == nil:
		return err
	case err == nil:
		defer model.Close()
		if f.profile {
			if err := report.Profile(cmd.Context(), model, sizing.Values); err != nil {
				return inFile(path, err)
			}
		}
	case len(report.Unsupported) > 0 && !f.profile:
		// Finding out what a model lacks is what was asked for.
		fmt.Fprintf(cmd.ErrOrStderr(), "kiln: no pass ran on %s\n", printableLines(err))
		err = nil
	}
	report.Title = path
	return cmp.Or(err, f.write(cmd, report, f.inputs.sources(file.Sources)))
}

func (f *inspectFlags) sizing(g *graph.Graph) (sizing inspect.Sizing, err error) {
	if sizing.Dims = f.dims; !f.profile {
		return sizing, nil
	}
	reader := f.inputs.reader(g)
	if sizing.Values, err = reader.Read(f.inputs.args); err != nil {
		return sizing, err
	}
	for _, in := range g.Inputs {
		if sizing.Values[in.Value.Name] == nil {
			sizing.Random = append(sizing.Random, in.Value.Name)
		}
	}
	return sizing, reader.FillRandom(sizing.Values, f.dims)
}

func (f *inspectFlags) write(cmd *cobra.Command, report *inspect.Report, sources []string) error {
	if f.html != "" {
		if err := outfile.Write(f.html, sources, report.WriteHTML); err != nil {
			return err
		}
		fmt.Fprintf(cmd.ErrOrStderr(), "kiln: wrote %s\n", f.html)
	}
	switch w := cmd.OutOrStdout(); {
	case f.diff != "":
		return report.WriteDiff(w, f.diff)
	case f.why != "":
		return report.WriteWhy(w, f.why)
	case f.dot:
		return report.WriteDOT(w)
	case f.plan, f.profile && !f.json && f.html == "": // the summary has no place for times
		return report.WritePlan(w)
	case f.json || f.html == "":
		return printReport(cmd, report, f.json)
	default:
		return nil
	}
}
