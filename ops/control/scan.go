package control

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/opkit"
	"github.com/kiln/kiln/ops/sequence"
	"github.com/kiln/kiln/tensor"
)

func init() {
	many := ops.Range{Min: 1, Max: ops.Variadic}
	ops.Register(
		ops.Def{Name: "Scan", Since: 8, Inputs: ops.Range{Min: 2, Max: ops.Variadic}, Outputs: many, Build: func(a *ops.Attrs) graph.Op {
			s := newScan(a, a.Inputs-1)
			s.inputReversed = perOperand(a, "directions", s.inputReversed)
			return batchScan{one: s}
		}},
		ops.Def{Name: "Scan", Since: 9, Inputs: many, Outputs: many, Build: func(a *ops.Attrs) graph.Op {
			s := newScan(a, a.Inputs)
			s.inputAxes = perOperand(a, "scan_input_axes", s.inputAxes)
			s.inputReversed = perOperand(a, "scan_input_directions", s.inputReversed)
			s.outputAxes = perOperand(a, "scan_output_axes", s.outputAxes)
			s.outputReversed = perOperand(a, "scan_output_directions", s.outputReversed)
			return s
		}},
	)
}

// scan takes states and tensors to walk along. Its body takes the states and a slice of each
// tensor, and returns the states and the values to stack.
type scan struct {
	ops.AnyRank
	body                       *graph.Graph
	states                     int
	inputAxes, inputReversed   []int
	outputAxes, outputReversed []int
}

func newScan(a *ops.Attrs, operands int) scan {
	a.Require("num_scan_inputs")
	walked := a.Int("num_scan_inputs", 1)
	if walked < 1 || walked > operands {
		a.Failf("attribute \"num_scan_inputs\" is %d, but the node has %d operands for the body", walked, operands)
		walked = operands
	}
	s := scan{body: bodyOf(a), states: operands - walked}
	checkArity(a, s.body, operands, max(a.Outputs, s.states))
	stacked := max(len(s.body.Outputs)-s.states, 0)
	s.inputAxes, s.inputReversed = make([]int, walked), make([]int, walked)
	s.outputAxes, s.outputReversed = make([]int, stacked), make([]int, stacked)
	return s
}

// perOperand reads a list that must be as long as its default.
func perOperand(a *ops.Attrs, name string, fallback []int) []int {
	list := a.Ints(name)
	if len(list) == 0 {
		return fallback
	}
	if len(list) != len(fallback) {
		a.Failf("attribute %q has %d entries, want %d", name, len(list), len(fallback))
	}
	if strings.HasSuffix(name, "directions") && (slices.Min(list) < 0 || slices.Max(list) > 1) {
		a.Failf("attribute %q is %v, but a direction is 0 or 1", name, list)
	}
	return list
}

// bodyTypes returns the types of the body's first inputs, and the number of iterations.
func (s scan) bodyTypes(in []graph.Type) ([]graph.Type, graph.Dim, error) {
	types, count := slices.Clone(in), graph.Unknown()
	for i, t := range in[s.states:] {
		if t.Kind == graph.Opaque {
			continue
		}
		var err error
		if types[s.states+i], err = sequence.WithoutAxis(t, s.inputAxes[i]); err != nil || t.Kind != graph.TensorKind {
			return nil, count, errors.Join(fmt.Errorf("cannot scan %s along axis %d", t, s.inputAxes[i]), err)
		}
		if t.Ranked {
			var agree bool
			if count, agree = opkit.Agree(t.Shape[ops.Must(ops.Axis(s.inputAxes[i], t.Rank()))], count); !agree {
				return nil, count, errors.New("the scanned operands differ in length")
			}
		}
	}
	return types, count, checkPresent(in)
}

func (s scan) Infer(in []graph.Type) ([]graph.Type, error) {
	types, count, err := s.bodyTypes(in)
	if err != nil {
		return nil, err
	}
	for i, t := range types {
		s.body.Inputs[i].Value.Type = t.Bare()
	}
	out := inferCarried(s.body, s.body.Inputs, s.body.Outputs, in[:s.states])
	for i, output := range s.body.Outputs[s.states:] {
		out = append(out, stackedType(output, s.outputAxes[i], count))
	}
	return out, nil
}

func (s scan) Compute(env *ops.Env, in []tensor.Value) ([]tensor.Value, error) {
	return s.run(env, in, 0)
}

// run numbers its iterations from first.
func (s scan) run(env *ops.Env, in []tensor.Value, first int) ([]tensor.Value, error) {
	types, length, err := s.bodyTypes(typesOf(in))
	if err != nil {
		return nil, err
	}
	count, _ := length.Int()
	states, scanned := slices.Clone(in[:s.states]), newCollected(len(s.outputAxes))
	for step := range count {
		results, err := iterate(env, s.body, first+step, slices.Concat(states, s.parts(in[s.states:], step, count)))
		if err == nil {
			err = checkCarried(states, results)
		}
		if err != nil {
			return nil, err
		}
		copy(states, results)
		if err := scanned.add(env, results[s.states:], count-step-1); err != nil {
			return nil, err
		}
	}
	out := states
	for i, parts := range scanned.outputs {
		if s.outputReversed[i] != 0 {
			slices.Reverse(parts)
		}
		stacked, err := stack(s.body, s.body.Outputs[s.states+i], parts, s.outputAxes[i], types)
		if err != nil {
			return nil, err
		}
		out = append(out, stacked)
	}
	return out, nil
}

// parts returns the slice of each scanned operand for one step.
func (s scan) parts(walked []tensor.Value, step, count int) []tensor.Value {
	parts := make([]tensor.Value, len(walked))
	for i, v := range walked {
		t, position := v.(*tensor.Tensor), step
		if s.inputReversed[i] != 0 {
			position = count - 1 - step
		}
		parts[i] = sequence.Part(t, ops.Must(ops.Axis(s.inputAxes[i], t.Rank())), position)
	}
	return parts
}
