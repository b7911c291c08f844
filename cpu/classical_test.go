package cpu_test

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/compare"
	"github.com/kiln/kiln/internal/sample"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

func (c *nodeCase) mlNode(opType string, opset int, attrs graph.Attrs, outputs int, inputs ...*graph.Value) []*graph.Value {
	return c.Add(&graph.Node{Domain: "ai.onnx.ml", Opset: opset, OpType: opType, Attrs: attrs, Inputs: inputs}, outputs)
}

func (c *nodeCase) list(n int) []float32 {
	return ops.Must(tensor.Data[float32](c.Tensor(tensor.Float32, n)))
}

func (c *nodeCase) rows() int { return sample.Pick(c.Source, 0, 1, 1, 7, c.Between(100, 400)) }

func (c *nodeCase) label(attrs graph.Attrs, integers string, classes int) {
	if c.Chance(2) {
		attrs[integers] = []int64{7, 3, 9, 1, 4}[:classes]
	} else {
		attrs["classlabels_strings"] = []string{"a", "b", "c", "d", "e"}[:classes]
	}
}

func (c *nodeCase) transform() string {
	return sample.Pick(c.Source, "NONE", "NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO")
}

// edge is a value that features and thresholds often share. A tenth is not the same in float32.
func (c *nodeCase) edge() float64 {
	return sample.Pick(c.Source, float64(c.Between(-2, 2)), float64(c.Between(-2, 2)), float64(c.Between(-2, 2))/10,
		sample.Pick(c.Source, math.NaN(), math.Inf(1), math.Inf(-1), math.Copysign(0, -1), 1e300, -1e300))
}

func (c *nodeCase) edges(dtype tensor.DType, shape ...int) *graph.Value {
	values := make([]float64, ops.Product(shape))
	for i := range values {
		values[i] = c.edge()
	}
	return c.feed(ops.Make(dtype, values, shape...))
}

func extend[T any](attrs graph.Attrs, name string, values ...T) {
	old, _ := attrs[name].([]T)
	attrs[name] = append(old, values...)
}

func TestNamedTreesMatchTheReference(t *testing.T) {
	agreeOnSeeds(t, 100, rounded, func(c *nodeCase) []*graph.Value {
		attrs, targets, prefix, votes := graph.Attrs{"post_transform": c.transform()}, c.Between(2, 4), sample.Pick(c.Source, "target", "class"), c.Between(1, 3)
		votedFor := sample.Pick(c.Source, 1, targets)
		for tree := range int64(c.Between(1, 20)) {
			for node, count := int64(0), int64(1); node < count; node++ {
				mode := "LEAF"
				if count < 40 && !c.Chance(3) {
					mode, count = "BRANCH_"+sample.Pick(c.Source, "LEQ", "LT", "GTE", "GT", "EQ", "NEQ"), count+2
				}
				extend(attrs, "nodes_modes", mode)
				extend(attrs, "nodes_values", float32(c.edge()))
				for name, value := range map[string]int64{"treeids": tree, "nodeids": node, "featureids": c.Int64N(4), "truenodeids": count - 2, "falsenodeids": count - 1, "missing_value_tracks_true": c.flag()} {
					extend(attrs, "nodes_"+name, value)
				}
				for i := 0; mode == "LEAF" && i < votes; i++ {
					extend(attrs, prefix+"_treeids", tree)
					extend(attrs, prefix+"_nodeids", node)
					extend(attrs, prefix+"_ids", int64(c.IntN(votedFor)))
					extend(attrs, prefix+"_weights", c.list(1)...)
				}
			}
		}
		x := c.edges(sample.Pick(c.Source, tensor.Float32, tensor.Float32, tensor.Float64, tensor.Int64), c.rows(), 4)
		if attrs["base_values"] = c.list(targets); prefix == "class" {
			c.label(attrs, "classlabels_int64s", targets)
			return c.mlNode("TreeEnsembleClassifier", 1, attrs, c.Between(1, 2), x)
		}
		attrs["n_targets"], attrs["aggregate_function"] = int64(targets), sample.Pick(c.Source, "SUM", "AVERAGE", "MIN", "MAX")
		return c.mlNode("TreeEnsembleRegressor", 1, attrs, 1, x)
	})
}

