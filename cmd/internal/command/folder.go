package command

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"

	"github.com/schollz/progressbar/v3"
	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/cmd/internal/feed"
	"github.com/kiln/kiln/cmd/internal/render"
	"github.com/kiln/kiln/internal/batch"
)

// folderRun runs a model on each file of a folder, and prints a line for each.
type folderRun struct {
	model          *kiln.Model
	batchSize      int // 0 to go by footprint
	footprint      int // the bytes that the last file alone took; 0 if the next has other shapes
	last           batch.Values
	reading        string
	notes          map[string]string // how files were read
	describe       func(file string, outputs []render.Output) ([]byte, error)
	stdout, stderr io.Writer
	bar            *progressbar.ProgressBar

	waiting      []string // files that have been read, and will share a batch
	inputs       []batch.Values
	done, failed int
}

// runFolder takes the reason why the model cannot run in batches, or nil.
func (f *runFlags) runFolder(cmd *cobra.Command, model *kiln.Model, unbatchable error, labels []string) error {
	if f.out != "" {
		return errors.New("-o saves a single run: for a folder, redirect the JSON lines to a file")
	}
	r := &folderRun{model: model, batchSize: f.batch, notes: map[string]string{}, stdout: cmd.OutOrStdout(), stderr: cmd.ErrOrStderr()}
	r.describe = func(file string, outputs []render.Output) ([]byte, error) {
		if !f.ranks() {
			return render.OutputsLine(file, outputs), nil
		}
		rankings, err := f.rank(outputs, labels)
		return render.RankingsLine(file, rankings), err
	}
	reader := f.inputs.reader(model.Graph())
	reader.Note = func(message error) { r.notes[r.reading] = message.Error() }
	r.bar = progressbar.DefaultSilent(0)
	folder, err := reader.OpenFolder(f.inputs.args)
	if err != nil {
		return err
	}
	if len(folder.Skipped) > 0 {
		r.tell(fmt.Errorf("skipping what is not an input file: %s (%d in all)", folder.Skipped[0], len(folder.Skipped)))
	}
	if unbatchable != nil && r.batchSize != 1 {
		r.batchSize = 1
		r.tell(fmt.Errorf("running one file at a time: %w", unbatchable))
	}
	r.bar = progressbar.NewOptions(len(folder.Files), progressbar.OptionSetWriter(r.stderr),
		progressbar.OptionSetVisibility(isTerminal(r.stderr)), progressbar.OptionSetRenderBlankState(true),
		progressbar.OptionShowCount(), progressbar.OptionClearOnFinish())
	defer r.hideBar()

	// The first interrupt stops the run between lines, and a second ends the process.
	ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt)
	defer stop()
	context.AfterFunc(ctx, stop)
	switch err := r.runAll(ctx, folder); {
	case err != nil:
		return fmt.Errorf("stopped after %d of %d files: %w", r.done, len(folder.Files), err)
	case r.failed > 0:
		return fmt.Errorf("%d of %d files failed", r.failed, len(folder.Files))
	default:
		return nil
	}
}

func isTerminal(w io.Writer) bool {
	file, ok := w.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

func (r *folderRun) runAll(ctx context.Context, folder *feed.Folder) error {
	for _, file := range folder.Files {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		r.reading = file
		in, unreadable := folder.Read(file)
		if unreadable != nil || !batch.Joins(r.model.Graph().Inputs, r.last, in) {
			if err := r.runWaiting(ctx); err != nil {
				return err
			}
			r.footprint = 0
		}
		r.last = in
		var err error
		if unreadable != nil {
			err = r.fail(file, unreadable)
		} else if r.waiting, r.inputs = append(r.waiting, file), append(r.inputs, in); len(r.waiting) >= r.fullBatch() {
			err = r.runWaiting(ctx)
		}
		if err != nil {
			return err
		}
	}
	return r.runWaiting(ctx)
}

// fullBatch keeps a batch within the caches: beyond them it only costs memory and time.
func (r *folderRun) fullBatch() int {
	const room, most = 8 << 20, 16
	if r.batchSize > 0 || r.footprint == 0 {
		return r.batchSize
	}
	return min(room/r.footprint, most)
}

// runWaiting runs the waiting files as a batch, or one by one if that fails, to find which are at fault.
func (r *folderRun) runWaiting(ctx context.Context) error {
	files, inputs := r.waiting, r.inputs
	r.waiting, r.inputs = nil, nil
	run := func(in batch.Values) (batch.Values, error) {
		// Every file is run number 0, so its random numbers do not depend on its place in the folder.
		options := []kiln.RunOption{kiln.WithRunNumber(0)}
		if len(files) == 1 {
			options = append(options, kiln.WithFootprint(&r.footprint))
		}
		return r.model.Run(ctx, in, options...)
	}
	var together []batch.Values
	if len(files) > 1 {
		together, _ = batch.Run(inputs, run)
	}
	for i, file := range files {
		var out batch.Values
		var err error
		if together != nil {
			out = together[i]
		} else if out, err = run(inputs[i]); ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if err := r.report(file, out, err); err != nil {
			return err
		}
	}
	return nil
}

func (r *folderRun) report(file string, out batch.Values, err error) error {
	var line []byte
	if err == nil {
		line, err = r.describe(file, render.InOrder(out, r.model.Graph().Outputs))
	}
	if err != nil {
		return r.fail(file, inFile(file, err))
	}
	defer delete(r.notes, file)
	return r.write(render.WithNote(line, r.notes[file]))
}

func (r *folderRun) fail(file string, cause error) error {
	r.failed++
	r.tell(cause)
	return r.write(render.ErrorLine(file, cause))
}

func (r *folderRun) write(line []byte) error {
	r.hideBar()
	if _, err := r.stdout.Write(line); err != nil {
		return err
	}
	r.done++
	_ = r.bar.Add(1) // results matter more than a bar that cannot be drawn
	return nil
}

func (r *folderRun) tell(message error) {
	r.hideBar()
	warn(r.stderr, message)
}

// hideBar makes way for other text, until the bar next moves.
func (r *folderRun) hideBar() { _ = r.bar.Clear() }
