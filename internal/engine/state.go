package engine

import (
	"context"
	"errors"
	"fmt"
	"maps"

	"github.com/kiln/kiln/internal/exec"
	"github.com/kiln/kiln/tensor"
)

// State carries outputs of one run to inputs of the next.
type State struct {
	engine  *Engine
	carried []carried
	in      map[string]tensor.Value
	keep    []*exec.Kept // by output
	closed  bool
}

// carried has two places, so that a run reads one and writes the other, and a failure loses nothing.
type carried struct {
	input  string
	output int
	now    *exec.Kept
	next   *exec.Kept
}

// NewState returns a State that gives each input in from the output named beside it.
func (e *Engine) NewState(from map[string]string) (*State, error) {
	s := &State{engine: e, in: map[string]tensor.Value{}, keep: make([]*exec.Kept, len(e.Model.Graph.Outputs))}
	taken := map[string]bool{}
	for _, input := range inOrder(e.inputs) {
		output, ok := from[input]
		if !ok {
			continue
		}
		if _, ok := e.outputs[output]; !ok {
			return nil, e.noSuchOutput(output)
		}
		if taken[output] {
			return nil, &ValueError{output, errors.New("a state carries an output to only one input"), "output"}
		}
		taken[output] = true
		s.carried = append(s.carried, carried{input, e.outputs[output], new(exec.Kept), new(exec.Kept)})
	}
	for input := range from {
		if _, ok := e.inputs[input]; !ok {
			return nil, e.noSuchInput(input)
		}
	}
	return s, nil
}

// Run is Engine.Run, with the carried outputs of the last run for the inputs that in lacks.
// The carried outputs do not go into out.
func (s *State) Run(ctx context.Context, in, out map[string]tensor.Value, opts RunOptions) error {
	if s.closed {
		return fmt.Errorf("the state is closed: %w", exec.ErrClosed)
	}
	defer clear(s.in)
	maps.Copy(s.in, in)
	for _, c := range s.carried {
		if s.in[c.input] == nil {
			s.in[c.input] = c.now.Value
		}
		s.keep[c.output] = c.next
	}
	opts.keep = s.keep
	if err := s.engine.Run(ctx, s.in, out, opts); err != nil {
		return err
	}
	for i := range s.carried {
		c := &s.carried[i]
		c.now, c.next = c.next, c.now
	}
	return nil
}

// Reset forgets the carried values, and keeps their memory.
func (s *State) Reset() {
	for _, c := range s.carried {
		c.now.Value = nil
	}
}

// Close frees the carried values.
func (s *State) Close() (err error) {
	s.closed = true
	for _, c := range s.carried {
		err = errors.Join(err, c.now.Close(), c.next.Close())
	}
	return err
}
