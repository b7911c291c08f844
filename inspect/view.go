package inspect

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/compound"
	"github.com/kiln/kiln/ops/region"
	"github.com/kiln/kiln/tensor"
)

// none stands for no node or no stage.
const none = -1

// view is a node as it was after some pass. It holds only text, so it keeps no weight alive.
type view struct {
	Node    int         `json:"node"`             // its place in history.Nodes
	Owner   int         `json:"owner"`            // the node in whose subgraph it is, or none
	Branch  string      `json:"branch,omitempty"` // the owner's attribute that holds that subgraph
	Inputs  []operand   `json:"in,omitempty"`
	Outputs []operand   `json:"out,omitempty"`
	Attrs   [][2]string `json:"attrs,omitempty"`
	Formula string      `json:"formula,omitempty"` // of a fused region or an epilogue
	Yields  []int       `json:"yields,omitempty"`  // the outputs of its subgraphs

	// FormulaFrom is the operand that is x1 in an epilogue, whose x0 is the operator's own result.
	FormulaFrom int `json:"formulaFrom,omitempty"`

	depth int
}

// operand is a value that a node reads or makes. An omitted one has no type.
type operand struct {
	Name     string `json:"name"`
	Type     string `json:"type"`
	From     int    `json:"from"`               // the node that makes it, or none for a constant
	Contents string `json:"contents,omitempty"` // of a constant with few elements
}

// mostListed is how many elements of a constant or an attribute are spelled out.
const mostListed = 8

func (h *history) operandOf(v *graph.Value) operand {
	if v == nil {
		return operand{From: none}
	}
	o := operand{Name: v.Name, Type: v.Type.String(), From: none, Contents: spellTensor(v.Const())}
	if v.Producer != nil {
		o.From = h.idOf(v.Producer)
	} else if id, isInput := h.ids[v]; isInput {
		o.From = id
	}
	return o
}

func (h *history) viewOf(n *graph.Node) view {
	v := view{Node: h.idOf(n), Inputs: mapped(n.Inputs, h.operandOf), Outputs: mapped(n.Outputs, h.operandOf)}
	for _, name := range slices.Sorted(maps.Keys(n.Attrs)) {
		if program, ok := n.Attrs[name].(*region.Program); ok {
			v.Formula = program.String()
		} else {
			v.Attrs = append(v.Attrs, [2]string{name, spellAttribute(n.Attrs[name])})
		}
	}
	if lowered := compound.AsLowered(n); lowered.Epilogue != nil {
		v.FormulaFrom = lowered.BaseInputs
	}
	return v
}

// spellTensor returns the elements of a small tensor of numbers, or nothing. t may be nil.
func spellTensor(t *tensor.Tensor) string {
	if t == nil || t.Len() > mostListed {
		return ""
	}
	var elements any
	switch dtype := t.DType(); {
	case dtype == tensor.Float64:
		elements = ops.Floats(t)
	case dtype.IsFloat():
		elements = mapped(ops.Floats(t), func(x float64) float32 { return float32(x) })
	case dtype == tensor.Uint64:
		elements, _ = tensor.Data[uint64](t)
	case dtype.IsInteger() || dtype == tensor.Bool:
		elements, _ = graph.TypeOf(t).Ints()
	default:
		return ""
	}
	if t.Rank() == 0 {
		return strings.Trim(fmt.Sprint(elements), "[]")
	}
	return fmt.Sprint(elements)
}

// spellAttribute shortens long lists, such as the thresholds of a forest.
func spellAttribute(attr any) string {
	switch attr := attr.(type) {
	case *graph.Graph:
		return "graph"
	case *tensor.Tensor:
		return joinWords(attr.String(), spellTensor(attr))
	}
	if list := reflect.ValueOf(attr); list.Kind() == reflect.Slice && list.Len() > mostListed {
		return fmt.Sprintf("%v and %d more", list.Slice(0, mostListed), list.Len()-mostListed)
	}
	return fmt.Sprint(attr)
}

func (o operand) reference() string {
	switch {
	case o.Type == "":
		return "_"
	case o.Contents != "":
		return o.Contents
	default:
		return "%" + o.Name
	}
}

func (o operand) definition() string {
	if o.Type == "" {
		return "_"
	}
	return "%" + o.Name + ": " + o.Type
}

// spell returns a node as "%y: float32[2] = Relu(%x)", with small constants in place of their names.
func (h *history) spell(v *view) string {
	n := h.Nodes[v.Node]
	switch n.Port {
	case inputPort:
		return "input " + v.Outputs[0].definition()
	case outputPort:
		return "output " + n.Name + " = " + v.Inputs[0].reference()
	}
	text := fmt.Sprintf("%s = %s(%s)", strings.Join(mapped(v.Outputs, operand.definition), ", "), n.Op,
		strings.Join(mapped(v.Inputs, operand.reference), ", "))
	for _, attr := range v.Attrs {
		text += " " + attr[0] + "=" + attr[1]
	}
	if v.Formula != "" {
		text += " {" + v.Formula + "}"
	}
	return text
}
