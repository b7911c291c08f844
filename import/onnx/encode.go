package onnx

import (
	"fmt"

	"google.golang.org/protobuf/proto"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/onnxpb"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

// encodeTensor returns a message that may share the memory of t, a contiguous host tensor.
func encodeTensor(t *tensor.Tensor) (file *onnxpb.Tensor, err error) {
	file = &onnxpb.Tensor{DataType: new(int32(t.DType()))}
	for _, d := range t.Shape() {
		file.Dims = append(file.Dims, int64(d))
	}
	if t.DType() == tensor.String {
		file.Strings, err = tensor.Data[string](t)
		return file, err
	}
	if file.Raw, err = t.Bytes(); t.DType().Bits() < 8 {
		file.Raw = pack(file.Raw, t.DType().Bits())
	}
	return file, err
}

// pack undoes unpack.
func pack(data []byte, bits int) []byte {
	packed := make([]byte, (len(data)*bits+7)/8)
	for i, b := range data {
		at, shift, pattern := i*bits/8, i*bits%8, b&(1<<bits-1)
		if packed[at] |= pattern << shift; shift+bits > 8 {
			packed[at+1] = pattern >> (8 - shift)
		}
	}
	return packed
}

// encodeType returns nil for a type of which nothing is known.
func encodeType(t graph.Type) *onnxpb.Type {
	switch t.Kind {
	case graph.TensorKind:
		file := &onnxpb.TensorType{DataType: new(int32(t.DType))}
		if t.Ranked {
			file.Shape = &onnxpb.Shape{}
			for _, d := range t.Shape {
				file.Shape.Dims = append(file.Shape.Dims, encodeDim(d))
			}
		}
		return &onnxpb.Type{Tensor: file}
	case graph.SequenceKind:
		return &onnxpb.Type{Sequence: &onnxpb.ContainerType{Element: encodeType(*t.Elem)}}
	case graph.OptionalKind:
		return &onnxpb.Type{Optional: &onnxpb.ContainerType{Element: encodeType(*t.Elem)}}
	case graph.MapKind:
		return &onnxpb.Type{Map: &onnxpb.MapType{KeyType: new(int32(t.DType)), Value: encodeType(*t.Elem)}}
	default:
		return nil
	}
}

func encodeDim(d graph.Dim) *onnxpb.Dimension {
	if size, known := d.Int(); known {
		return &onnxpb.Dimension{Size: new(int64(size))}
	}
	if name := d.String(); name != "?" {
		return &onnxpb.Dimension{Name: &name}
	}
	return &onnxpb.Dimension{}
}

// EncodeValue returns the file that [ReadValue] reads as this name and value.
func EncodeValue(name string, v tensor.Value) ([]byte, error) {
	holder, err := encodeItems(tensor.Sequence{v})
	if err != nil {
		return nil, err
	}
	switch {
	case holder.Tensors != nil:
		holder.Tensors[0].Name = &name
		return proto.Marshal(holder.Tensors[0])
	case holder.Maps != nil:
		holder.Maps[0].Name = &name
		return proto.Marshal(holder.Maps[0])
	default:
		list := append(holder.Sequences, holder.Optionals...)[0]
		list.Name = &name
		return proto.Marshal(list)
	}
}

// The kinds of a sequence's elements.
const (
	tensorElements   = 1
	sequenceElements = 3
	mapElements      = 4
	optionalElements = 5
)

func encodeItems(items tensor.Sequence) (*onnxpb.Sequence, error) {
	list, kind := &onnxpb.Sequence{}, int32(tensorElements)
	for _, item := range items {
		var err error
		switch item := item.(type) {
		case nil: // of an empty optional
		case *tensor.Tensor:
			list.Tensors, err = appendEncoded(list.Tensors, item, encodeTensor)
		case tensor.Sequence:
			kind = sequenceElements
			list.Sequences, err = appendEncoded(list.Sequences, item, encodeItems)
		case tensor.Optional:
			kind = optionalElements
			list.Optionals, err = appendEncoded(list.Optionals, tensor.Sequence{item.Value}, encodeItems)
		case tensor.Map:
			kind = mapElements
			list.Maps, err = appendEncoded(list.Maps, item, encodeMap)
		default:
			err = fmt.Errorf("%v has no form in a file", item)
		}
		if err != nil {
			return nil, err
		}
	}
	list.ElementKind = &kind
	return list, nil
}

func appendEncoded[From, To any](list []To, item From, encode func(From) (To, error)) ([]To, error) {
	encoded, err := encode(item)
	return append(list, encoded), err
}

func encodeMap(m tensor.Map) (file *onnxpb.Map, err error) {
	file = &onnxpb.Map{KeyType: new(int32(m.Keys.DType()))}
	if m.Keys.DType() == tensor.String {
		file.StringKeys = ops.Must(tensor.Data[string](m.Keys))
	} else {
		file.Keys = ops.Ints(m.Keys)
	}
	values := make(tensor.Sequence, m.Values.Len())
	for i := range values {
		values[i] = ops.Must(ops.Must(m.Values.Slice(0, i, i+1)).Reshape())
	}
	file.Values, err = encodeItems(values)
	return file, err
}
