package ordering

import (
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/indexing"
	"github.com/kiln/kiln/ops/opkit"
	"github.com/kiln/kiln/tensor"
)

func init() {
	ops.Register(ops.Def{
		Name: "Unique", Since: 11, Inputs: ops.Range{Min: 1, Max: 1}, Outputs: ops.Range{Min: 1, Max: 4},
		Build: func(a *ops.Attrs) graph.Op {
			return Unique{Axis: a.Int("axis", 0), Flatten: !a.Has("axis"), Sorted: a.Bool("sorted", true)}
		},
	})
}

// Unique returns the distinct slices along an axis, where each first occurs, which of them each
// slice is, and how often each occurs.
type Unique struct {
	ops.AnyRank
	Axis            int
	Flatten, Sorted bool
}

// Infer implements graph.Op.
func (u Unique) Infer(in []graph.Type) ([]graph.Type, error) {
	data := in[0].Bare()
	if u.Flatten {
		data = graph.TensorOf(data.DType, graph.UnknownShape(1))
	}
	distinct, total := graph.Unknown(), graph.Unknown()
	if data.Ranked {
		axis, err := ops.Axis(u.Axis, data.Rank())
		if err != nil {
			return nil, err
		}
		total, data = data.Shape[axis], opkit.WithDim(data, axis, distinct)
	}
	list := func(length graph.Dim) graph.Type { return graph.TensorOf(tensor.Int64, graph.Shape{length}) }
	return []graph.Type{data, list(distinct), list(total), list(distinct)}, opkit.RequireTensors(in...)
}

// Compute implements ops.Dynamic.
func (u Unique) Compute(env *ops.Env, in []tensor.Value) ([]tensor.Value, error) {
	if err := opkit.Validate(u, in); err != nil {
		return nil, err
	}
	data := in[0].(*tensor.Tensor)
	if u.Flatten {
		data = ops.Must(data.Reshape(data.Len()))
	}
	axis := ops.Must(ops.Axis(u.Axis, data.Rank()))
	env.Need(64, data.Dim(axis))
	env.Need(8, data.Len())
	groups := groupSlices(data, axis)
	if !u.Sorted {
		slices.SortFunc(groups, func(a, b []int) int { return a[0] - b[0] })
	}
	firsts, counts, inverse := make([]int64, len(groups)), make([]int64, len(groups)), make([]int64, data.Dim(axis))
	for i, group := range groups {
		firsts[i], counts[i] = int64(group[0]), int64(len(group))
		for _, position := range group {
			inverse[position] = int64(i)
		}
	}
	list := func(values []int64) *tensor.Tensor { return ops.Must(tensor.FromSlice(values, len(values))) }
	distinct, err := ops.EvalFirst(env, &indexing.Gather{OnAxis: opkit.OnAxis{Axis: axis}}, data, list(firsts))
	return []tensor.Value{distinct, list(firsts), list(inverse), list(counts)}, err
}

// groupSlices returns the positions of each set of equal slices along an axis, in the order of their contents.
func groupSlices(data *tensor.Tensor, axis int) [][]int {
	outer, size, inner := ops.Around(data.Shape(), axis)
	rows := ops.Transposed(ops.Must(data.Reshape(outer, size, inner)), []int{1, 0, 2})
	order, positions := byRuns(comparer(rows), outer*inner), make([]int, size)
	sortPositions(positions, order)
	var groups [][]int
	start := 0
	for end := 1; end <= size; end++ {
		if end == size || order(positions[start], positions[end]) != 0 {
			groups, start = append(groups, positions[start:end]), end
		}
	}
	return groups
}
