package command

import (
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
)

// complete returns what a shell is told when Tab is pressed at the end of a line.
func complete(t *testing.T, line string) (choices []string, directive string) {
	t.Helper()
	stdout, _ := invoke(t, exitDone, append([]string{cobra.ShellCompNoDescRequestCmd}, strings.Split(line, " ")...)...)
	choices = strings.Fields(stdout)
	return choices[:len(choices)-1], choices[len(choices)-1]
}

func TestCompletion(t *testing.T) {
	const (
		files     = cobra.ShellCompDirectiveDefault
		noFiles   = cobra.ShellCompDirectiveNoFileComp
		extension = cobra.ShellCompDirectiveFilterFileExt
		folders   = cobra.ShellCompDirectiveFilterDirs
	)
	for _, c := range []struct {
		line, choices string
		directive     cobra.ShellCompDirective
	}{
		{"ver", "verify version", noFiles},
		{"run ", "onnx", extension},
		{"bench --threads 2 ", "onnx", extension},
		{"inspect m.onnx ", "", noFiles},
		{"test a ", "", folders},
		{"devices ", "", noFiles},
		{"completion ", "bash zsh fish powershell", noFiles},
		{"run m.onnx --pre", "--precision", noFiles},
		{"run m.onnx --precision ", "fp16 fp32 tf32", noFiles},
		{"test --device=", "cpu cuda", noFiles},
		{"run m.onnx --layout ", "nchw nhwc nhw", noFiles},
		{"run m.onnx --threads ", "", noFiles},
		{"run m.onnx -i ", "", files},
		{"run m.onnx -i a.npy ", "", files},
		{"run m.onnx -o ", "", files},
		{"run m.onnx --labels ", "", files},
		{"verify m.onnx --save ", "", folders},
	} {
		choices, directive := complete(t, c.line)
		if got, want := strings.Join(choices, " ")+directive, fmt.Sprint(c.choices, ":", c.directive); got != want {
			t.Errorf("%q: got %q, want %q", c.line, got, want)
		}
	}
}

func TestCompletedPassesAreThoseThatCanBeSkipped(t *testing.T) {
	t.Chdir(t.TempDir())
	for _, command := range [][]string{{"inspect"}, {"optimize", "-o", "out.onnx"}} {
		names, _ := complete(t, command[0]+" --skip-pass ")
		_, stderr := invoke(t, exitFailed, append(command, digitsModel, "--skip-pass", "none")...)
		wantWords(t, stderr+"(end)", "the passes are "+strings.Join(names, ", ")+" (end)")
	}
	if names, _ := complete(t, "inspect --diff "); !slices.Contains(names, "epilogues") {
		t.Errorf("for --diff, got %q", names)
	}
	names, _ := complete(t, "run --skip-pass dropout,")
	if !slices.Contains(names, "dropout,batch-norm") || slices.Contains(names, "dropout,dropout") {
		t.Errorf("after a comma, got %q", names)
	}
}

func TestCompletionScripts(t *testing.T) {
	for _, shell := range []string{"bash", "zsh", "fish", "powershell"} {
		script, _ := invoke(t, exitDone, "completion", shell)
		wantWords(t, script, "# "+shell+" completion", cobra.ShellCompRequestCmd)
	}
	invoke(t, exitUsage, "completion")
	invoke(t, exitUsage, "completion", "csh")
}

func TestVersion(t *testing.T) {
	stdout, _ := invoke(t, exitDone, "version")
	wantWords(t, stdout, "kiln ", runtime.Version()+" "+runtime.GOOS+"/"+runtime.GOARCH)
	if byFlag, _ := invoke(t, exitDone, "--version"); byFlag != stdout {
		t.Errorf("--version prints %q, and version %q", byFlag, stdout)
	}
}
