package attention

import (
	"cmp"
	"math"
	"strings"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/linalg"
	"github.com/kiln/kiln/ops/opkit"
	"github.com/kiln/kiln/tensor"
)

func init() {
	inputs := ops.Range{Min: 3, Max: 6}
	ops.Register(
		ops.Def{Name: "LinearAttention", Since: 27, Inputs: inputs, Outputs: ops.Range{Min: 1, Max: 2}, Build: buildLinear},
		ops.Def{Name: "LinearAttention", Since: 29, Inputs: inputs, Outputs: ops.Range{Min: 1, Max: 3}, Build: buildLinear},
	)
}

func buildLinear(a *ops.Attrs) graph.Op {
	a.Ignore("chunk_size")
	op := &linear{
		queryHeads: headCount(a, "q_num_heads", true), keyHeads: headCount(a, "kv_num_heads", true),
		scale: a.Float("scale", 0), rule: a.Choice("update_rule", "gated_delta", "linear", "gated", "delta"),
	}
	if a.Opset >= 29 {
		op.valueHeads = headCount(a, "v_num_heads", false)
	}
	if op.valueHeads > 0 && (op.queryHeads != op.keyHeads || op.valueHeads%max(op.keyHeads, 1) != 0) {
		a.Failf("v_num_heads must be a multiple of kv_num_heads, and q_num_heads equal to that")
	}
	op.valueHeads = cmp.Or(op.valueHeads, op.keyHeads)
	return op
}

// linear keeps, for each head of values, a running sum of keys times values that the queries read.
// Its operands are query, key, value, past_state, decay and beta. Its third output has every step's sums.
type linear struct {
	ops.AnyRank
	queryHeads, keyHeads, valueHeads int
	scale                            float64
	rule                             string
}

func (op *linear) Infer(in []graph.Type) ([]graph.Type, error) {
	var c opkit.OperandCheck
	c.Keep(ops.SameFloat(in[0], in[1], in[2], in[4], in[5]))
	kept := cmp.Or(in[3].DType, in[0].DType)
	if anyUnranked(in) {
		return c.Types(graph.Unranked(in[0].DType), graph.Unranked(kept), graph.Unranked(kept))
	}
	x := c.Dims("query", in[0], 3)
	c.Shape("key", in[1], x[0], x[1], c.Dims("key", in[1], 3)[2])
	c.Dims("value", in[2], 3)
	q, k, v := headsShape(&c, "query", in[0], op.queryHeads), headsShape(&c, "key", in[1], op.keyHeads), headsShape(&c, "value", in[2], op.valueHeads)
	y := checkHeads(&c, q, k, graph.Shape{v[0], k[1], v[2], v[3]})
	y[1] = graph.Known(max(op.queryHeads, op.valueHeads))
	state := graph.TensorOf(kept, graph.Shape{q[0], v[1], k[3], v[3]})
	c.Keep(ops.SameFloat(state))
	c.Shape("past_state", in[3], state.Shape...)
	gate := func(name string, t graph.Type, rule string, otherWidth graph.Dim) {
		c.That(t.Present() == strings.Contains(op.rule, rule), "%s goes with the %s rules only, and they need it", name, rule)
		width := c.Dims(name, t, 3)[2]
		c.That(!width.Differs(v[1]) || !width.Differs(otherWidth), "%s must end in a dimension of %s or %s", name, v[1], otherWidth)
		c.Shape(name, t, x[0], x[1], width)
	}
	gate("decay", in[4], "gated", v[1].Mul(k[3]))
	gate("beta", in[5], "delta", graph.Known(1))
	steps := graph.TensorOf(state.DType, graph.Shape{q[0], x[1], v[1], k[3], v[3]})
	return c.Types(graph.TensorOf(in[0].DType, joinedShape(y)), state, steps)
}

func (op *linear) Eval(env *ops.Env, in, out []*tensor.Tensor) error {
	q, k, v := load(in[0], op.queryHeads), load(in[1], op.keyHeads), load(in[2], op.valueHeads)
	states, y := newHeads(v.batch, v.count, k.size, v.size), newHeads(q.batch, max(q.count, v.count), q.length, v.size)
	copy(states.data, ops.Floats(in[3]))
	var decay, beta heads
	if in[4] != nil {
		decay = load(in[4], v.count)
	}
	if in[5] != nil {
		beta = load(in[5], in[5].Dim(2))
	}
	group, recalled := y.count/v.count, make([]float64, v.size)
	v.eachRow(func(b, h, t int, value []float64) {
		state, key := states.matrix(b, h), k.row(b, h/(v.count/k.count), t)
		for d := 0; in[4] != nil && d < k.size; d++ {
			scaleAll(states.row(b, h, d), math.Exp(decay.row(b, h, t)[d%decay.size]))
		}
		if in[5] != nil {
			clear(recalled)
			linalg.MultiplyAdd(env, recalled, key, state, 1, v.size, k.size)
			for i, r := range recalled {
				value[i] -= r
			}
			scaleAll(value, beta.row(b, h%beta.count, t)[0])
		}
		linalg.MultiplyAdd(env, state, key, value, k.size, v.size, 1)
		for reader := h * group; reader < (h+1)*group; reader++ {
			linalg.MultiplyAdd(env, y.row(b, reader, t), q.row(b, reader/(y.count/q.count), t), state, 1, v.size, k.size)
		}
		if out[2] != nil && len(state) > 0 {
			ops.Store(ops.Must(out[2].Strided(((b*v.length+t)*v.count+h)*len(state), []int{len(state)}, []int{1})), state)
		}
	})
	scaleAll(y.data, scaleFor(op.scale, q.size))
	y.store(out[0])
	states.store(out[1])
	return nil
}
