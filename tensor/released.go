package tensor

import "fmt"

// Released returns a tensor of t's type and shape that has no elements. It stands in for a constant
// of which only a device's packed form is kept. It prints as released, and reading it is an error.
// t itself does not change.
func (t *Tensor) Released() *Tensor {
	r := &Tensor{dtype: t.dtype, released: true}
	r.setDense(t.shape)
	return r
}

// IsReleased reports whether t came from [Tensor.Released]. t may be nil.
func (t *Tensor) IsReleased() bool { return t != nil && t.released }

func (t *Tensor) checkHeld() error {
	if t.released {
		return fmt.Errorf("%s%s was released when its model was compiled: read the model again for its values", t.dtype, formatShape(t.shape))
	}
	return nil
}
