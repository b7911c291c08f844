package attention

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/kiln/kiln/internal/graph"
	"github.com/kiln/kiln/internal/ops"
	"github.com/kiln/kiln/tensor"
)

func init() {
	ops.Register(ops.Def{
		Domain: ops.MicrosoftDomain, Name: "GroupQueryAttention", Since: 1,
		Inputs: ops.Range{Min: 1, Max: gqaOperands}, Outputs: ops.Range{Min: 1, Max: 4}, Build: buildGroupQuery,
	})
}

// The positions of GroupQueryAttention's operands.
const (
	gqaQuery = iota
	gqaKey
	gqaValue
	gqaPastKey
	gqaPastValue
	gqaLastKey // seqlens_k: the position of each sequence's last key
	gqaTotal
	gqaCos
	gqaSin
	gqaPositions
	gqaBias
	gqaSinks
	gqaKeyScale
	gqaValueScale
	gqaQueryNorm
	gqaKeyNorm
	gqaQueryLengths
	gqaOperands
)

// groupQuery is ONNX Runtime's GroupQueryAttention. Each sequence has its own length, and its new
// keys and values go into the cache right after the ones that it has there.
type groupQuery struct {
	queryHeads, keyHeads int
	scale, softcap       float64
	window               int // how many keys a query sees, its own included; not positive for all
	exposed              int // 1 or 2 to output the scores before or after the softmax

	causal, smooth, rotary, interleaved bool
}

func buildGroupQuery(a *ops.Attrs) graph.Op {
	refuseSwitches(a, "sliding_window_cache")
	a.Choice("k_quant_type", "NONE")
	a.Choice("v_quant_type", "NONE")
	a.Ignore("kv_cache_bit_width", "qk_norm_epsilon", "q_norm_epsilon", "k_norm_epsilon") // they go with refused operands
	op := &groupQuery{
		queryHeads: headCount(a, "num_heads", true), keyHeads: headCount(a, "kv_num_heads", true),
		scale: a.Float("scale", 0), softcap: a.Float("softcap", 0), window: a.Int("local_window_size", -1),
		exposed: a.Int("qk_output", 0), causal: a.Bool("causal", true), smooth: a.Int("smooth_softmax", 0) == 1,
		rotary: a.Bool("do_rotary", false), interleaved: a.Bool("rotary_interleaved", false),
	}
	if op.exposed < 0 || op.exposed > 2 {
		a.Failf("qk_output is %d, want 0 to 2", op.exposed)
	}
	if op.window > 0 && !op.causal {
		a.Failf("local_window_size needs causal attention")
	}
	return op
}

func (*groupQuery) ValueInputs() []int { return []int{gqaTotal} }

// shapes returns the heads of the queries, and of the keys and values alike.
func (op *groupQuery) shapes(c *ops.OperandCheck, in []graph.Type) (q, k graph.Shape) {
	x, count := c.Dims("query", in[gqaQuery], 3), op.queryHeads
	c.That(in[gqaKey].Present() == in[gqaValue].Present(), "key and value must be given together")
	if !in[gqaKey].Present() {
		count += 2 * op.keyHeads
	}
	size := c.Divide("query's last dimension", x[2], graph.Known(count))
	q, k = graph.Shape{x[0], graph.Known(op.queryHeads), x[1], size}, graph.Shape{x[0], graph.Known(op.keyHeads), x[1], size}
	c.Shape("key", in[gqaKey], joinedShape(k)...)
	c.Shape("value", in[gqaValue], joinedShape(k)...)
	return q, k
}

func (op *groupQuery) Infer(in []graph.Type) ([]graph.Type, error) {
	var c ops.OperandCheck
	c.Keep(ops.SameFloat(slices.Concat(in[:gqaLastKey], in[gqaCos:gqaPositions], in[gqaBias:gqaKeyScale])...))
	refuseOperands(&c, "a quantised cache", in[gqaKeyScale], in[gqaValueScale])
	refuseOperands(&c, "normalising queries and keys", in[gqaQueryNorm], in[gqaKeyNorm])
	q, k := op.shapes(&c, in)
	y := joinedShape(checkHeads(&c, q, k, k))
	checkCache(&c, in[gqaPastKey], in[gqaPastValue], k, k)
	for _, at := range []int{gqaLastKey, gqaTotal, gqaPositions, gqaQueryLengths} {
		c.Integer(fmt.Sprintf("input %d", at), in[at])
	}
	c.That(in[gqaLastKey].Present() && !in[gqaLastKey].Shape.Size().Differs(q[0]), "seqlens_k must have a value for each sequence")
	c.That(in[gqaTotal].Present() && !in[gqaTotal].Shape.Size().Differs(graph.Known(1)), "total_sequence_length must be one value")
	c.Shape("query_seqlens", in[gqaQueryLengths], q[0])
	c.Shape("head_sink", in[gqaSinks], q[1])
	if op.rotary {
		c.That(in[gqaCos].Present() && in[gqaSin].Present(), "do_rotary needs cos_cache and sin_cache")
		checkAngles(&c, in[gqaCos], in[gqaSin], 2, q[3])
		c.Shape("position_ids", in[gqaPositions], q[0], q[2])
	}
	total, capacity := graph.Unknown(), graph.Unknown()
	if given, _ := in[gqaTotal].Elements(); len(given) == 1 {
		total = given[0]
	}
	if !in[gqaPastKey].Present() {
		capacity = total
	} else if room, known := c.Dims("past_key", in[gqaPastKey], 4)[2].Sub(total).Int(); known {
		capacity = total.Plus(max(room, 0))
	}
	scores := graph.Shape{q[0], q[1], q[2], total}
	c.Broadcasts("attention_bias", in[gqaBias], scores...)
	dtype := in[gqaQuery].DType
	out := []graph.Type{graph.TensorOf(dtype, y), graph.TensorOf(dtype, withLength(k, capacity))}
	if out = append(out, out[1]); op.exposed != 0 {
		out = append(out, graph.TensorOf(dtype, scores))
	}
	return c.Types(out...)
}

