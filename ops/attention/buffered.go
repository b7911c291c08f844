package attention

import (
	"errors"
	"fmt"
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/opkit"
	"github.com/kiln/kiln/tensor"
)

// The operands of MultiHeadAttention that buffered looks at.
const (
	mhaBias       = 3
	mhaMask       = 4
	mhaPast       = 6 // the keys, and then the values
	mhaPastLength = 8
	mhaBeams      = 9 // cache_indirection
)

// buffered is all of MultiHeadAttention. Given past_sequence_length, its caches are buffers of a
// fixed length, of which the inner attention sees only so many positions.
type buffered struct{ inner *multiHead }

// ValueInputs implements ops.ValueReader.
func (*buffered) ValueInputs() []int { return []int{mhaPastLength} }

// listsOffsets reports whether a mask may be of 3B+2 values, whose lengths are followed by offsets for GPUs.
func listsOffsets(mask, query graph.Type) bool {
	return mask.Rank() == 1 && query.Rank() > 0 && !mask.Shape[0].Equal(query.Shape[0]) && !mask.Shape[0].Differs(query.Shape[0].Times(3).Plus(2))
}

func (op *buffered) Infer(in []graph.Type) ([]graph.Type, error) {
	var c opkit.OperandCheck
	seen, past := slices.Clone(in[:mhaPastLength]), in[mhaPast:mhaPastLength]
	if listsOffsets(in[mhaMask], in[0]) {
		seen[mhaMask] = graph.TensorOf(in[mhaMask].DType, graph.UnknownShape(1))
	}
	if !past[0].Present() || !in[mhaPastLength].Present() {
		if past[0].Present() && in[mhaBeams].Present() {
			return nil, errors.New("cache_indirection needs past_sequence_length")
		}
		return op.inner.Infer(seen)
	}
	length, err := opkit.IntOperand("past_sequence_length", in[mhaPastLength], 0)
	buffer := c.Dims("past_key", past[0], 4)
	c.Keep(err)
	c.That(past[1].Present() && !c.Dims("past_value", past[1], 4)[2].Differs(buffer[2]), "past_value must be as long as past_key")
	beams := c.Dims("cache_indirection", in[mhaBeams], 3)
	c.Integer("cache_indirection", in[mhaBeams])
	c.That(!beams[0].Mul(beams[1]).Differs(buffer[0]) && !beams[2].Differs(buffer[2]), "cache_indirection must have a beam for each position of each sequence")
	n, _ := length.Int()
	if c.That(n >= 0, "past_sequence_length is %d", n); c.Err() != nil {
		return nil, c.Err()
	}
	for i, t := range past {
		seen[mhaPast+i] = graph.TensorOf(t.DType, withLength(t.Shape, length))
	}
	out, err := op.inner.Infer(seen)
	if err != nil {
		return nil, err
	}
	room, _ := buffer[2].Sub(out[1].Shape[2]).Int()
	c.That(room >= 0, "past_sequence_length and the new keys come to %s positions, but past_key holds %s", out[1].Shape[2], buffer[2])
	return c.Types(out[0], past[0].Bare(), past[1].Bare(), out[3])
}

func (op *buffered) Eval(env *ops.Env, in, out []*tensor.Tensor) error {
	seen, batch := slices.Clone(in[:mhaPastLength]), in[0].Dim(0)
	if types := ops.TypesOfTensors(in); listsOffsets(types[mhaMask], types[0]) {
		seen[mhaMask] = ops.Must(in[mhaMask].Slice(0, 0, batch))
	}
	if in[mhaPast] == nil || in[mhaPastLength] == nil {
		return op.inner.Eval(env, seen, out)
	}
	length, grown := int(ops.Ints(in[mhaPastLength])[0]), slices.Clone(out)
	for i := range 2 {
		seen[mhaPast+i] = ops.Must(ops.Must(in[mhaPast+i].Slice(2, 0, length)).Clone())
		if in[mhaBeams] != nil && in[0].Dim(1) == 1 { // as in ONNX Runtime, a prompt follows no beams
			if err := followBeams(seen[mhaPast+i], in[mhaPast+i], in[mhaBeams]); err != nil {
				return err
			}
		}
	}
	types := ops.Must(op.inner.Infer(ops.TypesOfTensors(seen)))
	for i := 1; i <= 2; i++ {
		shape, _ := types[i].Shape.Ints()
		grown[i] = ops.Must(tensor.New(types[i].DType, shape...))
	}
	if err := op.inner.Eval(env, seen, grown); err != nil {
		return err
	}
	for i, present := range out[1:3] {
		if end := grown[1+i].Dim(2); present != nil {
			ops.Must0(present.CopyFrom(in[mhaPast+i]))
			ops.Must0(ops.Must(present.Slice(2, length, end)).CopyFrom(ops.Must(grown[1+i].Slice(2, length, end))))
		}
	}
	return nil
}

