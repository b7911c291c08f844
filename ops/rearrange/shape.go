package rearrange

import (
	"math"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

func init() {
	ops.Register(
		ops.Def{Name: "Shape", Since: 1, Inputs: ops.Range{Min: 1, Max: 1}, Build: func(a *ops.Attrs) graph.Op {
			if a.Opset < 15 {
				return &Shape{End: math.MaxInt}
			}
			return &Shape{Start: a.Int("start", 0), End: a.Int("end", math.MaxInt)}
		}},
		ops.Def{Name: "Size", Since: 1, Inputs: ops.Range{Min: 1, Max: 1}, Build: func(*ops.Attrs) graph.Op { return &Size{} }},
	)
}

// Shape lists the dimensions of its operand from axis Start up to but excluding End.
type Shape struct {
	ops.AnyRank
	Start, End int // as the file has them; see Span
}

// ReadsOnlyShapes implements ShapeReader.
func (*Shape) ReadsOnlyShapes() {}

// Span returns Start and End counted from the start and clamped to a rank.
func (s *Shape) Span(rank int) (start, end int) {
	start = clampBound(s.Start, rank, 0, rank)
	return start, clampBound(s.End, rank, start, rank)
}

// clampBound counts a negative bound from the end of an axis, and clamps it.
func clampBound(bound, size, low, high int) int {
	if bound < 0 {
		bound += size
	}
	return min(max(bound, low), high)
}

// Infer implements graph.Op.
func (s *Shape) Infer(in []graph.Type) ([]graph.Type, error) {
	if !in[0].Ranked {
		return ops.Types(graph.TensorOf(tensor.Int64, graph.UnknownShape(1)))
	}
	start, end := s.Span(in[0].Rank())
	out := graph.TensorOf(tensor.Int64, graph.KnownShape(end-start))
	out.Tracked = append([]graph.Dim{}, in[0].Shape[start:end]...)
	return ops.Types(out)
}

// Size counts the elements of its operand.
type Size struct{ ops.AnyRank }

// ReadsOnlyShapes implements ShapeReader.
func (*Size) ReadsOnlyShapes() {}

// Infer implements graph.Op.
func (*Size) Infer(in []graph.Type) ([]graph.Type, error) {
	out := graph.TensorOf(tensor.Int64, nil)
	if in[0].Ranked {
		out.Tracked = []graph.Dim{in[0].Shape.Size()}
	}
	return ops.Types(out)
}
