package command

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/cmd/internal/feed"
	"github.com/kiln/kiln/cmd/internal/render"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/inspect"
	"github.com/kiln/kiln/internal/batch"
	"github.com/kiln/kiln/internal/host/outfile"
	"github.com/kiln/kiln/models/audio"
	"github.com/kiln/kiln/tensor/npy"
)

const defaultTop = 5

type runFlags struct {
	load   loadFlags
	inputs inputFlags
	values []string
	out    string
	json   bool
	top    int
	labels string
	batch  int
}

func runCommand() *cobra.Command {
	var f runFlags
	cmd := &cobra.Command{
		Use:   "run MODEL -i [NAME=]VALUE...",
		Short: "Run a model once, or on each file of a folder",
		Example: `  kiln run FOLDER -i photo.jpg --top 3
  kiln run FOLDER -i "I loved it" --top 1
  kiln run model.onnx -i x=data.npy -i 'mask=[[1,1,0]]' -o out.npz
  kiln run resnet.onnx -i photo.jpg --resize 256 --crop 224 --mean 0.485,0.456,0.406 --std 0.229,0.224,0.225 \
      --top 5 --labels labels.txt
  kiln run model.onnx -i samples/ > results.jsonl`,
		Args: f.inputs.takesModel("a model"),
		RunE: f.inputs.onModel(f.run),
	}
	f.load.register(cmd)
	f.inputs.register(cmd)
	flags := cmd.Flags()
	flags.VarP(parsed{"OUT.npz", func(path string) error {
		if f.out = path; !hasExtension(path, ".npz") && !hasExtension(path, ".wav") {
			return errors.New("the name must end in .npz or .wav")
		}
		return nil
	}}, "out", "o", "save every output, keyed by name; or to OUT.wav, the first as sound")
	flags.StringArrayVar(&f.values, "output", nil, "give the value or node of this `NAME` in place of the model's outputs; may be repeated")
	flags.BoolVar(&f.json, "json", false, "print every value as JSON, keyed by output name")
	flags.Var(atLeast(1, &f.top), "top", "print the N highest scores of each row")
	flags.StringVar(&f.labels, "labels", "", "a `FILE` with the name of one class on each line, for --top")
	flags.Var(atLeast(1, &f.batch), "batch", "run at most N files of a folder at once (default: as many small ones as pay)")
	return cmd
}

func (f *runFlags) run(cmd *cobra.Command, path string) error {
	var labels []string
	if f.labels != "" {
		var err error
		if labels, err = feed.ReadLabels(f.labels); err != nil {
			return err
		}
	}
	file, err := f.read(path)
	if err != nil {
		return err
	}
	isFolder := f.inputs.reader(file.Graph).HasFolder(f.inputs.args)
	var unbatchable error
	if isFolder {
		unbatchable = batch.Check(file.Graph) // before the passes change it
	}
	model, err := f.load.compile(file)
	if err != nil {
		return inFile(path, err)
	}
	defer model.Close()
	if isFolder {
		return f.runFolder(cmd, model, unbatchable, labels)
	}
	reader := f.inputs.reader(model.Graph())
	reader.Note = func(message error) {
		if f.json { // every key there is an output
			warn(cmd.ErrOrStderr(), message)
		} else {
			fmt.Fprintln(cmd.OutOrStdout(), printableLines(message))
		}
	}
	in, err := reader.Read(f.inputs.args)
	if err != nil {
		return err
	}
	outputs, err := runOnce(cmd, model, in)
	if err != nil {
		return err
	}
	if sources := append(f.inputs.sources(file.Sources), f.labels); hasExtension(f.out, ".wav") {
		err = f.saveSound(sources, outputs[0])
	} else if f.out != "" {
		err = save(f.out, sources, outputs)
	}
	if err != nil {
		return err
	}
	return f.print(cmd.OutOrStdout(), outputs, labels)
}

func hasExtension(path, extension string) bool {
	return strings.EqualFold(filepath.Ext(path), extension)
}

func warn(w io.Writer, message error) { fmt.Fprintf(w, "kiln: %s\n", printableLines(message)) }

func (f *runFlags) read(path string) (*graph.Model, error) {
	file, err := f.load.readToRun(path)
	if err != nil || f.values == nil {
		return file, err
	}
	return file, inFile(path, expose(file.Graph, f.values))
}

func (f *runFlags) ranks() bool { return f.top > 0 || f.labels != "" }

func (f *runFlags) rank(outputs []render.Output, labels []string) ([]render.Ranking, error) {
	if labels == nil && !f.inputs.model.Bare {
		own, err := f.inputs.model.Labels()
		if err != nil {
			return nil, err
		}
		if rankings, err := render.Rank(outputs, f.top, own); err == nil { // any model may have labels that fit no output
			return rankings, nil
		}
	}
	return render.Rank(outputs, cmp.Or(f.top, defaultTop), labels)
}

func runOnce(cmd *cobra.Command, model *kiln.Model, in kiln.Values) ([]render.Output, error) {
	out, err := model.Run(cmd.Context(), in)
	return render.InOrder(out, model.Graph().Outputs), err
}

func (f *runFlags) print(w io.Writer, outputs []render.Output, labels []string) error {
	if !f.ranks() {
		if f.json {
			return render.JSON(w, outputs)
		}
		return f.summarize(w, outputs)
	}
	rankings, err := f.rank(outputs, labels)
	switch {
	case err != nil:
		return err
	case f.json:
		return render.RankingsJSON(w, rankings)
	default:
		return render.Rankings(w, rankings)
	}
}

func (f *runFlags) summarize(w io.Writer, outputs []render.Output) error {
	if err := render.Summary(w, outputs); err != nil || f.inputs.model.Bare {
		return err
	}
	transcript, spelled, err := audio.Transcript(f.inputs.model, outputs[0].Value)
	if spelled {
		_, err = fmt.Fprintf(w, "transcript: %s\n", inspect.Printable(transcript))
	}
	return err
}

func save(path string, sources []string, outputs []render.Output) error {
	arrays, err := render.Arrays(outputs)
	if err != nil {
		return err
	}
	return outfile.Write(path, sources, func(w io.Writer) error { return npy.WriteArchive(w, arrays) })
}
