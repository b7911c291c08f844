package ops

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/tensor"
)

// Builder makes a typed graph from Go. It keeps the first error for Finish.
type Builder struct {
	Graph  *graph.Graph
	Opset  int // of ai.onnx; other domains are at version 1 unless a node says otherwise
	count  int
	opsets map[string]int // of the model, if there is one
	err    error
}

// NewBuilder returns a Builder of an empty graph at the newest opset.
func NewBuilder() *Builder { return &Builder{Graph: &graph.Graph{}, Opset: MaxOpset} }

// Edit returns a Builder that adds to a model's graph, at the model's opsets. Its errors come when
// the model is compiled or saved.
func Edit(model *graph.Model) *Builder {
	b := &Builder{Graph: model.Graph, Opset: model.Opsets[""], opsets: model.Opsets}
	for n := range model.Graph.AllNodes() {
		b.count = max(b.count+1, int(n.Stream))
	}
	return b
}

func (b *Builder) name(prefix string) string {
	b.count++
	return fmt.Sprintf("%s_%d", prefix, b.count)
}

// Input adds a tensor input. A negative dimension is dynamic.
func (b *Builder) Input(name string, dtype tensor.DType, dims ...int) *graph.Value {
	shape := graph.KnownShape(dims...)
	for i, d := range dims {
		if d < 0 {
			shape[i] = graph.Unknown()
		}
	}
	return b.Graph.AddInput(name, graph.TensorOf(dtype, shape))
}

// Const returns a constant, which may share the memory of t.
func (b *Builder) Const(t *tensor.Tensor) *graph.Value {
	if !t.IsContiguous() {
		t = Must(t.Clone())
	}
	return graph.Constant(b.name("const"), t)
}

// Ints returns a constant list of int64.
func (b *Builder) Ints(values ...int64) *graph.Value {
	return b.Const(Make(tensor.Int64, values, len(values)))
}

// Op adds a node, and returns its one output. Outside ai.onnx, kind begins with the domain and a dot.
// An omitted operand is nil.
func (b *Builder) Op(kind string, attrs graph.Attrs, inputs ...*graph.Value) *graph.Value {
	return b.Node(kind, attrs, 1, inputs...)[0]
}

// Node is Op for any number of outputs.
func (b *Builder) Node(kind string, attrs graph.Attrs, outputs int, inputs ...*graph.Value) []*graph.Value {
	n := &graph.Node{Attrs: graph.Attrs{}, Inputs: slices.Clone(inputs)}
	n.Domain, n.OpType = SplitKind(kind)
	maps.Copy(n.Attrs, attrs)
	return b.Add(n, outputs)
}

// SplitKind takes apart a name such as "com.microsoft.Gelu".
func SplitKind(kind string) (domain, opType string) {
	dot := strings.LastIndex(kind, ".")
	return graph.CanonicalDomain(kind[:max(dot, 0)]), kind[dot+1:]
}

// Add names a node, gives it outputs, resolves it unless it has an Op, and infers its types.
func (b *Builder) Add(n *graph.Node, outputs int) []*graph.Value {
	n.Name = b.name(n.OpType)
	n.Stream = uint64(b.count)
	if n.Opset == 0 {
		if n.Opset = cmp.Or(b.opsets[n.Domain], 1); n.Domain == "" {
			n.Opset = b.Opset
		}
	}
	for i := range outputs {
		n.Outputs = append(n.Outputs, &graph.Value{Name: fmt.Sprintf("%s:%d", n.Name, i)})
	}
	if n.Op == nil {
		n.Attrs.Normalize()
		b.keep(Resolve(n))
	}
	b.Graph.Add(n)
	b.keep(InferNode(n))
	return n.Outputs
}

// Output makes a value an output of the graph.
func (b *Builder) Output(name string, v *graph.Value) { b.Graph.AddOutput(name, v) }

func (b *Builder) keep(err error) {
	if b.err == nil {
		b.err = err
	}
}

// Finish makes the values the graph's outputs, named y0, y1 and so on.
func (b *Builder) Finish(outputs ...*graph.Value) (*graph.Graph, error) {
	for i, v := range outputs {
		b.Graph.AddOutput(fmt.Sprintf("y%d", i), v)
	}
	return b.Graph, b.err
}
