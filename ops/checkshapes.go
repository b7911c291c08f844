package ops

import (
	"fmt"
	"reflect"
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/tensor"
)

// CheckShapes applies the shape rules of nodes that rewrites have removed, so that a run fails where
// they would. It works out their operands' shapes from those of its own operands, which are mostly
// the model's inputs. Nothing reads its result, and yet it always runs. No file can hold one.
type CheckShapes struct {
	AnyRank
	Formulas graph.Formulas

	given  []givenSize
	valued []int
	checks []shapeCheck
	firsts map[string][]int // the checks that have no twin, by likeness
	seen   map[string]bool
}

type givenSize struct {
	operand, index int
	element        bool
}

type shapeCheck struct {
	node  *graph.Node
	in    []graph.Type // only the lengths of each Shape and Tracked count
	slots []int        // of all those Dims, in order
	twin  int          // an earlier check that differs only in its slots, as those of layers do, or -1
}

// ChecksShapes reports whether n is a [CheckShapes].
func ChecksShapes(n *graph.Node) bool {
	_, ok := n.Op.(*CheckShapes)
	return ok
}

// ReadsOnlyShapes implements ShapeReader. The few contents that it reads are part of their types.
func (*CheckShapes) ReadsOnlyShapes() {}

// ValueInputs implements ValueReader.
func (op *CheckShapes) ValueInputs() []int { return op.valued }

// Give says that d is a dimension of an operand, or one of its elements.
func (op *CheckShapes) Give(d graph.Dim, operand, index int, element bool) {
	if element && !slices.Contains(op.valued, operand) {
		op.valued = append(op.valued, operand)
	}
	op.Formulas.Give(d)
	op.given = append(op.given, givenSize{operand, index, element})
}

// Add takes on the shape rule of n, for operands of whose Dims no symbol is missing.
func (op *CheckShapes) Add(n *graph.Node, in []graph.Type) {
	const mostTried = 8
	if op.seen == nil {
		op.seen, op.firsts = map[string]bool{}, map[string][]int{}
	}
	// A copy, since n and its values would keep their weights from the collector.
	c := shapeCheck{twin: -1, in: in, node: &graph.Node{
		Name: n.Name, Domain: n.Domain, OpType: n.OpType, Op: n.Op, Origins: n.Origins, Outputs: make([]*graph.Value, len(n.Outputs)),
	}}
	likeness := fmt.Sprint(n.Kind(), len(n.Outputs))
	for _, t := range in {
		likeness += fmt.Sprint(";", t.DType, t.Rank(), len(t.Tracked))
		for _, d := range slices.Concat(t.Shape, t.Tracked) {
			c.slots = append(c.slots, op.Formulas.Add(d))
		}
	}
	firsts, first := op.firsts[likeness], len(op.checks)
	if at := slices.IndexFunc(firsts, func(i int) bool { return reflect.DeepEqual(op.checks[i].node.Op, n.Op) }); at >= 0 {
		c.twin, first = firsts[at], firsts[at]
	} else if len(firsts) < mostTried {
		op.firsts[likeness] = append(firsts, first)
	}
	if key := fmt.Sprint(first, c.slots); !op.seen[key] {
		op.seen[key], op.checks = true, append(op.checks, c)
	}
}

// Infer implements graph.Op.
func (op *CheckShapes) Infer(in []graph.Type) ([]graph.Type, error) {
	out := graph.TensorOf(tensor.Bool, nil)
	sizes, err := op.Check(func(operand int) *graph.Type { return &in[operand] }, nil)
	if sizes != nil {
		out.Tracked = []graph.Dim{graph.Known(1)}
	}
	return []graph.Type{out}, err
}

// Check applies the rules, and returns the sizes that they accepted, or nil if some are not known.
// Given the sizes of an earlier call, it skips the rules that see no change, as most do in decoding.
func (op *CheckShapes) Check(typeOf func(operand int) *graph.Type, accepted []int) ([]int, error) {
	given := make([]int, len(op.given))
	for i, at := range op.given {
		t := typeOf(at.operand)
		dims := []graph.Dim(t.Shape)
		if at.element {
			dims, _ = t.Elements()
		}
		known := at.index < len(dims)
		if known {
			given[i], known = dims[at.index].Int()
		}
		if !known {
			return nil, nil
		}
	}
	sizes := op.Formulas.Evaluate(given, accepted)
	changed := func(slot int) bool { return accepted == nil || sizes[slot] != accepted[slot] }
	same := func(a, b int) bool { return sizes[a] == sizes[b] }
	for i := range op.checks {
		c := &op.checks[i]
		if !slices.ContainsFunc(c.slots, changed) || c.twin >= 0 && slices.EqualFunc(c.slots, op.checks[c.twin].slots, same) {
			continue
		}
		if _, err := Infer(c.node, c.operands(sizes)); err != nil {
			return nil, err
		}
	}
	return sizes, nil
}

func (c *shapeCheck) operands(sizes []int) []graph.Type {
	dims := make([]graph.Dim, len(c.slots))
	for i, slot := range c.slots {
		dims[i] = graph.Known(sizes[slot])
	}
	take := func(like []graph.Dim) (taken []graph.Dim) {
		if like != nil {
			taken, dims = dims[:len(like):len(like)], dims[len(like):]
		}
		return taken
	}
	in := slices.Clone(c.in)
	for i, t := range in {
		in[i].Shape = take(t.Shape)
		in[i].Tracked = take(t.Tracked)
	}
	return in
}
