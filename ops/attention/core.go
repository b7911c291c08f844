// Package attention has the attention operators of ONNX and of ONNX Runtime, and rotary embeddings.
// All work on one form of operand, heads, and are made of the steps in this file.
// None of its names is promised.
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

// heads is a tensor [batch, count, length, size]: queries, keys, values, scores or a result.
type heads struct {
	batch, count, length, size int
	data                       []float64
}

func newHeads(batch, count, length, size int) heads {
	return heads{batch, count, length, size, make([]float64, batch*count*length*size)}
}

// headsShape returns [B,H,S,D] for an operand of that shape, or of shape [B,S,H*D].
// A count of 0 is one that the node does not give.
func headsShape(c *opkit.OperandCheck, name string, t graph.Type, count int) graph.Shape {
	if t.Rank() == 4 {
		c.That(count == 0 || !t.Shape[1].Differs(graph.Known(count)), "%s must have %d heads", name, count)
		return t.Shape
	}
	s := c.Dims(name, t, 3)
	c.That(count > 0, "%s of rank 3 needs the number of heads as an attribute", name)
	return graph.Shape{s[0], graph.Known(count), s[1], c.Divide(name+"'s last dimension", s[2], graph.Known(count))}
}

// anyUnranked is for the shape rules whose outputs do not all have the first operand's element type.
func anyUnranked(in []graph.Type) bool {
	return slices.ContainsFunc(in, func(t graph.Type) bool { return t.Present() && !t.Ranked })
}

// joinedShape returns [B,S,H*D] for [B,H,S,D].
func joinedShape(s graph.Shape) graph.Shape { return graph.Shape{s[0], s[2], s[1].Mul(s[3])} }

// headsView returns a tensor that headsShape accepted as [B,H,S,D]. Its last axis is contiguous.
func headsView(t *tensor.Tensor, count int) *tensor.Tensor {
	if t.Rank() == 4 {
		return t
	}
	size, strides := t.Dim(2)/count, t.Strides()
	return ops.Must(t.Strided(0, []int{t.Dim(0), count, t.Dim(1), size}, []int{strides[0], size, strides[1], 1}))
}

// load copies a tensor that headsShape accepted.
func load(t *tensor.Tensor, count int) heads {
	t = headsView(t, count)
	return heads{t.Dim(0), t.Dim(1), t.Dim(2), t.Dim(3), ops.Floats(t)}
}

// store writes an output of either rank, unless it is omitted.
func (x heads) store(dst *tensor.Tensor) {
	if dst != nil {
		ops.Store(headsView(dst, x.count), x.data)
	}
}

func (x heads) shape() []int { return []int{x.batch, x.count, x.length, x.size} }

func (x heads) matrix(b, h int) []float64 {
	return x.data[(b*x.count+h)*x.length*x.size:][:x.length*x.size]
}

func (x heads) row(b, h, i int) []float64 { return x.matrix(b, h)[i*x.size:][:x.size] }

// eachRow visits the row at position i of head h of batch b.
func (x heads) eachRow(visit func(b, h, i int, row []float64)) {
	for r, at := range ops.Positions(x.shape()[:3]) {
		visit(at[0], at[1], at[2], x.data[r*x.size:][:x.size])
	}
}

// after returns the positions of a cache, which may be nil, followed by those of x.
func (x heads) after(cache *tensor.Tensor) heads {
	if cache == nil {
		return x
	}
	past := load(cache, 0)
	all := newHeads(x.batch, x.count, past.length+x.length, x.size)
	for head := range x.batch * x.count {
		cached := copy(all.matrix(0, head), past.matrix(0, head))
		copy(all.matrix(0, head)[cached:], x.matrix(0, head))
	}
	return all
}

// checkHeads checks queries, keys and values, and returns the shape of the result.
// Consecutive query heads may share a head of keys and values.
func checkHeads(c *opkit.OperandCheck, q, k, v graph.Shape) graph.Shape {
	c.Divide("the number of query heads", q[1], k[1])
	c.That(!k.Differs(graph.Shape{q[0], k[1], k[2], q[3]}), "keys %s do not suit queries %s", k, q)
	c.That(!v[:3].Differs(k[:3]), "values %s do not suit keys %s", v, k)
	return graph.Shape{q[0], q[1], q[2], v[3]}
}