// extent is how many keys a sequence has in the cache before a run, and after it.
type extent struct{ cached, end int }

func extents(in []*tensor.Tensor, length, total int) ([]extent, error) {
	lastKeys, valid, held := ops.Ints(in[gqaLastKey]), ops.Ints(in[gqaQueryLengths]), 0
	if err := cmp.Or(checkRange("seqlens_k", lastKeys, 0, total-1), checkRange("query_seqlens", valid, 0, length)); err != nil {
		return nil, err
	}
	if in[gqaPastKey] != nil {
		held = in[gqaPastKey].Dim(2)
	}
	all := make([]extent, len(lastKeys))
	for b, last := range lastKeys {
		e := extent{cached: max(int(last)+1-length, 0), end: int(last) + 1}
		if valid != nil {
			e.cached = e.end - int(valid[b])
		}
		if e.cached < 0 || e.cached > held {
			return nil, fmt.Errorf("sequence %d would have %d cached keys, but past_key holds %d", b, e.cached, held)
		}
		all[b] = e
	}
	return all, nil
}

// place returns so many positions that hold each sequence's cached rows and then its rows of x.
func (x heads) place(cache *tensor.Tensor, extents []extent, length int) heads {
	all := newHeads(x.batch, x.count, length, x.size)
	past := heads{}
	if cache != nil {
		past = load(cache, 0)
	}
	for b, e := range extents {
		for h := range x.count {
			cached := copy(all.matrix(b, h), past.matrix(b, h)[:e.cached*x.size])
			copy(all.matrix(b, h)[cached:e.end*x.size], x.matrix(b, h))
		}
	}
	return all
}

// storeFirst writes x to the first positions of a cache, unless that is omitted.
func (x heads) storeFirst(cache *tensor.Tensor) {
	if cache != nil {
		x.store(ops.Must(cache.Slice(2, 0, x.length)))
	}
}

func (op *groupQuery) rotate(in []*tensor.Tensor, extents []extent, q, k heads) error {
	given := ops.Ints(in[gqaPositions])
	position := func(b, i int) int64 {
		if given != nil {
			return given[b*q.length+i]
		}
		return int64(min(extents[b].cached+i, extents[b].end-1)) // padding may lie beyond the tables
	}
	return cmp.Or(q.rotate(in[gqaCos], in[gqaSin], op.interleaved, position), k.rotate(in[gqaCos], in[gqaSin], op.interleaved, position))
}

func (op *groupQuery) Eval(_ *ops.Env, in, out []*tensor.Tensor) error {
	parts := [3]*tensor.Tensor(in)
	if in[gqaKey] == nil {
		size := in[gqaQuery].Dim(2) / (op.queryHeads + 2*op.keyHeads)
		parts = splitColumns(in[gqaQuery], []int{op.queryHeads * size, op.keyHeads * size, op.keyHeads * size})
	}
	q, k, v := load(parts[0], op.queryHeads), load(parts[1], op.keyHeads), load(parts[2], op.keyHeads)
	total := int(ops.Ints(in[gqaTotal])[0])
	extents, err := extents(in, q.length, total)
	if err == nil && op.rotary {
		err = op.rotate(in, extents, q, k)
	}
	if err != nil {
		return err
	}
	k, v = k.place(in[gqaPastKey], extents, total), v.place(in[gqaPastValue], extents, total)
	s := score(q, k, op.scale)
	s.softcap(op.softcap)
	s.addBias(in[gqaBias], in[gqaQuery].DType())
	visible := func(b, i int) (first, end int) {
		if end = extents[b].end; op.causal {
			end = min(end, extents[b].cached+i+1)
		}
		if op.window > 0 {
			first = end - op.window
		}
		return first, end
	}
	if op.exposed == 1 {
		s.restrict(0, visible)
		s.store(out[3])
	}
	s.restrict(unseen, visible)
	sinks := ops.Floats(in[gqaSinks])
	if sinks == nil && op.smooth {
		sinks = make([]float64, q.count)
	}
	if s.softmax(sinks); op.exposed == 2 {
		s.store(out[3])
	}
	s.times(v).store(out[0])
	k.storeFirst(out[1])
	v.storeFirst(out[2])
	return nil
}
