package command

import (
	"fmt"
	"os"
	"slices"

	"github.com/dustin/go-humanize"
	"github.com/schollz/progressbar/v3"
	"github.com/spf13/cobra"

	"github.com/kiln/kiln/inspect"
	"github.com/kiln/kiln/internal/suite"
	"github.com/kiln/kiln/models/hub"
)

// hubClient returns a client that shows its downloads on stderr: a bar on a terminal, and else a line for each large file.
func hubClient(cmd *cobra.Command) hub.Client {
	const large = 1 << 20
	var bar *progressbar.ProgressBar
	var current string
	stderr := cmd.ErrOrStderr()
	return hub.Client{Progress: func(file string, done, size int64) {
		if file != current {
			current, bar = file, progressbar.NewOptions64(size, progressbar.OptionSetWriter(stderr), progressbar.OptionSetVisibility(isTerminal(stderr)),
				progressbar.OptionSetDescription(inspect.Printable(file)), progressbar.OptionShowBytes(true), progressbar.OptionShowCount(), progressbar.OptionClearOnFinish())
			if size >= large && !isTerminal(stderr) {
				warn(stderr, fmt.Errorf("downloading %s (%s)", file, humanize.Bytes(uint64(size))))
			}
		}
		_ = bar.Set64(done) // the download matters more than a bar that cannot be drawn
	}}
}

func openFolder(cmd *cobra.Command, name string) (*hub.Folder, error) {
	return hubClient(cmd).Open(cmd.Context(), name)
}

// onModel is action for a command that takes a model and its inputs. run gets the path of the ONNX file.
func (f *inputFlags) onModel(run func(cmd *cobra.Command, path string) error) func(*cobra.Command, []string) error {
	return action(func(cmd *cobra.Command, args []string) (err error) {
		if f.model, err = openFolder(cmd, args[0]); err != nil {
			return err
		}
		return run(cmd, f.model.Model)
	})
}

// onModelOrCase is onModel, but run gets a test folder as it is.
func (f *inputFlags) onModelOrCase(run func(cmd *cobra.Command, path string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		return f.onModel(func(cmd *cobra.Command, path string) error {
			entries, _ := os.ReadDir(args[0]) // it may be no folder
			if slices.ContainsFunc(entries, suite.IsDataSet) {
				path = args[0]
			}
			return run(cmd, path)
		})(cmd, args)
	}
}
