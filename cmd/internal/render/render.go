// Package render presents a model's outputs, which are contiguous host values, to people and programs.
package render

import (
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

// Output is a value with its name.
type Output struct {
	Name  string
	Value tensor.Value
}

// InOrder lists the values of a run in the order of the graph's outputs, each name once.
func InOrder(values map[string]tensor.Value, order []graph.Output) []Output {
	var outputs []Output
	for _, out := range order {
		if !slices.ContainsFunc(outputs, func(listed Output) bool { return listed.Name == out.Name }) {
			outputs = append(outputs, Output{out.Name, values[out.Name]})
		}
	}
	return outputs
}

// A summary shows at most this much of each value.
const (
	shownElements = 12
	shownItems    = 5
)

// Summary writes each output's type, shape and first elements.
func Summary(w io.Writer, outputs []Output) error {
	var b strings.Builder
	for _, out := range outputs {
		summarise(&b, "", out.Name, out.Value)
	}
	_, err := io.WriteString(w, b.String())
	return err
}

func summarise(b *strings.Builder, indent, name string, v tensor.Value) {
	switch v := v.(type) {
	case *tensor.Tensor:
		fmt.Fprintf(b, "%s%s: %s = [%s]\n", indent, name, v, firstOf(v.Len(), quotedElements(v)))
		if v.Len() > shownElements && (v.DType().IsFloat() || v.DType().IsInteger()) {
			fmt.Fprintf(b, "%s  %s\n", indent, statistics(ops.Floats(v)))
		}
	case tensor.Map:
		key, value := quotedElements(v.Keys), quotedElements(v.Values)
		fmt.Fprintf(b, "%s%s: {%s}\n", indent, name, firstOf(v.Keys.Len(), func(i int) string { return key(i) + ": " + value(i) }))
	case tensor.Sequence:
		fmt.Fprintf(b, "%s%s: %s\n", indent, name, v)
		for i, item := range v[:min(len(v), shownItems)] {
			summarise(b, indent+"  ", strconv.Itoa(i), item)
		}
		if len(v) > shownItems {
			fmt.Fprintf(b, "%s  ... %d more\n", indent, len(v)-shownItems)
		}
	case tensor.Optional:
		summarise(b, indent, name, v.Value)
	default:
		fmt.Fprintf(b, "%s%s: none\n", indent, name)
	}
}

func quotedElements(t *tensor.Tensor) func(int) string {
	if t.DType() == tensor.String {
		return spell[string](t, "%q")
	}
	return plainElements(t)
}

func firstOf(n int, item func(int) string) string {
	var items []string
	for i := range min(n, shownElements) {
		items = append(items, item(i))
	}
	if n > shownElements {
		items = append(items, "...")
	}
	return strings.Join(items, ", ")
}

func statistics(values []float64) string {
	low, high, sum, numbers := math.Inf(1), math.Inf(-1), 0.0, 0
	for _, x := range values {
		if !math.IsNaN(x) {
			low, high, sum, numbers = min(low, x), max(high, x), sum+x, numbers+1
		}
	}
	if numbers == 0 {
		return "all NaN"
	}
	text := fmt.Sprintf("min %.6g, max %.6g, mean %.6g", low, high, sum/float64(numbers))
	if numbers < len(values) {
		text += fmt.Sprintf(", and %d NaN", len(values)-numbers)
	}
	return text
}

// Arrays flattens outputs into named tensors: a sequence gives NAME/0, NAME/1 and so on, a map
// NAME/keys and NAME/values, and an empty optional nothing.
func Arrays(outputs []Output) (map[string]*tensor.Tensor, error) {
	arrays := map[string]*tensor.Tensor{}
	for pending := slices.Clone(outputs); len(pending) > 0; pending = pending[1:] {
		switch name := pending[0].Name; v := pending[0].Value.(type) {
		case *tensor.Tensor:
			if arrays[name] != nil {
				return nil, fmt.Errorf("two outputs would be saved as %q", name)
			}
			arrays[name] = v
		case tensor.Sequence:
			for i, item := range v {
				pending = append(pending, Output{name + "/" + strconv.Itoa(i), item})
			}
		case tensor.Map:
			pending = append(pending, Output{name + "/keys", v.Keys}, Output{name + "/values", v.Values})
		case tensor.Optional:
			pending = append(pending, Output{name, v.Value})
		}
	}
	return arrays, nil
}
