package passes_test

import (
	"math"
	"testing"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/passes"
	"github.com/kiln/kiln/passes/lower"
	"github.com/kiln/kiln/passes/rewrite"
	"github.com/kiln/kiln/tensor"
)

func TestAttentionMaskedByWhere(t *testing.T) {
	masked := func(hide func(m model, flags, scores value) value) func(model) []value {
		return func(m model) []value {
			scores := m.op("Div", m.op("MatMul", m.x(2, 2, 9, 4), m.x(2, 2, 4, 3)), m.number(2))
			return one(m.op("MatMul", m.op("Softmax", hide(m, m.Input("flags", tensor.Bool, 9, 3), scores)), m.x(2, 2, 3, 4)))
		}
	}
	runExamples(t, []rewrite.Pass{passes.Attention}, []example{
		{name: "and then a mask", want: "Cast FusedAttention", build: masked(func(m model, flags, scores value) value {
			return m.op("Add", m.op("Where", flags, scores, m.number(-math.MaxFloat32)), m.x(2, 1, 1, 3))
		})},
		{name: "masked_fill", want: "Cast FusedAttention Not", build: masked(func(m model, flags, scores value) value {
			return m.op("Where", flags, m.number(math.Inf(-1)), scores)
		})},
		{name: "a modest fill", want: "Cast FusedAttention", build: masked(func(m model, flags, scores value) value {
			return m.op("Where", flags, scores, m.number(-10000))
		})},
	})
}

func TestCacheReads(t *testing.T) {
	attend := func(operand func(m model) value) func(model) []value {
		return func(m model) []value {
			k, v := operand(m), operand(m)
			y := m.Add(&graph.Node{Domain: ops.KilnDomain, OpType: "FusedAttention", Inputs: []value{m.x(1, 6, 2, 4), k, v}}, 1)
			return append(y, m.op("Shape", k))
		}
	}
	expanded := func(axis int64, wide ...int64) func(model) []value {
		return attend(func(m model) value {
			return m.op("Reshape", m.op("Expand", m.op("Unsqueeze", m.x(1, 2, 3, 4), m.Ints(axis)), m.Ints(wide...)), m.Ints(1, 6, 3, 4))
		})
	}
	gathered := func(heads ...int64) func(model) []value {
		return attend(func(m model) value {
			return m.Op("Gather", graph.Attrs{"axis": int64(1)}, m.x(1, 2, -1, 4), m.Ints(heads...))
		})
	}
	runExamples(t, []rewrite.Pass{lower.CacheReads(acceptAll)}, []example{
		{name: "repeat_kv", want: "FusedAttention Shape Where", build: expanded(2, 1, 2, 3, 3, 4)},
		{name: "heads and batch that only a run shows", want: "Concat FusedAttention Reshape", dynamic: []int{2}, build: groupedCache},
		{name: "heads tiled", want: "Expand Expand FusedAttention Reshape Reshape Shape Unsqueeze Unsqueeze", build: expanded(1, 1, 3, 2, 3, 4)},
		{name: "positions repeated", want: "Expand Expand FusedAttention Reshape Reshape Shape Unsqueeze Unsqueeze", build: expanded(3, 1, 2, 3, 3, 4)},
		{name: "gathered in groups", want: "FusedAttention Shape Where", build: gathered(0, 0, 0, 1, 1, 1)},
		{name: "gathered in turns", want: "FusedAttention Gather Gather Shape", build: gathered(0, 1, 0, 1, 0, 1)},
		{name: "stacked", want: "FusedAttention Shape", build: attend(func(m model) value {
			return m.op("Gather", m.x(2, 1, 6, -1, 4), m.Const(tensor.Scalar[int64](1)))
		})},
	})
}

func TestBranchesShareTheWeightsThatEachFolds(t *testing.T) {
	m := newModel()
	x, tied, other := m.x(1, 70), m.w(70, 70), m.w(70, 70)
	ops.Must0(other.Const().CopyFrom(tied.Const()))
	ops.Must(tensor.Data[float32](other.Const()))[70*70-1]++
	branch := func() *graph.Graph {
		inner := newModel()
		return ops.Must(inner.Finish(inner.op("MatMul", inner.op("MatMul", x, inner.transpose(tied, 1, 0)), inner.transpose(other, 1, 0))))
	}
	g := ops.Must(m.Finish(m.Op("If", graph.Attrs{"then_branch": branch(), "else_branch": branch()}, m.Input("c", tensor.Bool))))
	ops.Must(rewrite.Run(g, []rewrite.Pass{passes.ConstantFolding, lower.ShareWeights()}, rewrite.Options{Verify: true}))
	readers := map[*tensor.Tensor]int{}
	for n := range g.AllNodes() {
		if n.Kind() == "MatMul" {
			readers[n.Inputs[1].Const()]++
		}
	}
	for weights, count := range readers {
		if weights == nil || count != 2 {
			t.Errorf("%d products read %v, want one in each branch\n%s", count, weights, g)
		}
	}
}
