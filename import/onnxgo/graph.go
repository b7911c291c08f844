// Package onnxgo runs the models of github.com/owulveryck/onnx-go on Kiln. A program switches by
// calling [NewGraph] where it called gorgonnx.NewGraph.
//
// onnx-go's decoder still reads the file, so what it refuses stays refused: subgraphs, external
// data, and weights of types such as float16 and int8. kiln.Load reads those.
//
// The decoder does not pass on the model's opset. A Graph infers it from the operators, their
// attributes and their numbers of operands. If opsets remain between which a result differs, as
// for a Softmax over an inner axis, [Graph.Run] fails and asks for [Graph.SetOpset].
//
// Nor does it pass on domains. An operator is one given by kiln.WithOperator if that has its name,
// else one of ai.onnx, else one of Kiln's other domains.
package onnxgo

import (
	"fmt"
	"math"
	"math/rand/v2"
	"strings"

	"github.com/owulveryck/onnx-go"
	gonum "gonum.org/v1/gonum/graph"
	"gonum.org/v1/gonum/graph/simple"

	"github.com/kiln/kiln"
)

// Graph is a backend for one onnx.Model, which fills it in UnmarshalBinary. Programs call
// [Graph.Run], [Graph.SetOpset] and [Graph.Close]; the other methods serve onnx.Backend.
// A Graph is for one goroutine at a time.
type Graph struct {
	topology
	builder *simple.WeightedDirectedGraph

	// The decoder adds nodes for the file's inputs, value_info and outputs, which are the declared
	// ones; then for the other initializers; then, as it walks the operations, for all other names.
	nodes      []*node // by ID
	lastOutput int64   // the ID of the last that is certainly declared, or 0
	walkStart  int64   // the ID at which the walk began
	untyped    *node   // the walk's first, if it may instead be a last output that has no type
	fresh      *node   // the one just added, until it has a tensor or an operation is applied
	values     map[string]*value
	operations []*operation
	operands   []*node // of the operation about to be applied

	runner
}

// topology is the part of onnx.Backend that gonum's graph provides as it is.
type topology interface {
	gonum.Directed
	NewWeightedEdge(from, to gonum.Node, weight float64) gonum.WeightedEdge
}

// NewGraph returns an empty backend to give to onnx.NewModel. The options apply as in kiln.Load.
func NewGraph(options ...kiln.Option) *Graph {
	builder := simple.NewWeightedDirectedGraph(0, math.Inf(1))
	// Random numbers must survive a reload. A seed of the caller's comes later, and wins.
	options = append([]kiln.Option{kiln.WithSeed(rand.Uint64())}, options...)
	return &Graph{topology: builder, builder: builder, values: map[string]*value{}, runner: runner{options: options}}
}

// NewNode returns a node with the next ID. IDs count from 0, as onnx.Model.SetInput assumes.
func (g *Graph) NewNode() gonum.Node { return &node{graph: g, id: int64(len(g.nodes))} }

// AddNode adds the node that [Graph.NewNode] last returned. Like any gonum graph, it panics if the
// node is there already.
func (g *Graph) AddNode(added gonum.Node) {
	n := added.(*node)
	g.builder.AddNode(n)
	if g.values[n.name] == nil {
		g.values[n.name] = &value{name: n.name, id: n.id}
	} else if !g.walking() {
		g.lastOutput = n.id // only a declaration repeats a name
	}
	n.value, g.nodes, g.fresh = g.values[n.name], append(g.nodes, n), n
}

// Node returns the node with an ID, or nil. It is an onnx.Namer and an onnx.DataCarrier.
func (g *Graph) Node(id int64) gonum.Node {
	if id < 0 || id >= int64(len(g.nodes)) {
		return nil
	}
	n := g.nodes[id]
	if id < g.declared() && g.isInitializer(n.value) {
		for _, later := range g.nodes[id:g.declared()] {
			if later.value.id == later.id && g.isInput(later.value) {
				return misnumbered{n, later.name}
			}
		}
	}
	return n
}

func (g *Graph) walking() bool { return len(g.operations)+len(g.operands) > 0 }

// declared returns the number of declared nodes. With no output among them, the untyped node is
// the only output, and so no initializer came before it.
func (g *Graph) declared() int64 {
	if g.lastOutput == 0 {
		return g.walkStart
	}
	return g.lastOutput + 1
}

func (g *Graph) mayBeOutput(n *node) bool {
	return n.value.computed && (n.id < g.declared() || n == g.untyped)
}

// isInitializer tells by position, since the decoder gives an input zeros in the same way as it
// gives an initializer its data.
func (g *Graph) isInitializer(v *value) bool {
	return !v.computed && (v.initialized || g.declared() <= v.id && v.id < g.walkStart)
}

// isInput leaves out the inputs that no operation reads.
func (g *Graph) isInput(v *value) bool {
	return v.read && !v.computed && !v.initialized && v.id < g.declared()
}

// SetWeightedEdge records an operand of the next operation. The edge leads from an output to the
// operand, and its weight is the operand's position.
func (g *Graph) SetWeightedEdge(e gonum.WeightedEdge) {
	if !g.walking() {
		g.walkStart = int64(len(g.nodes))
		for _, end := range []gonum.Node{e.To(), e.From()} { // the walk may have just added them
			if n := g.nodes[end.ID()]; n.id == g.walkStart-1 && n.value.tensor == nil {
				g.walkStart, g.untyped = n.id, n
			}
		}
	}
	// A graph keeps one edge for an operand that is used twice, so the list is kept apart.
	if int(e.Weight()) == len(g.operands) {
		g.operands = append(g.operands, g.nodes[e.To().ID()])
	}
	if e.From().ID() != e.To().ID() { // omitted inputs and outputs are all one node
		g.builder.SetWeightedEdge(e)
	}
}

// ApplyOperation records that an operator makes the outputs from the operands whose edges were set
// since the last call.
func (g *Graph) ApplyOperation(applied onnx.Operation, outputs ...gonum.Node) error {
	operands := g.operands
	if len(operands) == 1 && operands[0] == g.fresh && strings.HasSuffix(g.fresh.name, "/input") {
		operands = nil // the decoder invents one for an operator that has none
	}
	g.operands, g.fresh = nil, nil

	op := &operation{kind: applied.Name}
	for _, n := range operands {
		n.value.read = true
		op.inputs = append(op.inputs, n.name)
	}
	for _, output := range outputs {
		n := g.nodes[output.ID()]
		op.outputs = append(op.outputs, n.name)
		if n.value.computed = n.name != ""; n.id < g.walkStart {
			g.lastOutput = max(g.lastOutput, n.id)
		}
	}
	var err error
	if op.attributes, err = attributesOf(applied); err != nil {
		return fmt.Errorf("onnxgo: node %q (%s): %w", op.name(), op.kind, err)
	}
	g.operations = append(g.operations, op)
	return nil
}
