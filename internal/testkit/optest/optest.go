// Package optest runs table tests of single operators on their reference kernels.
package optest

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/compare"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

// Values lists operands or results. Nil is an omitted operand.
type Values = []tensor.Value

// Case is one node with its operands, and either its results or its error.
type Case struct {
	Name   string
	Domain string
	Op     string
	Opset  int // the newest of ai.onnx if 0; 1 in other domains
	Attrs  graph.Attrs
	In     Values
	Want   Values
	Tol    compare.Tolerance
	Err    string // part of the message, if the node must fail

	Outputs int // how many the node has; by default as many as Want, and at least one
}

// Run runs each case as a subtest. It also checks the shape rule: with operands that are constant,
// of known shape, of symbolic shape or of unknown rank, it may claim nothing that the results belie.
func Run(t *testing.T, cases ...Case) {
	t.Helper()
	for _, c := range cases {
		t.Run(strings.TrimSpace(c.Op+" "+c.Name), func(t *testing.T) {
			if err := c.check(); err != nil {
				t.Error(err)
			}
		})
	}
}

func (c Case) check() error {
	got, err := c.Eval()
	if c.Err != "" {
		if err == nil || !strings.Contains(err.Error(), c.Err) || strings.Contains(err.Error(), "internal error") {
			return fmt.Errorf("got error %q, want one with %q", fmt.Sprint(err), c.Err)
		}
		return nil
	}
	if err != nil {
		return err
	}
	if err := compare.Lists(got, c.Want, c.Tol); err != nil {
		return err
	}
	for _, blur := range []func(graph.Type) graph.Type{exact, graph.Type.Bare, symbolic, graph.Type.Loose} {
		g, err := c.build(blur)
		if err != nil {
			return fmt.Errorf("at load: %w", err)
		}
		for i, out := range g.Outputs {
			if !Admits(out.Value.Type, got[i]) {
				return fmt.Errorf("output %d is %v, but from %v it was inferred as %s",
					i, got[i], g.Nodes[0].InputTypes(), out.Value.Type)
			}
		}
	}
	return nil
}

func exact(t graph.Type) graph.Type { return t }

func symbolic(t graph.Type) graph.Type {
	t.Shape = graph.UnknownShape(t.Rank())
	return t.Bare()
}

// Eval runs the node of a case on its operands.
func (c Case) Eval() (Values, error) {
	g, err := c.build(exact)
	if err != nil {
		return nil, err
	}
	var in Values
	for _, v := range c.In {
		if v != nil {
			in = append(in, v)
		}
	}
	return Interpret(g, in...)
}

// Interpret runs a graph on the reference kernels.
func Interpret(g *graph.Graph, in ...tensor.Value) (Values, error) {
	return ops.Interpret(ops.Env{Context: context.Background()}, g, in)
}

func (c Case) build(blur func(graph.Type) graph.Type) (*graph.Graph, error) {
	b := ops.NewBuilder()
	n := &graph.Node{Domain: c.Domain, OpType: c.Op, Opset: c.Opset, Attrs: c.Attrs, Inputs: make([]*graph.Value, len(c.In))}
	for i, v := range c.In {
		if v != nil {
			n.Inputs[i] = b.Graph.AddInput(fmt.Sprintf("x%d", i), blur(graph.TypeOf(v)))
		}
	}
	return b.Finish(b.Add(n, cmp.Or(c.Outputs, len(c.Want), 1))...)
}

// Admits reports whether a value agrees with all that a type says, taking each symbol for any number.
func Admits(t graph.Type, v tensor.Value) bool {
	actual := graph.TypeOf(v)
	if t.Kind == graph.Opaque {
		return true
	}
	if t.Kind != actual.Kind || t.DType != actual.DType || t.Ranked && t.Shape.Differs(actual.Shape) {
		return false
	}
	switch v := v.(type) {
	case tensor.Sequence:
		for _, elem := range v {
			if !Admits(*t.Elem, elem) {
				return false
			}
		}
	case tensor.Optional:
		return v.Value == nil || Admits(*t.Elem, v.Value)
	case *tensor.Tensor:
		if claimed, known := t.Elements(); known {
			elements, _ := actual.Elements()
			return !graph.Shape(claimed).Differs(elements)
		}
	}
	return true
}

// Of returns a tensor of the values, which is a list unless a shape is given.
func Of[T tensor.Element](values []T, shape ...int) *tensor.Tensor {
	if shape == nil {
		shape = []int{len(values)}
	}
	return ops.Must(tensor.FromSlice(values, shape...))
}

// Floats returns a list of float32.
func Floats(values ...float32) *tensor.Tensor { return Of(values) }

// Ints returns a list of int64.
func Ints(values ...int64) *tensor.Tensor { return Of(values) }

// Shaped returns t with another shape.
func Shaped(t *tensor.Tensor, shape ...int) *tensor.Tensor { return ops.Must(t.Reshape(shape...)) }

// Iota returns a float32 tensor that counts from 0 in row-major order.
func Iota(shape ...int) *tensor.Tensor {
	values := make([]float32, ops.Product(shape))
	for i := range values {
		values[i] = float32(i)
	}
	return Shaped(Of(values), shape...)
}

// List returns its arguments.
func List(values ...tensor.Value) Values { return values }

// Row returns a tensor of rank 1.
func Row[T tensor.Element](values ...T) *tensor.Tensor { return Of(values) }

// Typed returns numbers as a tensor of rank 1 and of a type.
func Typed(dtype tensor.DType, values ...float64) *tensor.Tensor {
	return ops.Make(dtype, values, len(values))
}
