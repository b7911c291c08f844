package render

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

// Ranking is the best classes of each row of one output.
type Ranking struct {
	Output Output
	Rows   [][]Class
}

// Class is one position in a row of scores.
type Class struct {
	Index int    `json:"index"`
	Label string `json:"label,omitempty"`
	Score Score  `json:"score"`
}

// Score is an element of an output, as the model gave it.
type Score float64

// MarshalJSON keeps a score valid JSON even if it is not finite.
func (s Score) MarshalJSON() ([]byte, error) {
	if float64(float32(s)) == float64(s) {
		return appendFloat(nil, float64(s), 32), nil
	}
	return appendFloat(nil, float64(s), 64), nil
}

// Rank finds the n highest scores in each row of the floating-point outputs. A row is the last axis
// longer than 1. With labels, it ranks only the outputs that have a score for each label.
func Rank(outputs []Output, n int, labels []string) ([]Ranking, error) {
	var rankings []Ranking
	var passedOver []string
	for _, out := range outputs {
		t, ok := out.Value.(*tensor.Tensor)
		if !ok || !t.DType().IsFloat() || t.Len() == 0 {
			continue
		}
		classes := classCount(t)
		if labels != nil && classes != len(labels) {
			passedOver = append(passedOver, fmt.Sprintf("output %q has %d classes", out.Name, classes))
			continue
		}
		ranking := Ranking{Output: out}
		for scores := range slices.Chunk(ops.Floats(t), classes) {
			ranking.Rows = append(ranking.Rows, best(scores, n, labels))
		}
		rankings = append(rankings, ranking)
	}
	switch {
	case rankings != nil:
		return rankings, nil
	case passedOver != nil:
		return nil, fmt.Errorf("there are %d labels, but %s", len(labels), strings.Join(passedOver, " and "))
	default:
		return nil, errors.New("no output is a floating-point tensor that can be ranked")
	}
}

// classCount passes over trailing axes of 1, as in [1,1000,1,1], but never takes the batch for classes.
func classCount(t *tensor.Tensor) int {
	classes := 1
	for axis := t.Rank() - 1; axis >= min(1, t.Rank()-1) && axis >= 0 && classes == 1; axis-- {
		classes = t.Dim(axis)
	}
	return classes
}

func best(scores []float64, n int, labels []string) []Class {
	classes := make([]Class, len(scores))
	for i, score := range scores {
		if classes[i] = (Class{Index: i, Score: Score(score)}); labels != nil {
			classes[i].Label = labels[i]
		}
	}
	slices.SortStableFunc(classes, func(a, b Class) int { return cmp.Compare(b.Score, a.Score) })
	return slices.Clone(classes[:min(n, len(classes))])
}

// Rankings writes a table for each output.
func Rankings(w io.Writer, rankings []Ranking) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', tabwriter.AlignRight)
	for _, ranking := range rankings {
		fmt.Fprintf(table, "%s: %s\n", ranking.Output.Name, ranking.Output.Value)
		for i, row := range ranking.Rows {
			if len(ranking.Rows) > 1 {
				fmt.Fprintf(table, " row %d\n", i)
			}
			for _, class := range row {
				fmt.Fprintf(table, "%.6g\t%d\t%s\n", class.Score, class.Index, strings.TrimRight("  "+class.Label, " "))
			}
		}
	}
	return table.Flush()
}

// RankingsJSON writes an object with a list of rows for each output, on one line.
func RankingsJSON(w io.Writer, rankings []Ranking) error {
	_, err := w.Write(append(rankingsJSON(rankings), '\n'))
	return err
}

func rankingsJSON(rankings []Ranking) []byte {
	rows := map[string][][]Class{}
	for _, ranking := range rankings {
		rows[ranking.Output.Name] = ranking.Rows
	}
	return ops.Must(json.Marshal(rows)) // every Score encodes
}
