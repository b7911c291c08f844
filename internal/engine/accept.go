package engine

import (
	"errors"
	"fmt"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/tensor"
)

func (e *Engine) acceptInput(input *graph.Input, v tensor.Value) (tensor.Value, error) {
	switch {
	case v != nil:
		return e.accept(v, &input.Declared, true)
	case input.Default != nil:
		return e.accept(input.Default, &input.Declared, true)
	case input.Declared.Kind == graph.OptionalKind:
		return tensor.Optional{}, nil
	default:
		return nil, fmt.Errorf("missing; the model needs %s", input.Declared)
	}
}

// accept checks a value against its declared type, and returns it with every tensor contiguous.
// Only a tensor that is a whole input may be on the device.
func (e *Engine) accept(v tensor.Value, want *graph.Type, whole bool) (_ tensor.Value, err error) {
	elem := want.Elem
	if elem == nil {
		elem = &opaque
	}
	if _, wrapped := v.(tensor.Optional); want.Kind == graph.OptionalKind && !wrapped {
		v = tensor.Optional{Value: v}
	}
	switch v := v.(type) {
	case *tensor.Tensor:
		return e.acceptTensor(v, want, whole)
	case tensor.Sequence:
		if allows(want, graph.SequenceKind) {
			items := make(tensor.Sequence, len(v))
			for i, item := range v {
				if items[i], err = e.accept(item, elem, false); err != nil {
					return nil, fmt.Errorf("item %d: %w", i, err)
				}
			}
			return items, nil
		}
	case tensor.Optional:
		if allows(want, graph.OptionalKind) {
			if v.Value != nil {
				v.Value, err = e.accept(v.Value, elem, false)
			}
			return v, err
		}
	case tensor.Map:
		if allows(want, graph.MapKind) {
			return e.acceptMap(v, want)
		}
	}
	return nil, fmt.Errorf("got %v, want %s", v, want)
}

var opaque = graph.Type{Kind: graph.Opaque}

func allows(want *graph.Type, kind graph.Kind) bool {
	return want.Kind == kind || want.Kind == graph.Opaque
}

func (e *Engine) acceptMap(m tensor.Map, want *graph.Type) (_ tensor.Value, err error) {
	keys, values := opaque, opaque
	if want.Kind == graph.MapKind {
		keys, values = graph.Unranked(want.DType), want.Elem.Loose()
	}
	if m.Keys, err = e.acceptTensor(m.Keys, &keys, false); err != nil {
		return nil, fmt.Errorf("keys: %w", err)
	}
	if m.Values, err = e.acceptTensor(m.Values, &values, false); err != nil {
		return nil, fmt.Errorf("values: %w", err)
	}
	if m.Keys.Rank() != 1 || m.Values.Rank() != 1 || m.Keys.Len() != m.Values.Len() {
		return nil, fmt.Errorf("a map needs one value for each key, got %s", m)
	}
	return m, nil
}

func (e *Engine) acceptTensor(t *tensor.Tensor, want *graph.Type, mayBeOnDevice bool) (*tensor.Tensor, error) {
	if err := e.checkStorage(t, mayBeOnDevice); err != nil {
		return nil, err
	}
	switch {
	case want.Kind == graph.Opaque:
	case want.Kind != graph.TensorKind:
		return nil, fmt.Errorf("got %s, want %s", t, want)
	case t.DType() != want.DType:
		return nil, fmt.Errorf("wrong element type: got %s, want %s", t, want)
	case want.Ranked && want.Rank() == 0 && t.Rank() > 0 && t.Len() == 1: // as callers of ONNX Runtime give a scalar
		return t.Reshape()
	case want.Ranked && t.Rank() != want.Rank():
		return nil, fmt.Errorf("wrong rank: got %s, want %s", t, want)
	}
	for axis, d := range want.Shape {
		if d.Differs(graph.Known(t.Dim(axis))) {
			return nil, fmt.Errorf("wrong size on axis %d: got %s, want %s", axis, t, want)
		}
	}
	if t.IsContiguous() {
		return t, nil
	}
	return t.Clone()
}

func (e *Engine) checkStorage(t *tensor.Tensor, mayBeOnDevice bool) error {
	if t == nil || !t.DType().Valid() {
		return errors.New("the tensor is nil, or was not made by package tensor")
	}
	switch memory, _ := t.DeviceMemory(); {
	case memory == nil:
		return nil
	case !mayBeOnDevice:
		return fmt.Errorf("%s is on %s, but it must be on the host", t, memory.Device())
	case memory.Device() != e.device:
		return fmt.Errorf("%s is on %s, but the model is on %s", t, memory.Device(), e.device)
	case memory.Address() == 0:
		return fmt.Errorf("%s has been closed", t)
	case !t.IsContiguous():
		return fmt.Errorf("%s is a strided view, but a device tensor must be contiguous", t)
	default:
		return nil
	}
}

// Accept checks inputs as Run does, and returns them in the graph's order, with defaults filled in.
// They must be on the host.
func (e *Engine) Accept(in map[string]tensor.Value) ([]tensor.Value, error) {
	f := &frame{in: make([]tensor.Value, len(e.Model.Graph.Inputs))}
	if err := e.bindInputs(f, in); err != nil {
		return nil, err
	}
	for i, v := range f.in {
		if t, ok := v.(*tensor.Tensor); ok {
			if err := e.checkStorage(t, false); err != nil {
				return nil, &ValueError{e.Model.Graph.Inputs[i].Value.Name, err, "input"}
			}
		}
	}
	return f.in, nil
}
