package attention

import (
	"cmp"
	"math"
	"strings"

	"github.com/kiln/kiln/internal/graph"
	"github.com/kiln/kiln/internal/ops"
	"github.com/kiln/kiln/tensor"
)

func init() {
	ops.Register(ops.Def{
		Name: "LinearAttention", Since: 27, Inputs: ops.Range{Min: 3, Max: 6}, Outputs: ops.Range{Min: 1, Max: 2},
		Build: func(a *ops.Attrs) graph.Op {
			a.Ignore("chunk_size")
			return &linear{
				queryHeads: headCount(a, "q_num_heads", true), keyHeads: headCount(a, "kv_num_heads", true),
				scale: a.Float("scale", 0), rule: a.Choice("update_rule", "gated_delta", "linear", "gated", "delta"),
			}
		},
	})
}

// linear keeps, for each head, a running sum of keys times values that the queries read.
// Its operands are query, key, value, past_state, decay and beta.
type linear struct {
	queryHeads, keyHeads int
	scale                float64
	rule                 string
}

func (op *linear) Infer(in []graph.Type) ([]graph.Type, error) {
	var c ops.OperandCheck
	c.Keep(ops.SameFloat(in[0], in[1], in[2], in[4], in[5]))
	x := c.Dims("query", in[0], 3)
	c.Shape("key", in[1], x[0], x[1], c.Dims("key", in[1], 3)[2])
	c.Dims("value", in[2], 3)
	q, k, v := headsShape(&c, "query", in[0], op.queryHeads), headsShape(&c, "key", in[1], op.keyHeads), headsShape(&c, "value", in[2], op.keyHeads)
	y := joinedShape(checkHeads(&c, q, k, v))
	state := graph.TensorOf(cmp.Or(in[3].DType, in[0].DType), graph.Shape{q[0], k[1], k[3], v[3]})
	c.Keep(ops.SameFloat(state))
	c.Shape("past_state", in[3], state.Shape...)
	gate := func(name string, t graph.Type, rule string, otherWidth graph.Dim) {
		c.That(t.Present() == strings.Contains(op.rule, rule), "%s goes with the %s rules only, and they need it", name, rule)
		width := c.Dims(name, t, 3)[2]
		c.That(!width.Differs(k[1]) || !width.Differs(otherWidth), "%s must end in a dimension of %s or %s", name, k[1], otherWidth)
		c.Shape(name, t, x[0], x[1], width)
	}
	gate("decay", in[4], "gated", k[1].Mul(k[3]))
	gate("beta", in[5], "delta", graph.Known(1))
	return c.Types(graph.TensorOf(in[0].DType, y), state)
}

func (op *linear) Eval(env *ops.Env, in, out []*tensor.Tensor) error {
	q, k, v := load(in[0], op.queryHeads), load(in[1], op.keyHeads), load(in[2], op.keyHeads)
	states, y := newHeads(k.batch, k.count, k.size, v.size), newHeads(q.batch, q.count, q.length, v.size)
	copy(states.data, ops.Floats(in[3]))
	var decay, beta heads
	if in[4] != nil {
		decay = load(in[4], k.count)
	}
	if in[5] != nil {
		beta = load(in[5], in[5].Dim(2))
	}
	group, recalled := q.count/k.count, make([]float64, v.size)
	k.eachRow(func(b, h, t int, key []float64) {
		state, value := states.matrix(b, h), v.row(b, h, t)
		for d := 0; in[4] != nil && d < k.size; d++ {
			scaleAll(states.row(b, h, d), math.Exp(decay.row(b, h, t)[d%decay.size]))
		}
		if in[5] != nil {
			clear(recalled)
			ops.MultiplyAdd(env, recalled, key, state, 1, v.size, k.size)
			for i, r := range recalled {
				value[i] -= r
			}
			scaleAll(value, beta.row(b, h%beta.count, t)[0])
		}
		ops.MultiplyAdd(env, state, key, value, k.size, v.size, 1)
		for reader := h * group; reader < (h+1)*group; reader++ {
			ops.MultiplyAdd(env, y.row(b, reader, t), q.row(b, reader, t), state, 1, v.size, k.size)
		}
	})
	scaleAll(y.data, scaleFor(op.scale, q.size))
	y.store(out[0])
	states.store(out[1])
	return nil
}
