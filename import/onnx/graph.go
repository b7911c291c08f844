package onnx

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/compare"
	"github.com/kiln/kiln/internal/onnxpb"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

// reader holds the state of one Read.
type reader struct {
	Options
	model     *graph.Model
	functions map[functionID]*onnxpb.Function
	names     map[string]int // how often each node name was given out; the file's own start at 0
	streams   uint64
}

// scope holds the names that one graph, or one inlined function body, defines.
type scope struct {
	graph  *graph.Graph            // where its nodes go
	values map[string]*graph.Value // nil for an input that a call omits
	outer  *scope                  // nil for the main graph and for a function body
	call   *call                   // the call that it is part of, or nil
}

func (s *scope) lookup(name string) (*graph.Value, bool) {
	for ; s != nil; s = s.outer {
		if v, ok := s.values[name]; ok {
			return v, true
		}
	}
	return nil, false
}

func (s *scope) define(name string, v *graph.Value) error {
	if _, taken := s.values[name]; taken {
		return fmt.Errorf("value %q is defined twice", name)
	}
	s.values[name] = v
	return nil
}

// qualify sets a name inside a function apart from the same name in other calls.
func (s *scope) qualify(name string) string {
	if s.call == nil {
		return name
	}
	return s.call.name + "/" + name
}

func (r *reader) graph(file *onnxpb.Graph, outer *scope) (*graph.Graph, error) {
	s := &scope{graph: &graph.Graph{Name: file.GetName(), Limits: r.Limits}, values: map[string]*graph.Value{}, outer: outer}
	if outer != nil {
		s.call = outer.call
	}
	initializers, err := r.initializers(file)
	if err != nil {
		return nil, err
	}
	if err := r.inputs(file.GetInputs(), initializers, s); err != nil {
		return nil, err
	}
	for name, t := range initializers {
		if s.values[name] == nil {
			s.values[name] = graph.Constant(s.qualify(name), t)
		}
	}
	nodes := r.withoutRepeatedConstants(file.GetNodes(), s)
	if err := s.declare(nodes, nil); err != nil {
		return nil, err
	}
	if err := r.nodes(nodes, s); err != nil {
		return nil, err
	}
	for i, output := range file.GetOutputs() {
		v, _ := s.lookup(output.GetName())
		if v == nil {
			return nil, fmt.Errorf("output %q is not defined", output.GetName())
		}
		s.graph.AddOutput(output.GetName(), v)
		s.graph.Outputs[i].Declared, _ = typeOf(output.Type) // only a hint
	}
	return s.graph, nil
}

func (r *reader) initializers(file *onnxpb.Graph) (map[string]*tensor.Tensor, error) {
	tensors := map[string]*tensor.Tensor{}
	add := func(name string, t *tensor.Tensor, err error) error {
		if first := tensors[name]; first != nil && err == nil && compare.Values(t, first, compare.Tolerance{}) != nil {
			return fmt.Errorf("initializer %q is defined twice, with different values", name)
		}
		tensors[name] = t
		return err
	}
	for _, dense := range file.GetInitializers() {
		t, err := r.namedTensor(dense, true)
		if err := add(dense.GetName(), t, err); err != nil {
			return nil, err
		}
	}
	for _, sparse := range file.GetSparseInitializers() {
		t, err := r.sparseTensor(sparse)
		if err := add(sparse.Values.GetName(), t, err); err != nil {
			return nil, err
		}
	}
	return tensors, nil
}

func (r *reader) inputs(inputs []*onnxpb.ValueInfo, initializers map[string]*tensor.Tensor, s *scope) error {
	for _, input := range inputs {
		name := input.GetName()
		initial := initializers[name]
		if initial != nil && r.model.IRVersion < 4 {
			continue // such files had to list every constant as an input
		}
		declared, err := typeOf(input.Type)
		if err != nil {
			return fmt.Errorf("input %q: %w", name, err)
		}
		if initial != nil && !admits(declared, initial) {
			return fmt.Errorf("input %q is %s, but its initializer is %s", name, declared, initial)
		}
		v := s.graph.AddInput(s.qualify(name), declared)
		initial.Settle()
		s.graph.Inputs[len(s.graph.Inputs)-1].Default = initial
		if s.outer != nil {
			v.Type = opaque // until the node that owns the subgraph infers it
		}
		if err := s.define(name, v); err != nil {
			return err
		}
	}
	return nil
}

