package engine

import (
	"context"
	"errors"
	"fmt"
	"maps"

	"github.com/kiln/kiln/exec"
	"github.com/kiln/kiln/tensor"
)

// State carries outputs of one run to inputs of the next.
type State struct {
	engine  *Engine
	carries []*exec.Carry
	carried []bool // by output
	in      map[string]tensor.Value
	closed  bool
}

// NewState returns a State that gives each input in from the output named beside it.
func (e *Engine) NewState(from map[string]string) (*State, error) {
	s := &State{engine: e, in: map[string]tensor.Value{}, carried: make([]bool, len(e.Model.Graph.Outputs))}
	for _, input := range inOrder(e.inputs) {
		output, ok := from[input]
		if !ok {
			continue
		}
		if _, ok := e.outputs[output]; !ok {
			return nil, e.noSuchOutput(output)
		}
		if s.carried[e.outputs[output]] {
			return nil, &ValueError{output, errors.New("a state carries an output to only one input"), "output"}
		}
		s.carried[e.outputs[output]] = true
		s.carries = append(s.carries, &exec.Carry{Input: e.inputs[input], Output: e.outputs[output]})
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
	for _, c := range s.carries {
		name := s.engine.Model.Graph.Inputs[c.Input].Value.Name
		if c.Resumed = s.in[name] == nil && c.Value() != nil; c.Resumed {
			s.in[name] = c.Value()
		}
	}
	opts.carries, opts.carried = s.carries, s.carried
	return s.engine.Run(ctx, s.in, out, opts)
}

// Reset forgets the carried values, and keeps their memory.
func (s *State) Reset() {
	for _, c := range s.carries {
		c.Reset()
	}
}

// Close frees the carried values.
func (s *State) Close() (err error) {
	s.closed = true
	for _, c := range s.carries {
		err = errors.Join(err, c.Close())
	}
	return err
}
