package attention

import (
	"fmt"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/opkit"
	"github.com/kiln/kiln/tensor"
)

func init() {
	ops.Register(
		ops.Def{Name: "RotaryEmbedding", Since: 23, Inputs: ops.Range{Min: 3, Max: 4}, Build: func(a *ops.Attrs) graph.Op {
			return buildRotary(a, 1, 3)
		}},
		ops.Def{Domain: ops.MicrosoftDomain, Name: "RotaryEmbedding", Since: 1, Inputs: ops.Range{Min: 4, Max: 4}, Build: func(a *ops.Attrs) graph.Op {
			a.Ignore("is_packed_batching") // it only lifts a limit on the length
			a.Float("scale", 1)            // ONNX Runtime reads it, and none of its kernels applies it
			return buildRotary(a, 2, 1)
		}},
	)
}

// Rotary turns pairs of elements at the start of each head by an angle that follows its position.
type Rotary struct {
	count       int // of heads; 0 if the operands say
	rotated     int // how many elements turn; 0 for all
	Interleaved bool

	CosAt, PositionsAt int // among the operands; the sines follow the cosines
}

func buildRotary(a *ops.Attrs, cosAt, positionsAt int) *Rotary {
	return &Rotary{
		count: headCount(a, "num_heads", false), rotated: a.Int("rotary_embedding_dim", 0),
		Interleaved: a.Bool("interleaved", false), CosAt: cosAt, PositionsAt: positionsAt,
	}
}

// checkAngles checks tables of cosines and sines for heads of a size, and returns how many pairs turn.
func checkAngles(c *opkit.OperandCheck, cos, sin graph.Type, rank int, size graph.Dim) graph.Dim {
	table := c.Dims("cos_cache", cos, rank)
	c.Shape("sin_cache", sin, table...)
	spare, _ := size.Sub(table[rank-1].Times(2)).Int()
	c.That(spare >= 0, "cos_cache turns %s pairs, too many for heads of size %s", table[rank-1], size)
	return table[rank-1]
}

// headCountFor returns the number of heads in a rank-3 operand, which the angles may have to tell.
func (op *Rotary) headCountFor(in []graph.Type) (count int, known bool) {
	x, cos := in[0], in[op.CosAt]
	switch {
	case x.Rank() == 4:
		return 0, true
	case op.count > 0 || op.rotated > 0 || x.Rank() != 3 || cos.Rank() == 0:
		return op.count, true
	default:
		return x.Shape[2].Div(cos.Shape[cos.Rank()-1].Times(2)).Int()
	}
}

// Infer implements graph.Op.
func (op *Rotary) Infer(in []graph.Type) ([]graph.Type, error) {
	var c opkit.OperandCheck
	cos, sin, positions := in[op.CosAt], in[op.CosAt+1], in[op.PositionsAt]
	c.Keep(ops.SameFloat(in[0], cos, sin))
	count, known := op.headCountFor(in)
	if !known {
		c.That(!cos.Shape[cos.Rank()-1].Is(0), "cos_cache is empty")
		return c.Types(in[0].Bare())
	}
	x, rank := headsShape(&c, "the input", in[0], count), 2
	if positions.Present() {
		c.Integer("position_ids", positions)
		c.Broadcasts("position_ids", positions, x[0], x[2])
		c.That(op.isOffset(positions) || positions.Rank() == 2 && !positions.Shape[1].Differs(x[2]),
			"position_ids must have a position for each token")
	} else {
		rank = 3
		table := c.Dims("cos_cache", cos, 3)
		c.Broadcasts("cos_cache", cos, x[0], x[2], table[2])
	}
	rotated := x[3]
	if op.rotated != 0 {
		rotated = graph.Known(op.rotated)
	}
	pairs := checkAngles(&c, cos, sin, rank, x[3])
	c.That(!pairs.Times(2).Differs(rotated), "cos_cache turns %s pairs, want half of %s", pairs, rotated)
	return c.Types(in[0].Bare())
}

