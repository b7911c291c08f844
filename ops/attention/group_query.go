package attention

import (
	"cmp"
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/opkit"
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
	GQAQuery = iota
	GQAKey
	GQAValue
	GQAPastKey
	GQAPastValue
	GQALastKey // seqlens_k: the position of each sequence's last key
	GQATotal
	GQACos
	GQASin
	GQAPositions
	GQABias
	GQASinks
	GQAKeyScale
	GQAValueScale
	GQAQueryNorm
	GQAKeyNorm
	GQAQueryLengths
	gqaOperands
)

// GroupQuery is ONNX Runtime's GroupQueryAttention. Each sequence has its own length, and its new
// keys and values go into the cache right after the ones that it has there. If there are none, it
// borrows the cache: its queries are those of the last tokens that another layer put there.
type GroupQuery struct {
	ops.AnyRank
	QueryHeads, KeyHeads int
	scale, Softcap       float64
	Window               int // how many keys a query sees, its own included; not positive for all
	exposed              int // 1 or 2 to output the scores before or after the softmax

	Causal, Smooth, Rotary, Interleaved bool
	CacheForm
}

func buildGroupQuery(a *ops.Attrs) graph.Op {
	a.Ignore("qk_norm_epsilon", "q_norm_epsilon", "k_norm_epsilon") // they go with refused operands
	op := &GroupQuery{
		QueryHeads: headCount(a, "num_heads", true), KeyHeads: headCount(a, "kv_num_heads", true),
		scale: a.Float("scale", 0), Softcap: a.Float("softcap", 0), Window: a.Int("local_window_size", -1),
		exposed: a.Int("qk_output", 0), Causal: a.Bool("causal", true), Smooth: a.Int("smooth_softmax", 0) == 1,
		Rotary: a.Bool("do_rotary", false), Interleaved: a.Bool("rotary_interleaved", false),
	}
	if op.CacheForm = buildCacheForm(a); op.Slides && (op.Window <= 0 || op.exposed != 0) {
		a.Failf("sliding_window_cache needs a positive local_window_size, and no qk_output")
	}
	if op.exposed < 0 || op.exposed > 2 {
		a.Failf("qk_output is %d, want 0 to 2", op.exposed)
	}
	if op.Window > 0 && !op.Causal {
		a.Failf("local_window_size needs causal attention")
	}
	return op
}

// ScaleFor returns the factor of the scores, for heads of a size.
func (op *GroupQuery) ScaleFor(size int) float64 { return scaleFor(op.scale, size) }

// ValueInputs implements ops.ValueReader.
func (*GroupQuery) ValueInputs() []int { return []int{GQATotal} }

// shapes returns the heads of the queries, and of the keys and values alike.
func (op *GroupQuery) shapes(c *opkit.OperandCheck, in []graph.Type) (q, k graph.Shape) {
	x, count := c.Dims("query", in[GQAQuery], 3), op.QueryHeads
	c.That(in[GQAKey].Present() == in[GQAValue].Present(), "key and value must be given together")
	if !in[GQAKey].Present() {
		count += 2 * op.KeyHeads
	}
	size := c.Divide("query's last dimension", x[2], graph.Known(count))
	q, k = graph.Shape{x[0], graph.Known(op.QueryHeads), x[1], size}, graph.Shape{x[0], graph.Known(op.KeyHeads), x[1], size}
	given := joinedShape(k)
	if length := c.Dims("key", in[GQAKey], 3)[1]; in[GQAKey].Present() && !length.Differs(graph.Known(0)) {
		given[1] = length
		if length.Is(0) && x[1].Differs(length) {
			c.That(in[GQAPastKey].Present(), "key and value are empty, and there is no past_key to borrow")
			c.That(!op.Slides && !in[GQAQueryLengths].Present(), "empty key and value go with neither sliding_window_cache nor query_seqlens")
		}
	}
	c.Shape("key", in[GQAKey], given...)
	c.Shape("value", in[GQAValue], given...)
	return q, k
}

