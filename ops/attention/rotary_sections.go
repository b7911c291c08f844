package attention

import (
	"math"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/opkit"
	"github.com/kiln/kiln/tensor"
)

func init() {
	ops.Register(ops.Def{Domain: ops.MicrosoftDomain, Name: "MRotaryEmbedding", Since: 1, Inputs: ops.Range{Min: 4, Max: 4}, Build: buildSectioned})
}

// positionStreams is how many positions a token has: in time, height and width.
const positionStreams = 3

// sectioned is a rotary embedding in which each pair follows one of a token's positions.
type sectioned struct {
	rotary      *Rotary
	sections    [positionStreams]int // how many pairs follow each
	alternating bool
	scale       float64 // of the cosines and sines
}

func buildSectioned(a *ops.Attrs) graph.Op {
	a.Ignore("is_packed_batching") // it only lifts a limit on the length
	op, layout, sections := &sectioned{rotary: buildRotary(a, 2, 1), scale: a.Float("scale", 1)}, a.Int("mrope_layout", 0), a.Ints("mrope_section")
	if op.alternating = layout == 1; layout != 0 && layout != 1 {
		a.Failf("mrope_layout is %d, want 0 or 1", layout)
	}
	copy(op.sections[:], sections)
	if s := op.sections; len(sections) != len(s) || min(s[0], s[1], s[2]) < 0 || max(s[0], s[1], s[2]) > math.MaxInt32 {
		a.Failf("mrope_section must be three numbers of pairs")
	}
	return op
}

func (op *sectioned) stream(pair int) int {
	switch {
	case op.alternating && pair/positionStreams < op.sections[pair%positionStreams]:
		return pair % positionStreams
	case op.alternating || pair < op.sections[0]:
		return 0
	case pair < op.sections[0]+op.sections[1]:
		return 1
	default:
		return 2
	}
}

// oneStream returns the operands with the positions of one stream.
func oneStream(in []graph.Type) []graph.Type {
	return []graph.Type{in[0], graph.TensorOf(in[1].DType, in[1].Shape[1:]), in[2], in[3]}
}

func (op *sectioned) Infer(in []graph.Type) ([]graph.Type, error) {
	var c opkit.OperandCheck
	positions := c.Dims("position_ids", in[1], 3)
	c.Shape("position_ids", in[1], graph.Known(positionStreams), positions[1], positions[2])
	pairs, listed := c.Dims("cos_cache", in[2], 2)[1], op.sections[0]+op.sections[1]+op.sections[2]
	if c.That(!pairs.Differs(graph.Known(listed)), "mrope_section comes to %d pairs, but cos_cache turns %s", listed, pairs); c.Err() != nil {
		return nil, c.Err()
	}
	return op.rotary.Infer(oneStream(in))
}

func (op *sectioned) Eval(_ *ops.Env, in, out []*tensor.Tensor) error {
	g, given := op.rotary.Geometry(oneStream(ops.TypesOfTensors(in))), ops.Ints(in[1])
	rows, pairs, tokens := in[2].Dim(0), in[2].Dim(1), len(given)/positionStreams
	var angles [2]*tensor.Tensor // with a row for each token
	for i, table := range in[2:] {
		mixed := make([]float64, tokens*pairs)
		for at, position := range given {
			if err := CheckPosition(position, rows); err != nil {
				return err
			}
			for pair, angle := range ops.Floats(ops.View{Offset: int(position) * pairs}.Of(table, []int{pairs})) {
				if op.stream(pair) == at/tokens {
					mixed[at%tokens*pairs+pair] = op.scale * angle
				}
			}
		}
		angles[i] = ops.Must(tensor.FromSlice(mixed, tokens, pairs))
	}
	x := load(in[0], g.Heads)
	row := func(b, i int) int64 { return g.Position(b, i, func(token int) int64 { return int64(token) }) }
	err := x.rotate(angles[0], angles[1], op.rotary.Interleaved, row)
	x.store(out[0])
	return err
}
