package attention

import (
	"cmp"
	"errors"
	"math"
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

type value = *graph.Value

// headsOperand is queries, keys or values, stored as [B,H,S,D] or, if interleaved, as [B,S,H,D].
type headsOperand struct {
	stored      value
	interleaved bool
}

func (o headsOperand) perm() []int64 {
	if o.interleaved {
		return []int64{0, 2, 1, 3}
	}
	return []int64{0, 1, 2, 3}
}

func (o headsOperand) headAxis() int { return int(o.perm()[1]) }

func (o headsOperand) lengthAxis() int { return int(o.perm()[2]) }

// expansion writes an attention operator as ai.kiln.FusedAttention and the nodes around it.
type expansion struct {
	ops.Expansion
	q, k, v headsOperand
	fresh   headsOperand // the keys without the cache
	cache   value        // of the keys, or nil
	mask    value        // float32 to add to the scores, or nil
	seen    value        // false for the keys that a query's position hides, or nil
	blinds  bool         // the mask may hide every key from a query
}

// newExpansion takes operands that headsShape accepted, with their numbers of heads.
func newExpansion(x ops.Expansion, qkv []value, counts ...int) (*expansion, error) {
	var split [3]headsOperand
	for i, v := range qkv {
		t := v.Type
		if t.Rank() != 3 && t.Rank() != 4 {
			return nil, errors.New("the operands are packed")
		}
		width, known := t.Shape[t.Rank()-1].Int()
		switch {
		case !known || width == 0:
			return nil, errors.New("the size of a head is not known")
		case t.DType == tensor.Float64 || t.DType != qkv[0].Type.DType:
			return nil, errors.New("the operands are float64, or differ in type")
		case t.Rank() == 3:
			split[i] = headsOperand{x.Op("Reshape", nil, v, x.Ints(0, 0, counts[i], width/counts[i])), true}
		default:
			split[i] = headsOperand{stored: v}
		}
		if split[i].stored.Type.Rank() != 4 {
			return nil, errors.New("the operands do not split into heads")
		}
	}
	return &expansion{Expansion: x, q: split[0], k: split[1], v: split[2], fresh: split[1]}, nil
}

// remember puts the keys and values after their caches, if any, and returns the new caches if wanted.
func (x *expansion) remember(pastKey, pastValue value, wanted bool) (keys, values value) {
	if pastKey == nil && !wanted {
		return nil, nil
	}
	after := func(past value, o headsOperand) headsOperand {
		all := o.stored
		if o.interleaved {
			all = x.Transpose(all, 0, 2, 1, 3)
		}
		if past != nil {
			all = x.Op("Concat", graph.Attrs{"axis": int64(2)}, past, all)
		}
		return headsOperand{stored: all}
	}
	x.cache, x.k, x.v = pastKey, after(pastKey, x.k), after(pastValue, x.v)
	return x.k.stored, x.v.stored
}

// stacked joins keys and values along a new first axis.
func stacked(x ops.Expansion, keys, values value) value {
	return x.Op("Concat", graph.Attrs{"axis": int64(0)}, x.Op("Unsqueeze", nil, keys, x.Ints(0)), x.Op("Unsqueeze", nil, values, x.Ints(0)))
}

// extendStack puts the keys and values after those in a stack, with one Concat that can append in place.
func (x *expansion) extendStack(past value) value {
	present := x.Op("Concat", graph.Attrs{"axis": int64(3)}, past, stacked(x.Expansion, x.k.stored, x.v.stored))
	part := func(i float64) headsOperand {
		return headsOperand{stored: x.Op("Gather", nil, present, x.Number(tensor.Int64, i))}
	}
	x.cache, x.k, x.v = past, part(0), part(1)
	return present
}

// shareHeads repeats each head of keys and values for the query heads of its group.
func (x *expansion) shareHeads() error {
	const maxHeads = 1 << 16
	queries, keys := x.q.stored.Type.Shape[x.q.headAxis()], x.fresh.stored.Type.Shape[x.fresh.headAxis()]
	if queries.Equal(keys) || keys.Is(1) {
		return nil
	}
	counts, known := graph.Shape{queries, keys}.Ints()
	if !known {
		return errors.New("the number of heads is not known")
	}
	if counts[0] > maxHeads {
		return errors.New("there are too many heads to list")
	}
	shared := make([]int, counts[0])
	for h := range shared {
		shared[h] = h / (counts[0] / counts[1])
	}
	for _, o := range []*headsOperand{&x.k, &x.v} {
		o.stored = x.Op("Gather", graph.Attrs{"axis": int64(o.headAxis())}, o.stored, x.Ints(shared...))
	}
	return nil
}

func (x *expansion) float(number float64) value { return x.Number(tensor.Float32, number) }

func (x *expansion) positions(o headsOperand) value { return x.Positions(o.stored, o.lengthAxis()) }

func (x *expansion) unsqueeze(v value, axes ...int) value {
	return x.Op("Unsqueeze", nil, v, x.Ints(axes...))
}

// addBias adds numbers, which may be -Inf, to the scores.
func (x *expansion) addBias(bias value) {
	if bias != nil {
		x.mask, x.blinds = x.Sum(x.mask, x.Cast(bias, tensor.Float32)), true
	}
}

// amongKeys returns the position of the key that is some way after each row's own.
func (x *expansion) amongKeys(rows value, after int) value {
	if x.cache != nil {
		rows = x.Op("Add", nil, rows, x.Length(x.cache, x.cache.Type.Rank()-2))
	}
	if after != 0 {
		rows = x.Op("Add", nil, rows, x.Number(tensor.Int64, float64(after)))
	}
	return rows
}

func (x *expansion) showOnly(seen value) {
	if x.seen != nil {
		seen = x.Op("And", nil, x.seen, seen)
	}
	x.seen = seen
}

// hidePast hides the keys more than some positions before each query.
func (x *expansion) hidePast(window int) {
	first := x.amongKeys(x.unsqueeze(x.positions(x.q), 1), -window)
	x.showOnly(x.Op("LessOrEqual", nil, first, x.positions(x.k)))
	// With more queries than new keys, the last ones' windows may lie beyond every key.
	x.blinds = x.blinds || !x.keyForEachQuery()
}

func (x *expansion) keyForEachQuery() bool {
	return x.q.stored.Type.Shape[x.q.lengthAxis()].Equal(x.fresh.stored.Type.Shape[x.fresh.lengthAxis()])
}

// hideFuture hides the keys more than some positions after each query, apart from the last query if lastSeesAll.
func (x *expansion) hideFuture(window int, lastSeesAll bool) {
	rows := x.unsqueeze(x.positions(x.q), 1)
	last := x.amongKeys(rows, window)
	seen := x.Op("LessOrEqual", nil, x.positions(x.k), last)
	if lastSeesAll && !x.keyForEachQuery() {
		final := x.Op("Sub", nil, x.Length(x.q.stored, x.q.lengthAxis()), x.Number(tensor.Int64, 1))
		seen = x.Op("Or", nil, seen, x.Op("Equal", nil, rows, final))
	}
	x.showOnly(seen)
}

// attend returns the result, whose type is that of [B,S,H*D] or of [B,H,S,D].
func (x *expansion) attend(scale float64, result graph.Type) value {
	out := headsOperand{interleaved: result.Rank() == 3}
	depth, _ := x.q.stored.Type.Shape[3].Int()
	var seen value
	if x.seen != nil {
		if seen = x.Cast(x.seen, tensor.Float32); x.mask != nil || x.blinds {
			x.mask = x.Op("Where", nil, x.seen, cmp.Or(x.mask, x.float(0)), x.float(unseen))
		}
	}
	y := x.Add(&graph.Node{
		Domain: ops.KilnDomain, OpType: "FusedAttention", Opset: 1,
		Inputs: []value{x.q.stored, x.k.stored, x.v.stored, x.mask, seen},
		Attrs: graph.Attrs{
			"scale":  float32(scaleFor(scale, depth)),
			"q_perm": x.q.perm(), "k_perm": x.k.perm(), "v_perm": x.v.perm(), "out_perm": out.perm(),
		},
	}, 1)[0]
	if x.blinds { // zero_masked_rows would also hide a NaN that the operands cause
		mask := x.mask
		if missing := 4 - mask.Type.Rank(); missing > 0 {
			mask = x.unsqueeze(mask, []int{0, 1, 2, 3}[:missing]...)
		}
		top := x.Op("Transpose", graph.Attrs{"perm": out.perm()}, x.Op("ReduceMax", nil, mask, x.Ints(3)))
		y = x.Op("Where", nil, x.Op("Equal", nil, top, x.float(unseen)), x.Number(result.DType, 0), y)
	}
	if out.interleaved {
		width, _ := result.Shape[2].Int()
		y = x.Op("Reshape", nil, y, x.Ints(0, 0, width))
	}
	return y
}

var errScores = errors.New("the scores are an output")

func checkScale(scale float64) error {
	if !(scale >= 0 && scale < 1e18) {
		return errors.New("the scale is negative or huge")
	}
	return nil
}

// Expand implements ops.Composite.
func (op *standard) Expand(base ops.Expansion, n *graph.Node) ([]value, error) {
	in := n.Inputs
	switch {
	case ops.IsRead(n, 3):
		return nil, errScores
	case op.softcap > 0 || len(in) > 6 && in[6] != nil:
		return nil, errors.New("it has a softcap or nonpad_kv_seqlen")
	case n.Outputs[0] == nil:
		return nil, errNoResult
	}
	x, err := newExpansion(base, in[:3], op.queryHeads, op.keyHeads, op.keyHeads)
	if err = cmp.Or(err, checkScale(op.scale)); err != nil {
		return nil, err
	}
	keys, values := x.remember(in[4], in[5], ops.IsRead(n, 1) || ops.IsRead(n, 2))
	if mask := in[3]; mask != nil {
		if mask.Type.DType == tensor.Bool {
			mask = x.Op("Where", nil, mask, x.float(0), x.float(unseen))
		}
		if x.addBias(mask); op.padsMask && mask.Type.Rank() > 0 {
			missing := x.Op("Sub", nil, x.Length(x.k.stored, x.k.lengthAxis()), x.Length(mask, -1))
			pads := x.Op("Concat", graph.Attrs{"axis": int64(0)}, x.Ints(0), x.unsqueeze(missing, 0))
			x.mask = x.Op("Pad", nil, x.mask, pads, x.float(unseen), x.Ints(-1))
		}
	}
	if op.before != unbounded {
		x.hidePast(op.before)
	}
	if op.after != unbounded {
		x.hideFuture(op.after, false)
	}
	if err := x.shareHeads(); err != nil {
		return nil, err
	}
	return []value{x.attend(op.scale, n.Outputs[0].Type), keys, values}, nil
}

var errNoResult = errors.New("the result is omitted")

// Expand implements ops.Composite.
func (op *multiHead) Expand(x ops.Expansion, n *graph.Node) ([]value, error) {
	in := slices.Clone(n.Inputs)
	switch {
	case ops.IsRead(n, 3):
		return nil, errScores
	case in[1] == nil || in[2] == nil:
		return nil, errors.New("the operands are packed")
	}
	op.addBiases(x, in)
	return op.expandBiased(x, in, n.Outputs[0], ops.IsRead(n, 1) || ops.IsRead(n, 2), nil)
}

// expandBiased expands operands that have had their bias. stack is nil, or the keys and values of
// the past in one tensor; then the one cache that it returns is such a stack too.
func (op *multiHead) expandBiased(base ops.Expansion, in []value, result value, caches bool, stack value) ([]value, error) {
	if result == nil {
		return nil, errNoResult
	}
	x, err := newExpansion(base, in[:3], op.count, op.count, op.count)
	if err = cmp.Or(err, checkScale(op.scale)); err != nil {
		return nil, err
	}
	keys, values := x.remember(in[6], in[7], caches || stack != nil)
	if stack != nil {
		keys, values = x.extendStack(stack), nil
	}
	if in[4] != nil {
		x.mask = x.Op("Where", nil, x.unpadded(in[4]), x.float(0), x.float(op.filter))
		x.blinds = math.IsInf(op.filter, -1)
	}
	if x.addBias(in[5]); op.causal {
		x.hideFuture(0, true)
	}
	return []value{x.attend(op.scale, result.Type), keys, values}, nil
}

// unpadded turns a mask that checkPadding accepted into flags [B,1,1 or Sq,Sk].
func (x *expansion) unpadded(mask value) value {
	if rank := mask.Type.Rank(); rank > 1 {
		return x.Op("Greater", nil, x.unsqueeze(mask, []int{1, 2}[:4-rank]...), x.Number(mask.Type.DType, 0))
	}
	keys, batch := x.positions(x.k), x.q.stored.Type.Shape[0]
	bound := func(list value) value { return x.unsqueeze(x.Cast(list, tensor.Int64), 1, 2, 3) }
	if mask.Type.Shape[0].Equal(batch) {
		return x.Op("Less", nil, keys, bound(mask))
	}
	// Starts may follow the ends. Zeros after both stand in for them if they do not.
	count := x.unsqueeze(x.Length(x.q.stored, 0), 0)
	padded := x.Op("Pad", nil, mask, x.Op("Concat", graph.Attrs{"axis": int64(0)}, x.Ints(0), count))
	ends := x.Op("Slice", nil, mask, x.Ints(0), count)
	starts := x.Op("Slice", nil, padded, count, x.Op("Add", nil, count, count))
	return x.Op("And", nil, x.Op("Less", nil, keys, bound(ends)), x.Op("GreaterOrEqual", nil, keys, bound(starts)))
}

// Expand implements ops.Composite.
func (op *projecting) Expand(x ops.Expansion, n *graph.Node) ([]value, error) {
	in, widths := n.Inputs, op.widths
	if len(widths) == 0 {
		total, known := in[1].Type.Shape[1].Int()
		if !known {
			return nil, errors.New("the width of the weights is not known")
		}
		widths = slices.Repeat([]int{total / 3}, 3)
	}
	parts := x.Add(&graph.Node{
		OpType: "Split", Opset: ops.MaxOpset, Attrs: graph.Attrs{"axis": int64(2)},
		Inputs: []value{x.Sum(x.Op("MatMul", nil, in[0], in[1]), in[2]), x.Ints(widths...)},
	}, 3)
	out, err := op.inner.expandBiased(x, innerOperands(in, [3]value(parts), [2]value{}), n.Outputs[0], ops.IsRead(n, 1), in[4])
	if err == nil && in[4] == nil && ops.IsRead(n, 1) {
		out[1] = stacked(x, out[1], out[2])
	}
	return out, err
}
