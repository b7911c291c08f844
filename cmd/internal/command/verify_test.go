package command

import (
	"path/filepath"
	"slices"
	"testing"

	"github.com/kiln/kiln/inspect"
)

func TestOptimizeThenVerify(t *testing.T) {
	small := filepath.Join(t.TempDir(), "small.onnx")
	result := invokeJSON[inspect.Optimized](t, "optimize", digitsModel, "-o", small, "--dim", "batch=2", "--external-data")
	if result.NodesAfter >= result.NodesBefore || !slices.Equal(result.Files, []string{small, small + ".data"}) {
		t.Errorf("got %+v", result)
	}
	if report := invokeJSON[inspect.Verdict](t, "verify", small); !report.Passed || len(report.Outputs) != 1 {
		t.Errorf("got %+v", report)
	}
	invoke(t, exitUsage, "optimize", digitsModel)
	invoke(t, exitUsage, "verify", digitsModel, "--rtol", "-1")
}

// With no tolerance, the rounding of folded batch norm counts as a fault.
func TestVerifySavesAFolderThatItCanCheck(t *testing.T) {
	folder := filepath.Join(t.TempDir(), "case")
	stdout, _ := invoke(t, exitFailed, "verify", digitsModel, "--dim", "batch=4", "--rtol", "0", "--atol", "0", "--save", folder)
	wantWords(t, stdout, "FAIL probabilities", "First wrong rewrite", "Saved")
	invoke(t, exitDone, "test", folder)
	stdout, _ = invoke(t, exitDone, "verify", folder)
	wantWords(t, stdout, "test_data_set_0: ok")
	_, stderr := invoke(t, exitFailed, "verify", digitsModel, "--save", folder)
	wantWords(t, stderr, "is not empty")
}

func TestRunGivesAnyValue(t *testing.T) {
	path := filepath.Join(t.TempDir(), "model.onnx")
	writeModel(path, `inputs {name: "x" type {tensor {data_type: 1 shape {dims {size: 2}}}}} outputs {name: "y"}
		nodes {name: "negate" op_type: "Neg" inputs: "x" outputs: "minus"}
		nodes {op_type: "Relu" inputs: "minus" outputs: "clipped"}
		nodes {op_type: "NoSuchOperator" inputs: "clipped" outputs: "y"}`)
	got := invokeJSON[map[string][]float64](t, "run", path, "-i", "[1,-2]", "--output", "clipped", "--output", "negate", "--output", "x")
	if len(got) != 3 || !slices.Equal(slices.Concat(got["x"], got["minus"], got["clipped"]), []float64{1, -2, -1, 2, 0, 2}) {
		t.Errorf("got %v", got)
	}
	_, stderr := invoke(t, exitFailed, "run", path, "-i", "[1,-2]", "--output", "z")
	wantWords(t, stderr, `no value or node named "z"`)
}
