package feed

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/kiln/kiln/internal/sample"
	"github.com/kiln/kiln/tensor"
)

// FillRandom gives each required input that values lacks the same random tensor on every call.
// Integers are 0 or 1, which suit both indices and masks. A dynamic dimension takes its size from
// dims, or else from a given input that has a dimension of that name, or else is 1.
func (r Reader) FillRandom(values map[string]tensor.Value, dims map[string]int) error {
	sizes := r.dynamicSizes(values)
	for _, name := range slices.Sorted(maps.Keys(dims)) {
		if _, ok := sizes[name]; !ok {
			return fmt.Errorf("no input has a dimension %q: the inputs are %s", name, describe(r.Inputs))
		}
		sizes[name] = dims[name]
	}
	source := sample.New(1)
	for _, in := range r.Inputs {
		if values[in.Value.Name] != nil || !in.Required() {
			continue
		}
		dtype := in.Declared.DType
		if !in.Declared.Ranked || !dtype.IsFloat() && !dtype.IsInteger() && dtype != tensor.Bool {
			return fmt.Errorf("input %q (%s) cannot be random: give it with -i", in.Value.Name, in.Declared)
		}
		shape := make([]int, in.Declared.Rank())
		for i, d := range in.Declared.Shape {
			var fixed bool
			if shape[i], fixed = d.Int(); !fixed {
				shape[i] = sizes[d.String()]
				if size, given := dims[in.DimName(i)]; given {
					shape[i] = size
				}
			}
		}
		t, err := tensor.New(dtype, shape...)
		if err != nil {
			return fmt.Errorf("input %q: %w", in.Value.Name, err)
		}
		if dtype.IsFloat() {
			err = t.FillUniform(source.Uint64(), 0, 1)
		} else {
			t = source.Integers(dtype, 0, 1, shape...)
		}
		if err != nil {
			return err
		}
		values[in.Value.Name] = t
	}
	return nil
}

func (r Reader) dynamicSizes(values map[string]tensor.Value) map[string]int {
	sizes := map[string]int{}
	for _, in := range r.Inputs {
		given, _ := values[in.Value.Name].(*tensor.Tensor)
		for axis, d := range in.Declared.Shape {
			if _, fixed := d.Int(); fixed {
				continue
			}
			if sizes[d.String()] = cmp.Or(sizes[d.String()], 1); given != nil && given.Rank() == in.Declared.Rank() {
				sizes[d.String()] = given.Dim(axis)
			}
			sizes[in.DimName(axis)] = sizes[d.String()]
		}
	}
	return sizes
}