// isOffset reports whether position_ids is only the first position, as ONNX Runtime's operator allows.
func (op *Rotary) isOffset(positions graph.Type) bool {
	return op.PositionsAt == 1 && positions.Rank() < 2 && !positions.Shape.Size().Differs(graph.Known(1))
}

// RotaryGeometry is a Rotary of known shapes. Strides count elements.
type RotaryGeometry struct {
	Batch, Heads, Length, Size int
	HeadStride, TokenStride    int

	table     []int // the shape of the cosines, if they stand in for positions
	positions int   // how many are given
	isOffset  bool
}

// Geometry lays out operands, of known shapes, that Infer accepted.
func (op *Rotary) Geometry(in []graph.Type) RotaryGeometry {
	count, _ := op.headCountFor(in)
	s, _ := headsShape(new(opkit.OperandCheck), "", in[0], count).Ints()
	g := RotaryGeometry{Batch: s[0], Heads: s[1], Length: s[2], Size: s[3], HeadStride: s[3], TokenStride: s[1] * s[3]}
	if in[0].Rank() == 4 {
		g.HeadStride, g.TokenStride = g.Length*g.Size, g.Size
	}
	if positions := in[op.PositionsAt]; positions.Present() {
		g.positions, _ = positions.Shape.Size().Int()
		g.isOffset = op.isOffset(positions)
	} else {
		g.table, _ = in[op.CosAt].Shape.Ints()
	}
	return g
}

// Position returns the row of the tables for token i of sequence b. given reads position_ids.
func (g *RotaryGeometry) Position(b, i int, given func(int) int64) int64 {
	switch {
	case g.table != nil:
		return int64(b%g.table[0]*g.table[1] + i%g.table[1])
	case g.isOffset:
		return given(0) + int64(i)
	default:
		return given((b*g.Length + i) % g.positions)
	}
}

// CheckPosition rejects a position that tables of so many rows lack.
func CheckPosition(position int64, rows int) error {
	if position < 0 || position >= int64(rows) {
		return fmt.Errorf("position %d is out of range for a cos_cache of %d rows", position, rows)
	}
	return nil
}

// Eval implements ops.Kernel.
func (op *Rotary) Eval(_ *ops.Env, in, out []*tensor.Tensor) error {
	g, given := op.Geometry(ops.TypesOfTensors(in)), ops.Ints(in[op.PositionsAt])
	x, cos := load(in[0], g.Heads), in[op.CosAt]
	position := func(b, i int) int64 { return g.Position(b, i, func(at int) int64 { return given[at] }) }
	if err := x.rotate(cos, in[op.CosAt+1], op.Interleaved, position); err != nil {
		return err
	}
	x.store(out[0])
	return nil
}

// rotate turns each token by the angles in the row of the tables that its position names.
// The pairs are neighbours if interleaved, and otherwise lie in two halves.
func (x heads) rotate(cos, sin *tensor.Tensor, interleaved bool, position func(b, i int) int64) error {
	rows, pairs := ops.Product(cos.Shape()[:cos.Rank()-1]), cos.Dim(cos.Rank()-1)
	step, apart := 1, pairs
	if interleaved {
		step, apart = 2, 1
	}
	for token := range x.batch * x.length {
		b, i := token/x.length, token%x.length
		at := position(b, i)
		if err := CheckPosition(at, rows); err != nil {
			return err
		}
		angles := ops.View{Offset: int(at) * pairs}
		cosines, sines := ops.Floats(angles.Of(cos, []int{pairs})), ops.Floats(angles.Of(sin, []int{pairs}))
		for h := range x.count {
			for p, cosine := range cosines {
				pair := x.row(b, h, i)[p*step:]
				pair[0], pair[apart] = cosine*pair[0]-sines[p]*pair[apart], sines[p]*pair[0]+cosine*pair[apart]
			}
		}
	}
	return nil
}
