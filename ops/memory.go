package ops

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/host/limit"
	"github.com/kiln/kiln/tensor"
)

// ValueOverhead is roughly the memory of a tensor apart from its elements.
const ValueOverhead = 192

// Room returns a *limit.Error if the running node may not have so many bytes. e may be nil.
func (e *Env) Room(bytes float64) error {
	var limits *limit.Limits
	if e != nil {
		limits = e.Limits
	}
	if err := limits.CheckMemory(bytes); err != nil {
		return err
	}
	return limit.CheckFree(bytes)
}

// Need ends the running node with an error unless it has Room for a table of these dimensions.
// Every kernel may have a few float64 copies of its operands and results. It calls Need before it
// makes anything that those do not bound.
func (e *Env) Need(itemBytes int, dims ...int) {
	Must0(e.Room(float64(itemBytes) * limit.Product(dims...)))
}

// Recovered returns the error for what a node panicked with.
func Recovered(cause any) error {
	if err, ok := cause.(error); ok && errors.As(err, new(*limit.Error)) {
		return err
	}
	return fmt.Errorf("internal error: %v", cause)
}

// ValueBytes returns the memory of a value, as if it shared none.
func ValueBytes(v tensor.Value) float64 {
	switch v := v.(type) {
	case *tensor.Tensor:
		bytes := ValueOverhead + v.Len()*graph.ElementBytes(v.DType())
		if v.DType() == tensor.String {
			texts, _ := tensor.Data[string](v) // a kernel's values are contiguous
			for _, text := range texts {
				bytes += len(text)
			}
		}
		return float64(bytes)
	case tensor.Sequence:
		bytes := 0.0
		for _, item := range v {
			bytes += ValueBytes(item)
		}
		return bytes
	case tensor.Map:
		return ValueBytes(v.Values)
	case tensor.Optional:
		return ValueBytes(v.Value)
	default:
		return 0
	}
}

// referenceBytes estimates what the reference kernel of a static operator allocates. It goes by
// Span, since a kernel may make a table along one axis of an empty tensor.
func referenceBytes(op graph.Op, in, out []graph.Type) (bytes float64) {
	const wide = 8
	for _, t := range out {
		bytes += t.Bytes()
	}
	switch op.(type) {
	case Viewer:
		return bytes
	case Elementwise: // it computes in blocks, but broadcasts its operands first
		const block = 4096
		bytes += 2 * wide * float64(len(in)) * min(out[0].Shape.Span(), block)
		for _, t := range in {
			if t.Present() && !t.Shape.Equal(out[0].Shape) {
				bytes += out[0].As(t.DType).Bytes()
			}
		}
		return bytes
	}
	for _, t := range slices.Concat(in, out) {
		bytes += wide * t.Shape.Span()
	}
	return bytes + TableBytes(op, in, out)
}

// Tabulator is an operator whose kernels make tables that can be much larger than its result.
type Tabulator interface {
	// TableBytes estimates them for known shapes.
	TableBytes(in, out []graph.Type) float64
}

// The bytes of a table for each place that it lists, and for each tap of a window.
const (
	OffsetBytes = 16
	TapBytes    = 64
)

// TableBytes is that of a [Tabulator], and 0 for any other operator.
func TableBytes(op graph.Op, in, out []graph.Type) float64 {
	if op, ok := op.(Tabulator); ok {
		return op.TableBytes(in, out)
	}
	return 0
}

// newResults returns zeroed outputs for a static operator, and whether its kernel has to run.
func newResults(env *Env, op graph.Op, in, outTypes []graph.Type, wanted func(int) bool) (out []*tensor.Tensor, run bool, err error) {
	const harmless = 16 << 20
	bytes := referenceBytes(op, in, outTypes)
	// Without a result there is only checking to do, and that could loop along a huge axis.
	if run = bytes < harmless || slices.ContainsFunc(outTypes, func(t graph.Type) bool { return !t.Shape.IsEmpty() }); run {
		if err := env.Room(bytes); err != nil {
			return nil, false, err
		}
	}
	out = make([]*tensor.Tensor, len(outTypes))
	for i, t := range outTypes {
		if i > 0 && !wanted(i) {
			continue
		}
		shape, known := t.Shape.Ints()
		if !known || !t.Ranked {
			return nil, false, fmt.Errorf("the shape of output %d is not determined: %s", i, t)
		}
		if out[i], err = tensor.New(t.DType, shape...); err != nil {
			return nil, false, err
		}
	}
	return out, run, nil
}

// CheckSize rejects a shape of more than maxExtent elements, so that no product of its dimensions overflows.
func CheckSize(shape graph.Shape) error {
	span := shape.Span()
	if span <= MaxExtent {
		return nil
	}
	return fmt.Errorf("shape %s has too many elements: %w", shape,
		cmp.Or((*limit.Limits)(nil).CheckMemory(span), errors.New("no tensor is so large")))
}

// MaxExtent is more than any tensor's element count, so a bound beyond it stands for "no bound",
// and sums of values within it do not overflow.
const MaxExtent = 1 << 44