// declare makes the outputs of all nodes before any is read, since files need not be sorted.
// It takes those of a function body that are the call's results from given.
func (s *scope) declare(nodes []*onnxpb.Node, given map[string]*graph.Value) error {
	for _, node := range nodes {
		for _, name := range node.Outputs {
			if name == "" {
				continue
			}
			if err := s.define(name, cmp.Or(given[name], &graph.Value{Name: s.qualify(name), Type: opaque})); err != nil {
				return err
			}
		}
	}
	return nil
}

func (r *reader) nodes(nodes []*onnxpb.Node, s *scope) error {
	for _, node := range nodes {
		if err := r.node(node, s); err != nil {
			return err
		}
	}
	return nil
}

func (r *reader) node(file *onnxpb.Node, s *scope) error {
	n := &graph.Node{Name: r.nodeName(file, s), Domain: graph.CanonicalDomain(file.GetDomain()), OpType: file.GetOpType()}
	var err error
	if n.Opset, err = r.opset(n.Domain, s); err != nil {
		return ops.Blame(n, nil, err)
	}
	for _, name := range file.Inputs {
		var v *graph.Value
		if defined := false; name != "" {
			if v, defined = s.lookup(name); !defined {
				return ops.Blame(n, nil, fmt.Errorf("its input %q is not defined", name))
			}
		}
		n.Inputs = append(n.Inputs, v)
	}
	for _, name := range file.Outputs {
		var v *graph.Value
		if name != "" {
			v = s.values[name]
		}
		n.Outputs = append(n.Outputs, v)
	}
	if function := r.callee(n, file.GetOverload()); function != nil {
		return ops.Blame(n, nil, r.inline(function, n, file.Attributes, s))
	}
	return ops.Blame(n, nil, r.add(n, file.Attributes, s))
}

// add completes a node that has its operands, and appends it to the scope's graph.
func (r *reader) add(n *graph.Node, attributes []*onnxpb.Attribute, s *scope) error {
	r.streams++
	n.Stream = r.streams
	var err error
	if n.Attrs, err = r.attributes(attributes, s); err != nil {
		return err
	}
	if def, known := r.definition(n); known {
		if err = def.Resolve(n); err != nil && fixDefaults(n.Subgraphs()) {
			err = def.Resolve(n)
		}
		if err != nil {
			return err
		}
		_, n.Custom = ops.Choose(r.Custom, n)
	}
	s.graph.Add(n)
	return nil
}

func (r *reader) definition(n *graph.Node) (ops.Def, bool) {
	if def, own := ops.Choose(r.Custom, n); own {
		return def, true
	}
	return ops.Lookup(n.Domain, n.OpType, n.Opset)
}

func (r *reader) opset(domain string, s *scope) (int, error) {
	version := r.model.Opsets[domain]
	if s.call != nil {
		version = cmp.Or(s.call.opsets[domain], version)
	}
	if newest, standard := ops.NewestOpsets[domain]; standard && version > newest {
		return 0, fmt.Errorf("opset %d of %s is newer than Kiln knows: export the model at opset %d or lower",
			version, cmp.Or(domain, "ai.onnx"), newest)
	}
	if version == 0 && domain == "" {
		return 0, errors.New("the model names no opset of ai.onnx")
	}
	return max(version, 1), nil // exporters forget to import other domains
}

// reserveNames keeps the file's own node names from being given to other nodes.
func (r *reader) reserveNames(file *onnxpb.Graph) {
	for _, node := range file.GetNodes() {
		r.names[node.GetName()] = 0
		for _, attribute := range node.Attributes {
			r.reserveNames(attribute.Graph)
		}
	}
}

// nodeName returns a node's own name, or makes one of its operator and its position in the file.
func (r *reader) nodeName(file *onnxpb.Node, s *scope) string {
	name := file.GetName()
	if name == "" {
		name = fmt.Sprintf("%s_%d", file.GetOpType(), r.streams+1)
	} else if s.call == nil && r.names[name] == 0 {
		r.names[name] = 1
		return name
	}
	return r.uniqueName(s.qualify(name))
}

func (r *reader) uniqueName(base string) string {
	name := base
	for count, taken := r.names[name]; taken; _, taken = r.names[name] {
		if count = max(count, 1) + 1; r.names[base] > 0 {
			r.names[base] = count
		}
		name = fmt.Sprintf("%s#%d", base, count)
	}
	r.names[name] = 1
	return name
}
