package command

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"mvdan.cc/sh/v3/expand"
	"mvdan.cc/sh/v3/syntax"

	"github.com/kiln/kiln/internal/testkit/manual"
	"github.com/kiln/kiln/ops"
)

var checkout = os.DirFS(ops.Must(filepath.Abs("../../..")))

// inCopyOfCheckout moves to a new folder with the repository's models, where commands may write.
func inCopyOfCheckout(t *testing.T) {
	folder := t.TempDir()
	for _, name := range []string{"models", "testdata"} {
		ops.Must0(os.CopyFS(filepath.Join(folder, name), ops.Must(fs.Sub(checkout, name))))
	}
	t.Chdir(folder)
}

// calls returns the arguments of each kiln command in a shell script. It runs nothing.
func calls(script string) (all [][]string, err error) {
	file, err := syntax.NewParser().Parse(strings.NewReader(script), "")
	if err != nil {
		return nil, err
	}
	config := &expand.Config{
		Env:       expand.FuncEnviron(func(name string) string { return "$" + name }),
		CmdSubst:  func(w io.Writer, _ *syntax.CmdSubst) error { _, err := io.WriteString(w, "$(...)"); return err },
		ProcSubst: func(*syntax.ProcSubst) (string, error) { return "<(...)", nil },
	}
	for node := range syntax.Preorder(file) {
		if call, ok := node.(*syntax.CallExpr); ok {
			words, err := expand.Fields(config, call.Args...)
			if err != nil {
				return nil, err
			}
			if args, ok := kilnArguments(words); ok {
				all = append(all, args)
			}
		}
	}
	return all, nil
}

// kilnArguments accepts kiln, go run ./cmd/run, and a program in bin/ even behind another, such as an emulator.
func kilnArguments(words []string) (args []string, ok bool) {
	for i, word := range words {
		previous := words[max(i-1, 0)]
		if i == 0 && path.Base(word) == "kiln" || strings.HasPrefix(word, "bin/kiln") && previous != "-o" || word == "./cmd/run" && previous == "run" {
			return words[i+1:], true
		}
	}
	return nil, false
}

// parseOnly takes a command line through all of its checks of usage, and leaves out its work.
func parseOnly(args []string) (*cobra.Command, error) {
	root := rootCommand()
	for _, cmd := range append(root.Commands(), root) {
		cmd.RunE = func(*cobra.Command, []string) error { return nil }
	}
	root.SetArgs(append([]string{}, args...))
	root.SetOut(io.Discard)
	return root.ExecuteC()
}

// runnable is false for a command that serves, needs a GPU, or has a model from outside the repository.
// It looks only at the model's top folder, so that a misspelt or moved file fails.
func runnable(cmd *cobra.Command) bool {
	if device := cmd.Flags().Lookup("device"); cmd.Name() == "serve" || device != nil && device.Value.String() != "cpu" {
		return false
	}
	if cmd.ValidArgs != nil || cmd.Flags().NArg() == 0 {
		return true
	}
	top, _, _ := strings.Cut(path.Clean(cmd.Flags().Arg(0)), "/")
	return top == "models" || top == "testdata"
}

var number = regexp.MustCompile(`\d+(\\\.\d+)?(e(-|\\\+)\d+)?`) // after regexp.QuoteMeta

// outputPattern matches what a page shows, whatever the width of its columns. A line "..." is any lines.
func outputPattern(shown string, anyNumbers bool) *regexp.Regexp {
	pattern := ""
	for line := range strings.Lines(tidy(shown)) {
		if line == "...\n" {
			pattern += `(.*\n)*`
		} else if quoted := regexp.QuoteMeta(line); anyNumbers {
			pattern += number.ReplaceAllLiteralString(quoted, `\d[-+.e\d]*`)
		} else {
			pattern += quoted
		}
	}
	return regexp.MustCompile(`^` + pattern + `$`)
}

func tidy(text string) (tidied string) {
	for line := range strings.Lines(strings.TrimSpace(text)) {
		tidied += strings.Join(strings.Fields(line), " ") + "\n"
	}
	return tidied
}

// checkScript parses each kiln command of a script, runs it if it can, and compares any output that is shown.
func checkScript(ctx context.Context, script, shown string) (ran int, err error) {
	all, err := calls(script)
	if err != nil {
		return 0, err
	}
	for _, args := range all {
		cmd, err := parseOnly(args)
		if err != nil {
			return ran, fmt.Errorf("kiln %q: %w", args, err)
		}
		if !runnable(cmd) {
			continue
		}
		ran++
		var out strings.Builder
		want := exitDone
		if regexp.MustCompile(`(?m)^FAIL `).MatchString(shown) {
			want = exitFailed
		}
		if status := execute(ctx, args, &out, &out); status != want {
			return ran, fmt.Errorf("kiln %q: got status %d, want %d\n%s", args, status, want, &out)
		}
		measures := cmd.Name() == "bench" || cmd.Name() == "verify" || cmd.Flags().Changed("profile")
		if strings.TrimSpace(shown) != "" && !outputPattern(shown, measures).MatchString(tidy(out.String())) {
			return ran, fmt.Errorf("kiln %q: the page shows\n%sbut it prints\n%s", args, shown, &out)
		}
	}
	return ran, nil
}