// Infer implements graph.Op.
func (op *GroupQuery) Infer(in []graph.Type) ([]graph.Type, error) {
	var c opkit.OperandCheck
	c.Keep(ops.SameFloat(slices.Concat(in[:GQAPastKey], in[GQACos:GQAPositions], in[GQABias:GQAKeyScale])...))
	cache := in[GQAQuery]
	if cache.DType == tensor.Float32 && in[GQAPastKey].DType == tensor.Float16 || op.Bits > 0 { // the first as the widen pass leaves it
		cache = in[GQAPastKey]
	}
	c.Keep(ops.SameDType(cache, in[GQAPastKey], in[GQAPastValue]))
	if anyUnranked(in) {
		return c.Types(graph.Unranked(in[GQAQuery].DType), graph.Unranked(cache.DType), graph.Unranked(cache.DType), graph.Unranked(in[GQAQuery].DType))
	}
	refuseOperands(&c, "normalising queries and keys", in[GQAQueryNorm], in[GQAKeyNorm])
	q, k := op.shapes(&c, in)
	y := joinedShape(checkHeads(&c, q, k, k))
	stored := op.checkStorage(&c, in, k)
	checkCache(&c, in[GQAPastKey], in[GQAPastValue], stored, stored)
	c.Integer("seqlens_k", in[GQALastKey])
	c.Integer("total_sequence_length", in[GQATotal])
	c.Integer("position_ids", in[GQAPositions])
	c.Integer("query_seqlens", in[GQAQueryLengths])
	c.That(in[GQALastKey].Present() && !in[GQALastKey].Shape.Size().Differs(q[0]), "seqlens_k must have a value for each sequence")
	c.That(in[GQATotal].Present() && !in[GQATotal].Shape.Size().Differs(graph.Known(1)), "total_sequence_length must be one value")
	c.Shape("query_seqlens", in[GQAQueryLengths], q[0])
	c.Shape("head_sink", in[GQASinks], q[1])
	if op.Rotary {
		c.That(in[GQACos].Present() && in[GQASin].Present(), "do_rotary needs cos_cache and sin_cache")
		checkAngles(&c, in[GQACos], in[GQASin], 2, q[3])
		c.Shape("position_ids", in[GQAPositions], q[0], q[2])
	}
	total, capacity := graph.Unknown(), graph.Unknown()
	if given, _ := in[GQATotal].Elements(); len(given) == 1 {
		total = given[0]
	}
	held := c.Dims("past_key", in[GQAPastKey], 4)[2]
	switch room, known := held.Sub(total).Int(); {
	case op.Slides:
		spare, _ := held.Plus(-op.Window).Int()
		c.That(in[GQAPastKey].Present() && spare >= 0, "sliding_window_cache needs a past_key of at least %d positions", op.Window)
		capacity = held
	case !in[GQAPastKey].Present():
		capacity = total
	case known:
		capacity = total.Plus(max(room, 0))
	}
	scores := graph.Shape{q[0], q[1], q[2], total}
	c.Broadcasts("attention_bias", in[GQABias], scores...)
	dtype := in[GQAQuery].DType
	out := []graph.Type{graph.TensorOf(dtype, y), graph.TensorOf(cache.DType, withLength(stored, capacity))}
	if out = append(out, out[1]); op.exposed != 0 {
		out = append(out, graph.TensorOf(dtype, scores))
	}
	return c.Types(out...)
}

// StepFor describes a run on operands of these types, which are known.
func (op *GroupQuery) StepFor(in []graph.Type) Step {
	dim := func(operand, axis int) int {
		if !in[operand].Present() {
			return 0
		}
		size, _ := in[operand].Shape[axis].Int()
		return size
	}
	s := Step{Length: dim(GQAQuery, 1), Held: dim(GQAPastKey, 2), Total: int(ops.Ints(in[GQATotal].Const)[0])}
	if s.Borrows = in[GQAKey].Present() && dim(GQAKey, 1) < s.Length; op.Slides {
		s.window = op.Window
	}
	return s
}

func (s Step) extents(in []*tensor.Tensor) (all []Extent, err error) {
	lastKeys, lengths := ops.Ints(in[GQALastKey]), ops.Ints(in[GQAQueryLengths])
	all = make([]Extent, len(lastKeys))
	for b := 0; b < len(all) && err == nil; b++ {
		var valid *int64
		if lengths != nil {
			valid = &lengths[b]
		}
		all[b], err = s.Extent(b, lastKeys[b], valid)
	}
	return all, err
}

