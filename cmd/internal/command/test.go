package command

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strings"

	"github.com/spf13/cobra"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/compare"
	"github.com/kiln/kiln/internal/suite"
	"github.com/kiln/kiln/tensor"
)

func testCommand() *cobra.Command {
	var load loadFlags
	var tol compare.Tolerance
	cmd := &cobra.Command{
		Use:   "test DIR...",
		Short: "Check models against expected outputs",
		Long:  "Run the ONNX test folders (model.onnx beside test_data_set_*) found at any depth in each DIR.",
		Args:  takes("a folder", 1, math.MaxInt),
		PreRunE: func(*cobra.Command, []string) error {
			if !(tol.Relative >= 0 && tol.Absolute >= 0) {
				return errors.New("--rtol and --atol must be 0 or more")
			}
			return nil
		},
		RunE: action(func(cmd *cobra.Command, dirs []string) error { return runTests(cmd, dirs, &load, tol) }),
	}
	load.register(cmd)
	cmd.Flags().Float64Var(&tol.Relative, "rtol", 1e-3, "relative tolerance for floats")
	cmd.Flags().Float64Var(&tol.Absolute, "atol", 1e-5, "absolute tolerance for floats")
	return cmd
}

func runTests(cmd *cobra.Command, dirs []string, load *loadFlags, tol compare.Tolerance) error {
	if err := load.openDevice(); err != nil {
		return err
	}
	open := func(path string) (*kiln.Model, error) { return kiln.Load(path, load.options()...) }
	passed, failed := 0, 0
	count := func(c suite.Case, err error) {
		if err == nil {
			passed++
			return
		}
		failed++
		fmt.Fprintf(cmd.OutOrStdout(), "FAIL %s: %s\n", c.Name(), strings.ReplaceAll(err.Error(), "\n", "; "))
	}
	for _, dir := range dirs {
		cases, err := suite.Find(dir)
		if err != nil {
			count(suite.Case(dir), err)
		}
		for _, c := range cases {
			count(c, runCase(cmd.Context(), c, open, tol))
		}
	}
	fmt.Fprintf(cmd.OutOrStdout(), "%d passed, %d failed\n", passed, failed)
	if failed > 0 {
		return errReported
	}
	return nil
}

func runCase(ctx context.Context, c suite.Case, open func(path string) (*kiln.Model, error), tol compare.Tolerance) error {
	return c.Check(func(path string) (suite.Model, error) {
		model, err := open(path)
		if err != nil {
			return suite.Model{}, err
		}
		run := func(in, out map[string]tensor.Value) error { return model.RunInto(ctx, in, out) }
		return suite.Model{Graph: model.Graph(), Run: run, Close: model.Close}, nil
	}, tol)
}
