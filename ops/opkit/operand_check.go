package opkit

import (
	"fmt"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

// OperandCheck keeps the first failure of a shape rule that has many operands to check.
// Its methods pass over operands that are absent.
type OperandCheck struct{ err error }

// Keep records an error, which may be nil.
func (c *OperandCheck) Keep(err error) {
	if c.err == nil {
		c.err = err
	}
}

// That fails unless a condition holds.
func (c *OperandCheck) That(ok bool, format string, args ...any) {
	if !ok {
		c.Keep(fmt.Errorf(format, args...))
	}
}

// Dims returns the shape of an operand, or unknown dimensions if it does not have this rank.
func (c *OperandCheck) Dims(name string, t graph.Type, rank int) graph.Shape {
	if t.Present() && t.Rank() == rank {
		return t.Shape
	}
	c.That(!t.Present(), "%s must have rank %d", name, rank)
	return graph.UnknownShape(rank)
}

// Shape fails if an operand is known not to have these dimensions.
func (c *OperandCheck) Shape(name string, t graph.Type, dims ...graph.Dim) {
	c.That(!t.Present() || !t.Shape.Differs(dims), "%s has shape %s, want %s", name, t.Shape, graph.Shape(dims))
}

// Broadcasts fails if an operand is known not to broadcast to these dimensions.
func (c *OperandCheck) Broadcasts(name string, t graph.Type, dims ...graph.Dim) {
	joint, err := graph.Broadcast(dims, t.Shape)
	c.That(err == nil && !joint.Differs(dims), "%s of shape %s does not broadcast to %s", name, t.Shape, graph.Shape(dims))
}

// Integer fails unless an operand holds int32 or int64.
func (c *OperandCheck) Integer(name string, t graph.Type) {
	c.That(!t.Present() || t.DType == tensor.Int32 || t.DType == tensor.Int64, "%s must hold int32 or int64", name)
}

// Sizes returns the n dimensions that an operand lists, as far as they are known.
func (c *OperandCheck) Sizes(name string, t graph.Type, n int) graph.Shape {
	c.Integer(name, t)
	c.Shape(name, t, graph.Known(n))
	sizes, known := t.Elements()
	if !known || len(sizes) != n {
		return graph.UnknownShape(n)
	}
	for _, size := range sizes {
		c.That(!ops.IsNegative(size), "%s has the negative size %s", name, size)
	}
	return sizes
}

// Divide returns a dimension over a number of parts, and fails if it is known to leave a remainder.
func (c *OperandCheck) Divide(name string, d, parts graph.Dim) graph.Dim {
	each := d.Div(parts)
	c.That(!parts.Is(0) && !each.Mul(parts).Differs(d), "%s, %s, is not a multiple of %s", name, d, parts)
	return each
}

// Err returns the first failure.
func (c *OperandCheck) Err() error { return c.err }

// Types returns the result of the shape rule.
func (c *OperandCheck) Types(types ...graph.Type) ([]graph.Type, error) {
	if c.err != nil {
		return nil, c.err
	}
	return types, nil
}
