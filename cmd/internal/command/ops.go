package command

import (
	"github.com/spf13/cobra"

	"github.com/kiln/kiln/inspect"
	"github.com/kiln/kiln/ops"
)

//go:generate go test -run OperatorsPage -update-operators

func opsCommand() *cobra.Command {
	var asJSON, asMarkdown bool
	cmd := &cobra.Command{
		Use:   "ops",
		Short: "List the operators that Kiln runs",
		Args:  takes("", 0, 0),
		RunE: action(func(cmd *cobra.Command, _ []string) error {
			coverage := inspect.CoverageOf(ops.All())
			if asMarkdown {
				return coverage.WriteMarkdown(cmd.OutOrStdout())
			}
			return printReport(cmd, coverage, asJSON)
		}),
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	cmd.Flags().BoolVar(&asMarkdown, "markdown", false, "print Markdown")
	cmd.MarkFlagsMutuallyExclusive("json", "markdown")
	return cmd
}
