package kiln

import (
	"errors"

	"github.com/kiln/kiln/exec"
	"github.com/kiln/kiln/internal/engine"
	"github.com/kiln/kiln/ops"
)

// ErrClosed is returned by a run that starts after [Model.Close].
var ErrClosed = exec.ErrClosed

// UnsupportedError is returned by a load. Its field Operators lists every operator of the model
// that Kiln does not have.
type UnsupportedError = engine.UnsupportedError

// ValueError is returned by a run for an input or output with a wrong name, type or shape.
// Its field Name says which, and its field Err says why.
type ValueError = engine.ValueError

// BudgetError is returned by a load or a run that cannot fit in [WithMemoryBudget], however long it
// waits. Its field Budget has the budget, and Needed a larger size that it takes at least, in bytes.
type BudgetError = exec.BudgetError

// NodeError is a failure of one node, at load or in a run.
type NodeError struct {
	// Nodes are the names in the model's file of the node, or of all that were fused into it.
	Nodes []string
	// Op is the operator, with its domain unless that is ai.onnx.
	Op string

	err error
}

// Error names the node, its operands' shapes and the cause.
func (e *NodeError) Error() string { return e.err.Error() }

// Unwrap returns the cause.
func (e *NodeError) Unwrap() error { return e.err }

// publish makes a node's failure visible to errors.As without exposing the graph.
func publish(err error) error {
	if err == nil {
		return nil
	}
	var failed *ops.NodeError
	if !errors.As(err, &failed) {
		return err
	}
	public := &NodeError{Nodes: append([]string(nil), failed.Node.Origins...), Op: failed.Node.Kind(), err: err}
	if len(public.Nodes) == 0 {
		public.Nodes = []string{failed.Node.Name}
	}
	return public
}
