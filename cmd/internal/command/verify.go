package command

import (
	"errors"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/inspect"
	"github.com/kiln/kiln/internal/compare"
	"github.com/kiln/kiln/internal/suite"
	"github.com/kiln/kiln/tensor"
)

type verifyFlags struct {
	load   loadFlags
	inputs inputFlags
	dims   map[string]int
	tol    compare.Tolerance
	save   string
	json   bool
}

func verifyCommand() *cobra.Command {
	f := verifyFlags{dims: map[string]int{}}
	cmd := &cobra.Command{
		Use:   "verify MODEL|DIR",
		Short: "Compare the optimised run with the reference kernels, and find what differs",
		Long: "Compare the optimised run on a device with the file's graph on the reference kernels, and name the\n" +
			"first rewrite or kernel that differs. The inputs are those of -i, else each data set of a test\n" +
			"folder, else random. With --dim they are random for a test folder too.",
		Example: "  kiln verify model.onnx --device cuda --dim sequence=16 --save case",
		Args:    f.inputs.takesModel("a model or a test folder"),
		PreRunE: func(cmd *cobra.Command, _ []string) error { return f.settleTolerance(cmd) },
		RunE:    f.inputs.onModelOrCase(f.run),
	}
	f.load.register(cmd)
	f.inputs.register(cmd)
	flags := cmd.Flags()
	flags.Lookup("seed").Usage = "the seed of random operators (default 0)"
	flags.Var(dimensions(f.dims), "dim", "the size of a dynamic dimension of random inputs (default 1)")
	flags.Float64Var(&f.tol.Relative, "rtol", 0, "relative tolerance for floats (default 1e-3; 2e-2 below fp32; 0.16 in bfloat16)")
	flags.Float64Var(&f.tol.Absolute, "atol", 0, "absolute tolerance for floats (default 1e-4; 2e-2 below fp32; 0.16 in bfloat16)")
	flags.StringVar(&f.save, "save", "", "save the nodes at fault as a test folder, in this new or empty `DIR`")
	flags.BoolVar(&f.json, "json", false, "print JSON")
	return cmd
}

func (f *verifyFlags) settleTolerance(cmd *cobra.Command) error {
	usual := inspect.DefaultTolerance(f.load.precision)
	if !cmd.Flags().Changed("rtol") {
		f.tol.Relative = usual.Relative
	}
	if !cmd.Flags().Changed("atol") {
		f.tol.Absolute = usual.Absolute
	}
	if !(f.tol.Relative >= 0 && f.tol.Absolute >= 0) {
		return errors.New("--rtol and --atol must be 0 or more")
	}
	return nil
}

func (f *verifyFlags) run(cmd *cobra.Command, path string) (err error) {
	if f.save != "" {
		if err := inspect.CheckFolder(f.save); err != nil {
			return err
		}
	}
	dataSets := []string{""} // for the inputs of the flags
	if info, statErr := os.Stat(path); statErr == nil && info.IsDir() {
		folder := suite.Case(path)
		if path = folder.Model(); len(f.inputs.args)+len(f.dims) == 0 {
			dataSets, err = folder.DataSets()
		}
	}
	if err = errors.Join(err, f.load.openDevice()); err != nil {
		return err
	}
	file, err := f.load.read(path)
	if err != nil {
		return err
	}
	ports := &graph.Graph{Inputs: file.Graph.Inputs}
	var report *inspect.Verdict
	for i, dataSet := range dataSets {
		if report, err = f.check(cmd, path, ports, dataSet); report == nil {
			return err
		}
		if last := i == len(dataSets)-1 || !report.Passed; last || !f.json {
			err = errors.Join(err, printReport(cmd, report, f.json))
		}
		if err != nil {
			return err
		}
		if !report.Passed {
			return errReported
		}
	}
	return nil
}

// check returns a report even if saving its fault fails.
func (f *verifyFlags) check(cmd *cobra.Command, path string, ports *graph.Graph, dataSet string) (*inspect.Verdict, error) {
	in, err := f.values(ports, dataSet)
	if err != nil {
		return nil, err
	}
	check := inspect.Check{Path: path, Options: f.load.options(), Inputs: in, Tolerance: f.tol}
	check.Strict = cmd.Flags().Changed("rtol") || cmd.Flags().Changed("atol")
	report, err := check.Run(cmd.Context())
	if err != nil {
		return nil, err
	}
	if dataSet != "" {
		report.DataSet = filepath.Base(dataSet)
	}
	if f.save != "" && !report.Passed {
		report.Saved, err = check.Save(cmd.Context(), report.Fault, f.save)
	}
	return report, err
}

func (f *verifyFlags) values(ports *graph.Graph, dataSet string) (map[string]tensor.Value, error) {
	if dataSet != "" {
		return suite.ReadInputs(dataSet, ports.Inputs)
	}
	reader := f.inputs.reader(ports)
	in, err := reader.Read(f.inputs.args)
	if err != nil {
		return nil, err
	}
	return in, reader.FillRandom(in, f.dims)
}
