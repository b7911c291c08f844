package onnxgo

import (
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/owulveryck/onnx-go"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	gorgonia "gorgonia.org/tensor"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/onnxpb"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

// file describes a model. A declaration is a name, of float32, "name:int64", or
// "name:?" without a type.
type file struct {
	inputs, valueInfo, outputs string
	initializers               []*onnxpb.Tensor
	nodes                      []*onnxpb.Node
}

func declarations(list string) (infos []*onnxpb.ValueInfo) {
	for _, field := range strings.Fields(list) {
		name, kind, _ := strings.Cut(field, ":")
		dtype, typed := map[string]tensor.DType{"": tensor.Float32, "int64": tensor.Int64}[kind]
		if !typed {
			infos = append(infos, &onnxpb.ValueInfo{Name: &name})
			continue
		}
		info := encodeInput(name, ops.Must(tensor.New(dtype)))
		info.Type.Tensor.Shape.Dims = []*onnxpb.Dimension{{Name: new("batch")}, {Size: new(int64(2))}}
		infos = append(infos, info)
	}
	return infos
}

func (f file) bytes() []byte {
	g := &onnxpb.Graph{Inputs: declarations(f.inputs), Outputs: declarations(f.outputs), Initializers: f.initializers, Nodes: f.nodes}
	const valueInfoField = 13 // which Kiln's own messages leave out
	var unknown []byte
	for _, info := range declarations(f.valueInfo) {
		unknown = protowire.AppendBytes(protowire.AppendTag(unknown, valueInfoField, protowire.BytesType), ops.Must(proto.Marshal(info)))
	}
	g.ProtoReflect().SetUnknown(unknown)
	return ops.Must(proto.Marshal(&onnxpb.Model{Graph: g}))
}

// step returns a node. Its inputs and outputs are separated by commas, so that they can be empty.
func step(kind, inputs, outputs string, attributes graph.Attrs) *onnxpb.Node {
	op := &operation{kind: kind, attributes: attributes, outputs: strings.Split(outputs, ",")}
	if inputs != "" {
		op.inputs = strings.Split(inputs, ",")
	}
	node := ops.Must(encodeNode(op, ""))
	node.Name = nil
	return node
}

func steps(nodes ...*onnxpb.Node) []*onnxpb.Node { return nodes }

func weights[T tensor.Element](name string, data []T, shape ...int) *onnxpb.Tensor {
	t := ops.Must(encodeTensor(ops.Must(tensor.FromSlice(data, shape...))))
	t.Name = &name
	return t
}

func dense[T any](data []T, shape ...int) *gorgonia.Dense {
	return gorgonia.New(gorgonia.WithShape(shape...), gorgonia.WithBacking(data))
}

func floats(values ...float32) *gorgonia.Dense { return dense(values, len(values)) }

// program uses a backend as a program written for onnx-go does.
type program struct {
	*testing.T
	backend *Graph
	model   *onnx.Model
}

func open(t *testing.T, f file, options ...kiln.Option) program {
	t.Helper()
	p := program{T: t, backend: NewGraph(options...)}
	p.model = onnx.NewModel(p.backend)
	p.must(p.model.UnmarshalBinary(f.bytes()))
	return p
}

func (p program) must(err error) {
	p.Helper()
	if err != nil {
		p.Fatal(err)
	}
}

func (p program) try(inputs ...gorgonia.Tensor) error {
	for i, input := range inputs {
		if err := p.model.SetInput(i, input); err != nil {
			return err
		}
	}
	return p.backend.Run()
}

func (p program) run(inputs ...gorgonia.Tensor) program {
	p.Helper()
	p.must(p.try(inputs...))
	return p
}

func (p program) outputs() []gorgonia.Tensor {
	p.Helper()
	outputs, err := p.model.GetOutputTensors()
	p.must(err)
	return outputs
}

func (p program) named(name string) onnx.DataCarrier {
	p.Helper()
	n, found := p.model.GetNodeByName(name)
	if !found {
		p.Fatalf("there is no node %q", name)
	}
	return n.(onnx.DataCarrier)
}

func (p program) gives(want ...gorgonia.Tensor) {
	p.Helper()
	if got := p.outputs(); !slices.EqualFunc(got, want, same) {
		p.Errorf("got %v, want %v", got, want)
	}
}

func same(a, b gorgonia.Tensor) bool {
	if a == nil || b == nil {
		return a == b
	}
	return a.Dtype() == b.Dtype() && slices.Equal(a.Shape(), b.Shape()) &&
		(slices.Contains(a.Shape(), 0) || reflect.DeepEqual(a.Data(), b.Data()))
}

func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("got the error %v, want one with %q", err, part)
		}
	}
}
