//go:build !nocuda

package command

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kiln/kiln/ops"
)

// inFolderWithCache moves to a new folder with an empty kernel cache, or skips a test without NVRTC.
func inFolderWithCache(t *testing.T) {
	t.Helper()
	t.Setenv("KILN_CACHE", t.TempDir())
	p, err := openPrecompiler("t4")
	if err != nil && os.Getenv("KILN_REQUIRE") == "" {
		t.Skipf("skipped, needs nvrtc: %v", err)
	}
	ops.Must0(err)
	ops.Must0(p.Close())
	inScratchFolder(t)
}

func cachedKernels(name string) int {
	return len(ops.Must(filepath.Glob(filepath.Join(os.Getenv("KILN_CACHE"), "cuda", "*", name+"-*"))))
}

func TestPrecompileCoversEachShape(t *testing.T) {
	inFolderWithCache(t)
	stdout, _ := invoke(t, exitDone, "precompile", "div.onnx", "--card", "t4")
	wantWords(t, stdout, "Kernels for t4 (7.5,40,64): 1, in "+os.Getenv("KILN_CACHE"), "driver for CUDA 1")
	// An even batch fills wider vectors.
	stdout, _ = invoke(t, exitDone, "precompile", "div.onnx", "--card", "7.5,40,64", "--dim", "batch=1..3")
	if n := cachedKernels("elementwise"); n != 2 || strings.Contains(stdout, "depend on its data") {
		t.Errorf("got %d kernels and %q, want 2 and no warning", n, stdout)
	}

	_, stderr := invoke(t, exitFailed, "precompile", "div.onnx", "--card", "h101")
	wantWords(t, stderr, `no card "h101"`, "h100-pcie")
	_, stderr = invoke(t, exitFailed, "precompile", "div.onnx", "--card", "7.0,80,96")
	wantWords(t, stderr, "Kiln needs 7.5")
	_, stderr = invoke(t, exitFailed, "precompile", "div.onnx", "--card", "t4", "--dim", "length=2")
	wantWords(t, stderr, `no input has a dimension "length"`)
}

// branching takes the softmax of a only if the greatest of it, which the GPU finds, is positive.
const branching = `inputs {name: "a" ` + pairs + `} outputs {name: "y"}
	initializers {name: "zero" data_type: 1 floats: 0}
	nodes {op_type: "ReduceMax" inputs: "a" outputs: "most"}
	nodes {op_type: "Greater" inputs: ["most", "zero"] outputs: "positive"}
	nodes {op_type: "If" inputs: "positive" outputs: "y"
		attributes {name: "then_branch" kind: GRAPH graph {outputs {name: "t"} nodes {op_type: "Softmax" inputs: "a" outputs: "t"}}}
		attributes {name: "else_branch" kind: GRAPH graph {outputs {name: "e"} nodes {op_type: "Neg" inputs: "a" outputs: "e"}}}}`

func TestPrecompileFollowsTheData(t *testing.T) {
	inFolderWithCache(t)
	writeModel("if.onnx", branching)
	for want, input := range []string{"[[-1,-2]]", "[[-1,2]]"} {
		stdout, _ := invoke(t, exitDone, "precompile", "if.onnx", "--card", "t4", "-i", input)
		wantWords(t, stdout, "depend on its data")
		if got := cachedKernels("softmax"); got != want {
			t.Errorf("after %s: got %d softmax kernels, want %d", input, got, want)
		}
	}
}

func TestDimensionsCombine(t *testing.T) {
	sizes := dimensionSizes{}
	ops.Must0(sizes.add("b=8,n=2..3"))
	ops.Must0(sizes.add("b=0"))
	if got, want := fmt.Sprint(sizes.combinations()), "[map[b:8 n:2] map[b:8 n:3] map[b:0 n:2] map[b:0 n:3]]"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	for _, bad := range []string{"n", "n=3..2", "n=-1", "n=1..", "n=0..2000000000", "n=1..300,b=1..300"} {
		invoke(t, exitUsage, "precompile", "div.onnx", "--dim", bad)
	}
}
