package graph

// AddInput appends an input whose type is the declared one.
func (g *Graph) AddInput(name string, declared Type) *Value {
	v := &Value{Name: name, Type: declared, Graph: g}
	g.Inputs = append(g.Inputs, Input{Value: v, Declared: declared})
	return v
}

// AddOutput appends an output.
func (g *Graph) AddOutput(name string, v *Value) {
	g.Outputs = append(g.Outputs, Output{Name: name, Value: v, Declared: v.Type.Bare()})
	g.link(len(g.Outputs) - 1)
}

// SetOutput makes v the value of an output.
func (g *Graph) SetOutput(index int, v *Value) {
	g.unlink(index)
	g.Outputs[index].Value = v
	g.link(index)
}

// ClearOutputs leaves g without outputs.
func (g *Graph) ClearOutputs() {
	for i := range g.Outputs {
		g.unlink(i)
	}
	g.Outputs = nil
}

func (g *Graph) link(output int) {
	out := &g.Outputs[output]
	out.exportAt = len(out.Value.exports)
	out.Value.exports = append(out.Value.exports, export{g, output})
}

// unlink is to an output what a node's unlink is to an operand.
func (g *Graph) unlink(output int) {
	v, at := g.Outputs[output].Value, g.Outputs[output].exportAt
	last := len(v.exports) - 1
	moved := v.exports[last]
	v.exports[at], moved.graph.Outputs[moved.index].exportAt = moved, at
	v.exports[last] = export{}
	v.exports = v.exports[:last]
}

// Add appends a node whose Inputs and Outputs are set, and links them to it.
func (g *Graph) Add(n *Node) {
	n.Graph = g
	n.useAt = make([]int, len(n.Inputs))
	for i := range n.Inputs {
		n.link(i)
	}
	for _, v := range n.Outputs {
		if v != nil {
			v.Producer, v.Graph = n, g
		}
	}
	for _, sub := range n.Subgraphs() {
		sub.Owner = n
	}
	g.Nodes = append(g.Nodes, n)
}

// Remove takes n out of its graph, and withdraws its uses and those of the subgraphs it still owns.
func (n *Node) Remove() {
	for i := range n.Inputs {
		n.unlink(i)
	}
	for _, sub := range n.Subgraphs() {
		if sub.Owner != n {
			continue
		}
		for _, inner := range sub.Nodes {
			if inner.Graph == sub {
				inner.Remove()
			}
		}
		for i := range sub.Outputs {
			sub.unlink(i)
		}
	}
	n.Graph = nil
}

// SetInput makes v, which may be nil, an operand of n. Any that n lacks before it are omitted.
func (n *Node) SetInput(index int, v *Value) {
	for len(n.Inputs) <= index {
		n.AppendInput(nil)
	}
	n.unlink(index)
	n.Inputs[index] = v
	n.link(index)
}

// SetInputs replaces all the operands of n, which is in a graph.
func (n *Node) SetInputs(inputs ...*Value) {
	for i := range n.Inputs {
		n.unlink(i)
	}
	n.Inputs, n.useAt = inputs, make([]int, len(inputs))
	for i := range inputs {
		n.link(i)
	}
}

// AppendInput gives n, which is in a graph, one more operand.
func (n *Node) AppendInput(v *Value) {
	n.Inputs, n.useAt = append(n.Inputs, v), append(n.useAt, 0)
	n.link(len(n.Inputs) - 1)
}

func (n *Node) link(index int) {
	if v := n.Inputs[index]; v != nil {
		n.useAt[index] = len(v.uses)
		v.uses = append(v.uses, Use{n, index})
	}
}

// unlink moves the last use into the freed place, so that a much-used value costs no more.
func (n *Node) unlink(index int) {
	v := n.Inputs[index]
	if v == nil {
		return
	}
	at, last := n.useAt[index], len(v.uses)-1
	moved := v.uses[last]
	v.uses[at], moved.Node.useAt[moved.Index] = moved, at
	v.uses[last] = Use{}
	v.uses = v.uses[:last]
}

// ReplaceUses makes every reader of v, graph outputs and subgraphs included, read with instead.
func (v *Value) ReplaceUses(with *Value) {
	if v == with {
		return
	}
	for len(v.uses) > 0 {
		use := v.uses[len(v.uses)-1]
		use.Node.SetInput(use.Index, with)
	}
	for len(v.exports) > 0 {
		last := v.exports[len(v.exports)-1]
		last.graph.SetOutput(last.index, with)
	}
}
