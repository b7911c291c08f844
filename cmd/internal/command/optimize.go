package command

import (
	"slices"

	"github.com/spf13/cobra"

	"github.com/kiln/kiln/inspect"
	"github.com/kiln/kiln/passes"
)

func optimizeCommand() *cobra.Command {
	opts := inspect.OptimizeOptions{Dims: map[string]int{}}
	var target string
	var asJSON bool
	cmd := &cobra.Command{
		Use:     "optimize MODEL -o OUT.onnx",
		Short:   "Save a simpler model as standard ONNX",
		Example: "  kiln optimize model.onnx -o small.onnx --dim batch=1",
		Args:    takes("a model", 1, 1),
		RunE: action(func(cmd *cobra.Command, args []string) error {
			folder, err := openFolder(cmd, args[0])
			if err != nil {
				return err
			}
			result, err := inspect.OptimizeWith(folder.Model, target, opts)
			if err != nil {
				return err
			}
			return printReport(cmd, result, asJSON)
		}),
	}
	flags := cmd.Flags()
	flags.StringVarP(&target, "out", "o", "", "the `FILE` to write")
	cobra.CheckErr(cmd.MarkFlagRequired("out"))
	flags.Var(dimensions(opts.Dims), "dim", "fix a dynamic dimension of the inputs")
	flags.BoolVar(&opts.ExternalData, "external-data", false, "put the weights in FILE.data (default: only above 2 GiB)")
	flags.StringSliceVar(&opts.Skip, "skip-pass", nil, "leave out the pass of this `NAME`; may be repeated")
	flags.BoolVar(&asJSON, "json", false, "print JSON")
	registerLimits(cmd, &opts.Limits)
	completeFlag(cmd, "skip-pass", listOf(standardPassNames))
	return cmd
}

func standardPassNames() (names []string) {
	for _, pass := range passes.Standard() {
		if !slices.Contains(names, pass.Name) {
			names = append(names, pass.Name)
		}
	}
	return names
}
