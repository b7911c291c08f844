package graph

import (
	"fmt"
	"slices"
	"strings"
)

// Sort drops removed nodes and puts each node after those it reads, in subgraphs too.
// An order that already runs is kept, and an added node goes just before its first reader.
func (g *Graph) Sort() error {
	type visit struct {
		node    *Node
		pending []*Value
	}
	const entered, placed = 1, 2
	state := make(map[*Node]uint8, len(g.Nodes))
	sorted := make([]*Node, 0, len(g.Nodes))
	var path []visit // an explicit stack, since a chain can be a million nodes long
	enter := func(n *Node) {
		state[n] = entered
		path = append(path, visit{n, n.Reads()})
	}
	for _, root := range g.Nodes {
		if root.Graph == g && state[root] == 0 {
			enter(root)
		}
		for len(path) > 0 {
			top := &path[len(path)-1]
			if len(top.pending) == 0 {
				state[top.node] = placed
				sorted = append(sorted, top.node)
				path = path[:len(path)-1]
				continue
			}
			next := top.pending[0].Producer
			top.pending = top.pending[1:]
			switch {
			case next == nil || next.Graph != g || state[next] == placed:
			case state[next] == entered:
				var names []string
				for _, v := range path[slices.IndexFunc(path, func(v visit) bool { return v.node == next }):] {
					names = append(names, v.node.Label())
				}
				return fmt.Errorf("the graph has a cycle through nodes %s", strings.Join(names, ", "))
			default:
				enter(next)
			}
		}
	}
	g.Nodes = sorted
	for _, n := range sorted {
		for _, sub := range n.Subgraphs() {
			if err := sub.Sort(); err != nil {
				return err
			}
		}
	}
	return nil
}

// Verify checks what every stage relies on: each value is defined once, before it is read and
// in sight of its readers, and the use lists agree with the nodes.
func (g *Graph) Verify() error { return g.verify(map[*Value]bool{}) }

func (g *Graph) verify(visible map[*Value]bool) error {
	var defined []*Value
	define := func(v *Value, producer *Node) error {
		if visible[v] || v.Producer != producer || v.Graph != g {
			return fmt.Errorf("value %q is defined twice, or does not point to its definition", v.Name)
		}
		visible[v] = true
		defined = append(defined, v)
		for _, use := range v.uses {
			if use.Node.Graph == nil || use.Index >= len(use.Node.Inputs) || use.Node.Inputs[use.Index] != v {
				return fmt.Errorf("value %q lists a stale use by node %s: change operands with SetInput", v.Name, use.Node.Label())
			}
		}
		return nil
	}
	inSight := func(v *Value) bool { return visible[v] || v.Graph == nil && v.Const() != nil }
	for _, in := range g.Inputs {
		if err := define(in.Value, nil); err != nil {
			return err
		}
	}
	for _, n := range g.Nodes {
		if n.Graph != g {
			return fmt.Errorf("node %s was removed but is still listed", n.Label())
		}
		if len(n.useAt) != len(n.Inputs) {
			return fmt.Errorf("the operands of node %s were changed without SetInputs", n.Label())
		}
		for i, v := range n.Inputs {
			if v != nil && !inSight(v) {
				return fmt.Errorf("node %s reads %q, which is not defined before it", n.Label(), v.Name)
			}
			if v != nil && (n.useAt[i] >= len(v.uses) || v.uses[n.useAt[i]] != Use{n, i}) {
				return fmt.Errorf("value %q does not list its use by node %s: change operands with SetInput", v.Name, n.Label())
			}
		}
		for _, sub := range n.Subgraphs() {
			if err := sub.verify(visible); err != nil {
				return fmt.Errorf("in node %s: %w", n.Label(), err)
			}
		}
		for _, v := range n.Outputs {
			if v == nil {
				continue
			}
			if err := define(v, n); err != nil {
				return err
			}
		}
	}
	for i, out := range g.Outputs {
		if v := out.Value; !inSight(v) || out.exportAt >= len(v.exports) || v.exports[out.exportAt] != (export{g, i}) {
			return fmt.Errorf("output %q is not defined", out.Name)
		}
	}
	for _, v := range defined {
		delete(visible, v)
	}
	return nil
}
