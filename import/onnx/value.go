package onnx

import (
	"errors"
	"fmt"

	"google.golang.org/protobuf/proto"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/onnxpb"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

// ReadValue decodes a TensorProto, SequenceProto, MapProto or OptionalProto. A file does not say
// which it is, so the kind of the declared type decides; without one it is a tensor.
func ReadValue(data []byte, declared graph.Type) (name string, v tensor.Value, err error) {
	switch declared.Kind {
	case graph.SequenceKind:
		return decodeValue(data, "SequenceProto", &onnxpb.Sequence{}, declared, sequenceValue)
	case graph.OptionalKind:
		return decodeValue(data, "OptionalProto", &onnxpb.Sequence{}, declared, optionalValue)
	case graph.MapKind:
		return decodeValue(data, "MapProto", &onnxpb.Map{}, declared, mapValue)
	default:
		return decodeValue(data, "TensorProto", &onnxpb.Tensor{}, declared, tensorValue)
	}
}

type namedMessage interface {
	proto.Message
	GetName() string
}

func decodeValue[M namedMessage](
	data []byte, what string, message M, declared graph.Type, convert func(M, graph.Type) (tensor.Value, error),
) (string, tensor.Value, error) {
	if unmarshal(data, message) != nil {
		return "", nil, fmt.Errorf("the file is not an ONNX %s, or is truncated", what)
	}
	v, err := convert(message, declared)
	if err != nil {
		return "", nil, err
	}
	return message.GetName(), v, nil
}

func tensorValue(file *onnxpb.Tensor, _ graph.Type) (tensor.Value, error) {
	return Options{}.tensor(file)
}

func sparseValue(file *onnxpb.SparseTensor, _ graph.Type) (tensor.Value, error) {
	// A value comes with no model, and so with no limits but this.
	const mostPerByte, mostInAnyCase = 1 << 12, 1 << 20
	if bytes := denseBytes(file.GetValues().GetDataType(), file.GetDims()); bytes > float64(max(mostPerByte*proto.Size(file), mostInAnyCase)) {
		return nil, fmt.Errorf("a sparse tensor of shape %v would take over %d times its size in the file", file.GetDims(), mostPerByte)
	}
	return Options{}.sparseTensor(file)
}

func sequenceValue(file *onnxpb.Sequence, declared graph.Type) (tensor.Value, error) {
	return itemsOf(file, declared)
}

func itemsOf(file *onnxpb.Sequence, declared graph.Type) (tensor.Sequence, error) {
	elem := opaque
	if declared.Elem != nil {
		elem = *declared.Elem
	}
	switch {
	case file.GetSparseTensors() != nil:
		return convertItems(file.SparseTensors, elem, sparseValue)
	case file.GetSequences() != nil:
		return convertItems(file.Sequences, elem, sequenceValue)
	case file.GetMaps() != nil:
		return convertItems(file.Maps, elem, mapValue)
	case file.GetOptionals() != nil:
		return convertItems(file.Optionals, elem, optionalValue)
	default:
		return convertItems(file.GetTensors(), elem, tensorValue)
	}
}

func convertItems[M any](items []M, elem graph.Type, convert func(M, graph.Type) (tensor.Value, error)) (tensor.Sequence, error) {
	return each(items, func(item M) (tensor.Value, error) { return convert(item, elem) })
}

func optionalValue(file *onnxpb.Sequence, declared graph.Type) (tensor.Value, error) {
	items, err := itemsOf(file, declared)
	switch {
	case len(items) > 1:
		return nil, fmt.Errorf("an optional holds %d values", len(items))
	case len(items) == 1:
		return tensor.Optional{Value: items[0]}, nil
	default:
		return tensor.Optional{}, err
	}
}

func mapValue(file *onnxpb.Map, declared graph.Type) (tensor.Value, error) {
	keys, err := tensor.FromSlice(file.StringKeys, len(file.StringKeys))
	if dtype := tensor.DType(file.GetKeyType()); dtype != tensor.String {
		if keys, err = tensor.FromSlice(file.Keys, len(file.Keys)); err == nil {
			keys, err = keys.Convert(dtype)
		}
	}
	if err != nil {
		return nil, err
	}
	items, err := itemsOf(file.Values, declared)
	if err != nil {
		return nil, err
	}
	if len(items) != keys.Len() {
		return nil, fmt.Errorf("a map has %d keys and %d values", keys.Len(), len(items))
	}
	dtype := tensor.Float32
	if declared.Elem != nil && declared.Elem.Kind == graph.TensorKind {
		dtype = declared.Elem.DType
	}
	values, err := stackScalars(items, dtype)
	return tensor.Map{Keys: keys, Values: values}, err
}

// stackScalars joins tensors of one element each. With none, the result has the fallback type.
func stackScalars(items tensor.Sequence, fallback tensor.DType) (*tensor.Tensor, error) {
	stacked, err := tensor.New(fallback, 0)
	for i, item := range items {
		scalar, ok := item.(*tensor.Tensor)
		if !ok || scalar.Len() != 1 || i > 0 && scalar.DType() != stacked.DType() {
			return nil, errors.New("the values of a map must be scalars of one type")
		}
		if i == 0 {
			stacked = ops.Must(tensor.New(scalar.DType(), len(items)))
		}
		if err := ops.Must(stacked.Slice(0, i, i+1)).CopyFrom(ops.Must(scalar.Reshape(1))); err != nil {
			return nil, err
		}
	}
	return stacked, err
}

// ReadNamedValue is ReadValue for a file that bears the name of one of several declared values.
// For any other file it returns "" and nil.
func ReadNamedValue(data []byte, declared map[string]graph.Type) (string, tensor.Value) {
	for _, kind := range []graph.Kind{graph.TensorKind, graph.SequenceKind, graph.OptionalKind, graph.MapKind} {
		name, v, err := ReadValue(data, graph.Type{Kind: kind})
		named, ok := declared[name]
		switch {
		case err != nil || !ok:
		case kind == graph.TensorKind && (named.Kind == kind || named.Kind == graph.Opaque):
			return name, v
		case named.Kind == kind:
			if _, v, err = ReadValue(data, named); err == nil { // an empty map takes its type from named
				return name, v
			}
		}
	}
	return "", nil
}