// prompted matches a command of a console block, with the lines that continue it.
var prompted = regexp.MustCompile(`(?m)^\$ ((?:.*\\\n)*.*)\n`)

func checkBlock(ctx context.Context, block manual.Block) (ran int, err error) {
	switch block.Language {
	case "sh":
		return checkScript(ctx, block.Text, "")
	case "console":
		outputs := prompted.Split(block.Text, -1)
		if outputs[0] != "" {
			return 0, errors.New("a console block begins with $ and a command")
		}
		for i, command := range prompted.FindAllStringSubmatch(block.Text, -1) {
			n, scriptErr := checkScript(ctx, command[1], outputs[i+1])
			ran, err = ran+n, cmp.Or(err, scriptErr)
		}
	}
	return ran, err
}

var (
	mention  = regexp.MustCompile(`(?:^|[( ]|bin/)kiln ([a-z]+)([^)]*)`)
	flagName = regexp.MustCompile(`(?:^|[ \[|])(--?[a-z][-a-z]*)(?:[ =]([a-z0-9][^ |\]]*))?`)
)

// checkMention checks the command and flags of a phrase such as "kiln ops [--json|--markdown]", which need
// not be a whole command line. Values in capitals are placeholders.
func checkMention(text string) error {
	match := mention.FindStringSubmatch(text)
	if match == nil {
		return nil
	}
	cmd, _, err := rootCommand().Find([]string{match[1]})
	if err != nil {
		return err
	}
	cmd.InitDefaultHelpFlag()
	arguments, _, _ := strings.Cut(match[2], " | ")
	for _, used := range flagName.FindAllStringSubmatch(arguments, -1) {
		flag := cmd.Flags().Lookup(strings.TrimPrefix(used[1], "--"))
		if len(used[1]) == len("-i") {
			flag = cmd.Flags().ShorthandLookup(used[1][1:])
		}
		if flag == nil {
			return fmt.Errorf("%s has no flag %s", cmd.CommandPath(), used[1])
		}
		if used[2] != "" && flag.NoOptDefVal == "" {
			if err := flag.Value.Set(used[2]); err != nil {
				return fmt.Errorf("%s: %w", used[0], err)
			}
		}
	}
	return nil
}

func TestCommandsInTheDocs(t *testing.T) {
	total := 0
	for _, page := range ops.Must(manual.Read(checkout)) {
		t.Run(page.Path, func(t *testing.T) {
			if len(page.Blocks) > 0 {
				inCopyOfCheckout(t)
			}
			for _, block := range page.Blocks {
				ran, err := checkBlock(t.Context(), block)
				if total += ran; err != nil {
					t.Errorf("%s: %v", block.Place(), err)
				}
			}
			for _, span := range page.Spans {
				if err := checkMention(span.Text); err != nil {
					t.Errorf("%s: %v", span.Place(), err)
				}
			}
		})
	}
	if t.Logf("ran %d commands", total); total == 0 {
		t.Fail()
	}
}

func TestCommandsInTheHelp(t *testing.T) {
	for _, cmd := range rootCommand().Commands() {
		if _, err := checkScript(t.Context(), cmd.Example, ""); err != nil {
			t.Errorf("%s: %v", cmd.CommandPath(), err)
		}
	}
}

func TestRottenCommandsAreFound(t *testing.T) {
	inCopyOfCheckout(t)
	for text, want := range map[string]string{
		"$ kiln launch m.onnx\n":                                            "unknown command",
		"$ kiln serve m.onnx \\\n  --port 80\n":                             "unknown flag",
		"$ A=1 bin/kiln run m.onnx --device gpu | head\n":                   "want cpu",
		"$ go run ./cmd/run optimize m.onnx\n":                              "required flag",
		"$ source <(kiln completion csh)\n":                                 "invalid argument",
		"$ kiln inspect models/gone.onnx\n":                                 "status 1",
		"$ kiln optimize models/digits.onnx -o a\n23 nodes -> 1, in a\n":    "the page shows",
		"$ kiln verify models/digits.onnx\nok logits: largest error 1e-7\n": "the page shows",
		"$ kiln inspect models/digits.onnx\n...\nPasses\n":                  "the page shows",
		"kiln ops\n": "begins with $",
	} {
		_, err := checkBlock(t.Context(), manual.Block{Excerpt: manual.Excerpt{Text: text}, Language: "console"})
		wantWords(t, fmt.Sprint(err), want)
	}
	for text, want := range map[string]string{
		"kiln launch MODEL":              "unknown command",
		"kiln ops [--json|--yaml]":       "no flag --yaml",
		"kiln run MODEL -x":              "no flag -x",
		"kiln verify MODEL --device gpu": "want cpu",
	} {
		wantWords(t, fmt.Sprint(checkMention(text)), want)
	}
}
