// Package command is the kiln command: its flags and its printing. docs/command.md is its manual.
package command

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/kiln/kiln/inspect"
)

// The exit statuses.
const (
	exitDone = iota
	exitFailed
	exitUsage
)

// Main runs the command line, and ends the process.
func Main() { os.Exit(execute(context.Background(), os.Args[1:], os.Stdout, os.Stderr)) }

// execute runs the command line and returns its exit status.
func execute(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	root := rootCommand()
	root.SetArgs(append([]string{}, args...)) // cobra takes nil to mean os.Args
	root.SetOut(stdout)
	root.SetErr(stderr)
	cmd, err := root.ExecuteContextC(ctx)
	switch {
	case err == nil:
		return exitDone
	case errors.Is(err, errReported):
		return exitFailed
	case errors.As(err, &failure{}):
		fmt.Fprintf(stderr, "kiln: %s\n", printableLines(err))
		return exitFailed
	default:
		fmt.Fprintf(stderr, "kiln: %v\nRun '%s --help' for usage.\n", err, cmd.CommandPath())
		return exitUsage
	}
}

// printableLines keeps the names from a model that an error repeats from steering the terminal.
func printableLines(err error) string {
	lines := strings.Split(err.Error(), "\n")
	for i, line := range lines {
		lines[i] = inspect.Printable(line)
	}
	return strings.Join(lines, "\n")
}

// errReported is a failure that the command's output has already explained.
var errReported = errors.New("failed")

// failure is an error in a command's work. Any other error is one of usage.
type failure struct{ error }

func (f failure) Unwrap() error { return f.error }

// action marks the errors of a command's work as failures.
func action(run func(cmd *cobra.Command, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		if err := run(cmd, args); err != nil {
			return failure{err}
		}
		return nil
	}
}

// takes checks that a command has from least to most arguments, and names the missing one.
func takes(what string, least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) < least {
			return fmt.Errorf("%s needs %s", cmd.Name(), what)
		}
		if len(args) > most {
			return fmt.Errorf("unexpected argument %q", args[most])
		}
		return nil
	}
}

func rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "kiln",
		Short:         "Kiln runs ONNX models. With no command, it runs a demo.",
		Version:       version(),
		RunE:          action(runDemo),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetVersionTemplate("{{.Version}}\n")
	root.AddCommand(runCommand(), embedCommand(), generateCommand(), tokenizeCommand(), testCommand(), benchCommand(), inspectCommand(), opsCommand(), devicesCommand())
	root.AddCommand(optimizeCommand(), verifyCommand(), serveCommand(), precompileCommand())
	root.AddCommand(versionCommand(), completionCommand())
	for _, cmd := range root.Commands() {
		completeByUsage(cmd)
	}
	return root
}
