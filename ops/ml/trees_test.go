package ml

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"testing"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/compare"
	"github.com/kiln/kiln/internal/testkit/optest"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

var nan, inf = float32(math.NaN()), float32(math.Inf(1))

// run runs cases of this domain, with room for the rounding of float32.
func run(t *testing.T, cases ...optest.Case) {
	t.Helper()
	for _, c := range cases {
		c.Domain, c.Tol = domain, compare.Tolerance{Absolute: 1e-6}
		optest.Run(t, c)
	}
}

func table2D(columns int, values ...float32) *tensor.Tensor {
	return optest.Of(values, len(values)/columns, columns)
}

func with(attrs, changes graph.Attrs) graph.Attrs {
	attrs = maps.Clone(attrs)
	maps.Copy(attrs, changes)
	return attrs
}

// stump is one split of feature 0 at 1, whose leaves vote for target 0.
func stump(prefix string, yes, no float32) graph.Attrs {
	return graph.Attrs{
		"nodes_treeids": []int64{4, 4, 4}, "nodes_nodeids": []int64{9, 5, 7}, "nodes_featureids": []int64{0, 0, 0},
		"nodes_modes": []string{"BRANCH_LEQ", "LEAF", "LEAF"}, "nodes_values": []float32{1, 0, 0},
		"nodes_truenodeids": []int64{7, 0, 0}, "nodes_falsenodeids": []int64{5, 0, 0},
		prefix + "_treeids": []int64{4, 4}, prefix + "_nodeids": []int64{7, 5},
		prefix + "_ids": []int64{0, 0}, prefix + "_weights": []float32{yes, no},
	}
}

func TestComparisons(t *testing.T) {
	definitions := map[string]func(x, limit float32) bool{
		"BRANCH_LEQ": func(x, limit float32) bool { return x <= limit }, "BRANCH_LT": func(x, limit float32) bool { return x < limit },
		"BRANCH_GTE": func(x, limit float32) bool { return x >= limit }, "BRANCH_GT": func(x, limit float32) bool { return x > limit },
		"BRANCH_EQ": func(x, limit float32) bool { return x == limit }, "BRANCH_NEQ": func(x, limit float32) bool { return x != limit },
	}
	values := []float32{-inf, -1, float32(math.Copysign(0, -1)), 0, 1, inf, nan}
	for mode, holds := range definitions {
		for _, limit := range values {
			for missing := range int64(2) {
				want := make([]float32, len(values))
				for i, x := range values {
					if isNaN := math.IsNaN(float64(x)); isNaN && missing == 1 || !isNaN && holds(x, limit) {
						want[i] = 1
					}
				}
				run(t, optest.Case{Op: "TreeEnsembleRegressor", Name: fmt.Sprint(mode, limit, missing), Attrs: with(stump("target", 1, 0), graph.Attrs{
					"nodes_modes": []string{mode, "LEAF", "LEAF"}, "nodes_values": []float32{limit, 0, 0},
					"nodes_missing_value_tracks_true": []int64{missing, 0, 0},
				}), In: optest.Values{table2D(1, values...)}, Want: optest.Values{table2D(1, want...)}})
			}
		}
	}
}

// Rows reach leaves at every depth of a ladder, over several blocks.
func TestRowsThatFinishAtDifferentDepths(t *testing.T) {
	const steps, rows = 9, 300
	var next, own, modes, isLast []int64
	for i := range int64(steps) {
		next, own, modes, isLast = append(next, i+1), append(own, i), append(modes, 0), append(isLast, (i+1)/steps)
	}
	x, want := make([]float32, rows), make([]float32, rows)
	for i := range x {
		x[i] = float32(i * 7 % 13)
		want[i] = min(x[i], steps)
	}
	run(t, optest.Case{Op: "TreeEnsemble", Opset: 5, Attrs: graph.Attrs{
		"tree_roots": []int64{0}, "nodes_modes": ops.Make(tensor.Uint8, modes, steps), "nodes_featureids": modes, "nodes_splits": optest.Iota(steps),
		"nodes_truenodeids": own, "nodes_trueleafs": slices.Repeat([]int64{1}, steps), "nodes_falsenodeids": next, "nodes_falseleafs": isLast,
		"leaf_weights": optest.Iota(steps + 1), "leaf_targetids": make([]int64, steps+1),
	}, In: optest.Values{table2D(1, x...)}, Want: optest.Values{table2D(1, want...)}})
}

