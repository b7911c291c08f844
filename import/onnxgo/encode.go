package onnxgo

import (
	"fmt"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/onnxpb"
	"github.com/kiln/kiln/tensor"
)

// encode writes the graph as an ONNX file again, so that it loads and fails as any other does. The
// inputs have the types and ranks of these tensors, and no fixed dimensions.
func (g *Graph) encode(r reading, inputs kiln.Values, outputs []string, doubts []doubt) ([]byte, error) {
	file := &onnxpb.Graph{}
	for _, n := range g.nodes {
		v := n.value
		if v.id != n.id {
			continue
		}
		if input, fed := inputs[v.name].(*tensor.Tensor); fed {
			file.Inputs = append(file.Inputs, encodeInput(v.name, input))
		} else if v.read && g.isInitializer(v) {
			t, err := contiguous(v.tensor)
			if err != nil {
				return nil, fmt.Errorf("initializer %q: %w", v.name, err)
			}
			weights, err := encodeTensor(t)
			if err != nil {
				return nil, fmt.Errorf("initializer %q: %w", v.name, err)
			}
			weights.Name, file.Initializers = &v.name, append(file.Initializers, weights)
		}
	}
	for i, op := range g.operations {
		node, err := encodeNode(op, r.domains[i])
		if err != nil {
			return nil, fmt.Errorf("node %q (%s): %w", op.name(), op.kind, err)
		}
		file.Nodes = append(file.Nodes, node)
	}
	outputs = slices.Clone(outputs)
	for _, d := range doubts {
		for _, operand := range d.operands {
			if shape := shapeName(operand); !slices.Contains(outputs, shape) {
				outputs = append(outputs, shape)
				file.Nodes = append(file.Nodes, &onnxpb.Node{OpType: new("Shape"), Inputs: []string{operand}, Outputs: []string{shape}})
			}
		}
	}
	for _, name := range outputs {
		file.Outputs = append(file.Outputs, &onnxpb.ValueInfo{Name: &name})
	}
	model := &onnxpb.Model{IrVersion: new(int64(4)), Graph: file}
	for domain, possible := range r.possible {
		model.Opsets = append(model.Opsets, &onnxpb.Opset{Domain: &domain, Version: new(int64(possible.newest()))})
	}
	return proto.Marshal(model)
}

func encodeInput(name string, like *tensor.Tensor) *onnxpb.ValueInfo {
	shape := &onnxpb.Shape{Dims: slices.Repeat([]*onnxpb.Dimension{{}}, like.Rank())}
	return &onnxpb.ValueInfo{
		Name: &name,
		Type: &onnxpb.Type{Tensor: &onnxpb.TensorType{DataType: new(int32(like.DType())), Shape: shape}},
	}
}

// encodeTensor takes the types that the decoder reads from a file, all of which have raw data.
func encodeTensor(t *tensor.Tensor) (*onnxpb.Tensor, error) {
	raw, err := t.Bytes()
	file := &onnxpb.Tensor{DataType: new(int32(t.DType())), Raw: raw}
	for _, size := range t.Shape() {
		file.Dims = append(file.Dims, int64(size))
	}
	return file, err
}

func encodeNode(op *operation, domain string) (*onnxpb.Node, error) {
	node := &onnxpb.Node{Name: new(op.name()), OpType: &op.kind, Domain: &domain, Inputs: op.inputs, Outputs: op.outputs}
	for _, name := range slices.Sorted(maps.Keys(op.attributes)) {
		a := &onnxpb.Attribute{Name: &name}
		switch value := op.attributes[name].(type) {
		case float32:
			a.Kind, a.Float = onnxpb.Attribute_FLOAT.Enum(), &value
		case int64:
			a.Kind, a.Int = onnxpb.Attribute_INT.Enum(), &value
		case string:
			a.Kind, a.Text = onnxpb.Attribute_STRING.Enum(), &value
		case []float32:
			a.Kind, a.Floats = onnxpb.Attribute_FLOATS.Enum(), value
		case []int64:
			a.Kind, a.Ints = onnxpb.Attribute_INTS.Enum(), value
		case []string:
			a.Kind, a.Texts = onnxpb.Attribute_STRINGS.Enum(), value
		case *tensor.Tensor:
			t, err := encodeTensor(value)
			if err != nil {
				return nil, fmt.Errorf("attribute %q: %w", name, err)
			}
			a.Kind, a.Tensor = onnxpb.Attribute_TENSOR.Enum(), t
		}
		node.Attributes = append(node.Attributes, a)
	}
	return node, nil
}
