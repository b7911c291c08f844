package command

import (
	"os"
	"strings"
	"testing"

	"github.com/kiln/kiln/inspect"
	"github.com/kiln/kiln/ops"
)

func TestInspectForms(t *testing.T) {
	inScratchFolder(t)
	for flags, want := range map[string]string{
		"--dim batch=8":  "FLOPs 5.27 M 5.27 M",
		"--diff dropout": "-%d1",
		"--why norm1":    "fused into conv1",
		"--plan":         "FLOPs live result memory",
		"--dot":          "digraph",
	} {
		stdout, _ := invoke(t, exitDone, append([]string{"inspect", digitsModel}, strings.Fields(flags)...)...)
		wantWords(t, stdout, want)
	}
	for _, model := range []string{digitsModel, "odd.onnx"} {
		stdout, _ := invoke(t, exitDone, "inspect", model, "--html", "page.html")
		if page := string(ops.Must(os.ReadFile("page.html"))); stdout != "" || !strings.Contains(page, "<svg") {
			t.Errorf("%s: printed %q and wrote %q", model, stdout, page)
		}
	}
	r := invokeJSON[inspect.Report](t, "inspect", "div.onnx", "--profile", "--dim", "batch=3")
	if r.Dims["batch"] != 3 || r.Placement[0].Buffers[0].Bytes != 3*2*4 {
		t.Errorf("got %+v", r)
	}
}

func TestInspectRefuses(t *testing.T) {
	inScratchFolder(t)
	for line, want := range map[string]string{
		"div.onnx --why nonesuch":       `"nonesuch"`,
		"div.onnx --diff nonesuch":      "the passes are",
		"div.onnx --dim nonesuch=1":     `["batch"]`,
		"div.onnx --html nonesuch/page": "nonesuch",
		"odd.onnx --diff dropout":       "did not run",
	} {
		_, stderr := invoke(t, exitFailed, strings.Fields("inspect "+line)...)
		wantWords(t, stderr, want)
	}
	for _, flags := range []string{"--json --dot", "--why=", "-i [1]"} {
		invoke(t, exitUsage, strings.Fields("inspect div.onnx "+flags)...)
	}
}

func TestAnOperatorsNameCannotSteerTheTerminal(t *testing.T) {
	inScratchFolder(t)
	writeModel("loud.onnx", `nodes {op_type: "Red\033[31m\302\233" outputs: "y"} outputs {name: "y"}`)
	for line, status := range map[string]int{"inspect": exitDone, "inspect --json": exitDone, "run": exitFailed} {
		stdout, stderr := invoke(t, status, append(strings.Fields(line), "loud.onnx")...)
		if strings.ContainsAny(stdout+stderr, "\x1b\u009b") || !strings.Contains(stderr, `Red\x1b[31m\u009b`) {
			t.Errorf("%s: got %q and %q", line, stdout, stderr)
		}
	}
}
