package onnxgo

import (
	"errors"
	"fmt"
	"runtime"
	"slices"

	"github.com/owulveryck/onnx-go"
	gorgonia "gorgonia.org/tensor"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

// element converts tensors of one element type.
type element struct {
	kiln     tensor.DType
	gorgonia gorgonia.Dtype
	wrap     func(*gorgonia.Dense) (*tensor.Tensor, error) // all of its storage, as a list
	unwrap   func(*tensor.Tensor) (*gorgonia.Dense, error)
}

var elements = []element{
	elementOf[float32](), elementOf[float64](), elementOf[complex64](), elementOf[complex128](),
	elementOf[int8](), elementOf[int16](), elementOf[int32](), elementOf[int64](),
	elementOf[uint8](), elementOf[uint16](), elementOf[uint32](), elementOf[uint64](),
	elementOf[bool](), elementOf[string](),
}

func elementOf[T tensor.Element]() element {
	var zero T
	return element{
		kiln:     tensor.Scalar(zero).DType(),
		gorgonia: gorgonia.New(gorgonia.FromScalar(zero)).Dtype(),
		wrap: func(t *gorgonia.Dense) (*tensor.Tensor, error) {
			if t.IsScalar() {
				return tensor.Scalar(t.ScalarValue().(T)), nil
			}
			data := t.Data().([]T)
			return tensor.FromSlice(data, len(data))
		},
		unwrap: func(t *tensor.Tensor) (*gorgonia.Dense, error) {
			defer runtime.KeepAlive(t) // gorgonia takes the data through a uintptr
			data, err := tensor.Data[T](t)
			if err != nil {
				return nil, err
			}
			return gorgonia.New(gorgonia.WithShape(t.Shape()...), gorgonia.WithBacking(data)), nil
		},
	}
}

// viewOf returns a tensor that may share the memory of t, and may be strided.
func viewOf(from gorgonia.Tensor) (*tensor.Tensor, error) {
	t, isDense := from.(*gorgonia.Dense)
	if !isDense || !t.IsNativelyAccessible() {
		return nil, errors.New("the tensor is not a *tensor.Dense in the host's memory")
	}
	e, known := elementFor(t.Dtype())
	if !known {
		return nil, fmt.Errorf("ONNX has no elements of type %v", t.Dtype())
	}
	return e.view(t)
}

func elementFor(dtype gorgonia.Dtype) (element, bool) {
	for _, e := range elements {
		if e.gorgonia == dtype {
			return e, true
		}
	}
	return element{}, false
}

func (e element) view(t *gorgonia.Dense) (*tensor.Tensor, error) {
	shape, strides := t.Shape(), t.Strides()
	if !t.IsScalar() && t.Size() == 0 {
		return tensor.New(e.kiln, shape...) // Data would panic
	}
	if t.IsMasked() {
		return nil, errors.New("the tensor is masked, and ONNX has no masks")
	}
	storage, err := e.wrap(t)
	if err != nil {
		return nil, err
	}
	switch {
	case shape.IsScalarEquiv(): // its strides may be missing
		strides = make([]int, len(shape))
	case shape.IsVector() && len(strides) == 1: // a row or a column may have only the stride that counts
		strides = slices.Repeat(strides, len(shape))
	}
	return storage.Strided(0, shape, strides)
}

// contiguous is viewOf without strides, at the cost of a copy if t has any.
func contiguous(t gorgonia.Tensor) (*tensor.Tensor, error) {
	view, err := viewOf(t)
	if err != nil || view.IsContiguous() {
		return view, err
	}
	return view.Clone()
}

// copyAs returns a contiguous copy of the declared type, if there is one. gorgonnx never looks at
// that type, so programs give sizes and indices in others; those convert if no number changes.
func copyAs(t gorgonia.Tensor, declared gorgonia.Dtype) (*tensor.Tensor, error) {
	view, err := viewOf(t)
	if err != nil {
		return nil, err
	}
	have := view.DType()
	want, typed := elementFor(declared)
	if !typed || have == want.kiln {
		return view.Clone()
	}
	if !want.kiln.IsInteger() || !have.IsInteger() && !have.IsFloat() {
		return nil, fmt.Errorf("wrong element type: got %s, want %s", have, want.kiln)
	}
	converted, err := view.Convert(want.kiln)
	if err == nil && !slices.Equal(ops.Floats(converted), ops.Floats(view)) {
		return nil, fmt.Errorf("it is %s, with values that the model's %s cannot hold", have, want.kiln)
	}
	return converted, err
}

// denseOf returns a gorgonia tensor that shares the memory of a run's output.
func denseOf(output tensor.Value) (*gorgonia.Dense, error) {
	if t, isTensor := output.(*tensor.Tensor); isTensor {
		for _, e := range elements {
			if e.kiln == t.DType() {
				return e.unwrap(t)
			}
		}
	}
	return nil, fmt.Errorf("gorgonia has no tensor for %v", output)
}

func attributesOf(op onnx.Operation) (graph.Attrs, error) {
	attributes := graph.Attrs{}
	for name, value := range op.Attributes {
		switch typed := value.(type) {
		case float32, int64, string, []float32, []int64, []string:
			attributes[name] = value
		case gorgonia.Tensor:
			t, err := contiguous(typed)
			if err != nil {
				return nil, fmt.Errorf("attribute %q: %w", name, err)
			}
			attributes[name] = t
		default:
			return nil, fmt.Errorf("attribute %q has no type in the file, so onnx-go drops its value", name)
		}
	}
	return attributes, nil
}
