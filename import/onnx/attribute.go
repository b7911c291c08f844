package onnx

import (
	"errors"
	"fmt"
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/onnxpb"
	"github.com/kiln/kiln/ops"
)

// boundAttribute is an attribute with the scope in which it was written, which a subgraph reads.
type boundAttribute struct {
	file  *onnxpb.Attribute
	scope *scope
}

// bind follows references to the attributes of a call. One that the call lacks is left out.
func (s *scope) bind(attributes []*onnxpb.Attribute) (map[string]boundAttribute, error) {
	bound := make(map[string]boundAttribute, len(attributes))
	for _, a := range attributes {
		if _, taken := bound[a.GetName()]; taken {
			return nil, fmt.Errorf("attribute %q is given twice", a.GetName())
		}
		if a.GetReference() != "" && s.call == nil {
			return nil, fmt.Errorf("attribute %q refers to %q outside any function", a.GetName(), a.GetReference())
		}
		if given, ok := s.follow(a); ok {
			bound[a.GetName()] = given
		}
	}
	return bound, nil
}

// follow returns an attribute, or the one of the call that it refers to, if there is one.
func (s *scope) follow(a *onnxpb.Attribute) (given boundAttribute, ok bool) {
	if a.GetReference() == "" {
		return boundAttribute{a, s}, true
	}
	if s.call != nil {
		given, ok = s.call.attributes[a.GetReference()]
	}
	return given, ok
}

func (r *reader) attributes(attributes []*onnxpb.Attribute, s *scope) (graph.Attrs, error) {
	bound, err := s.bind(attributes)
	if err != nil {
		return nil, err
	}
	attrs := make(graph.Attrs, len(bound))
	for _, a := range attributes {
		name := a.GetName()
		given, ok := bound[name]
		if !ok {
			continue
		}
		if attrs[name], err = r.attribute(given.file, given.scope); err != nil {
			if inner := (*ops.NodeError)(nil); errors.As(err, &inner) {
				return nil, err
			}
			return nil, fmt.Errorf("attribute %q: %w", name, err)
		}
	}
	return attrs, nil
}

func (r *reader) attribute(a *onnxpb.Attribute, s *scope) (any, error) {
	switch kind := kindOf(a); kind {
	case onnxpb.Attribute_FLOAT:
		return a.GetFloat(), nil
	case onnxpb.Attribute_INT:
		return a.GetInt(), nil
	case onnxpb.Attribute_STRING:
		return a.GetText(), nil
	case onnxpb.Attribute_TENSOR:
		return r.tensor(a.Tensor)
	case onnxpb.Attribute_SPARSE_TENSOR:
		return r.sparseTensor(a.SparseTensor)
	case onnxpb.Attribute_TYPE:
		return typeOf(a.Type)
	case onnxpb.Attribute_FLOATS:
		return append([]float32{}, a.Floats...), nil
	case onnxpb.Attribute_INTS:
		return append([]int64{}, a.Ints...), nil
	case onnxpb.Attribute_STRINGS:
		return append([]string{}, a.Texts...), nil
	case onnxpb.Attribute_TENSORS:
		return each(a.Tensors, r.tensor)
	case onnxpb.Attribute_SPARSE_TENSORS:
		return each(a.SparseTensors, r.sparseTensor)
	case onnxpb.Attribute_TYPES:
		return each(a.Types, typeOf)
	case onnxpb.Attribute_GRAPH:
		return r.graph(a.Graph, s)
	default:
		return nil, fmt.Errorf("its type %s is not supported", kind)
	}
}

// kindOf goes by the field that is set where an attribute states no type, as before IR version 2.
func kindOf(a *onnxpb.Attribute) onnxpb.Attribute_Kind {
	if a.GetKind() != onnxpb.Attribute_UNDEFINED {
		return a.GetKind()
	}
	return onnxpb.Attribute_Kind(1 + slices.Index([]bool{ // in the order of the kinds
		a.Float != nil, a.Int != nil, a.Text != nil, a.Tensor != nil, a.Graph != nil,
		a.Floats != nil, a.Ints != nil, a.Texts != nil, a.Tensors != nil,
	}, true))
}
