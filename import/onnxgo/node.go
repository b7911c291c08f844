package onnxgo

import (
	"errors"
	"fmt"

	gorgonia "gorgonia.org/tensor"
)

// value is what the model means by one name.
type value struct {
	name   string
	id     int64 // of its first node
	tensor gorgonia.Tensor

	dtype       gorgonia.Dtype // as the file has it; zero if it does not say
	computed    bool           // by an operation
	read        bool           // by an operation
	wanted      bool           // as an output, although an operation reads it
	initialized bool           // it is declared, and has an initializer too
	shared      bool           // the program has its tensor, and may change it between runs
}

// node is one of the decoder's handles on a value. A name that is declared twice has two.
type node struct {
	graph *Graph
	id    int64
	name  string
	value *value
}

func (n *node) ID() int64 { return n.id }

func (n *node) GetName() string { return n.name }

func (n *node) SetName(name string) { n.name = name }

func (n *node) SetTensor(t gorgonia.Tensor) error {
	g, v, fresh := n.graph, n.value, n.graph.fresh == n
	g.fresh = nil
	if dense, isDense := t.(*gorgonia.Dense); !isDense || dense == nil {
		return fmt.Errorf("onnxgo: %q needs a *tensor.Dense that is not nil, got %T", n.name, t)
	}
	switch {
	case len(g.operations) == 0: // the decoder is calling
		if v.tensor == nil || !fresh {
			v.tensor, v.dtype, v.initialized = t, t.Dtype(), !fresh
		}
	case fresh:
		return errors.New("onnxgo: the graph has a model already: call NewGraph for each one")
	case v.computed:
		return fmt.Errorf("onnxgo: %q cannot be set: the model computes it", n.name)
	default:
		v.tensor, v.shared = t, true
	}
	return nil
}

func (n *node) GetTensor() gorgonia.Tensor {
	if n.value.computed {
		return n.graph.result(n)
	}
	n.value.shared = n.value.tensor != nil
	return n.value.tensor
}

// misnumbered is an initializer that the file lists before an input. onnx.Model.SetInput counts
// without initializers but looks up with them, and so would overwrite the weights.
type misnumbered struct {
	*node
	input string
}

func (m misnumbered) SetTensor(gorgonia.Tensor) error {
	return fmt.Errorf("onnxgo: SetInput(%d) would replace the initializer %q, which the file lists before the input %q: "+
		"set inputs through GetNodeByName", m.id, m.name, m.input)
}
