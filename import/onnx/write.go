package onnx

import (
	"bytes"
	"cmp"
	"fmt"
	"hash/maphash"
	"maps"
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/onnxpb"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/compound"
	"github.com/kiln/kiln/tensor"
)

// writer holds the state of turning one model into a message.
type writer struct {
	notes     *Notes
	opsets    map[string]int
	names     map[*graph.Value]string
	values    nameSet
	nodes     nameSet
	main      *onnxpb.Graph
	contents  map[uint64]*onnxpb.Tensor // the constants so far, by a hash of their bytes
	seed      maphash.Seed
	tensors   []*onnxpb.Tensor // all of them, attributes included
	functions []*onnxpb.Function
	count     int // of nodes
}

// nameSet counts how often each name was asked for.
type nameSet map[string]int

// claim returns the name, with a suffix if that is taken.
func (taken nameSet) claim(base string) string {
	name := base
	for taken[name] > 0 || name == "" {
		taken[base]++
		name = fmt.Sprintf("%s_%d", base, taken[base])
	}
	taken[name] = 1
	return name
}

// encodeModel returns the message of a sorted model, and what the writer found. It reads only the lists
// of the graph, so that may be a part of another: its inputs can be any values.
func encodeModel(model *graph.Model, notes *Notes) (*onnxpb.Model, *writer, error) {
	w := &writer{
		notes: cmp.Or(notes, &Notes{}), opsets: maps.Clone(model.Opsets), main: &onnxpb.Graph{},
		names: map[*graph.Value]string{}, values: nameSet{}, nodes: nameSet{},
		contents: map[uint64]*onnxpb.Tensor{}, seed: maphash.MakeSeed(),
	}
	w.main.ProtoReflect().SetUnknown(slices.Clone(w.notes.graph))
	if err := w.graph(w.main, model.Graph); err != nil {
		return nil, nil, err
	}
	for _, port := range slices.Concat(w.main.Inputs, w.main.Outputs) {
		w.notes.annotate(port)
	}
	file := &onnxpb.Model{
		IrVersion:    new(int64(max(model.IRVersion, 4))), // before 4, every constant had to be an input
		ProducerName: unlessZero(model.Producer), ProducerVersion: unlessZero(model.ProducerVersion),
		Domain: unlessZero(model.Domain), Version: unlessZero(model.Version), Doc: unlessZero(model.Doc),
		Graph: w.main, Properties: encodeEntries(model.Properties), Functions: w.functions,
	}
	for _, domain := range slices.Sorted(maps.Keys(w.opsets)) {
		file.Opsets = append(file.Opsets, &onnxpb.Opset{Domain: &domain, Version: new(int64(w.opsets[domain]))})
	}
	return file, w, nil
}

func unlessZero[T comparable](v T) *T {
	if v == *new(T) {
		return nil
	}
	return &v
}

func encodeEntries(values map[string]string) (entries []*onnxpb.Entry) {
	for _, key := range slices.Sorted(maps.Keys(values)) {
		entries = append(entries, &onnxpb.Entry{Key: &key, Value: new(values[key])})
	}
	return entries
}

func (w *writer) graph(file *onnxpb.Graph, g *graph.Graph) error {
	file.Name = new(cmp.Or(g.Name, "graph"))
	for _, in := range g.Inputs {
		name := w.name(in.Value)
		file.Inputs = append(file.Inputs, &onnxpb.ValueInfo{Name: &name, Type: encodeType(in.Declared)})
		if in.Default != nil {
			initial, err := w.tensor(in.Default)
			if err != nil {
				return err
			}
			initial.Name, file.Initializers = &name, append(file.Initializers, initial)
		}
	}
	copies := w.nameOutputs(file, g)
	for _, n := range slices.Concat(g.Nodes, copies) {
		node, err := w.node(n)
		if err != nil {
			return ops.Blame(n, nil, err)
		}
		file.Nodes = append(file.Nodes, node)
		w.count++
	}
	return nil
}

// nameOutputs gives each output's name to the value that it is. If that has a name already, or
// comes from elsewhere, it returns a node that copies it.
func (w *writer) nameOutputs(file *onnxpb.Graph, g *graph.Graph) (copies []*graph.Node) {
	own := map[*graph.Node]bool{}
	for _, n := range g.Nodes {
		own[n] = true
	}
	for _, out := range g.Outputs {
		name, v := out.Name, out.Value
		// The main graph may list an input, or one output twice, under the name that it has.
		if file != w.main || w.values[name] == 0 {
			if name = w.values.claim(name); !own[v.Producer] || w.names[v] != "" {
				v = &graph.Value{}
				copies = append(copies, &graph.Node{
					Name: name + "/Identity", OpType: "Identity", Opset: cmp.Or(w.opsets[""], 1),
					Inputs: []*graph.Value{out.Value}, Outputs: []*graph.Value{v},
				})
			}
			w.names[v] = name
		}
		file.Outputs = append(file.Outputs, &onnxpb.ValueInfo{Name: &name, Type: encodeType(out.Declared)})
	}
	return copies
}

func (w *writer) name(v *graph.Value) string {
	if v != nil && w.names[v] == "" {
		w.names[v] = w.values.claim(v.Name)
	}
	return w.names[v]
}

// identitySince is the opset from which Identity takes each kind of value.
var identitySince = map[graph.Kind]int{graph.SequenceKind: 14, graph.OptionalKind: 16}

