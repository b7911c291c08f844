package ops

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/kiln/kiln/graph"
)

// Attrs hands a node's attributes to its Def. It keeps the first error, so Build need not check any.
type Attrs struct {
	Opset   int // of the node's domain
	Inputs  int // how many operands the node has, omitted ones included
	Outputs int // likewise

	values graph.Attrs
	read   []string
	spy    func(name string, fallback any) // told of each read, if it is not nil
	err    error
}

// Failf rejects the node.
func (a *Attrs) Failf(format string, args ...any) {
	if a.err == nil {
		a.err = fmt.Errorf(format, args...)
	}
}

// Has reports whether the node gives an attribute. It does not count as reading it.
func (a *Attrs) Has(name string) bool {
	_, ok := a.values[name]
	return ok
}

// Require rejects the node unless it gives all these attributes.
func (a *Attrs) Require(names ...string) {
	for _, name := range names {
		if !a.Has(name) {
			a.Failf("attribute %q is required", name)
		}
	}
}

// Ignore accepts attributes that cannot change a result.
func (a *Attrs) Ignore(names ...string) { a.read = append(a.read, names...) }

// All returns every attribute, and counts them as read.
func (a *Attrs) All() graph.Attrs {
	a.read = slices.AppendSeq(a.read, maps.Keys(a.values))
	return maps.Clone(a.values)
}

// Attr returns an attribute of one of the types that [graph.Attrs] lists, or the fallback.
func Attr[T any](a *Attrs, name string, fallback T) T {
	if a.read = append(a.read, name); a.spy != nil {
		a.spy(name, fallback)
	}
	value, given := a.values[name]
	if !given {
		return fallback
	}
	typed, ok := value.(T)
	if !ok {
		a.Failf("attribute %q is of type %T, want %T", name, value, fallback)
		return fallback
	}
	return typed
}

// Int returns an integer attribute.
func (a *Attrs) Int(name string, fallback int) int { return int(Attr(a, name, int64(fallback))) }

// Bool returns an integer attribute that is a switch.
func (a *Attrs) Bool(name string, fallback bool) bool {
	if fallback {
		return a.Int(name, 1) != 0
	}
	return a.Int(name, 0) != 0
}

// Float returns a float attribute. The fallback is rounded to float32, as a file's value would be.
func (a *Attrs) Float(name string, fallback float32) float64 { return float64(Attr(a, name, fallback)) }

// Ints returns a list of integers, which is nil only if the attribute is not given.
func (a *Attrs) Ints(name string) []int { return convertAttr[int64, int](a, name) }

// Floats returns a list of floats, which is nil only if the attribute is not given.
func (a *Attrs) Floats(name string) []float64 { return convertAttr[float32, float64](a, name) }

func convertAttr[From int64 | float32, To int | float64](a *Attrs, name string) []To {
	given := Attr[[]From](a, name, nil)
	if !a.Has(name) {
		return nil
	}
	list := []To{}
	for _, v := range given {
		list = append(list, To(v))
	}
	return list
}

// Choice returns a string attribute that must be the fallback or one of the others.
func (a *Attrs) Choice(name, fallback string, others ...string) string {
	value := Attr(a, name, fallback)
	if value != fallback && !slices.Contains(others, value) {
		a.Failf("attribute %q is %q, want one of %q", name, value, append([]string{fallback}, others...))
	}
	return value
}

// Only rejects the node if it gives an integer attribute any value but the one that Kiln supports.
func (a *Attrs) Only(name string, supported int) {
	if value := a.Int(name, supported); value != supported {
		a.Failf("attribute %q is %d, but only %d is supported", name, value, supported)
	}
}

func (a *Attrs) finish() error {
	for _, name := range slices.Sorted(maps.Keys(a.values)) {
		if !slices.Contains(a.read, name) && !strings.HasPrefix(name, "__") { // ONNX leaves those names to tools
			a.Failf("attribute %q is not understood at opset %d", name, a.Opset)
		}
	}
	return a.err
}
