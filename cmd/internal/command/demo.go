package command

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"slices"

	"github.com/spf13/cobra"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/cmd/internal/render"
	"github.com/kiln/kiln/import/onnx"
	"github.com/kiln/kiln/inspect"
	"github.com/kiln/kiln/models"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

const nextSteps = `
Try next (in a checkout, "go run ./cmd/run" stands for kiln):
  kiln inspect models/digits.onnx
  kiln run models/digits.onnx -i pixels=models/digit.json --top 3
  kiln bench models/digits.onnx --profile
  kiln --help
`

// digit is a picture of digitSide by digitSide pixels, with levels from 0 to 16.
type digit struct {
	Label  int       `json:"label"`
	Pixels []float32 `json:"pixels"`
}

const digitSide = 8

func runDemo(cmd *cobra.Command, _ []string) error {
	// The embedded files are known to be valid.
	var sample digit
	ops.Must0(json.Unmarshal(ops.Must(models.Demo.ReadFile("digit.json")), &sample))
	pixels := ops.Must(tensor.FromSlice(sample.Pixels, 1, 1, digitSide, digitSide))
	file := ops.Must(onnx.Read(ops.Must(models.Demo.ReadFile("digits.onnx")), onnx.Options{}))

	report, model, err := inspect.Compile(file, inspect.Sizing{})
	if err != nil {
		return err
	}
	defer model.Close()
	outputs, err := runOnce(cmd, model, kiln.Values{"pixels": pixels})
	if err != nil {
		return err
	}
	rankings, err := render.Rank(outputs, 1, nil)
	if err != nil {
		return err
	}
	best := rankings[0].Rows[0][0]

	w := cmd.OutOrStdout()
	fmt.Fprintf(w, "A handwritten %d that the embedded model was not trained on:\n\n", sample.Label)
	sample.draw(w)
	fmt.Fprintf(w, "\nPrediction: %d (probability %.4f)\n\n", best.Index, best.Score)
	fmt.Fprintf(w, "The passes turned %d nodes into %d:\n", report.Before.Nodes, report.After.Nodes)
	if err := report.WritePasses(w); err != nil {
		return err
	}
	_, err = io.WriteString(w, nextSteps)
	return err
}

func (d digit) draw(w io.Writer) {
	const shades = " .+#@"
	for row := range slices.Chunk(d.Pixels, digitSide) {
		line := []byte("  ")
		for _, level := range row {
			shade := shades[int(level)/4]
			line = append(line, shade, shade)
		}
		fmt.Fprintf(w, "%s\n", bytes.TrimRight(line, " "))
	}
}
