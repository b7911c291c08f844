// Package graph is Kiln's intermediate representation: nodes, typed values with symbolic
// dimensions, and subgraphs. It knows nothing of what operators mean.
// Only the names that docs/graph.md shows are promised.
package graph

import (
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"

	"github.com/kiln/kiln/internal/host/limit"
	"github.com/kiln/kiln/tensor"
)

// Model is a graph with what its file says about it.
type Model struct {
	Graph           *Graph
	IRVersion       int
	Opsets          map[string]int // by domain; "" is ai.onnx
	Producer        string
	ProducerVersion string
	Domain          string
	Version         int64
	Doc             string
	Properties      map[string]string
	Sources         []string // the paths that it was read from: its own, and then those of its external data
	Notes           any      // what else the file says, which package onnx keeps in order to write it back
	// Detach is nil unless some weights are [tensor.Deferred]. It closes their file, after which only those that
	// were settled may be read, and reports any that could not be. Compiling the model calls it.
	Detach func() error
}

// ErrSpent refuses a Graph that is Spent.
var ErrSpent = errors.New("the model has been compiled, which changed its graph and released its weights: read or build it again")

// NewModel returns an empty model whose operators are those of an opset of ai.onnx.
func NewModel(opset int) *Model { return &Model{Graph: &Graph{}, Opsets: map[string]int{"": opset}} }

// CanonicalDomain returns the one spelling of a domain, which for ai.onnx is "".
func CanonicalDomain(domain string) string {
	if domain == "ai.onnx" {
		return ""
	}
	return domain
}

// Graph is a list of nodes in an order that runs. A subgraph refers directly to the values of the
// graphs around it, so a capture is a use like any other.
type Graph struct {
	Name    string
	Inputs  []Input
	Outputs []Output      // change them with AddOutput, SetOutput or ReplaceUses
	Nodes   []*Node       // removed nodes stay, and added ones are last, until Sort
	Owner   *Node         // the node of which this is a subgraph, or nil
	Limits  *limit.Limits // of its model; nil for the defaults
	Spent   bool          // it has been compiled, which lowers it and releases its weights
}

// Input is a value that the caller supplies.
type Input struct {
	Value    *Value
	Declared Type           // as the file has it; for a subgraph only a hint
	Default  *tensor.Tensor // used when the caller gives nothing; never a constant
}

// Required reports whether a run needs a value for the input.
func (in Input) Required() bool { return in.Default == nil && in.Declared.Kind != OptionalKind }

// DimName returns the name by which a user sizes a dynamic axis: its own, or else such as "x:0".
func (in Input) DimName(axis int) string {
	if name := in.Declared.Shape[axis].String(); name != "?" {
		return name
	}
	return fmt.Sprintf("%s:%d", in.Value.Name, axis)
}

// Output gives a value a public name, which survives any rewrite.
type Output struct {
	Name     string
	Value    *Value
	Declared Type // a hint, never grounds for a rewrite
	exportAt int  // its position in its value's list
}

// Value is a constant, a graph input, or an output of a node.
type Value struct {
	Name     string
	Type     Type
	Producer *Node  // nil for constants and inputs
	Graph    *Graph // where it is defined; nil for a constant, which any graph may use
	uses     []Use
	exports  []export // the graph outputs that are this value
}

type export struct {
	graph *Graph
	index int
}

// Use is one operand of one node.
type Use struct {
	Node  *Node
	Index int
}

// Op is what a node does. Package ops defines the ways to run one.
type Op interface {
	// Infer checks the operands and returns the type of every output that the operator can have.
	Infer(in []Type) ([]Type, error)
}

// Attrs holds a node's attributes. The values are int64, float32, string, *tensor.Tensor, *Graph
// and Type, or slices of them; Kiln's own operators may also use any fmt.Stringer.
type Attrs map[string]any

// Normalize gives numbers written as Go's int, float64 and bool, or as a DType, the types that ONNX has.
func (attrs Attrs) Normalize() {
	for name, value := range attrs {
		switch value := value.(type) {
		case int:
			attrs[name] = int64(value)
		case tensor.DType:
			attrs[name] = int64(value)
		case float64:
			attrs[name] = float32(value)
		case bool:
			if attrs[name] = int64(0); value {
				attrs[name] = int64(1)
			}
		case []int:
			attrs[name] = convert[int64](value)
		case []float64:
			attrs[name] = convert[float32](value)
		}
	}
}

func convert[To int64 | float32, From int | float64](list []From) []To {
	converted := make([]To, len(list))
	for i, v := range list {
		converted[i] = To(v)
	}
	return converted
}

