package main

import (
	"cmp"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/kiln/kiln/internal/engine"
	"github.com/kiln/kiln/internal/graph"
	"github.com/kiln/kiln/internal/inspect"
)

func inspectCommand() *cobra.Command {
	var load loadFlags
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "inspect MODEL",
		Short: "Show a model's inputs, outputs and operators, and what each pass did",
		Args:  takes("a model", 1, 1),
		RunE: action(func(cmd *cobra.Command, args []string) error {
			file, err := engine.ReadFile(args[0], nil)
			if err != nil {
				return err
			}
			report, model, err := describe(file, &load)
			if err == nil {
				defer model.Close()
			} else if err = engine.InFile(args[0], err); len(report.Unsupported) > 0 {
				// Finding out what a model lacks is what was asked for.
				fmt.Fprintf(cmd.ErrOrStderr(), "kiln: no pass ran on %v\n", err)
				err = nil
			}
			return cmp.Or(printReport(cmd, report, asJSON), err)
		}),
	}
	load.register(cmd)
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON, with every rewrite and node")
	return cmd
}

// describe loads a model and reports on it. If loading fails, the report covers the file alone.
func describe(file *graph.Model, load *loadFlags) (*inspect.Report, *engine.Engine, error) {
	report := inspect.Describe(file)
	model, err := load.prepare(file)
	if err == nil {
		report.AddLoaded(model.Model.Graph, model.Record, model.Plan.Report())
	}
	return report, model, err
}
