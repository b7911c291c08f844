// Package ml has the operators of ai.onnx.ml: the models and feature transforms of classical
// machine learning.
// None of its names is promised.
package ml

import (
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/opkit"
	"github.com/kiln/kiln/tensor"
)

const domain = "ai.onnx.ml"

// define returns the Def of an operator with one operand and one output.
func define(name string, since int, build func(*ops.Attrs) graph.Op) ops.Def {
	return ops.Def{Domain: domain, Name: name, Since: since, Inputs: ops.Range{Min: 1, Max: 1}, Build: build}
}

// rowsOf returns the dimensions of a batch [N,F], or of a single row [F].
func rowsOf(c *opkit.OperandCheck, t graph.Type) (rows, features graph.Dim) {
	c.Keep(opkit.SameNumeric(t))
	switch {
	case t.Ranked && t.Rank() == 1:
		return graph.Known(1), t.Shape[0]
	case t.Ranked && t.Rank() == 2:
		return t.Shape[0], t.Shape[1]
	}
	c.That(!t.Ranked, "the input must have rank 1 or 2")
	return graph.Unknown(), graph.Unknown()
}

// oneList returns, as a tensor, whichever of these alternative attributes the node gives, or nil.
func oneList(a *ops.Attrs, names ...string) *tensor.Tensor {
	var found *tensor.Tensor
	for _, name := range names {
		list := listAttr(a, name)
		switch {
		case list == nil:
		case found == nil || found.Len() == 0:
			found = list
		case list.Len() > 0:
			a.Failf("only one of the attributes %q may be given", names)
		}
	}
	return found
}

// requiredList is oneList for alternatives of which one must be given.
func requiredList(a *ops.Attrs, names ...string) *tensor.Tensor {
	list := oneList(a, names...)
	if list == nil {
		a.Failf("one of the attributes %q is required", names)
		return listOf([]int64{})
	}
	return list
}

func listAttr(a *ops.Attrs, name string) *tensor.Tensor {
	switch value := ops.Attr[any](a, name, nil).(type) {
	case nil:
	case []int64:
		return listOf(value)
	case []float32:
		return listOf(value)
	case []string:
		return listOf(value)
	case *tensor.Tensor:
		if dtype := value.DType(); dtype.IsFloat() || dtype.IsInteger() || dtype == tensor.String {
			return ops.Must(value.Reshape(value.Len()))
		}
		a.Failf("attribute %q holds %s, want numbers or strings", name, value.DType())
	default:
		a.Failf("attribute %q is of type %T, want a list", name, value)
	}
	return nil
}

// numbers is oneList for lists of numbers.
func numbers(a *ops.Attrs, names ...string) []float64 {
	list := oneList(a, names...)
	if list != nil && list.DType() == tensor.String {
		a.Failf("attribute %q must hold numbers", names[0])
		return nil
	}
	return ops.Floats(list)
}

func listOf[T tensor.Element](values []T) *tensor.Tensor {
	return ops.Must(tensor.FromSlice(values, len(values)))
}
