//go:build cudasim && !nocuda

package command

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/kiln/kiln/ops"
)

// NVRTC cannot be unloaded, so the deployed machine is another process.
func TestPrecompiledModelsRunWithoutNVRTC(t *testing.T) {
	runs := [][]string{{digitsModel, "-i", "[[[" + strings.Repeat("[0,1,2,3,4,5,6,7],", 7) + "[0,0,0,0,0,0,0,0]]]]"}, {"if.onnx", "-i", "[[-1,2]]"}}
	if os.Getenv("KILN_TEST_DEPLOYED") != "" {
		if _, err := openPrecompiler("t4"); err == nil {
			t.Skip("NVRTC cannot be hidden")
		}
		inScratchFolder(t)
		writeModel("if.onnx", branching)
		for _, args := range runs {
			invoke(t, exitDone, append([]string{"verify", "--device", "cuda"}, args...)...)
		}
		_, stderr := invoke(t, exitFailed, "run", "if.onnx", "--device", "cuda", "-i", "[[-1,-2]]")
		wantWords(t, stderr, "Neg", "the kernel elementwise-", "--card 9.0,132,227", "Or add NVRTC")
		return
	}
	inFolderWithCache(t)
	t.Setenv("KILN_CUDA_SIM", "sm_90")
	writeModel("if.onnx", branching)
	for _, args := range runs {
		invoke(t, exitDone, append([]string{"precompile"}, args...)...)
	}
	deployed := exec.CommandContext(t.Context(), testProgram, "-test.v", "-test.run=^"+t.Name()+"$")
	deployed.Dir = testFolder
	deployed.Env = []string{"KILN_TEST_DEPLOYED=1", "KILN_CUDA_SIM=sm_90", "KILN_CACHE=" + os.Getenv("KILN_CACHE")}
	out, err := deployed.CombinedOutput()
	if err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	if strings.Contains(string(out), "--- SKIP") {
		t.Skipf("%s", out)
	}
}

var testProgram, testFolder = ops.Must(os.Executable()), ops.Must(os.Getwd())
