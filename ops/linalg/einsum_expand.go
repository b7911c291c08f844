package linalg

import (
	"errors"
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
)

// term is a value with a label for each axis.
type term struct {
	*graph.Value
	labels []label
}

// termWriter adds the nodes of an Einsum.
type termWriter struct{ ops.Expansion }

// Expand implements ops.Composite. It takes the operands from the left, as Eval does.
func (op *einsum) Expand(x ops.Expansion, n *graph.Node) ([]*graph.Value, error) {
	index, err := op.index(n.InputTypes())
	if err != nil {
		return nil, err
	}
	w := termWriter{x}
	var product term
	for i, v := range n.Inputs {
		next, err := w.diagonals(term{v, index.operands[i]})
		if err != nil {
			return nil, err
		}
		keep := slices.Concat(index.result, slices.Concat(index.operands[i+1:]...))
		if next = w.sum(next, slices.Concat(keep, product.labels)); i == 0 {
			product = next
		} else {
			product = w.contract(product, next, keep)
		}
	}
	return []*graph.Value{x.Op("Identity", nil, w.order(product, index.result).Value)}, nil
}

func among(labels, wanted []label) []label {
	return slices.DeleteFunc(slices.Clone(labels), func(l label) bool { return !slices.Contains(wanted, l) })
}

func without(labels []label, unwanted ...label) []label {
	return slices.DeleteFunc(slices.Clone(labels), func(l label) bool { return slices.Contains(unwanted, l) })
}

func (t term) axes(labels []label) []int {
	axes := make([]int, len(labels))
	for i, l := range labels {
		axes[i] = slices.Index(t.labels, l)
	}
	return axes
}

func (w termWriter) order(t term, labels []label) term {
	if slices.Equal(t.labels, labels) {
		return t
	}
	return term{w.Transpose(t.Value, t.axes(labels)...), labels}
}

// lengths returns the list of the dimensions of t that have these labels.
func (w termWriter) lengths(t term, labels []label) *graph.Value {
	if dims, known := ops.Permute(t.Type.Shape, t.axes(labels)).Ints(); known {
		return w.Ints(dims...)
	}
	return w.Op("Gather", nil, w.Op("Shape", nil, t.Value), w.Ints(t.axes(labels)...))
}

func (w termWriter) reshape(v *graph.Value, lists ...*graph.Value) *graph.Value {
	return w.Op("Reshape", graph.Attrs{"allowzero": int64(1)}, v, w.Op("Concat", graph.Attrs{"axis": int64(0)}, lists...))
}

// diagonals leaves one axis for each label.
func (w termWriter) diagonals(t term) (term, error) {
	for second, l := range t.labels {
		first := slices.Index(t.labels, l)
		if first == second {
			continue
		}
		side, known := t.Type.Shape[first].Int()
		if !known {
			return t, errors.New("the length of a diagonal is not known")
		}
		var others []int
		for axis := range t.labels {
			if axis != first && axis != second {
				others = append(others, axis)
			}
		}
		outer := w.Op("Gather", nil, w.Op("Shape", nil, t.Value), w.Ints(others...))
		squares := w.reshape(w.Transpose(t.Value, append(slices.Clone(others), first, second)...), outer, w.Ints(side*side))
		diagonal := w.Op("Slice", nil, squares, w.Ints(0), w.Ints(side*side), w.Ints(-1), w.Ints(side+1))
		return w.diagonals(term{diagonal, append(ops.Permute(t.labels, others), l)})
	}
	return t, nil
}

// sum folds the axes that are not to be kept.
func (w termWriter) sum(t term, keep []label) term {
	folded := without(t.labels, keep...)
	if len(folded) == 0 {
		return t
	}
	return term{w.Op("ReduceSum", graph.Attrs{"keepdims": int64(0)}, t.Value, w.Ints(t.axes(folded)...)), among(t.labels, keep)}
}

// contract multiplies two terms, summing over the labels that they share and that are not to be kept.
func (w termWriter) contract(a, b term, keep []label) term {
	shared := among(a.labels, b.labels)
	inner := without(shared, keep...)
	if len(inner) == 0 {
		var all []label
		for _, l := range among(keep, slices.Concat(a.labels, b.labels)) {
			all = append(without(all, l), l)
		}
		return term{w.Op("Mul", nil, w.aligned(a, all), w.aligned(b, all)), all}
	}
	batch, rows, columns := without(shared, inner...), without(a.labels, shared...), without(b.labels, shared...)
	// A constant is best on the right, where it is packed once. Otherwise the result should need no Transpose.
	if b.Const() == nil && (a.Const() != nil || len(rows) > 0 && len(columns) > 0 && slices.Index(keep, columns[0]) < slices.Index(keep, rows[0])) {
		a, b, rows, columns = b, a, columns, rows
	}
	a, b = w.spread(a, b, inner), w.spread(b, a, inner)
	y := w.Op("MatMul", nil, w.matrices(a, batch, rows, inner), w.matrices(b, batch, inner, columns))
	if len(rows) != 1 || len(columns) != 1 {
		y = w.reshape(y, w.lengths(term{y, batch}, batch), w.lengths(a, rows), w.lengths(b, columns))
	}
	return term{y, slices.Concat(batch, rows, columns)}
}

// aligned gives t an axis for each label, of length 1 where it has none.
func (w termWriter) aligned(t term, labels []label) *graph.Value {
	v, missing := w.order(t, among(labels, t.labels)).Value, without(labels, t.labels...)
	if len(missing) == 0 {
		return v
	}
	return w.Op("Unsqueeze", nil, v, w.Ints(term{labels: labels}.axes(missing)...))
}

// spread repeats t along those inner axes where it may have length 1 and the other term more, which MatMul would refuse.
func (w termWriter) spread(t, other term, inner []label) term {
	for _, l := range inner {
		axis := slices.Index(t.labels, l)
		own, others := t.Type.Shape[axis], other.Type.Shape[slices.Index(other.labels, l)]
		if size, known := own.Int(); own.Equal(others) || known && size != 1 {
			continue
		}
		ones := w.Ints(slices.Repeat([]int{1}, len(t.labels)-axis-1)...)
		t.Value = w.Op("Expand", nil, t.Value, w.Op("Concat", graph.Attrs{"axis": int64(0)}, w.lengths(other, []label{l}), ones))
	}
	return t
}

// matrices returns t with the axes of a batch, and one axis for each of two groups of labels.
func (w termWriter) matrices(t term, batch, down, across []label) *graph.Value {
	v := w.order(t, slices.Concat(batch, down, across)).Value
	if len(down) == 1 && len(across) == 1 {
		return v
	}
	count := func(labels []label) *graph.Value {
		total := w.Ints(1)
		for _, l := range labels {
			total = w.Op("Mul", nil, total, w.lengths(t, []label{l}))
		}
		return total
	}
	return w.reshape(v, w.lengths(t, batch), count(down), count(across))
}