// place returns so many positions that hold each sequence's rows of the past and then its rows of x.
func (x heads) place(past heads, extents []Extent, length int) heads {
	all := newHeads(x.batch, x.count, length, x.size)
	for b, e := range extents {
		for h := range x.count {
			rows := all.matrix(b, h)[e.First*x.size : e.End*x.size]
			kept := copy(rows, past.matrix(b, h)[:e.Kept*x.size])
			copy(rows[kept:], x.matrix(b, h))
		}
	}
	return all
}

// project returns the queries, keys and values, which may be packed in the first operand.
func (op *GroupQuery) project(in []*tensor.Tensor) (q, k, v heads) {
	parts := [3]*tensor.Tensor(in)
	if in[GQAKey] == nil {
		size := in[GQAQuery].Dim(2) / (op.QueryHeads + 2*op.KeyHeads)
		parts = splitColumns(in[GQAQuery], []int{op.QueryHeads * size, op.KeyHeads * size, op.KeyHeads * size})
	}
	return load(parts[0], op.QueryHeads), load(parts[1], op.KeyHeads), load(parts[2], op.KeyHeads)
}

func (op *GroupQuery) rotate(cos, sin, positions *tensor.Tensor, extents []Extent, q, k heads) error {
	given := ops.Ints(positions)
	position := func(b, i int) int64 {
		if given != nil {
			return given[b*q.length+i]
		}
		return extents[b].Position(i)
	}
	return cmp.Or(q.rotate(cos, sin, op.Interleaved, position), k.rotate(cos, sin, op.Interleaved, position))
}

// Eval implements ops.Kernel.
func (op *GroupQuery) Eval(env *ops.Env, in, out []*tensor.Tensor) error {
	q, k, v := op.project(in)
	step := op.StepFor(ops.TypesOfTensors(in))
	extents, err := step.extents(in)
	if err == nil && op.Rotary {
		err = op.rotate(in[GQACos], in[GQASin], in[GQAPositions], extents, q, k)
	}
	if err != nil {
		return err
	}
	env.Need(16, k.batch, k.count, step.Total, k.size) // a sliding cache does not bound it
	for part, x := range []*heads{&k, &v} {
		cache := op.storedIn(in[GQAKeyScale+part])
		cache.round(*x)
		*x = x.place(cache.load(in[GQAPastKey+part]), extents, step.Total)
		cache.store(out[1+part], in[GQAPastKey+part], *x, extents)
	}
	s := score(env, q, k, op.scale)
	s.softcap(op.Softcap)
	s.addBias(in[GQABias], in[GQAQuery].DType())
	visible := func(b, i int) (first, end int) {
		if end = extents[b].End; op.Causal {
			end = min(end, extents[b].Cached+i+1)
		}
		if op.Window > 0 {
			first = end - op.Window
		}
		return first, end
	}
	if op.exposed == 1 {
		s.restrict(0, visible)
		s.store(out[3])
	}
	s.restrict(unseen, visible)
	sinks := ops.Floats(in[GQASinks])
	if sinks == nil && op.Smooth {
		sinks = make([]float64, q.count)
	}
	if s.softmax(sinks); op.exposed == 2 {
		s.store(out[3])
	}
	s.times(env, v).store(out[0])
	return nil
}

// KeepsNarrow implements ops.CacheKeeper.
func (*GroupQuery) KeepsNarrow(operand int, t graph.Type) bool {
	return (operand == GQAPastKey || operand == GQAPastValue) && t.DType == tensor.Float16
}

// MultiplyAdds implements ops.Multiplier. Spare room in the cache does not count.
func (*GroupQuery) MultiplyAdds(in, out []graph.Type) float64 {
	keys := opkit.Count(out[1].Shape[2:3])
	if total, _ := in[GQATotal].Ints(); len(total) == 1 {
		keys = min(keys, float64(total[0]))
	}
	return 2 * opkit.Count(out[0].Shape) * keys
}