// checkCache checks an optional cache of keys and of values, and returns their shapes after k and v.
func checkCache(c *opkit.OperandCheck, pastKey, pastValue graph.Type, k, v graph.Shape) (keys, values graph.Shape) {
	c.That(pastKey.Present() == pastValue.Present(), "past_key and past_value must be given together")
	if !pastKey.Present() {
		return k, v
	}
	past := c.Dims("past_key", pastKey, 4)[2]
	c.Shape("past_key", pastKey, k[0], k[1], past, k[3])
	c.Shape("past_value", pastValue, v[0], v[1], past, v[3])
	return withLength(k, past.Add(k[2])), withLength(v, past.Add(k[2]))
}

func withLength(s graph.Shape, length graph.Dim) graph.Shape {
	return graph.Shape{s[0], s[1], length, s[3]}
}

// headCount reads a number of heads, which is 0 if the node does not give it.
func headCount(a *ops.Attrs, name string, required bool) int {
	count := a.Int(name, 0)
	if count < 0 || count > math.MaxInt32 || required && count == 0 {
		a.Failf("attribute %q must be a positive number of heads", name)
	}
	return count
}

// scaleFor takes a scale of 0, which is how a node leaves it out, for one over the root of the size.
func scaleFor(scale float64, size int) float64 {
	return cmp.Or(scale, 1/math.Sqrt(float64(max(size, 1))))
}

// score returns the scaled product of each query with each key.
func score(env *ops.Env, q, k heads, scale float64) heads {
	env.Need(32, q.batch, q.count, q.length, k.length) // with a bias, or a subgraph's copies
	keys := ops.Must(tensor.FromSlice(k.data, k.shape()...))
	s := q.times(env, load(ops.Must(keys.Transpose(0, 1, 3, 2)), 0))
	scaleAll(s.data, scaleFor(scale, q.size))
	return s
}

func scaleAll(values []float64, factor float64) {
	for i := range values {
		values[i] *= factor
	}
}

// times multiplies each head of x with the head of y that its group shares.
func (x heads) times(env *ops.Env, y heads) heads {
	product := newHeads(x.batch, x.count, x.length, y.size)
	for b := range x.batch {
		for h := range x.count {
			linalg.MultiplyAdd(env, product.matrix(b, h), x.matrix(b, h), y.matrix(b, h/(x.count/y.count)), x.length, y.size, x.size)
		}
	}
	return product
}

// softcap squeezes scores to within a limit, if that is positive.
func (x heads) softcap(limit float64) {
	for i := 0; limit > 0 && i < len(x.data); i++ {
		x.data[i] = limit * math.Tanh(x.data[i]/limit)
	}
}

// addBias adds an optional tensor that broadcasts to the scores.
func (x heads) addBias(bias *tensor.Tensor, dtype tensor.DType) {
	if bias != nil {
		AddAttentionMask(x.data, ops.Floats(ops.BroadcastTo(bias, x.shape())), dtype)
	}
}

// unseen is the score of a key that a query may not see.
var unseen = math.Inf(-1)

// restrict keeps the scores of query i of batch b from key first up to but excluding key end,
// and fills the others.
func (x heads) restrict(fill float64, visible func(b, i int) (first, end int)) {
	x.eachRow(func(b, _, i int, row []float64) {
		first, end := visible(b, i)
		for j := range row {
			if j < first || j >= end {
				row[j] = fill
			}
		}
	})
}

// softmax turns scores into probabilities, which are 0 for a query that sees no key.
// Each head may have a sink: the score of a key that has no value.
func (x heads) softmax(sinks []float64) {
	scores := make([]float64, x.size+1)
	x.eachRow(func(_, h, _ int, row []float64) {
		copy(scores, row)
		if scores[x.size] = unseen; sinks != nil {
			scores[x.size] = sinks[h]
		}
		if slices.Max(scores) == unseen {
			clear(row)
			return
		}
		AttentionSoftmax(scores, len(scores))
		copy(row, scores)
	})
}

// softmaxPrecision reads the type in which a softmax is to be computed, or 0.
func softmaxPrecision(a *ops.Attrs) tensor.DType {
	dtype := tensor.DType(a.Int("softmax_precision", 0))
	if dtype != 0 && !dtype.IsFloat() {
		a.Failf("softmax_precision %s is not a floating-point type", dtype)
	}
	return dtype
}
