package models

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

// Class is one of a classifier's answers.
type Class struct {
	Index int
	Label string  // "" if the model has none
	Score float64 // as the model gives it, which is usually a logit
}

// Rank returns the classes of one row of scores, best first. The labels may be nil.
func Rank(scores tensor.Value, labels []string) ([]Class, error) {
	t, ok := scores.(*tensor.Tensor)
	if !ok || !t.DType().IsFloat() || t.Len() == 0 || t.Rank() > 0 && slices.Max(t.Shape()) != t.Len() {
		return nil, fmt.Errorf("the model gives %v, which is not one score for each class", scores)
	}
	classes := make([]Class, t.Len())
	for i, score := range ops.Floats(t) {
		if classes[i] = (Class{Index: i, Score: score}); len(labels) == len(classes) {
			classes[i].Label = labels[i]
		}
	}
	slices.SortStableFunc(classes, func(a, b Class) int { return cmp.Compare(b.Score, a.Score) })
	return classes, nil
}
