package attention

import (
	"cmp"
	"math"
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/linalg"
	"github.com/kiln/kiln/ops/opkit"
	"github.com/kiln/kiln/tensor"
)

func init() {
	ops.Register(
		ops.Def{
			Domain: ops.MicrosoftDomain, Name: "MultiHeadAttention", Since: 1,
			Inputs: ops.Range{Min: 1, Max: 10}, Outputs: ops.Range{Min: 1, Max: 4},
			Build: func(a *ops.Attrs) graph.Op { return &buffered{buildMultiHead(a)} },
		},
		ops.Def{
			Domain: ops.MicrosoftDomain, Name: "Attention", Since: 1,
			Inputs: ops.Range{Min: 2, Max: 7}, Outputs: ops.Range{Min: 1, Max: 2}, Build: buildProjecting,
		},
	)
}

// multiHead is ONNX Runtime's MultiHeadAttention on a cache that grows. Its operands are query, key,
// value, bias, key_padding_mask, attention_bias, past_key and past_value.
type multiHead struct {
	count         int
	scale, filter float64 // the filter is added to the scores of padding
	causal        bool
}

func buildMultiHead(a *ops.Attrs) *multiHead {
	return &multiHead{
		count: headCount(a, "num_heads", true), scale: a.Float("scale", 0),
		filter: a.Float("mask_filter_value", -10000), causal: a.Bool("unidirectional", false),
	}
}

// refuseOperands fails if a node has any of the operands that a feature needs.
func refuseOperands(c *opkit.OperandCheck, feature string, operands ...graph.Type) {
	c.That(!slices.ContainsFunc(operands, graph.Type.Present), "%s is not supported", feature)
}

// refuseSwitches rejects a node that turns on any of these attributes.
func refuseSwitches(a *ops.Attrs, names ...string) {
	for _, name := range names {
		if a.Bool(name, false) {
			a.Failf("%s is not supported", name)
		}
	}
}

// packing returns the operand that holds query, key or value i, and its place on that operand's
// fourth axis if the operand is packed as [B,S,H,parts,D].
func packing(i int, rankOf func(int) int) (operand, part, parts int) {
	for first := 0; first <= min(i, 1); first++ {
		if rankOf(first) == 5 {
			return first, i - first, 3 - first
		}
	}
	return i, 0, 0
}

func (op *multiHead) Infer(in []graph.Type) ([]graph.Type, error) {
	var c opkit.OperandCheck
	c.Keep(ops.SameFloat(slices.Concat(in[:4], in[5:8])...))
	var shapes [3]graph.Shape
	for i, name := range []string{"query", "key", "value"} {
		operand, _, parts := packing(i, func(at int) int { return in[at].Rank() })
		if t := in[operand]; parts > 0 {
			c.Shape(name, t, t.Shape[0], t.Shape[1], graph.Known(op.count), graph.Known(parts), t.Shape[4])
			shapes[i] = graph.Shape{t.Shape[0], t.Shape[2], t.Shape[1], t.Shape[4]}
		} else {
			shapes[i] = headsShape(&c, name, t, op.count)
		}
		c.That(in[i].Present() == (operand == i), "%s must be given exactly when it is not packed into another input", name)
	}
	q, k, v := shapes[0], shapes[1], shapes[2]
	c.Shape("bias", in[3], q[3].Add(k[3]).Add(v[3]).Times(op.count))
	y := joinedShape(checkHeads(&c, q, k, v))
	keys, values := checkCache(&c, in[6], in[7], k, v)
	scores := graph.Shape{q[0], q[1], q[2], keys[2]}
	checkPadding(&c, in[4], scores)
	c.Broadcasts("attention_bias", in[5], scores...)
	dtype := in[0].DType
	return c.Types(graph.TensorOf(dtype, y), graph.TensorOf(dtype, keys), graph.TensorOf(dtype, values), graph.TensorOf(dtype, scores))
}

