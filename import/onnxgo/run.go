package onnxgo

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/owulveryck/onnx-go"
	gorgonia "gorgonia.org/tensor"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/engine"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

// runner is the part of a Graph that changes after decoding.
type runner struct {
	options []kiln.Option
	opset   int // 0 to infer it
	loaded  *loaded
	closed  bool

	runs    uint64
	inputs  kiln.Values                // copies of the last run's
	results map[string]gorgonia.Tensor // the last run's; nil if it failed
	failure error                      // of a GetTensor, which cannot return it
}

// loaded is a model, with all that it was loaded for.
type loaded struct {
	model   *kiln.Model
	opset   int
	inputs  kiln.Values // of which the types and ranks count
	outputs []string
	doubts  []doubt
	guess   int // the opset that it was read at, if others were possible
}

// SetOpset states the model's opset of ai.onnx, in place of inferring it. 0 goes back to inferring.
func (g *Graph) SetOpset(version int) { g.opset = version }

// Run computes the model's outputs from the inputs as they are now. Each run makes new output
// tensors, and none changes an input. An input must have the element type that the model declares,
// except that whole numbers of any type serve for integers.
//
// The first run optimises the model. Later ones reuse that work, also for inputs of other sizes.
// Operators that Kiln lacks give an *onnx.ErrNotImplemented; errors.As finds package kiln's others.
func (g *Graph) Run() error {
	err := g.run()
	if missing := (*kiln.UnsupportedError)(nil); errors.As(err, &missing) {
		names := make([]string, len(missing.Operators))
		for i, operator := range missing.Operators {
			names[i], _, _ = strings.Cut(operator, " (opset")
		}
		// Programs assert this type, so it is not wrapped.
		return &onnx.ErrNotImplemented{Operator: strings.Join(names, ", "), Message: "Kiln: " + missing.Error()}
	}
	if err != nil {
		return fmt.Errorf("onnxgo: %w", err)
	}
	return nil
}

func (g *Graph) run() (err error) {
	failure := g.failure
	g.results, g.failure = nil, nil
	g.runs++
	switch {
	case g.closed:
		return kiln.ErrClosed
	case failure != nil:
		return failure
	case len(g.operations) == 0:
		return errors.New("the graph is empty: call UnmarshalBinary on its onnx.Model first")
	}
	if g.inputs, err = g.copyInputs(); err != nil {
		return err
	}
	g.results, err = g.compute()
	return err
}

// copyInputs copies, since [Graph.result] may need the inputs after the program has changed them.
// An initializer that the program can change is an input too.
func (g *Graph) copyInputs() (kiln.Values, error) {
	inputs := kiln.Values{}
	for _, n := range g.nodes[:g.walkStart] {
		v := n.value
		if v.id != n.id || !v.read || v.computed {
			continue
		}
		if v.shared {
			t, err := copyAs(v.tensor, v.dtype)
			if err != nil {
				return nil, fmt.Errorf("input %q: %w", v.name, err)
			}
			inputs[v.name] = t
		} else if g.isInput(v) {
			return nil, fmt.Errorf("input %q is not set: call SetInput", v.name)
		}
	}
	return inputs, nil
}

// outputs returns the values to compute. The decoder declares outputs and value_info alike, and
// computing all of those would prevent fusion. So it takes those that nothing reads, and those
// that have been asked for.
func (g *Graph) outputs() (names []string) {
	for _, n := range g.nodes {
		if g.mayBeOutput(n) && (n.value.wanted || !n.value.read) && !slices.Contains(names, n.name) {
			names = append(names, n.name)
		}
	}
	return names
}

// result returns what the last run computed for a node. If that is an output which other nodes
// read, the first call reveals it, and repeats the run.
func (g *Graph) result(n *node) gorgonia.Tensor {
	if g.runs == 0 {
		return n.value.tensor // the decoder's zeros, which show the declared shape
	}
	if g.results != nil && g.results[n.name] == nil && g.mayBeOutput(n) && !g.closed {
		for _, later := range g.nodes[n.id:max(g.declared(), n.id+1)] { // the outputs are declared last
			later.value.wanted = true
		}
		more, err := g.compute()
		if err != nil {
			g.failure = fmt.Errorf("reading %q after the previous run: %w", n.name, err)
			return nil
		}
		maps.Copy(more, g.results)
		g.results = more
	}
	return g.results[n.name]
}

func (g *Graph) compute() (map[string]gorgonia.Tensor, error) {
	if err := g.load(); err != nil {
		return nil, err
	}
	outputs, err := g.loaded.model.Run(context.Background(), g.inputs, kiln.WithRunNumber(g.runs-1))
	if err != nil {
		return nil, mentionGuess(err, g.loaded.guess)
	}
	for _, d := range g.loaded.doubts {
		if err := d.check(outputs); err != nil {
			return nil, err
		}
	}
	results := map[string]gorgonia.Tensor{}
	for _, name := range g.loaded.outputs {
		if results[name], err = denseOf(outputs[name]); err != nil {
			return nil, fmt.Errorf("output %q: %w", name, err)
		}
	}
	return results, nil
}

// load keeps the loaded model if it suits the inputs, the outputs and the opset.
func (g *Graph) load() error {
	next := &loaded{opset: g.opset, inputs: g.inputs, outputs: g.outputs()}
	if last := g.loaded; last != nil && last.opset == next.opset && slices.Equal(last.outputs, next.outputs) &&
		maps.EqualFunc(last.inputs, next.inputs, sameTypeAndRank) {
		return nil
	}
	if g.opset < 0 || g.opset > ops.MaxOpset {
		return fmt.Errorf("the stated opset is %d, but Kiln knows 1 to %d", g.opset, ops.MaxOpset)
	}
	if err := g.unload(); err != nil {
		return err
	}
	r := infer(g.operations, g.opset, engine.Configure(g.options).Custom)
	if next.doubts = r.doubts(g.operations); r.possible[""].straddle(r.possible[""].newest()) {
		next.guess = r.possible[""].newest()
	}
	file, err := g.encode(r, next.inputs, next.outputs, next.doubts)
	if err != nil {
		return err
	}
	if next.model, err = kiln.LoadBytes(file, g.options...); err != nil {
		return mentionGuess(err, next.guess)
	}
	g.loaded = next
	return nil
}

func sameTypeAndRank(first, second tensor.Value) bool {
	a, b := first.(*tensor.Tensor), second.(*tensor.Tensor)
	return a.DType() == b.DType() && a.Rank() == b.Rank()
}

func mentionGuess(err error, opset int) error {
	if failed := (*kiln.NodeError)(nil); opset == 0 || !errors.As(err, &failed) {
		return err
	}
	return fmt.Errorf("%w (read at opset %d: if the model's is older, call SetOpset)", err, opset)
}

func (g *Graph) unload() error {
	last := g.loaded
	if g.loaded = nil; last == nil {
		return nil
	}
	return last.model.Close()
}

// Close frees the optimised model, and later runs return kiln.ErrClosed. Read the outputs first.
// On the CPU it is optional, since the garbage collector frees a Graph.
func (g *Graph) Close() error {
	g.closed = true
	return g.unload()
}
