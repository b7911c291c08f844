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
	gqaKeyScale
	gqaValueScale
	gqaQueryNorm
	gqaKeyNorm
	GQAQueryLengths
	gqaOperands
)

// GroupQuery is ONNX Runtime's GroupQueryAttention. Each sequence has its own length, and its new
// keys and values go into the cache right after the ones that it has there.
type GroupQuery struct {
	QueryHeads, KeyHeads int
	scale, Softcap       float64
	Window               int // how many keys a query sees, its own included; not positive for all
	exposed              int // 1 or 2 to output the scores before or after the softmax

	Causal, Smooth, Rotary, Interleaved bool
}

func buildGroupQuery(a *ops.Attrs) graph.Op {
	refuseSwitches(a, "sliding_window_cache")
	a.Choice("k_quant_type", "NONE")
	a.Choice("v_quant_type", "NONE")
	a.Ignore("kv_cache_bit_width", "qk_norm_epsilon", "q_norm_epsilon", "k_norm_epsilon") // they go with refused operands
	op := &GroupQuery{
		QueryHeads: headCount(a, "num_heads", true), KeyHeads: headCount(a, "kv_num_heads", true),
		scale: a.Float("scale", 0), Softcap: a.Float("softcap", 0), Window: a.Int("local_window_size", -1),
		exposed: a.Int("qk_output", 0), Causal: a.Bool("causal", true), Smooth: a.Int("smooth_softmax", 0) == 1,
		Rotary: a.Bool("do_rotary", false), Interleaved: a.Bool("rotary_interleaved", false),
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
func (op *GroupQuery) shapes(c *ops.OperandCheck, in []graph.Type) (q, k graph.Shape) {
	x, count := c.Dims("query", in[GQAQuery], 3), op.QueryHeads
	c.That(in[GQAKey].Present() == in[GQAValue].Present(), "key and value must be given together")
	if !in[GQAKey].Present() {
		count += 2 * op.KeyHeads
	}
	size := c.Divide("query's last dimension", x[2], graph.Known(count))
	q, k = graph.Shape{x[0], graph.Known(op.QueryHeads), x[1], size}, graph.Shape{x[0], graph.Known(op.KeyHeads), x[1], size}
	c.Shape("key", in[GQAKey], joinedShape(k)...)
	c.Shape("value", in[GQAValue], joinedShape(k)...)
	return q, k
}

// Infer implements graph.Op.
func (op *GroupQuery) Infer(in []graph.Type) ([]graph.Type, error) {
	var c ops.OperandCheck
	c.Keep(ops.SameFloat(slices.Concat(in[:GQAPastKey], in[GQACos:GQAPositions], in[GQABias:gqaKeyScale])...))
	cache := in[GQAQuery]
	if cache.DType == tensor.Float32 && in[GQAPastKey].DType == tensor.Float16 { // as the widen pass leaves it
		cache = in[GQAPastKey]
	}
	c.Keep(ops.SameDType(cache, in[GQAPastKey], in[GQAPastValue]))
	refuseOperands(&c, "a quantised cache", in[gqaKeyScale], in[gqaValueScale])
	refuseOperands(&c, "normalising queries and keys", in[gqaQueryNorm], in[gqaKeyNorm])
	q, k := op.shapes(&c, in)
	y := joinedShape(checkHeads(&c, q, k, k))
	checkCache(&c, in[GQAPastKey], in[GQAPastValue], k, k)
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
	if !in[GQAPastKey].Present() {
		capacity = total
	} else if room, known := c.Dims("past_key", in[GQAPastKey], 4)[2].Sub(total).Int(); known {
		capacity = total.Plus(max(room, 0))
	}
	scores := graph.Shape{q[0], q[1], q[2], total}
	c.Broadcasts("attention_bias", in[GQABias], scores...)
	dtype := in[GQAQuery].DType
	out := []graph.Type{graph.TensorOf(dtype, y), graph.TensorOf(cache.DType, withLength(k, capacity))}
	if out = append(out, out[1]); op.exposed != 0 {
		out = append(out, graph.TensorOf(dtype, scores))
	}
	return c.Types(out...)
}

// Extent is how many keys a sequence has in the cache before a run, and after it.
type Extent struct{ Cached, End int }

// ExtentOf checks sequence b's values of seqlens_k and, if given, query_seqlens, for a run of length
// tokens on a cache that holds some positions and comes to hold total.
func ExtentOf(b int, lastKey int64, valid *int64, length, held, total int) (Extent, error) {
	e := Extent{Cached: max(int(lastKey)+1-length, 0), End: int(lastKey) + 1}
	err := checkRange("seqlens_k", []int64{lastKey}, 0, total-1)
	if valid != nil {
		e.Cached, err = e.End-int(*valid), cmp.Or(err, checkRange("query_seqlens", []int64{*valid}, 0, length))
	}
	if err == nil && (e.Cached < 0 || e.Cached > held) {
		err = fmt.Errorf("sequence %d would have %d cached keys, but past_key holds %d", b, e.Cached, held)
	}
	return e, err
}

func extents(in []*tensor.Tensor, length, total int) (all []Extent, err error) {
	lastKeys, lengths, held := ops.Ints(in[GQALastKey]), ops.Ints(in[GQAQueryLengths]), 0
	if in[GQAPastKey] != nil {
		held = in[GQAPastKey].Dim(2)
	}
	all = make([]Extent, len(lastKeys))
	for b := 0; b < len(all) && err == nil; b++ {
		var valid *int64
		if lengths != nil {
			valid = &lengths[b]
		}
		all[b], err = ExtentOf(b, lastKeys[b], valid, length, held, total)
	}
	return all, err
}

// place returns so many positions that hold each sequence's cached rows and then its rows of x.
func (x heads) place(cache *tensor.Tensor, extents []Extent, length int) heads {
	all := newHeads(x.batch, x.count, length, x.size)
	past := heads{}
	if cache != nil {
		past = load(cache, 0)
	}
	for b, e := range extents {
		for h := range x.count {
			cached := copy(all.matrix(b, h), past.matrix(b, h)[:e.Cached*x.size])
			copy(all.matrix(b, h)[cached:e.End*x.size], x.matrix(b, h))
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

func (op *GroupQuery) rotate(in []*tensor.Tensor, extents []Extent, q, k heads) error {
	given := ops.Ints(in[GQAPositions])
	position := func(b, i int) int64 {
		if given != nil {
			return given[b*q.length+i]
		}
		return int64(min(extents[b].Cached+i, extents[b].End-1)) // padding may lie beyond the tables
	}
	return cmp.Or(q.rotate(in[GQACos], in[GQASin], op.Interleaved, position), k.rotate(in[GQACos], in[GQASin], op.Interleaved, position))
}

// Eval implements ops.Kernel.
func (op *GroupQuery) Eval(env *ops.Env, in, out []*tensor.Tensor) error {
	parts := [3]*tensor.Tensor(in)
	if in[GQAKey] == nil {
		size := in[GQAQuery].Dim(2) / (op.QueryHeads + 2*op.KeyHeads)
		parts = splitColumns(in[GQAQuery], []int{op.QueryHeads * size, op.KeyHeads * size, op.KeyHeads * size})
	}
	q, k, v := load(parts[0], op.QueryHeads), load(parts[1], op.KeyHeads), load(parts[2], op.KeyHeads)
	total := int(ops.Ints(in[GQATotal])[0])
	extents, err := extents(in, q.length, total)
	if err == nil && op.Rotary {
		err = op.rotate(in, extents, q, k)
	}
	if err != nil {
		return err
	}
	k, v = k.place(in[GQAPastKey], extents, total), v.place(in[GQAPastValue], extents, total)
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
	k.storeFirst(out[1])
	v.storeFirst(out[2])
	return nil
}
