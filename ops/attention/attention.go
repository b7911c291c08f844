package attention

import (
	"fmt"
	"math"
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/opkit"
	"github.com/kiln/kiln/tensor"
)

func init() {
	outputs := ops.Range{Min: 1, Max: 4}
	ops.Register(
		ops.Def{Name: "Attention", Since: 23, Inputs: ops.Range{Min: 3, Max: 6}, Outputs: outputs, Build: buildStandard},
		ops.Def{Name: "Attention", Since: 24, Inputs: ops.Range{Min: 3, Max: 7}, Outputs: outputs, Build: buildStandard},
	)
}

// standard is ONNX's Attention. Its operands are Q, K, V, attn_mask, past_key, past_value and,
// from opset 24, nonpad_kv_seqlen.
type standard struct {
	ops.AnyRank
	queryHeads, keyHeads int
	scale, softcap       float64
	before, after        int  // how many positions a query sees on each side of its own, or unbounded
	exposed              int  // the step after which the scores become the last output
	padsMask             bool // a short mask hides the keys beyond it, and does not broadcast over them
}

// unbounded is more positions than any tensor has.
const unbounded = 1 << 48

func windowSize(a *ops.Attrs, name string) int {
	size := a.Int(name, -1)
	if size < -1 {
		a.Failf("%s is %d, want -1 or more", name, size)
	}
	if size < 0 {
		return unbounded
	}
	return min(size, unbounded)
}

func buildStandard(a *ops.Attrs) graph.Op {
	op := &standard{
		queryHeads: headCount(a, "q_num_heads", false), keyHeads: headCount(a, "kv_num_heads", false),
		scale: a.Float("scale", 0), softcap: a.Float("softcap", 0), before: unbounded, after: unbounded,
		exposed: a.Int("qk_matmul_output_mode", 0), padsMask: a.Opset >= 24,
	}
	if a.Opset >= 25 {
		op.before, op.after = windowSize(a, "left_window_size"), windowSize(a, "right_window_size")
	}
	if a.Bool("is_causal", false) {
		op.after = 0
	}
	if op.exposed < 0 || op.exposed > 3 {
		a.Failf("qk_matmul_output_mode is %d, want 0 to 3", op.exposed)
	}
	softmaxPrecision(a) // float64 is at least as exact
	return op
}

func (op *standard) Infer(in []graph.Type) ([]graph.Type, error) {
	var c opkit.OperandCheck
	c.Keep(ops.SameFloat(in[0], in[1], in[4]))
	c.Keep(ops.SameFloat(in[2], in[5]))
	if like := graph.Unranked(in[0].DType); anyUnranked(in) {
		return c.Types(like, like, graph.Unranked(in[2].DType), like)
	}
	q, k, v := headsShape(&c, "Q", in[0], op.queryHeads), headsShape(&c, "K", in[1], op.keyHeads), headsShape(&c, "V", in[2], op.keyHeads)
	y := checkHeads(&c, q, k, v)
	if in[0].Rank() == 3 {
		y = joinedShape(y)
	}
	keys, values := checkCache(&c, in[4], in[5], k, v)
	scores := graph.Shape{q[0], q[1], q[2], keys[2]}
	if mask := in[3]; mask.Present() {
		if mask.DType != tensor.Bool {
			c.Keep(opkit.SameNumeric(mask))
		}
		width := keys[2]
		if op.padsMask && mask.Rank() > 0 {
			width = mask.Shape[mask.Rank()-1]
			missing, _ := keys[2].Sub(width).Int()
			c.That(missing >= 0 || width.Is(1), "attn_mask is longer than the %s keys", keys[2])
		}
		c.Broadcasts("attn_mask", mask, q[0], q[1], q[2], width)
	}
	for _, lengths := range in[6:] {
		c.That(!lengths.Present() || !in[4].Present(), "nonpad_kv_seqlen cannot be given with past_key")
		c.Integer("nonpad_kv_seqlen", lengths)
		c.Shape("nonpad_kv_seqlen", lengths, q[0])
	}
	dtype := in[0].DType
	return c.Types(graph.TensorOf(dtype, y), graph.TensorOf(dtype, keys), graph.TensorOf(in[2].DType, values), graph.TensorOf(dtype, scores))
}

// bias returns a mask as numbers to add to the scores of so many keys.
func (op *standard) bias(mask *tensor.Tensor, keys int) *tensor.Tensor {
	if mask == nil {
		return nil
	}
	values := ops.Floats(mask)
	for i := 0; mask.DType() == tensor.Bool && i < len(values); i++ {
		values[i] = math.Log(values[i]) // true adds 0, and false -Inf
	}
	bias, last := ops.Must(tensor.FromSlice(values, mask.Shape()...)), mask.Rank()-1
	if !op.padsMask || last < 0 || mask.Dim(last) >= keys {
		return bias
	}
	padded := ops.Must(tensor.New(tensor.Float64, append(mask.Shape()[:last], keys)...))
	ops.Must0(padded.Fill(unseen))
	ops.Store(ops.Must(padded.Slice(last, 0, mask.Dim(last))), values)
	return padded
}

func (op *standard) Eval(env *ops.Env, in, out []*tensor.Tensor) error {
	q, fresh := load(in[0], op.queryHeads), load(in[1], op.keyHeads)
	k, v := fresh.after(in[4]), load(in[2], op.keyHeads).after(in[5])
	var lengths []int64
	if len(in) > 6 {
		lengths = ops.Ints(in[6])
	}
	if err := checkRange("nonpad_kv_seqlen", lengths, 0, k.length); err != nil {
		return err
	}
	s := score(env, q, k, op.scale)
	expose := func(step int) {
		if step == op.exposed {
			s.store(out[3])
		}
	}
	expose(0)
	s.softcap(op.softcap)
	expose(1)
	visible := func(b, i int) (int, int) {
		end, cached := k.length, k.length-fresh.length
		if lengths != nil { // the queries are the last of the keys that are not padding
			end, cached = int(lengths[b]), int(lengths[b])-q.length
		}
		return cached + i - op.before, min(end, cached+i+op.after+1)
	}
	bias := op.bias(in[3], k.length)
	s.addBias(bias, in[0].DType())
	s.restrict(unseen, visible)
	expose(2)
	s.softmax(nil)
	y := s.times(env, v)
	// A query whose every key is masked gives zeros, whatever the keys and values hold.
	masks := newHeads(s.batch, s.count, s.length, s.size)
	masks.addBias(bias, in[0].DType())
	masks.restrict(unseen, visible)
	masks.eachRow(func(b, h, i int, row []float64) {
		if len(row) > 0 && slices.Max(row) == unseen {
			clear(s.row(b, h, i))
			clear(y.row(b, h, i))
		}
	})
	expose(3)
	y.store(out[0])
	k.store(out[1])
	v.store(out[2])
	return nil
}

// MultiplyAdds implements ops.Multiplier.
func (*standard) MultiplyAdds(_, out []graph.Type) float64 { return attentionCost(out) }

func checkRange(name string, values []int64, low, high int) error {
	for _, v := range values {
		if v < int64(low) || v > int64(high) {
			return fmt.Errorf("%s holds %d, want %d to %d", name, v, low, high)
		}
	}
	return nil
}

// attentionCost counts both products, from outputs that are the result, keys, values and scores.
func attentionCost(out []graph.Type) float64 {
	return opkit.Count(out[3].Shape) * (opkit.Count(out[1].Shape[3:]) + opkit.Count(out[2].Shape[3:]))
}
