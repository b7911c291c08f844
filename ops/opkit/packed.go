package opkit

import (
	"fmt"
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

// maxCaptured is ONNX Runtime's limit on state_update_capacity.
const maxCaptured = 8

// SequenceStarts reads the cumulative lengths of sequences whose tokens lie end to end.
func SequenceStarts(name string, t *tensor.Tensor, tokens int) ([]int64, error) {
	starts := ops.Ints(t)
	if starts[0] != 0 || starts[len(starts)-1] != int64(tokens) || !slices.IsSorted(starts) {
		return nil, fmt.Errorf("%s must rise from 0 to the number of tokens, %d", name, tokens)
	}
	return starts, nil
}

// CountSequences checks the cumulative lengths of sequences, and returns how many there are.
func (c *OperandCheck) CountSequences(name string, t graph.Type) graph.Dim {
	c.Integer(name, t)
	entries := c.Dims(name, t, 1)[0]
	c.That(!entries.Is(0), "%s is empty", name)
	return entries.Plus(-1)
}

// Capture is for how many tokens of each sequence a recurrent operator can list the changes to its
// state, so that a speculative decoder can replay them.
type Capture int

// BuildCapture reads the attribute.
func BuildCapture(a *ops.Attrs) Capture {
	capacity := a.Int("state_update_capacity", 0)
	if capacity < 0 || capacity > maxCaptured {
		a.Failf("state_update_capacity is %d, want 0 to %d", capacity, maxCaptured)
	}
	return Capture(capacity)
}

// Check checks the operand that says how many tokens to list.
func (capacity Capture) Check(c *OperandCheck, counts graph.Type, batch graph.Dim) {
	c.That(counts.Present() == (capacity > 0), "capture_count must be given exactly when state_update_capacity is positive")
	c.Integer("capture_count", counts)
	c.Shape("capture_count", counts, batch)
}

// Count returns how many tokens of sequence b to list. counts may be nil.
func (capacity Capture) Count(counts []int64, b, length int) int {
	if counts == nil {
		return 0
	}
	return int(max(0, min(counts[b], int64(capacity), int64(length))))
}
