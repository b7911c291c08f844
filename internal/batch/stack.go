package batch

import (
	"fmt"
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/tensor"
)

// Values are the inputs or the outputs of a run.
type Values = map[string]tensor.Value

// Joins reports whether two sets of inputs can share a batch: they have just the required inputs,
// which [Check] speaks of, in equal shapes, none empty, and all with one number of rows.
func Joins(inputs []graph.Input, a, b Values) bool {
	rows := map[int]bool{}
	for _, in := range inputs {
		name := in.Value.Name
		if !in.Required() && a[name] == nil && b[name] == nil {
			continue
		}
		s, _ := a[name].(*tensor.Tensor)
		t, _ := b[name].(*tensor.Tensor)
		if !in.Required() || s == nil || t == nil || s.Rank() == 0 || slices.Contains(s.Shape(), 0) || !slices.Equal(s.Shape(), t.Shape()) {
			return false
		}
		rows[s.Dim(0)] = true
	}
	return len(rows) == 1
}

// Run stacks sets of inputs that [Joins] accepts, calls run once, and returns the outputs of each set.
func Run(sets []Values, run func(Values) (Values, error)) ([]Values, error) {
	in, rows := Values{}, 0
	for name := range sets[0] {
		stacked, err := stack(sets, name)
		if err != nil {
			return nil, err
		}
		in[name], rows = stacked, stacked.Dim(0)
	}
	out, err := run(in)
	if err != nil {
		return nil, err
	}
	results := make([]Values, len(sets))
	for i := range results {
		results[i] = Values{}
		for name, v := range out {
			t, ok := v.(*tensor.Tensor)
			if !ok || t.Rank() == 0 || t.Dim(0) != rows {
				return nil, fmt.Errorf("output %q is %v, which does not split into %d rows", name, v, rows)
			}
			if results[i][name], err = share(t, i, len(sets)); err != nil {
				return nil, err
			}
		}
	}
	return results, nil
}

func stack(sets []Values, name string) (*tensor.Tensor, error) {
	first := sets[0][name].(*tensor.Tensor)
	stacked, err := tensor.New(first.DType(), slices.Concat([]int{len(sets) * first.Dim(0)}, first.Shape()[1:])...)
	for i := 0; err == nil && i < len(sets); i++ {
		var place *tensor.Tensor
		if place, err = share(stacked, i, len(sets)); err == nil {
			err = place.CopyFrom(sets[i][name].(*tensor.Tensor))
		}
	}
	return stacked, err
}

// share returns a view of the i-th of n equal parts of t.
func share(t *tensor.Tensor, i, n int) (*tensor.Tensor, error) {
	rows := t.Dim(0) / n
	return t.Slice(0, i*rows, (i+1)*rows)
}