func (w *writer) node(n *graph.Node) (*onnxpb.Node, error) {
	def, known := ops.Lookup(n.Domain, n.OpType, n.Opset)
	if _, lowered := n.Op.(*compound.Lowered); lowered {
		return nil, fmt.Errorf("%s is not an operator of ONNX", n.Kind())
	}
	if n.Kind() == "Identity" && n.Op == nil && n.Opset < identitySince[n.Inputs[0].Type.Kind] {
		return nil, fmt.Errorf("opset %d has no way to copy %s to an output", n.Opset, n.Inputs[0].Type)
	}
	w.opsets[n.Domain] = cmp.Or(w.opsets[n.Domain], n.Opset)
	file := &onnxpb.Node{Name: new(w.nodes.claim(n.Name)), OpType: &n.OpType, Domain: unlessZero(n.Domain)}
	file.ProtoReflect().SetUnknown(w.notes.nodes[n.Name])
	inputs := n.Inputs
	for known && def.Inputs.Max != ops.Variadic && len(inputs) > 0 && inputs[len(inputs)-1] == nil {
		inputs = inputs[:len(inputs)-1] // ops.Resolve pads them
	}
	for _, v := range inputs {
		if v != nil && v.Graph == nil && v.Const() != nil && w.names[v] == "" {
			if err := w.constant(v); err != nil {
				return nil, err
			}
		}
		file.Inputs = append(file.Inputs, w.name(v))
	}
	for _, v := range n.Outputs {
		file.Outputs = append(file.Outputs, w.name(v))
	}
	for _, name := range slices.Sorted(maps.Keys(n.Attrs)) {
		attribute, err := w.attribute(n.Attrs[name])
		if err != nil {
			return nil, fmt.Errorf("attribute %q: %w", name, err)
		}
		if n.Kind() == "Constant" && name == "sparse_value" {
			name = "value" // the reader made it dense
		}
		attribute.Name, file.Attributes = &name, append(file.Attributes, attribute)
	}
	w.keepDescriptions(n, file)
	return file, nil
}

// keepDescriptions keeps what other runtimes may need for an operator that they do not know.
func (w *writer) keepDescriptions(n *graph.Node, file *onnxpb.Node) {
	if slices.ContainsFunc(w.notes.functions, func(f *onnxpb.Function) bool {
		return f.GetName() == n.OpType && graph.CanonicalDomain(f.GetDomain()) == n.Domain
	}) {
		w.functions = w.notes.functions // it may call any of the others
	}
	for i, v := range n.Outputs {
		if n.Op == nil && v != nil && !v.IsOutput() && file.Outputs[i] == v.Name {
			main := w.main.ProtoReflect()
			main.SetUnknown(append(main.GetUnknown(), w.notes.hints[v.Name]...))
		}
	}
}

// constant makes v an initializer of the main graph, unless one with the same contents is there.
func (w *writer) constant(v *graph.Value) error {
	file, err := encodeTensor(v.Const())
	if err != nil {
		return err
	}
	hash := maphash.Bytes(w.seed, file.Raw) ^ maphash.String(w.seed, graph.TypeOf(v.Const()).String())
	if twin := w.contents[hash]; twin != nil && twin.GetDataType() == file.GetDataType() &&
		slices.Equal(twin.Dims, file.Dims) && bytes.Equal(twin.Raw, file.Raw) && slices.Equal(twin.Strings, file.Strings) {
		w.names[v] = twin.GetName()
		return nil
	}
	file.Name, w.contents[hash] = new(w.name(v)), file
	w.main.Initializers, w.tensors = append(w.main.Initializers, file), append(w.tensors, file)
	return nil
}

func (w *writer) tensor(t *tensor.Tensor) (*onnxpb.Tensor, error) {
	file, err := encodeTensor(t)
	w.tensors = append(w.tensors, file)
	return file, err
}

func (w *writer) attribute(value any) (a *onnxpb.Attribute, err error) {
	a = &onnxpb.Attribute{}
	var kind onnxpb.Attribute_Kind
	switch value := value.(type) {
	case float32:
		kind, a.Float = onnxpb.Attribute_FLOAT, &value
	case int64:
		kind, a.Int = onnxpb.Attribute_INT, &value
	case string:
		kind, a.Text = onnxpb.Attribute_STRING, &value
	case graph.Type:
		kind, a.Type = onnxpb.Attribute_TYPE, encodeType(value)
	case []float32:
		kind, a.Floats = onnxpb.Attribute_FLOATS, value
	case []int64:
		kind, a.Ints = onnxpb.Attribute_INTS, value
	case []string:
		kind, a.Texts = onnxpb.Attribute_STRINGS, value
	case []graph.Type:
		kind = onnxpb.Attribute_TYPES
		for _, t := range value {
			a.Types = append(a.Types, encodeType(t))
		}
	case *tensor.Tensor:
		kind = onnxpb.Attribute_TENSOR
		a.Tensor, err = w.tensor(value)
	case []*tensor.Tensor:
		kind = onnxpb.Attribute_TENSORS
		a.Tensors, err = each(value, w.tensor)
	case *graph.Graph:
		kind, a.Graph = onnxpb.Attribute_GRAPH, &onnxpb.Graph{}
		err = w.graph(a.Graph, value)
	default:
		err = fmt.Errorf("ONNX has no attributes of type %T", value)
	}
	a.Kind = &kind
	return a, err
}
