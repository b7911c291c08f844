package kiln

import (
	"context"

	"github.com/kiln/kiln/internal/engine"
)

// State runs a model step by step, and carries outputs of each run to inputs of the next: a
// recurrent state, or a key/value cache. It owns those values, and keeps them on the model's device.
//
// A State is for one goroutine. A model may have any number of them.
type State struct {
	state *engine.State
}

// NewState returns a State in which each input named in from takes the output named beside it:
//
//	state, err := model.NewState(map[string]string{"past": "present"})
func (m *Model) NewState(from map[string]string) (*State, error) {
	state, err := m.engine.NewState(from)
	if err != nil {
		return nil, err
	}
	return &State{state}, nil
}

// Run is [Model.Run], but returns only the outputs that are not carried. A carried input that
// inputs has takes that value instead, which is how the first run gets one. A run that fails leaves
// the State as it was.
func (s *State) Run(ctx context.Context, inputs Values, options ...RunOption) (Values, error) {
	outputs := Values{}
	if err := s.RunInto(ctx, inputs, outputs, options...); err != nil {
		return nil, err
	}
	return outputs, nil
}

// RunInto is to [State.Run] as [Model.RunInto] is to [Model.Run].
func (s *State) RunInto(ctx context.Context, inputs, outputs Values, options ...RunOption) error {
	return publish(s.state.Run(ctx, inputs, outputs, runOptions(options)))
}

// Reset forgets the carried values, so that the next run is a first one.
func (s *State) Reset() { s.state.Reset() }

// Close frees the carried values. Later runs return [ErrClosed].
func (s *State) Close() error { return s.state.Close() }