// checkPadding checks a mask that is a length for each sequence, or ends and then starts, or a flag
// for each key, or a flag for each query and key.
func checkPadding(c *opkit.OperandCheck, mask graph.Type, scores graph.Shape) {
	c.Integer("the mask", mask)
	switch mask.Rank() {
	case 1:
		c.That(!mask.Shape[0].Differs(scores[0]) || !mask.Shape[0].Differs(scores[0].Times(2)),
			"a mask of rank 1 must have one or two values for each sequence")
	case 2:
		c.Broadcasts("the mask", mask, scores[0], scores[3])
	default:
		c.Shape("the mask", mask, scores[0], scores[2], scores[3])
	}
}

// padding returns the bias that a mask stands for, or nil.
func (op *multiHead) padding(mask *tensor.Tensor, s heads) *tensor.Tensor {
	if mask == nil {
		return nil
	}
	values, bias := ops.Ints(mask), newHeads(s.batch, 1, s.length, s.size)
	if mask.Rank() == 2 {
		values = ops.Ints(ops.BroadcastTo(mask, []int{s.batch, s.size}))
	}
	padded := func(b, i, j int) bool {
		switch mask.Rank() {
		case 1:
			return int64(j) >= values[b] || len(values) > s.batch && int64(j) < values[s.batch+b]
		case 2:
			return values[b*s.size+j] <= 0
		default:
			return values[(b*s.length+i)*s.size+j] <= 0
		}
	}
	bias.eachRow(func(b, _, i int, row []float64) {
		for j := range row {
			if padded(b, i, j) {
				row[j] = op.filter
			}
		}
	})
	return ops.Must(tensor.FromSlice(bias.data, bias.shape()...))
}

func (op *multiHead) Eval(env *ops.Env, in, out []*tensor.Tensor) error {
	var x [3]heads
	bias := ops.Floats(in[3])
	for i := range x {
		operand, part, parts := packing(i, func(at int) int { return in[at].Rank() })
		t := in[operand]
		if parts > 0 {
			s := t.Strides()
			t = ops.Must(t.Strided(part*s[3], []int{t.Dim(0), t.Dim(2), t.Dim(1), t.Dim(4)}, []int{s[0], s[2], s[1], 1}))
		}
		x[i] = load(t, op.count)
		if bias == nil {
			continue
		}
		if in[operand].Rank() != 4 { // keys and values that come as heads have had their bias
			x[i].eachRow(func(_, h, _ int, row []float64) {
				for j := range row {
					row[j] += bias[h*len(row)+j]
				}
			})
		}
		bias = bias[op.count*x[i].size:]
	}
	k, v := x[1].after(in[6]), x[2].after(in[7])
	s := score(env, x[0], k, op.scale)
	s.addBias(op.padding(in[4], s), in[0].DType())
	s.addBias(in[5], in[0].DType())
	hideFuture := func(fill float64) {
		s.restrict(fill, func(_, i int) (int, int) {
			if !op.causal || i == s.length-1 { // as in ONNX Runtime, even if there are more new keys than queries
				return 0, k.length
			}
			return 0, k.length - x[1].length + i + 1
		})
	}
	hideFuture(-math.MaxFloat32) // what ONNX Runtime shows for a hidden key
	s.store(out[3])
	hideFuture(unseen)
	s.softmax(nil)
	s.times(env, v).store(out[0])
	k.store(out[1])
	v.store(out[2])
	return nil
}

// MultiplyAdds implements ops.Multiplier.
func (*multiHead) MultiplyAdds(_, out []graph.Type) float64 { return attentionCost(out) }

// projecting is ONNX Runtime's Attention: a projection, and then a multiHead with keys and values
// in one cache. Its operands are input, weights, bias, mask_index, past and attention_bias.
type projecting struct {
	inner  *multiHead
	widths []int // of the queries, keys and values; empty if they are equal
}

func buildProjecting(a *ops.Attrs) graph.Op {
	refuseSwitches(a, "do_rotary", "past_present_share_buffer")
	a.Ignore("rotary_embedding_dim")
	op := &projecting{inner: buildMultiHead(a), widths: opkit.BoundedInts(a, "qkv_hidden_sizes", 1)}
	if len(op.widths) != 0 && len(op.widths) != 3 {
		a.Failf("qkv_hidden_sizes must have three values")
	}
	return op
}