func TestSetMembership(t *testing.T) {
	x := []float32{-1, 0, 1, 2, 3, 4, 5, 6, 7, 8, nan}
	for size := range 7 {
		members, want := []float32{7, 0, 4, 0, 3, 6}[:size], make([]float32, len(x))
		for i, v := range x {
			want[i] = float32(bit(slices.Contains(members, v)))
		}
		run(t, optest.Case{Op: "TreeEnsemble", Opset: 5, Name: fmt.Sprint(members), Attrs: graph.Attrs{
			"tree_roots": []int64{0}, "nodes_modes": optest.Of([]uint8{6}), "nodes_featureids": []int64{0}, "nodes_splits": optest.Floats(0),
			"nodes_truenodeids": []int64{1}, "nodes_trueleafs": []int64{1}, "nodes_falsenodeids": []int64{0}, "nodes_falseleafs": []int64{1},
			"leaf_weights": optest.Iota(2), "leaf_targetids": []int64{0, 0}, "membership_values": optest.Of(append(members, nan)),
		}, In: optest.Values{table2D(1, x...)}, Want: optest.Values{table2D(1, want...)}})
	}
}

func TestAggregates(t *testing.T) {
	twoLeaves := graph.Attrs{
		"nodes_treeids": []int64{0, 1}, "nodes_nodeids": []int64{0, 0}, "nodes_featureids": []int64{0, 0}, "nodes_modes": []string{"LEAF", "LEAF"},
		"nodes_values": []float32{0, 0}, "nodes_truenodeids": []int64{0, 0}, "nodes_falsenodeids": []int64{0, 0},
		"target_treeids": []int64{0, 1, 1}, "target_nodeids": []int64{0, 0, 0}, "target_ids": []int64{0, 0, 1}, "target_weights": []float32{2, 6, -4},
		"n_targets": int64(3), "base_values": []float32{0, 0, 10},
	}
	for name, want := range map[string][]float32{"SUM": {8, -4, 10}, "AVERAGE": {4, -2, 10}, "MIN": {2, -4, 10}, "MAX": {6, -4, 10}} {
		run(t, optest.Case{Op: "TreeEnsembleRegressor", Name: name, Attrs: with(twoLeaves, graph.Attrs{"aggregate_function": name}),
			In: optest.Values{optest.Ints(0)}, Want: optest.Values{table2D(3, want...)}})
	}
}

func TestTreeClassifier(t *testing.T) {
	const op = "TreeEnsembleClassifier"
	x, labels := optest.Values{table2D(1, 0, 2)}, graph.Attrs{"classlabels_int64s": []int64{3, 7}}
	binary := func(yes, no float32, more graph.Attrs) graph.Attrs {
		return with(with(stump("class", yes, no), labels), more)
	}
	log3 := float32(math.Log(3))
	run(t, []optest.Case{
		{Op: op, Name: "probabilities", Attrs: binary(0.5, 0.75, nil), In: x, Want: optest.Values{optest.Ints(3, 7), table2D(2, 0.5, 0.5, 0.25, 0.75)}},
		{Op: op, Name: "margins", Attrs: binary(-1, 0.25, nil), In: x, Want: optest.Values{optest.Ints(3, 7), table2D(2, 1, -1, -0.25, 0.25)}},
		{Op: op, Name: "margins that are all positive", Attrs: binary(0, 2*log3, graph.Attrs{"post_transform": "LOGISTIC", "base_values": []float32{-log3}}),
			In: x, Want: optest.Values{optest.Ints(3, 7), table2D(2, 0.75, 0.25, 0.25, 0.75)}},
		{Op: op, Name: "a base value for each class", Attrs: binary(-1, 1, graph.Attrs{"base_values": []float32{0.5, 0.5}}),
			In: x, Want: optest.Values{optest.Ints(3, 7), table2D(2, 0.5, -0.5, -1.5, 1.5)}},
		{Op: op, Name: "votes for both classes", Attrs: binary(1, 2, graph.Attrs{"class_ids": []int64{0, 1}}),
			In: x, Want: optest.Values{optest.Ints(3, 7), table2D(2, 1, 0, 0, 2)}},
		{Op: op, Name: "no rows", Attrs: binary(0, 1, nil), In: optest.Values{table2D(1)}, Want: optest.Values{optest.Ints(), table2D(2)}},
		{Op: op, Attrs: binary(0, 1, graph.Attrs{"nodes_truenodeids": []int64{9, 0, 0}}), In: x, Err: "form a cycle"},
		{Op: op, Attrs: binary(0, 1, graph.Attrs{"nodes_truenodeids": []int64{8, 0, 0}}), In: x, Err: "tree 4 has no node 8"},
		{Op: op, Attrs: binary(0, 1, graph.Attrs{"nodes_nodeids": []int64{9, 5, 5}}), In: x, Err: "node 5 twice"},
		{Op: op, Attrs: binary(0, 1, graph.Attrs{"nodes_featureids": []int64{1, 0, 0}}), In: x, Err: "read feature 1"},
		{Op: op, Attrs: binary(0, 1, graph.Attrs{"nodes_values": []float32{1}}), In: x, Err: "differ in length"},
		{Op: op, Attrs: binary(0, 1, graph.Attrs{"class_ids": []int64{0, 2}}), In: x, Err: "target 2 of 2"},
		{Op: op, Attrs: stump("class", 0, 1), In: x, Err: "is required"},
	}...)
}
