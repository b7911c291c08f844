package kiln

import (
	"github.com/kiln/kiln/exec"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/engine"
	"github.com/kiln/kiln/passes/rewrite"
)

// Graph returns the graph as it runs: after the passes, and without its large constants. It is
// only for reading.
func (m *Model) Graph() *graph.Graph { return m.engine.Model.Graph }

// Plan returns the model's schedule, which says where each node runs. It is only for reading.
func (m *Model) Plan() *exec.Plan { return m.engine.Plan }

// CheckInputs returns the [*ValueError] that a run would for inputs of a wrong name, type or shape,
// and runs nothing. The inputs must be on the host.
func (m *Model) CheckInputs(inputs Values) error {
	_, err := m.engine.Accept(inputs)
	return err
}

// WithWatcher shows the passes to a watcher as they run, in place of any earlier one.
func WithWatcher(w rewrite.Watcher) Option {
	return Option{func(cfg *engine.Config) { cfg.Watcher = w }}
}

// WithObserver tells an observer how long each node of a run took, which slows the run. With
// rebind, the run treats its shapes as new, so that the observer also sees what that takes.
func WithObserver(observer exec.Observer, rebind bool) RunOption {
	return RunOption{observer: &observer, rebind: rebind}
}

// WithFootprint makes a run store about how many bytes it used on the host, which is at least 1.
func WithFootprint(bytes *int) RunOption { return RunOption{footprint: bytes} }