// followBeams fills each position of each sequence from the beam that it came from.
func followBeams(dst, buffer, indirection *tensor.Tensor) error {
	sources, beams := ops.Ints(indirection), indirection.Dim(1)
	count, length, capacity, size := dst.Dim(1), dst.Dim(2), buffer.Dim(2), dst.Dim(3)
	move := opkit.Copier(dst, buffer)
	for row := range dst.Dim(0) * count * length {
		b, h, t := row/length/count, row/length%count, row%length
		beam := sources[b*capacity+t]
		if beam < 0 || beam >= int64(beams) {
			return fmt.Errorf("cache_indirection holds %d, but there are %d beams", beam, beams)
		}
		move(row*size, (((b-b%beams+int(beam))*count+h)*capacity+t)*size, size)
	}
	return nil
}

// Expand implements ops.Composite.
func (op *buffered) Expand(x ops.Expansion, n *graph.Node) ([]value, error) {
	in := slices.Clone(n.Inputs[:mhaPastLength])
	inner := &graph.Node{Inputs: in, Outputs: n.Outputs}
	if mask := in[mhaMask]; mask != nil && listsOffsets(mask.Type, in[0].Type) {
		batch, count := x.Op("Shape", graph.Attrs{"end": int64(1)}, in[0]), x.Op("Shape", nil, mask)
		long := x.Op("Equal", nil, count, x.Sum(batch, batch, batch, x.Ints(2)))
		in[mhaMask] = x.Op("Slice", nil, mask, x.Ints(0), x.Op("Where", nil, long, batch, count))
	}
	switch {
	case in[mhaPast] == nil || n.Inputs[mhaPastLength] == nil:
		return op.inner.Expand(x, inner)
	case n.Inputs[mhaBeams] != nil:
		return nil, errors.New("it has a cache_indirection")
	case in[1] == nil || in[2] == nil:
		return nil, errors.New("the operands are packed")
	}
	op.inner.addBiases(x, in)
	fresh, err := newExpansion(x, in[:3], op.inner.count, op.inner.count, op.inner.count)
	if err != nil {
		return nil, err
	}
	keys, values := fresh.remember(nil, nil, true)
	length := x.Op("Reshape", nil, x.Cast(n.Inputs[mhaPastLength], tensor.Int64), x.Ints(1))
	starts, present := x.Op("Expand", nil, length, x.Op("Shape", graph.Attrs{"end": int64(1)}, in[mhaPast])), []value{keys, values}
	for i, rows := range present {
		// The past is cut from the present, so that the scatter always runs and rejects a length that does not fit.
		present[i] = x.Op("TensorScatter", nil, in[mhaPast+i], rows, starts)
		in[mhaPast+i] = x.Op("Slice", nil, present[i], x.Ints(0), length, x.Ints(2))
	}
	out, err := op.inner.Expand(x, inner)
	if err != nil {
		return nil, err
	}
	return []value{out[0], present[0], present[1]}, nil
}

// MultiplyAdds implements ops.Multiplier.
func (*buffered) MultiplyAdds(_, out []graph.Type) float64 { return attentionCost(out) }

// addBiases replaces the query, key and value with their sums with the bias, and omits that.
func (op *multiHead) addBiases(x ops.Expansion, in []value) {
	for i, start := 0, 0; in[mhaBias] != nil && i < 3; i++ {
		t := in[i].Type
		width, _ := t.Shape[t.Rank()-1].Int() // newExpansion refuses an unknown one
		if t.Rank() == 4 {
			width *= op.count
		} else {
			in[i] = x.Sum(in[i], x.Op("Slice", nil, in[mhaBias], x.Ints(start), x.Ints(start+width)))
		}
		start += width
	}
	in[mhaBias] = nil
}
