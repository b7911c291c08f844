package onnx

import (
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/kiln/kiln/internal/onnxpb"
)

// Notes carries from [Read] to [WriteFile] what a file says beyond what runs: the doc strings and
// metadata of its graph, nodes, inputs and outputs, and what describes operators that Kiln lacks.
// Most are fields that package onnxpb leaves undecoded.
type Notes struct {
	graph     protoreflect.RawFields
	nodes     map[string]protoreflect.RawFields
	ports     map[string]*onnxpb.ValueInfo
	hints     map[string][]byte // value_info entries, by name
	functions []*onnxpb.Function
}

const valueInfoField = 13 // of a graph

func (notes *Notes) collect(file *onnxpb.Model) {
	*notes = Notes{
		nodes: map[string]protoreflect.RawFields{}, ports: map[string]*onnxpb.ValueInfo{},
		hints: map[string][]byte{}, functions: file.Functions,
	}
	for _, port := range slices.Concat(file.Graph.Outputs, file.Graph.Inputs) {
		notes.ports[port.GetName()] = port
	}
	notes.collectNodes(file.Graph)
	for rest := file.Graph.ProtoReflect().GetUnknown(); len(rest) > 0; {
		number, _, size := protowire.ConsumeField(rest) // decoding has checked the framing
		field := rest[:size]
		if rest = rest[size:]; number != valueInfoField {
			notes.graph = append(notes.graph, field...)
			continue
		}
		_, _, tagSize := protowire.ConsumeTag(field)
		body, _ := protowire.ConsumeBytes(field[tagSize:])
		if hint := (&onnxpb.ValueInfo{}); unmarshal(body, hint) == nil {
			notes.hints[hint.GetName()] = field
		}
	}
}

func (notes *Notes) collectNodes(file *onnxpb.Graph) {
	for _, node := range file.GetNodes() {
		if _, taken := notes.nodes[node.GetName()]; !taken {
			notes.nodes[node.GetName()] = node.ProtoReflect().GetUnknown()
		}
		for _, attribute := range node.Attributes {
			notes.collectNodes(attribute.Graph)
		}
	}
}

// annotate gives an input or output the doc string, metadata and denotations that it had.
func (notes *Notes) annotate(port *onnxpb.ValueInfo) {
	old := notes.ports[port.GetName()]
	if old == nil {
		return
	}
	copyUndecoded(port, old)
	if port.Type != nil && old.Type != nil {
		copyUndecoded(port.Type, old.Type)
	}
	dims, oldDims := port.Type.GetTensor().GetShape().GetDims(), old.Type.GetTensor().GetShape().GetDims()
	for i := range min(len(dims), len(oldDims)) {
		copyUndecoded(dims[i], oldDims[i])
	}
}

func copyUndecoded(to, from proto.Message) {
	to.ProtoReflect().SetUnknown(from.ProtoReflect().GetUnknown())
}
