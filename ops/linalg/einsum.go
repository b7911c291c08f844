package linalg

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/opkit"
	"github.com/kiln/kiln/tensor"
)

func init() {
	ops.Register(ops.Def{Name: "Einsum", Since: 12, Inputs: ops.Range{Min: 1, Max: ops.Variadic}, Build: buildEinsum})
}

// einsum holds an equation with its output spelled out, and "." for each ellipsis.
type einsum struct {
	terms  []string
	result string
}

// A label is a letter, or a negative number for an axis of the ellipsis, counted from its end.
type label = rune

func buildEinsum(a *ops.Attrs) graph.Op {
	a.Require("equation")
	equation := ops.Attr(a, "equation", "")
	left, right, explicit := strings.Cut(strings.Join(strings.Fields(equation), ""), "->")
	op := &einsum{}
	for term := range strings.SplitSeq(left, ",") {
		op.terms = append(op.terms, parseTerm(a, term))
	}
	if len(op.terms) != a.Inputs {
		a.Failf("equation %q has %d terms for %d operands", equation, len(op.terms), a.Inputs)
	}
	if !explicit {
		right = "..."
		for _, letter := range slices.Sorted(slices.Values([]rune(left))) {
			if isLetter(letter) && strings.Count(left, string(letter)) == 1 {
				right += string(letter)
			}
		}
	}
	op.result = parseTerm(a, right)
	for _, letter := range op.result {
		if isLetter(letter) && (!strings.ContainsRune(left, letter) || strings.Count(right, string(letter)) > 1) {
			a.Failf("output index %q of equation %q is repeated, or is in no operand", letter, equation)
		}
	}
	return op
}

func isLetter(r rune) bool { return 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' }

func parseTerm(a *ops.Attrs, term string) string {
	if strings.ContainsFunc(strings.Replace(term, "...", "", 1), func(r rune) bool { return !isLetter(r) }) {
		a.Failf("term %q of the equation must be letters, with one ellipsis at most", term)
	}
	return strings.Replace(term, "...", ".", 1)
}

// expand returns a term's labels, with so many for its ellipsis.
func expand(term string, ellipsis int) []label {
	before, after, found := strings.Cut(term, ".")
	labels := []label(before)
	for axis := -ellipsis; found && axis < 0; axis++ {
		labels = append(labels, label(axis))
	}
	return append(labels, []label(after)...)
}

// indexing is an equation applied to operands.
type indexing struct {
	operands [][]label
	result   []label
	sizes    map[label]graph.Dim
}

func (op *einsum) index(in []graph.Type) (indexing, error) {
	x, longest := indexing{sizes: map[label]graph.Dim{}}, 0
	for i, t := range in {
		ellipsis := t.Rank() - len(op.terms[i]) + 1
		labels := expand(op.terms[i], ellipsis)
		if !t.Present() || len(labels) != t.Rank() {
			return x, fmt.Errorf("operand %d does not have an axis for each index of its term", i)
		}
		if strings.Contains(op.terms[i], ".") {
			longest = max(longest, ellipsis)
		}
		for axis, l := range labels {
			size, ok := t.Shape[axis], true
			if earlier, seen := x.sizes[l]; seen {
				size, ok = earlier.Broadcast(size)
			}
			if !ok || t.Shape[axis].Differs(t.Shape[slices.Index(labels, l)]) {
				return x, fmt.Errorf("axis %d of operand %d differs in size from another with its index", axis, i)
			}
			x.sizes[l] = size
		}
		x.operands = append(x.operands, labels)
	}
	x.result = expand(op.result, longest)
	return x, nil
}

func (x indexing) shape(labels []label) graph.Shape {
	shape := make(graph.Shape, len(labels))
	for i, l := range labels {
		shape[i] = x.sizes[l]
	}
	return shape
}

func (x indexing) dims(labels []label) []int {
	dims, _ := x.shape(labels).Ints()
	return dims
}

func (op *einsum) Infer(in []graph.Type) ([]graph.Type, error) {
	x, err := op.index(in)
	if err = cmp.Or(err, opkit.SameNumeric(in...)); err != nil {
		return nil, err
	}
	return ops.Types(graph.TensorOf(in[0].DType, x.shape(x.result)))
}

// factor is a contiguous tensor with a label for each axis.
type factor struct {
	*tensor.Tensor
	labels []label
}

// arrange copies f with an axis for each label. It takes diagonals, and repeats what f lacks.
func (x indexing) arrange(f factor, labels []label) *tensor.Tensor {
	strides := make([]int, len(labels))
	for axis, stride := range ops.BroadcastStrides(f.Shape(), f.Shape()) {
		strides[slices.Index(labels, f.labels[axis])] += stride
	}
	return ops.Must(ops.View{Strides: strides}.Of(f.Tensor, x.dims(labels)).Clone())
}

// contract multiplies two factors as batched matrices, summing over the labels not to be kept.
func (x indexing) contract(env *ops.Env, a, b factor, keep []label) factor {
	var batch, rows, inner, columns []label
	for _, l := range slices.Compact(slices.Sorted(slices.Values(slices.Concat(a.labels, b.labels)))) {
		switch {
		case !slices.Contains(keep, l):
			inner = append(inner, l)
		case !slices.Contains(b.labels, l):
			rows = append(rows, l)
		case !slices.Contains(a.labels, l):
			columns = append(columns, l)
		default:
			batch = append(batch, l)
		}
	}
	matrices := func(f factor, down, across []label) *tensor.Tensor {
		arranged := x.arrange(f, slices.Concat(batch, down, across))
		return ops.Must(arranged.Reshape(ops.Product(x.dims(batch)), ops.Product(x.dims(down)), ops.Product(x.dims(across))))
	}
	product := ops.Must(ops.EvalFirst(env, new(MatMul), matrices(a, rows, inner), matrices(b, inner, columns)))
	labels := slices.Concat(batch, rows, columns)
	return factor{ops.Must(product.Reshape(x.dims(labels)...)), labels}
}

func (op *einsum) Eval(env *ops.Env, in, out []*tensor.Tensor) error {
	x, wide := ops.Must(op.index(ops.TypesOfTensors(in))), tensor.Int64
	if in[0].DType().IsFloat() {
		wide = tensor.Float64
	}
	product := factor{Tensor: ops.Make(wide, []int64{1})}
	for i, t := range in {
		keep := append(slices.Concat(x.operands[i+1:]...), x.result...)
		product = x.contract(env, product, factor{ops.Must(t.Convert(wide)), x.operands[i]}, keep)
	}
	return out[0].CopyFrom(x.arrange(product, x.result))
}

// MultiplyAdds implements ops.Multiplier. It takes the operands from the left, as Eval does.
func (op *einsum) MultiplyAdds(in, _ []graph.Type) float64 {
	x, total := ops.Must(op.index(in)), 0.0
	labels := x.operands[0]
	for i := 1; i < len(in); i++ {
		needed := append(slices.Concat(x.operands[i:]...), x.result...)
		labels = slices.DeleteFunc(slices.Concat(labels, x.operands[i]), func(l label) bool { return !slices.Contains(needed, l) })
		labels = slices.Compact(slices.Sorted(slices.Values(labels)))
		total += opkit.Count(x.shape(labels))
	}
	return total
}