// Node applies an operator.
type Node struct {
	Name    string
	Domain  string // "" for ai.onnx
	OpType  string
	Opset   int // the version of Domain at which OpType and Attrs are read
	Attrs   Attrs
	Op      Op       // the parsed attributes; nil if the operator is unsupported
	Custom  bool     // a user defined Op, so the node's name says nothing of what it does
	Inputs  []*Value // nil where omitted; change them with SetInput
	Outputs []*Value // nil where omitted
	Stream  uint64   // identifies its random numbers; set at import and kept through rewrites
	Origins []string // the file's own nodes that a rewrite turned into this one
	Graph   *Graph   // nil before Add and after Remove
	useAt   []int    // the position of each input's Use in its value's list

	// Auxiliary marks a node that does none of the file's work, such as a change of layout.
	// Its Origins are only what a rewrite added it for.
	Auxiliary bool
}

// Constant returns a value with fixed contents, which must be contiguous.
func Constant(name string, t *tensor.Tensor) *Value { return &Value{Name: name, Type: TypeOf(t)} }

// Const returns the contents of v if they are fixed at load, or nil. v may be nil.
func (v *Value) Const() *tensor.Tensor {
	if v == nil {
		return nil
	}
	return v.Type.Const
}

// Uses returns the operands that are v, in subgraphs too. Editing the graph changes the slice.
func (v *Value) Uses() []Use { return v.uses }

// IsOutput reports whether v is an output of any graph.
func (v *Value) IsOutput() bool { return len(v.exports) > 0 }

// IsUsed reports whether anything reads v. v may be nil.
func (v *Value) IsUsed() bool { return v != nil && len(v.uses)+len(v.exports) > 0 }

// Kind returns the operator's name, with its domain unless that is ai.onnx.
func (n *Node) Kind() string {
	if n.Domain == "" {
		return n.OpType
	}
	return n.Domain + "." + n.OpType
}

// Label names the node for a message, by the file's own nodes if a rewrite made it.
func (n *Node) Label() string {
	if len(n.Origins) == 0 || len(n.Origins) == 1 && n.Origins[0] == n.Name {
		return fmt.Sprintf("%q (%s)", n.Name, n.Kind())
	}
	return fmt.Sprintf("%q (%s, made of %q)", n.Name, n.Kind(), n.Origins)
}

// InputTypes returns the type of each operand.
func (n *Node) InputTypes() []Type {
	types := make([]Type, len(n.Inputs))
	for i, v := range n.Inputs {
		if v != nil {
			types[i] = v.Type
		}
	}
	return types
}

// Subgraphs returns the graphs among the attributes, ordered by attribute name.
func (n *Node) Subgraphs() []*Graph {
	var graphs map[string]*Graph
	for name, attr := range n.Attrs {
		if g, ok := attr.(*Graph); ok {
			if graphs == nil {
				graphs = map[string]*Graph{}
			}
			graphs[name] = g
		}
	}
	if graphs == nil {
		return nil
	}
	var ordered []*Graph
	for _, name := range slices.Sorted(maps.Keys(graphs)) {
		ordered = append(ordered, graphs[name])
	}
	return ordered
}

// Reads returns the values that must exist before n runs: its operands and its subgraphs' captures.
func (n *Node) Reads() []*Value {
	reads := slices.DeleteFunc(slices.Clone(n.Inputs), func(v *Value) bool { return v == nil })
	for _, g := range n.Subgraphs() {
		reads = append(reads, g.Captures()...)
	}
	return reads
}

// Captures returns the values, other than constants, that g reads from the graphs around it.
func (g *Graph) Captures() []*Value {
	var captures []*Value
	seen := map[*Value]bool{}
	note := func(v *Value) {
		if v.Graph != nil && v.Graph != g && !seen[v] {
			seen[v] = true
			captures = append(captures, v)
		}
	}
	for _, n := range g.Nodes {
		if n.Graph == g {
			for _, v := range n.Reads() {
				note(v)
			}
		}
	}
	for _, out := range g.Outputs {
		note(out.Value)
	}
	return captures
}

// AllNodes yields the nodes of g and of its subgraphs at any depth, each before its subgraphs'.
// It skips removed nodes, and nodes added to a graph after it began on that graph.
func (g *Graph) AllNodes() iter.Seq[*Node] {
	return func(yield func(*Node) bool) { g.walk(yield) }
}

func (g *Graph) walk(yield func(*Node) bool) bool {
	for _, n := range g.Nodes {
		if n.Graph == g && !yield(n) {
			return false
		}
		for _, sub := range n.Subgraphs() {
			if n.Graph == g && !sub.walk(yield) {
				return false
			}
		}
	}
	return true
}