// innerOperands arranges the operands of the multiHead, as types or as tensors.
func innerOperands[T any](in []T, projected [3]T, cache [2]T) []T {
	return []T{projected[0], projected[1], projected[2], in[2], in[3], in[5], cache[0], cache[1]}
}

func (op *projecting) Infer(in []graph.Type) ([]graph.Type, error) {
	var c opkit.OperandCheck
	c.Keep(ops.SameFloat(in[0], in[1], in[4]))
	refuseOperands(&c, "a cache that shares its buffer", in[6])
	x, total, dtype := c.Dims("input", in[0], 3), c.Dims("weights", in[1], 2)[1], in[0].DType
	widths := graph.KnownShape(op.widths...)
	if len(widths) == 0 {
		widths = slices.Repeat(graph.Shape{c.Divide("the width of the weights", total, graph.Known(3))}, 3)
	}
	c.Shape("weights", in[1], x[2], widths[0].Add(widths[1]).Add(widths[2]))
	var projected [3]graph.Type
	for i, width := range widths {
		projected[i] = graph.TensorOf(dtype, graph.Shape{x[0], x[1], width})
	}
	var cache [2]graph.Type
	if in[4].Present() {
		past := c.Dims("past", in[4], 5)
		c.Shape("past", in[4], append(graph.KnownShape(2), past[1:]...)...)
		cache = [2]graph.Type{graph.TensorOf(dtype, past[1:]), graph.TensorOf(dtype, past[1:])}
	}
	out, err := op.inner.Infer(innerOperands(in, projected, cache))
	if err = cmp.Or(c.Err(), err); err != nil {
		return nil, err
	}
	if widths[1].Differs(widths[2]) {
		return out[:1], nil // keys and values of different sizes cannot share a cache
	}
	return ops.Types(out[0], graph.TensorOf(dtype, append(graph.KnownShape(2), out[1].Shape...)))
}

// halves returns the keys and the values in a cache, which may be nil.
func halves(cache *tensor.Tensor) (pair [2]*tensor.Tensor) {
	for i := 0; cache != nil && i < 2; i++ {
		pair[i] = ops.View{Offset: i * cache.Len() / 2}.Of(cache, cache.Shape()[1:])
	}
	return pair
}

func (op *projecting) Eval(env *ops.Env, in, out []*tensor.Tensor) error {
	all, widths := ops.Must(ops.EvalFirst(env, new(linalg.MatMul), in[:2]...)), op.widths
	if len(widths) == 0 {
		widths = slices.Repeat([]int{all.Dim(2) / 3}, 3)
	}
	var present [2]*tensor.Tensor
	if len(out) > 1 {
		present = halves(out[1])
	}
	operands := innerOperands(in, splitColumns(all, widths), halves(in[4]))
	return op.inner.Eval(env, operands, []*tensor.Tensor{out[0], present[0], present[1], nil})
}

// MultiplyAdds implements ops.Multiplier.
func (op *projecting) MultiplyAdds(in, _ []graph.Type) float64 {
	x, total := in[0].Shape, opkit.Count(in[1].Shape[1:])
	keys, keyWidth := opkit.Count(x[1:2]), total/3
	if in[4].Present() {
		keys += opkit.Count(in[4].Shape[3:4])
	}
	if len(op.widths) > 0 {
		keyWidth = float64(op.widths[1])
	}
	return opkit.Count(x)*total + opkit.Count(x[:2])*keys*(total-keyWidth)
}

// splitColumns returns views of the queries, keys and values that lie side by side in [B,S,widths].
func splitColumns(t *tensor.Tensor, widths []int) (parts [3]*tensor.Tensor) {
	first := 0
	for i, width := range widths {
		parts[i] = ops.Must(t.Slice(2, first, first+width))
		first += width
	}
	return parts
}