func TestIndexedTreesMatchTheReference(t *testing.T) {
	checkSeeds(t, 100, exact, func(c *nodeCase) []*graph.Value {
		const nodes, leaves = 30, 10
		attrs := graph.Attrs{"n_targets": int64(2), "aggregate_function": c.Int64N(4), "tree_roots": ops.Ints(c.Integers(tensor.Int64, 0, nodes-1, c.Between(1, 12)))}
		modes, splits, members := make([]uint8, nodes), make([]float64, nodes), []float64{}
		for node := range nodes {
			modes[node], splits[node] = uint8(c.Between(0, 6)), c.edge()
			for n := c.Between(0, 4); modes[node] == 6 && n >= 0; n-- {
				members = append(members, []float64{math.NaN(), 1, -2, 0, 0.1}[n])
			}
			extend(attrs, "nodes_featureids", c.Int64N(3))
			extend(attrs, "nodes_missing_value_tracks_true", c.flag())
			for _, side := range []string{"true", "false"} {
				next, isLeaf := int64(node+c.Between(1, 8)), int64(0)
				if next >= nodes {
					next, isLeaf = c.Int64N(leaves), 1
				}
				extend(attrs, "nodes_"+side+"nodeids", next)
				extend(attrs, "nodes_"+side+"leafs", isLeaf)
			}
		}
		attrs["nodes_modes"], attrs["nodes_splits"] = ops.Make(tensor.Uint8, modes, nodes), ops.Make(tensor.Float64, splits, nodes)
		attrs["membership_values"], attrs["leaf_weights"] = ops.Make(tensor.Float64, members, len(members)), c.Tensor(tensor.Float64, leaves)
		attrs["leaf_targetids"] = ops.Ints(c.Integers(tensor.Int64, 0, 1, leaves))
		return c.mlNode("TreeEnsemble", 5, attrs, 1, c.edges(sample.Pick(c.Source, tensor.Float32, tensor.Float64), c.rows(), 3))
	})
}

func TestLinearModelsAndSVMsMatchTheReference(t *testing.T) {
	// A sum's error follows the size of its terms, not its own.
	agreeOnSeeds(t, 160, compare.Tolerance{Relative: 1e-5, Absolute: 1e-4}, func(c *nodeCase) []*graph.Value {
		features, classes := c.Between(1, 20), c.Between(2, 4)
		attrs, x := graph.Attrs{"post_transform": sample.Pick(c.Source, "NONE", "NONE", "SOFTMAX", "LOGISTIC")}, c.floats(c.rows(), features)
		switch c.IntN(6) {
		case 0:
			attrs["targets"], attrs["coefficients"], attrs["intercepts"] = int64(classes-1), c.list((classes-1)*features), c.list(classes-1)
			return c.mlNode("LinearRegressor", 1, attrs, 1, x)
		case 1:
			c.label(attrs, "classlabels_ints", classes)
			if classes == 2 {
				classes = c.Between(1, 2)
			}
			attrs["coefficients"], attrs["intercepts"] = c.list(classes*features), c.list(classes)
			return c.mlNode("LinearClassifier", 1, attrs, 2, x)
		}
		perClass, count, pairs := ops.Ints(c.Integers(tensor.Int64, 0, 40, classes)), 0, classes*(classes-1)/2
		perClass[0]++
		for _, n := range perClass {
			count += int(n)
		}
		attrs["kernel_type"], attrs["support_vectors"] = sample.Pick(c.Source, "LINEAR", "POLY", "RBF", "SIGMOID"), c.list(count*features)
		attrs["kernel_params"] = []float32{0.2 / float32(features), 0.5, float32(c.Between(1, 4))}
		if c.Chance(3) {
			attrs["n_supports"], attrs["coefficients"], attrs["rho"], attrs["one_class"] = int64(count), c.list(count), c.list(1), c.flag()
			return c.mlNode("SVMRegressor", 1, attrs, 1, x)
		}
		c.label(attrs, "classlabels_ints", classes)
		if attrs["vectors_per_class"], attrs["coefficients"], attrs["rho"] = perClass, c.list((classes-1)*count), c.list(pairs); classes == 2 && c.Chance(2) {
			attrs["prob_a"], attrs["prob_b"] = c.list(pairs), c.list(pairs)
		}
		return c.mlNode("SVMClassifier", 1, attrs, 2, x)
	})
}

