// Package control defines the operators that run a subgraph many times: Loop, Scan and SequenceMap.
// None of its names is promised.
package control

import (
	"errors"
	"fmt"
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/opkit"
	"github.com/kiln/kiln/ops/sequence"
	"github.com/kiln/kiln/tensor"
)

const (
	// maxNesting is the most levels of loops, a loop's own included, for which it searches for the
	// shapes that stay the same. A search infers the body several times, so deeper ones would multiply.
	maxNesting = 2
	// maxRounds bounds that search.
	maxRounds = 4
)

var opaque = graph.Type{Kind: graph.Opaque}

// bodyOf reads the subgraph, which is empty if the node is rejected.
func bodyOf(a *ops.Attrs) *graph.Graph {
	a.Require("body")
	return ops.Attr(a, "body", &graph.Graph{})
}

func checkArity(a *ops.Attrs, body *graph.Graph, inputs, outputs int) {
	if len(body.Inputs) != inputs || len(body.Outputs) < outputs {
		a.Failf("the body has %d inputs and %d outputs, but the node needs %d and %d",
			len(body.Inputs), len(body.Outputs), inputs, outputs)
	}
}

func checkPresent(in []graph.Type) error {
	if slices.ContainsFunc(in, func(t graph.Type) bool { return !t.Present() }) {
		return errors.New("an operand that the body needs is omitted")
	}
	return nil
}

// nesting returns how many levels of loops g contains.
func nesting(g *graph.Graph) int {
	deepest := 0
	for _, n := range g.Nodes {
		for _, sub := range n.Subgraphs() {
			deepest = max(deepest, nesting(sub)+min(len(sub.Inputs), 1))
		}
	}
	return deepest
}

// inferCarried infers a body whose other inputs are already typed, and in which each of the outputs
// next becomes one of the inputs in the following iteration. It gives those inputs types that hold in
// every iteration, and returns the types of their last values.
func inferCarried(body *graph.Graph, inputs []graph.Input, next []graph.Output, initial []graph.Type) []graph.Type {
	types := make([]graph.Type, len(initial))
	for i, t := range initial {
		if types[i] = t.Bare(); t.Kind != graph.TensorKind {
			types[i] = t.Loose()
		}
	}
	rounds := maxRounds
	if nesting(body) >= maxNesting {
		rounds = 0
	}
	for round, settled := 0, false; !settled; round++ {
		for i := range types {
			if round == rounds {
				types[i] = invariant(initial[i])
			}
			inputs[i].Value.Type = types[i]
		}
		_ = ops.InferGraph(body) // a failure counts only if the body runs
		settled = true
		for i := 0; i < len(types) && round < rounds; i++ {
			if following := next[i].Value.Type; !covers(types[i], following, initial[i]) {
				types[i], settled = opkit.Either(types[i], following), false
			}
		}
	}
	for i, t := range types {
		types[i] = opkit.Either(t, initial[i]) // the symbols of one iteration stay in the body
	}
	return types
}

// invariant returns what checkCarried guarantees of a carried value.
func invariant(initial graph.Type) graph.Type {
	if initial.Kind == graph.TensorKind {
		return initial.Loose()
	}
	return opaque
}

// covers reports whether a type assumed for a carried value holds for the following value too.
// A dimension that is no longer the initial one is a symbol for any size.
func covers(assumed, following, initial graph.Type) bool {
	switch {
	case assumed.Kind == graph.Opaque:
		return true
	case assumed.Kind != following.Kind || assumed.DType != following.DType:
		return false
	case assumed.Elem != nil:
		return covers(*assumed.Elem, *following.Elem, *initial.Elem)
	case !assumed.Ranked:
		return true
	case !following.Ranked || assumed.Rank() != following.Rank():
		return false
	}
	for i, d := range assumed.Shape {
		if d.Equal(initial.Shape[i]) && !d.Equal(following.Shape[i]) {
			return false
		}
	}
	return true
}

