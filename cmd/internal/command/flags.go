package command

import (
	"encoding/json"
	"errors"
	"fmt"
	"image"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/kiln/kiln/cmd/internal/feed"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/inspect"
	"github.com/kiln/kiln/models/hub"
)

// parsed is a flag that a function reads, so that a bad value is an error of usage.
type parsed struct {
	placeholder string
	parse       func(string) error
}

func (p parsed) Type() string { return p.placeholder }

func (p parsed) String() string { return "" }

func (p parsed) Set(text string) error { return p.parse(text) }

func atLeast(least int, n *int) parsed {
	return parsed{"N", func(text string) (err error) {
		if *n, err = strconv.Atoi(text); err != nil || *n < least {
			return fmt.Errorf("want a whole number of at least %d", least)
		}
		return nil
	}}
}

func byteSize(n *int) parsed {
	return parsed{"SIZE", func(text string) error {
		size, err := humanize.ParseBytes(text)
		if *n = int(size); err != nil || *n <= 0 {
			return errors.New("want a size such as 512MB or 2GiB")
		}
		return nil
	}}
}

func oneOf[T ~string](value *T, choices ...T) parsed {
	names := make([]string, len(choices))
	for i, choice := range choices {
		names[i] = string(choice)
	}
	return parsed{strings.Join(names, "|"), func(text string) error {
		if *value = T(strings.ToLower(text)); !slices.Contains(choices, *value) {
			return fmt.Errorf("want one of %s", strings.Join(names, ", "))
		}
		return nil
	}}
}

func dimensions(sizes map[string]int) parsed {
	return parsed{"NAME=N", func(list string) error {
		for pair := range strings.SplitSeq(list, ",") {
			name, text, _ := strings.Cut(pair, "=")
			var size int
			if atLeast(0, &size).Set(text) != nil {
				return errors.New("want a name and a size, such as batch=8")
			}
			sizes[name] = size
		}
		return nil
	}}
}

func numbers(list *[]float64) parsed {
	return parsed{"R,G,B", func(text string) error {
		*list = nil
		for field := range strings.SplitSeq(text, ",") {
			x, err := strconv.ParseFloat(strings.TrimSpace(field), 64)
			if err != nil || math.IsNaN(x) || math.IsInf(x, 0) {
				return errors.New("want numbers with commas between them")
			}
			*list = append(*list, x)
		}
		return nil
	}}
}

func pictureSize(size *image.Point) parsed {
	return parsed{"WxH", func(text string) error {
		width, height, both := strings.Cut(strings.ToLower(text), "x")
		if !both {
			height = width
		}
		if atLeast(1, &size.X).Set(width) != nil || atLeast(1, &size.Y).Set(height) != nil {
			return errors.New("want a width and height such as 640x480, or one number for both")
		}
		return nil
	}}
}

// inputFlags are the flags of every command that takes inputs.
type inputFlags struct {
	args      []string
	model     *hub.Folder
	rate      int
	image     feed.ImageOptions
	header    feed.Header
	columns   []string
	emptyRows feed.EmptyRows
}

func (f *inputFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringArrayVarP(&f.args, "input", "i", nil,
		"an input as `[NAME=]VALUE`: a .npy, .npz, .pb, JSON or CSV file, a picture, a WAV file, a text, or a JSON literal")
	flags.Var(numbers(&f.image.Mean), "mean", "subtract this from a picture's values, which run from 0 to 1")
	flags.Var(parsed{"R,G,B", func(text string) error {
		if err := numbers(&f.image.Std).Set(text); err != nil || !slices.Contains(f.image.Std, 0) {
			return err
		}
		return errors.New("cannot divide by 0")
	}}, "std", "then divide them by this")
	flags.Var(pictureSize(&f.image.Size), "resize", "a picture's size, where the input leaves it open")
	flags.Var(pictureSize(&f.image.Crop), "crop", "keep a picture's shape: scale it to cover --resize, or else this size, and take this much of its centre")
	flags.Var(atLeast(1, &f.rate), "rate", "the samples a second of the model's sound, where its files do not say")
	flags.BoolVar(&f.image.BGR, "bgr", false, "give a picture's channels as blue, green, red; --mean and --std stay R,G,B")
	flags.Var(oneOf(&f.image.Layout, feed.ChannelsFirst, feed.ChannelsLast, feed.NoChannels),
		"layout", "the order of a picture's axes, where the input's shape leaves it open")
	flags.Var(oneOf(&f.header, feed.WithHeader, feed.WithoutHeader), "header", "whether a table has a header, where its cells leave that open")
	flags.Var(oneOf(&f.emptyRows, feed.SkipEmptyRows, feed.KeepEmptyRows), "empty-rows", "whether an empty row among a table's samples is a gap, or a sample of missing values")
	flags.StringSliceVar(&f.columns, "columns", nil, "take only the columns of a table that have these `HEADINGS`, in this order")
}

// takesModel accepts one argument, and after -i further values, as in "-i a=1 b=2".
func (f *inputFlags) takesModel(what string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(f.args) > 0 && len(args) > 1 {
			f.args, args = append(f.args, args[1:]...), args[:1]
		}
		return takes(what, 1, 1)(cmd, args)
	}
}

func (f *inputFlags) reader(g *graph.Graph) feed.Reader {
	return feed.Reader{Inputs: g.Inputs, Model: f.model, Rate: f.rate, Image: f.image, Header: f.header, Columns: f.columns, EmptyRows: f.emptyRows}
}

// report is a result that has a form for people and a JSON form.
type report interface{ WriteText(io.Writer) error }

func printReport(cmd *cobra.Command, r report, asJSON bool) error {
	if !asJSON {
		return r.WriteText(cmd.OutOrStdout())
	}
	var encoded strings.Builder
	encoder := json.NewEncoder(&encoded)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(r); err != nil {
		return err
	}
	_, err := io.WriteString(cmd.OutOrStdout(), inspect.PrintableJSON(encoded.String()))
	return err
}

// sources returns every path that the inputs may have been read from, after those of a model.
func (f *inputFlags) sources(ofModel []string) []string {
	paths := slices.Clone(ofModel)
	for _, arg := range f.args {
		for found := true; found; _, arg, found = strings.Cut(arg, "=") {
			paths = append(paths, arg)
		}
	}
	return paths
}