func TestFeatureTransformsMatchTheReference(t *testing.T) {
	agreeOnSeeds(t, 200, compare.Tolerance{Relative: 3e-7}, func(c *nodeCase) []*graph.Value {
		dtype, features := sample.Pick(c.Source, tensor.Float32, tensor.Float32, tensor.Float64, tensor.Int64, tensor.Int32), c.Between(1, 20)
		rows, each := c.rows(), sample.Pick(c.Source, 1, features)
		x, attrs := c.edges(dtype, rows, features), graph.Attrs{}
		switch c.IntN(6) {
		case 0:
			return c.mlNode("Scaler", 1, graph.Attrs{"offset": c.list(each), "scale": c.list(features)}, 1, x)
		case 1:
			return c.mlNode("Binarizer", 1, graph.Attrs{"threshold": float32(c.edge())}, 1, x)
		case 2:
			if attrs["imputed_value_floats"], attrs["replaced_value_float"] = c.list(each), float32(c.edge()); !dtype.IsFloat() {
				attrs = graph.Attrs{"imputed_value_int64s": ops.Ints(c.Integers(tensor.Int64, 5, 50, each)), "replaced_value_int64": c.flag()}
			}
			return c.mlNode("Imputer", 1, attrs, 1, x)
		case 3:
			y := c.mlNode("Normalizer", 1, graph.Attrs{"norm": sample.Pick(c.Source, "MAX", "L1", "L2")}, 1, x)
			huge := ops.Make(tensor.Float32, slices.Repeat([]float64{sample.Pick(c.Source, 3e38, 1e-44, 0)}, features), features)
			return append(y, c.mlNode("Normalizer", 1, graph.Attrs{"norm": "L2"}, 1, c.feed(huge))...)
		case 4:
			return c.mlNode("ArrayFeatureExtractor", 1, nil, 1, x, c.feed(c.Integers(tensor.Int64, 0, features-1+min(rows, c.IntN(2)), c.Between(0, 4))))
		default:
			return c.mlNode("FeatureVectorizer", 1, graph.Attrs{"inputdimensions": []int64{int64(c.Between(0, 20)), 3}}, 1, x, c.edges(tensor.Float32, rows, 3))
		}
	})
}

func TestCategoriesMatchTheReference(t *testing.T) {
	agreeOnSeeds(t, 100, exact, func(c *nodeCase) []*graph.Value {
		rows := c.rows()
		names := make([]string, rows)
		for i := range names {
			names[i] = fmt.Sprint(c.Between(-1, 2))
		}
		lists := map[string]any{"strings": []string{"1", "0", "7", "1"}, "int64s": []int64{1, 0, sample.Pick[int64](c.Source, -2, math.MinInt64), 1}, "floats": []float32{1, 0, float32(math.NaN()), 0.1}}
		from, to := sample.Pick(c.Source, "strings", "int64s", "floats"), sample.Pick(c.Source, "strings", "int64s", "floats")
		var x *graph.Value
		if from == "strings" {
			x = c.feed(ops.Must(tensor.FromSlice(names, rows)))
		} else {
			x = c.edges(map[string]tensor.DType{"int64s": tensor.Int64, "floats": tensor.Float32}[from], rows)
		}
		out := c.mlNode("LabelEncoder", 2, graph.Attrs{"keys_" + from: lists[from], "values_" + to: lists[to]}, 1, x)
		if from == "floats" {
			from = "int64s"
		}
		hot, attrs := c.mlNode("OneHotEncoder", 1, graph.Attrs{"cats_" + from: lists[from], "zeros": min(c.Int64N(4), 1)}, 1, x), graph.Attrs{}
		c.label(attrs, "classlabels_int64s", 4)
		return slices.Concat(out, hot, c.mlNode("ZipMap", 1, attrs, 1, hot...))
	})
}
