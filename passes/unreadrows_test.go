package passes_test

import (
	"testing"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/passes"
	"github.com/kiln/kiln/passes/rewrite"
	"github.com/kiln/kiln/tensor"
)

func TestUnreadRows(t *testing.T) {
	token := func(m model, x value, axis, index int64) value {
		return m.Op("Gather", graph.Attrs{"axis": axis}, x, m.Const(ops.Make(tensor.Int64, []int64{index})))
	}
	block := func(m model, x value) value {
		y := m.op("Add", x, m.op("MatMul", m.op("Relu", m.op("MatMul", x, m.w(4, 8))), m.w(8, 4)))
		return m.op("LayerNormalization", y, m.w(4))
	}
	// Only a selection that has moved ends in a Squeeze.
	runExamples(t, []rewrite.Pass{passes.UnreadRows}, []example{
		{name: "first token", want: "Add Gather LayerNormalization MatMul MatMul Relu Squeeze", exact: true,
			build: func(m model) []value { return one(token(m, block(m, m.x(2, -1, 4)), 1, 0)) }},
		{name: "last token, with a bias by row", want: "Add MatMul Slice Slice", exact: true, build: func(m model) []value {
			y := m.op("Add", m.op("MatMul", m.x(2, 5, 4), m.w(4, 3)), m.w(5, 1))
			return one(m.op("Slice", y, m.Ints(-1), m.Ints(1<<62), m.Ints(1)))
		}},
		{name: "a column", want: "Gather MatMul",
			build: func(m model) []value { return one(token(m, m.op("MatMul", m.x(2, 5, 4), m.w(4, 3)), 2, 0)) }},
		{name: "all rows are an output too", want: "Gather MatMul", build: func(m model) []value {
			y := m.op("MatMul", m.x(2, 5, 4), m.w(4, 3))
			return []value{y, token(m, y, 1, 0)}
		}},
		{name: "a norm across rows", want: "Gather LayerNormalization MatMul", build: func(m model) []value {
			y := m.Op("LayerNormalization", graph.Attrs{"axis": int64(1)}, m.op("MatMul", m.x(2, 5, 4), m.w(4, 3)), m.w(3))
			return one(token(m, y, 1, 0))
		}},
		{name: "the rows are also the other factor", want: "Gather MatMul Relu Squeeze", exact: true, build: func(m model) []value {
			y := m.op("Relu", m.x(2, 4, 4))
			return one(token(m, m.op("MatMul", y, y), 1, 2))
		}},
	})
}
