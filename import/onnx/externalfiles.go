package onnx

import (
	"maps"
	"os"
	"slices"

	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/kiln/kiln/internal/onnxpb"
)

// ExternalFiles returns the names by which the model at a path refers to its external data. It reads no large weight.
func ExternalFiles(path string) ([]string, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	rest, err := newLifter(file, info.Size()).strip(extent{0, info.Size()}, 0)
	if err != nil {
		return nil, inFile(path, err)
	}
	model, err := Options{}.unmarshalModel(rest)
	if err != nil {
		return nil, inFile(path, err)
	}
	names := map[string]bool{}
	var visit func(m protoreflect.Message)
	visit = func(m protoreflect.Message) {
		if t, ok := m.Interface().(*onnxpb.Tensor); ok && t.GetExternal() {
			names[externalName(entriesOf(t.ExternalData))] = true
		}
		for field, v := range m.Range {
			for i := 0; field.Message() != nil && field.IsList() && i < v.List().Len(); i++ {
				visit(v.List().Get(i).Message())
			}
			if field.Message() != nil && !field.IsList() {
				visit(v.Message())
			}
		}
	}
	visit(model.ProtoReflect())
	return slices.Sorted(maps.Keys(names)), nil
}
