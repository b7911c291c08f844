package ops

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/kiln/kiln/graph"
)

// KilnDomain holds Kiln's own operators, at version 1.
const KilnDomain = "ai.kiln"

// MaxOpset is the newest version of ai.onnx that Kiln knows.
const MaxOpset = 29

// NewestOpsets bounds the standard domains: in a later version any operator may mean something else.
var NewestOpsets = map[string]int{"": MaxOpset, "ai.onnx.ml": 5}

// Variadic allows any number, as the upper bound of a Range.
const Variadic = -1

// Range is the least and the most operands or outputs.
type Range struct{ Min, Max int }

// Def defines an operator from one opset on, until a Def with a later Since replaces it.
type Def struct {
	Domain string
	Name   string
	Since  int
	// Inputs are counted with their omitted ones. The first Min must be present, unless Variadic.
	Inputs Range
	// Outputs default to exactly one.
	Outputs Range
	// Build reads the attributes. One that it does not read is an error.
	Build func(a *Attrs) graph.Op
}

type opName struct{ domain, name string }

var registry = struct {
	sync.RWMutex
	defs map[opName][]Def // newest first
}{defs: map[opName][]Def{}}

// Register adds operators. Each file of operators calls it from init.
func Register(defs ...Def) {
	registry.Lock()
	defer registry.Unlock()
	for _, def := range defs {
		key := opName{def.Domain, def.Name}
		versions := registry.defs[key]
		at, taken := slices.BinarySearchFunc(versions, def, func(a, b Def) int { return b.Since - a.Since })
		if taken {
			panic(fmt.Sprintf("ops: %v is registered twice for opset %d", key, def.Since))
		}
		registry.defs[key] = slices.Insert(versions, at, def)
	}
}

// Lookup returns the definition of an operator at an opset of its domain.
func Lookup(domain, name string, opset int) (Def, bool) {
	registry.RLock()
	defer registry.RUnlock()
	for _, def := range registry.defs[opName{domain, name}] {
		if def.Since <= opset {
			return def, true
		}
	}
	return Def{}, false
}

// All returns every definition, ordered by domain, name and opset.
func All() []Def {
	registry.RLock()
	defer registry.RUnlock()
	defs := slices.Concat(slices.Collect(maps.Values(registry.defs))...)
	slices.SortFunc(defs, func(a, b Def) int {
		return cmp.Or(cmp.Compare(a.Domain, b.Domain), cmp.Compare(a.Name, b.Name), a.Since-b.Since)
	})
	return defs
}

// Resolve sets the Op of a node that is not yet in a graph, and pads its operands to full length.
func Resolve(n *graph.Node) error {
	def, ok := Lookup(n.Domain, n.OpType, n.Opset)
	if !ok {
		return fmt.Errorf("unsupported operator %s at opset %d", n.Kind(), n.Opset)
	}
	return def.Resolve(n)
}

// Resolve is the package's Resolve with this definition.
func (def Def) Resolve(n *graph.Node) error {
	if err := def.fitOperands(n); err != nil {
		return &NodeError{Node: n, Err: err}
	}
	attrs := &Attrs{Opset: n.Opset, Inputs: len(n.Inputs), Outputs: len(n.Outputs), values: n.Attrs}
	op := def.Build(attrs)
	if err := attrs.finish(); err != nil {
		return &NodeError{Node: n, Err: err}
	}
	n.Op = op
	return nil
}

// Specimen returns the operator as it is built at the newest opset from no attributes, which tells
// its Go type and nothing else. It also reports whether the operator asked for a subgraph.
func (def Def) Specimen() (op graph.Op, subgraphs bool) {
	attrs := &Attrs{Opset: MaxOpset, Inputs: def.Inputs.Min, Outputs: max(def.Outputs.Min, 1)}
	op = def.Build(attrs)
	return op, slices.Contains(attrs.read, "body") || slices.Contains(attrs.read, "then_branch")
}

// Reads returns the attributes that the operator asks for when it is built from the given ones, each
// with its default, or with nil if it is ignored.
func (def Def) Reads(opset int, given graph.Attrs) map[string]any {
	defaults := map[string]any{}
	attrs := &Attrs{Opset: opset, Inputs: def.Inputs.Min, Outputs: max(def.Outputs.Min, 1), values: given}
	attrs.spy = func(name string, fallback any) { defaults[name] = fallback }
	def.Build(attrs)
	reads := map[string]any{}
	for _, name := range attrs.read {
		reads[name] = defaults[name]
	}
	return reads
}

func (def Def) fitOperands(n *graph.Node) error {
	outputs := cmp.Or(def.Outputs, Range{1, 1})
	n.Inputs, n.Outputs = def.Inputs.trim(n.Inputs), outputs.trim(n.Outputs)
	if err := errors.Join(def.Inputs.check("inputs", len(n.Inputs)), outputs.check("outputs", len(n.Outputs))); err != nil {
		return err
	}
	if def.Inputs.Max == Variadic {
		return nil
	}
	if at := slices.Index(n.Inputs[:def.Inputs.Min], nil); at >= 0 {
		return fmt.Errorf("input %d is required", at)
	}
	n.Inputs = append(slices.Clip(n.Inputs), make([]*graph.Value, def.Inputs.Max-len(n.Inputs))...)
	return nil
}

// trim drops omitted values from the end of a list that is too long.
func (r Range) trim(values []*graph.Value) []*graph.Value {
	for r.Max != Variadic && len(values) > r.Max && values[len(values)-1] == nil {
		values = values[:len(values)-1]
	}
	return values
}

func (r Range) check(what string, got int) error {
	switch {
	case got < r.Min:
		return fmt.Errorf("has %d %s, needs at least %d", got, what, r.Min)
	case r.Max != Variadic && got > r.Max:
		return fmt.Errorf("has %d %s, takes at most %d", got, what, r.Max)
	default:
		return nil
	}
}

// MicrosoftDomain holds ONNX Runtime's own operators.
const MicrosoftDomain = "com.microsoft"
