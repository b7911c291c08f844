package exec

import (
	"fmt"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/tensor"
)

// OutputError is a failure to hand over an output.
type OutputError struct {
	Index int
	Err   error
}

func (e *OutputError) Error() string { return fmt.Sprintf("output %d: %v", e.Index, e.Err) }

func (e *OutputError) Unwrap() error { return e.Err }

// deliver returns an output as a value that shares no memory with a weight, an input or another output.
func (w *workspace) deliver(from source) (tensor.Value, error) {
	v, err := w.hostValue(from)
	if err != nil {
		return nil, err
	}
	if from.cell != none && w.cells[from.cell].owned {
		w.cells[from.cell].owned = false
		return v, nil
	}
	if err := w.settle(); err != nil {
		return nil, err
	}
	return clone(v)
}

func (w *workspace) deliverInto(dst *tensor.Tensor, from source) error {
	var c *cell
	if from.cell != none {
		c = &w.cells[from.cell]
	} else {
		c = &cell{}
		c.set(from.constant)
	}
	if c.inTarget && c.target == dst {
		return nil
	}
	if c.dtype.Valid() && c.fits(dst) && dst.IsContiguous() {
		return w.copyOut(dst, c)
	}
	v, err := w.hostValues([]source{from})
	if err != nil {
		return err
	}
	if t, ok := v[0].(*tensor.Tensor); ok && t.String() == dst.String() {
		return dst.CopyFrom(t)
	}
	return fmt.Errorf("the result is %s, but the tensor given for it is %s", graph.TypeOf(v[0]), dst)
}

func clone(v tensor.Value) (_ tensor.Value, err error) {
	switch v := v.(type) {
	case *tensor.Tensor:
		return v.Clone()
	case tensor.Sequence:
		items := make(tensor.Sequence, len(v))
		for i := 0; i < len(v) && err == nil; i++ {
			items[i], err = clone(v[i])
		}
		return items, err
	case tensor.Map:
		if v.Keys, err = v.Keys.Clone(); err == nil {
			v.Values, err = v.Values.Clone()
		}
		return v, err
	case tensor.Optional:
		v.Value, err = clone(v.Value)
		return v, err
	default:
		return nil, nil
	}
}
