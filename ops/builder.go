package ops

import (
	"fmt"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/tensor"
)

// Builder makes a typed graph from Go. It keeps the first error for Finish.
type Builder struct {
	Graph *graph.Graph
	Opset int // of ai.onnx; other domains are at version 1 unless a node says otherwise
	count int
	err   error
}

// NewBuilder returns a Builder of an empty graph at the newest opset.
func NewBuilder() *Builder { return &Builder{Graph: &graph.Graph{}, Opset: MaxOpset} }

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

// Const returns a constant.
func (b *Builder) Const(t *tensor.Tensor) *graph.Value { return graph.Constant(b.name("const"), t) }

// Ints returns a constant list of int64.
func (b *Builder) Ints(values ...int64) *graph.Value {
	return b.Const(Make(tensor.Int64, values, len(values)))
}

// Op adds a node of ai.onnx, and returns its one output.
func (b *Builder) Op(opType string, attrs graph.Attrs, inputs ...*graph.Value) *graph.Value {
	return b.Add(&graph.Node{OpType: opType, Attrs: attrs, Inputs: inputs}, 1)[0]
}

// Add names a node, gives it outputs, resolves it unless it has an Op, and infers its types.
func (b *Builder) Add(n *graph.Node, outputs int) []*graph.Value {
	n.Name = b.name(n.OpType)
	n.Stream = uint64(b.count)
	if n.Opset == 0 {
		if n.Opset = 1; n.Domain == "" {
			n.Opset = b.Opset
		}
	}
	for i := range outputs {
		n.Outputs = append(n.Outputs, &graph.Value{Name: fmt.Sprintf("%s:%d", n.Name, i)})
	}
	if n.Op == nil {
		b.keep(Resolve(n))
	}
	b.Graph.Add(n)
	b.keep(InferNode(n))
	return n.Outputs
}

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
