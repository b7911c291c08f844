package command

import (
	"github.com/spf13/cobra"

	"github.com/kiln/kiln/internal/engine"
	"github.com/kiln/kiln/internal/optimize"
	"github.com/kiln/kiln/passes"
)

func optimizeCommand() *cobra.Command {
	opts := optimize.Options{Dims: map[string]int{}}
	var target string
	var asJSON bool
	cmd := &cobra.Command{
		Use:     "optimize MODEL -o OUT.onnx",
		Short:   "Save a simpler model as standard ONNX",
		Example: "  kiln optimize model.onnx -o small.onnx --dim batch=1",
		Args:    takes("a model", 1, 1),
		RunE: action(func(cmd *cobra.Command, args []string) error {
			result, err := optimize.File(args[0], target, opts)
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
	completeFlag(cmd, "skip-pass", listOf(func() []string { return engine.PassNames(passes.Standard()) }))
	return cmd
}
