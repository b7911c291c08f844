package onnx

import (
	"cmp"
	"fmt"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/onnxpb"
	"github.com/kiln/kiln/tensor"
)

var opaque = graph.Type{Kind: graph.Opaque}

// typeOf converts a declared type. It is opaque where the file says nothing, and on an error.
func typeOf(file *onnxpb.Type) (graph.Type, error) {
	switch {
	case file.GetTensor() != nil || file.GetSparseTensor() != nil:
		return tensorType(cmp.Or(file.Tensor, file.SparseTensor))
	case file.GetSequence() != nil:
		return containerType(graph.Type{Kind: graph.SequenceKind}, file.Sequence.Element)
	case file.GetOptional() != nil:
		return containerType(graph.Type{Kind: graph.OptionalKind}, file.Optional.Element)
	case file.GetMap() != nil:
		keys, err := dtypeOf(file.Map.GetKeyType())
		if err != nil {
			return opaque, err
		}
		return containerType(graph.Type{Kind: graph.MapKind, DType: keys}, file.Map.Value)
	default:
		return opaque, nil
	}
}

func containerType(container graph.Type, element *onnxpb.Type) (graph.Type, error) {
	elem, err := typeOf(element)
	if err != nil {
		return opaque, err
	}
	container.Elem = &elem
	return container, nil
}

func tensorType(file *onnxpb.TensorType) (graph.Type, error) {
	if file.GetDataType() == 0 {
		return opaque, nil
	}
	dtype, err := dtypeOf(file.GetDataType())
	if err != nil {
		return opaque, err
	}
	if file.Shape == nil {
		return graph.Unranked(dtype), nil
	}
	shape := make(graph.Shape, len(file.Shape.Dims))
	for i, dim := range file.Shape.Dims {
		if dim.Size != nil && dim.GetSize() >= 0 {
			shape[i] = graph.Known(int(dim.GetSize()))
		} else {
			shape[i] = graph.Named(cmp.Or(dim.GetName(), "?"))
		}
	}
	return graph.TensorOf(dtype, shape), nil
}

func dtypeOf(code int32) (tensor.DType, error) {
	if dtype := tensor.DType(code); dtype.Valid() {
		return dtype, nil
	}
	return 0, fmt.Errorf("element type %d is not one that Kiln knows", code)
}

// admits reports whether t is a value of the declared type.
func admits(declared graph.Type, t *tensor.Tensor) bool {
	return declared.Kind == graph.Opaque || declared.Kind == graph.TensorKind && declared.DType == t.DType() &&
		(!declared.Ranked || !declared.Shape.Differs(graph.KnownShape(t.Shape()...)))
}