// checkCarried rejects an iteration that turns a carried tensor into another type.
func checkCarried(before, after []tensor.Value) error {
	for i, v := range before {
		was, wasTensor := v.(*tensor.Tensor)
		if is, isTensor := after[i].(*tensor.Tensor); wasTensor && (!isTensor || is.DType() != was.DType()) {
			return fmt.Errorf("the body turns carried value %d from %s into %v", i, was, after[i])
		}
	}
	return nil
}

// iterate runs the body once, unless the run is cancelled.
func iterate(env *ops.Env, body *graph.Graph, iteration int, in []tensor.Value) ([]tensor.Value, error) {
	if env.Context != nil && env.Context.Err() != nil {
		return nil, env.Context.Err()
	}
	return env.Graphs.RunGraph(body, iteration, in)
}

// collected holds, for some outputs of a body, the value of each iteration.
type collected struct {
	outputs []tensor.Sequence
	bytes   float64
	checked float64 // the bytes for which there was room
}

func newCollected(outputs int) *collected {
	return &collected{outputs: make([]tensor.Sequence, outputs)}
}

// add takes one iteration's values. If more are sure to come, and to be alike, it fails at once
// where they would not fit.
func (c *collected) add(env *ops.Env, values []tensor.Value, more int) error {
	bytes := 0.0
	for i := range c.outputs {
		c.outputs[i] = append(c.outputs[i], values[i])
		bytes += 2 * ops.ValueBytes(values[i]) // stacking copies them
	}
	c.bytes += bytes
	if whole := c.bytes + float64(more)*bytes; whole > c.checked {
		c.checked = whole * (1 + 1.0/16)
		if err := env.Room(whole); err != nil {
			return fmt.Errorf("collecting the iterations: %w", err)
		}
	}
	return nil
}

// stackedType returns the type of a body's output, stacked over count iterations.
func stackedType(output graph.Output, axis int, count graph.Dim) graph.Type {
	t, err := sequence.WithAxis(sequence.Renamed(output.Value.Type), axis, count)
	if err != nil || t.Kind != graph.TensorKind {
		return opaque
	}
	return t
}

// stack joins the values of a body's output along a new axis. With no iteration to go by, it takes
// their shape from the body, given the shapes that its inputs would have had.
func stack(body *graph.Graph, output graph.Output, parts tensor.Sequence, axis int, in []graph.Type) (*tensor.Tensor, error) {
	if len(parts) > 0 {
		stacked, err := sequence.Stack(parts, axis)
		if err != nil {
			return nil, fmt.Errorf("cannot stack the iterations of output %q: %w", output.Name, err)
		}
		return stacked, nil
	}
	part := output.Value.Type
	if declared := output.Declared; part.Kind != graph.TensorKind || !part.Ranked && declared.DType == part.DType {
		part = declared
	}
	if part.Kind != graph.TensorKind {
		return nil, fmt.Errorf("output %q has no iteration, and no declared type", output.Name)
	}
	if !part.Ranked {
		return tensor.New(part.DType, 0)
	}
	axis, err := ops.Axis(axis, part.Rank()+1)
	if err != nil {
		return nil, err
	}
	shape := make([]int, part.Rank())
	for i, d := range part.Shape {
		shape[i] = sizeGiven(d, body, in)
	}
	return tensor.New(part.DType, slices.Insert(shape, axis, 0)...)
}

// sizeGiven returns a dimension that is known or is one of the body's inputs', and otherwise 0.
func sizeGiven(d graph.Dim, body *graph.Graph, in []graph.Type) int {
	for i, input := range body.Inputs {
		if axis := slices.IndexFunc(input.Value.Type.Shape, d.Equal); axis >= 0 && axis < in[i].Rank() {
			d = in[i].Shape[axis]
			break
		}
	}
	size, _ := d.Int()
	return size
}

func typesOf(values []tensor.Value) []graph.Type {
	types := make([]graph.Type, len(values))
	for i, v := range values {
		types[i] = graph.TypeOf(v)
	}
	return types
}
