package kiln

import (
	"maps"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/tensor"
)

// ValueInfo describes an input or an output of a model.
type ValueInfo struct {
	Name string
	// Type spells the whole type, such as "float32[batch,3]" or "sequence<map<int64,float32[]>>".
	Type string
	// DType is a tensor's element type. It is not valid for other values.
	DType tensor.DType
	// Shape is a tensor's dimensions. It is nil if the rank is unknown, and empty for rank 0.
	Shape []Dim
	// Optional says that a run may leave this input out.
	Optional bool
}

// Dim is one dimension of an input or output.
type Dim struct {
	// Size is the dimension, or -1 if it is dynamic.
	Size int
	// Name is what the model calls a dynamic dimension, if anything.
	Name string
}

// Metadata is what a model's file says about it.
type Metadata struct {
	Name            string
	Doc             string
	Domain          string
	Version         int64
	Producer        string
	ProducerVersion string
	IRVersion       int
	// Opsets has the version of each operator domain; "" is ai.onnx.
	Opsets     map[string]int
	Properties map[string]string
}

// Inputs describes the inputs, in the file's order.
func (m *Model) Inputs() []ValueInfo {
	var infos []ValueInfo
	for _, in := range m.engine.Model.Graph.Inputs {
		info := describe(in.Value.Name, in.Declared)
		info.Optional = in.Default != nil || in.Declared.Kind == graph.OptionalKind
		infos = append(infos, info)
	}
	return infos
}

// Outputs describes the outputs, in the file's order. Their shapes are what the file declares or,
// where it does not, what Kiln inferred; a run's results have the shapes that the operators give.
func (m *Model) Outputs() []ValueInfo {
	var infos []ValueInfo
	for _, out := range m.engine.Model.Graph.Outputs {
		t := out.Declared
		if !t.Ranked && out.Value.Type.Kind == graph.TensorKind {
			t = out.Value.Type
		}
		infos = append(infos, describe(out.Name, t))
	}
	return infos
}

func describe(name string, t graph.Type) ValueInfo {
	info := ValueInfo{Name: name, Type: t.String()}
	if t.Kind != graph.TensorKind {
		return info
	}
	if info.DType = t.DType; t.Ranked {
		info.Shape = make([]Dim, t.Rank())
	}
	for axis, d := range t.Shape {
		switch size, known := d.Int(); {
		case known:
			info.Shape[axis] = Dim{Size: size}
		case d.String() == "?":
			info.Shape[axis] = Dim{Size: -1}
		default:
			info.Shape[axis] = Dim{Size: -1, Name: d.String()}
		}
	}
	return info
}

// Metadata returns what the model's file says about it.
func (m *Model) Metadata() Metadata {
	model := m.engine.Model
	return Metadata{
		Name: model.Graph.Name, Doc: model.Doc, Domain: model.Domain, Version: model.Version,
		Producer: model.Producer, ProducerVersion: model.ProducerVersion, IRVersion: model.IRVersion,
		Opsets: maps.Clone(model.Opsets), Properties: maps.Clone(model.Properties),
	}
}
