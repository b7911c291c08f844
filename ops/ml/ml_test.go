package ml

import (
	"math"
	"testing"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/compare"
	"github.com/kiln/kiln/internal/testkit/optest"
	"github.com/kiln/kiln/tensor"
)

func words(values ...string) *tensor.Tensor { return optest.Of(values) }

func TestTransforms(t *testing.T) {
	identity := graph.Attrs{"targets": int64(3), "coefficients": []float32{1, 0, 0, 0, 1, 0, 0, 0, 1}}
	log3 := float32(math.Log(3))
	for name, c := range map[string][2][]float32{
		"SOFTMAX":      {{0, log3, 0}, {0.2, 0.6, 0.2}},
		"SOFTMAX_ZERO": {{0, -1000, -1000, 0, 0, 0}, {0, 0.5, 0.5, 0, 0, 0}},
		"LOGISTIC":     {{0, log3, -1000}, {0.5, 0.75, 0}},
		"PROBIT":       {{0.5, 0.8413447, 0.1586553}, {0, 1, -1}},
	} {
		run(t, optest.Case{Op: "LinearRegressor", Name: name, Attrs: with(identity, graph.Attrs{"post_transform": name}),
			In: optest.Values{table2D(3, c[0]...)}, Want: optest.Values{table2D(3, c[1]...)}})
	}
}

func TestLinearModelsAndSVMs(t *testing.T) {
	x := optest.Values{table2D(1, 0, 2)}
	one := graph.Attrs{"coefficients": []float32{2}, "intercepts": []float32{-1}, "classlabels_strings": []string{"no", "yes"}}
	svr := graph.Attrs{"n_supports": int64(1), "support_vectors": []float32{2}, "coefficients": []float32{3}, "rho": []float32{-2}, "kernel_params": []float32{0.5, 1, 2}}
	svc := graph.Attrs{
		"classlabels_ints": []int64{5, 6, 7}, "vectors_per_class": []int64{1, 1, 1}, "support_vectors": []float32{1, 2, 3},
		"coefficients": []float32{1, -2, 3, 4, 5, -6}, "rho": []float32{1, 2, 3},
	}
	// Pairs that agree exactly with the probabilities 1/2, 1/4 and 1/4.
	log2 := float32(math.Ln2)
	calibrated := optest.Case{Domain: domain, Op: "SVMClassifier", Name: "calibrated", Tol: compare.Tolerance{Absolute: 0.005},
		Attrs: with(svc, graph.Attrs{"prob_a": []float32{-log2, -log2, 1}, "prob_b": []float32{0, log2, -3}}),
		In:    optest.Values{optest.Floats(0)}, Want: optest.Values{optest.Ints(5), table2D(3, 0.5, 0.25, 0.25)}}
	optest.Run(t, calibrated)
	run(t, []optest.Case{
		{Op: "LinearClassifier", Name: "one row for two classes", Attrs: one, In: x, Want: optest.Values{words("no", "yes"), table2D(2, 2, -1, -2, 3)}},
		{Op: "LinearClassifier", Name: "only labels", Attrs: with(one, graph.Attrs{"coefficients": []float32{1, -1}, "intercepts": []float32{0, 1}}),
			In: x, Want: optest.Values{words("yes", "no")}},
		{Op: "LinearClassifier", Attrs: one, In: optest.Values{optest.Iota(1, 2)}, Err: "has 2 features, but the model takes 1"},
		{Op: "LinearRegressor", Attrs: graph.Attrs{"targets": int64(0)}, In: x, Err: "do not make 0 rows"},
		{Op: "SVMRegressor", Name: "polynomial", Attrs: with(svr, graph.Attrs{"kernel_type": "POLY"}), In: x, Want: optest.Values{table2D(1, 1, 25)}},
		{Op: "SVMRegressor", Name: "radial", Attrs: with(svr, graph.Attrs{"kernel_type": "RBF"}), In: x, Want: optest.Values{table2D(1, float32(3*math.Exp(-2)-2), 1)}},
		{Op: "SVMRegressor", Name: "one class", Attrs: with(svr, graph.Attrs{"one_class": int64(1)}), In: x, Want: optest.Values{table2D(1, -1, 1)}},
		{Op: "SVMClassifier", Name: "a tie goes to the first", Attrs: svc, In: x, Want: optest.Values{optest.Ints(5, 5), table2D(3, 1, 2, 3, -5, 28, -13)}},
		{Op: "SVMClassifier", Attrs: with(svc, graph.Attrs{"rho": []float32{1, 2, 20}}), In: x, Want: optest.Values{optest.Ints(5, 6), table2D(3, 1, 2, 20, -5, 28, 4)}},
		{Op: "SVMClassifier", Attrs: with(svc, graph.Attrs{"rho": []float32{1}}), In: x, Err: "each of 3 pairs"},
	}...)
}

func TestFeatures(t *testing.T) {
	x := optest.Values{table2D(2, 3, -4, 0, 0)}
	run(t, []optest.Case{
		{Op: "Scaler", Attrs: graph.Attrs{"offset": []float32{1, 2}, "scale": []float32{2}}, In: x, Want: optest.Values{table2D(2, 4, -12, -2, -4)}},
		{Op: "Scaler", Attrs: graph.Attrs{"offset": []float32{1, 2, 3}, "scale": []float32{2}}, In: x, Err: "offset has 3 values"},
		{Op: "Normalizer", Name: "L2", Attrs: graph.Attrs{"norm": "L2"}, In: x, Want: optest.Values{table2D(2, 0.6, -0.8, 0, 0)}},
		{Op: "Normalizer", Name: "L1", Attrs: graph.Attrs{"norm": "L1"}, In: x, Want: optest.Values{table2D(2, 3.0/7, -4.0/7, 0, 0)}},
		{Op: "Normalizer", Name: "MAX", In: x, Want: optest.Values{table2D(2, 1, -4.0/3, 0, 0)}},
		{Op: "Binarizer", In: optest.Values{optest.Ints(-1, 0, 5)}, Want: optest.Values{optest.Ints(0, 0, 1)}},
		{Op: "Imputer", Attrs: graph.Attrs{"imputed_value_floats": []float32{7, 8}, "replaced_value_float": nan},
			In: optest.Values{table2D(2, 0, nan, nan, 1)}, Want: optest.Values{table2D(2, 0, 8, 7, 1)}},
		{Op: "Imputer", Name: "large integers", Attrs: graph.Attrs{"imputed_value_int64s": []int64{7}, "replaced_value_int64": int64(1 << 60)},
			In: optest.Values{optest.Ints(1<<60, 1<<60+1)}, Want: optest.Values{optest.Ints(7, 1<<60+1)}},
		{Op: "ArrayFeatureExtractor", In: optest.Values{words("a", "b"), optest.Of([]int64{1, 0, 1}, 3, 1)}, Want: optest.Values{optest.Shaped(words("b", "a", "b"), 1, 3)}},
		{Op: "ArrayFeatureExtractor", In: optest.Values{words("a"), optest.Ints(-1)}, Err: "out of range"},
		{Op: "FeatureVectorizer", Attrs: graph.Attrs{"inputdimensions": []int64{1, 3}}, In: optest.Values{optest.Floats(1, 2), table2D(2, 3, 4)},
			Want: optest.Values{table2D(4, 1, 3, 4, 0)}},
	}...)
}

func TestEncoders(t *testing.T) {
	both := graph.Attrs{"cats_strings": []string{"a", "b"}, "cats_int64s": []int64{5, 6}}
	categories := graph.Attrs{"cats_int64s": []int64{0, 4}}
	run(t, []optest.Case{
		{Op: "CategoryMapper", Attrs: both, In: optest.Values{words("b", "z")}, Want: optest.Values{optest.Ints(6, -1)}},
		{Op: "CategoryMapper", Attrs: both, In: optest.Values{optest.Ints(0, 5)}, Want: optest.Values{words("_Unused", "a")}},
		{Op: "CategoryMapper", Attrs: both, In: optest.Values{optest.Floats(5)}, Err: "no keys of type float32"},
		{Op: "LabelEncoder", Attrs: graph.Attrs{"classes_strings": []string{"a", "b"}}, In: optest.Values{tensor.Scalar("b")}, Want: optest.Values{tensor.Scalar(int64(1))}},
		{Op: "LabelEncoder", Opset: 4, Name: "NaN and repeated keys", Attrs: graph.Attrs{"keys_floats": []float32{1, nan, 1}, "values_int64s": []int64{5, 6, 7}},
			In: optest.Values{optest.Floats(-nan, 1, 2)}, Want: optest.Values{optest.Ints(6, 7, -1)}},
		{Op: "LabelEncoder", Opset: 2, Attrs: graph.Attrs{"keys_floats": []float32{1}, "values_int64s": []int64{}}, In: optest.Values{optest.Floats(1)}, Err: "1 keys and 0 values"},
		{Op: "OneHotEncoder", Attrs: categories, In: optest.Values{optest.Floats(4.5, 0, nan)}, Want: optest.Values{table2D(2, 0, 1, 1, 0, 0, 0)}},
		{Op: "OneHotEncoder", Attrs: with(categories, graph.Attrs{"zeros": int64(0)}), In: optest.Values{optest.Ints(4, 3)}, Err: "element 1 is not"},
	}...)
}

func TestMaps(t *testing.T) {
	x := optest.Values{tensor.Map{Keys: optest.Ints(2, 0), Values: optest.Floats(1.5, 3)}}
	labels := graph.Attrs{"classlabels_strings": []string{"b", "a"}}
	row := func(values ...float32) tensor.Map {
		return tensor.Map{Keys: words("b", "a"), Values: optest.Floats(values...)}
	}
	run(t, []optest.Case{
		{Op: "ZipMap", Attrs: labels, In: optest.Values{optest.Iota(2, 2)}, Want: optest.Values{tensor.Sequence{row(0, 1), row(2, 3)}}},
		{Op: "ZipMap", Attrs: labels, In: optest.Values{optest.Iota(3)}, Err: "2 labels for 3 columns"},
		{Op: "DictVectorizer", Attrs: graph.Attrs{"int64_vocabulary": []int64{5, 2}}, In: x, Want: optest.Values{table2D(2, 0, 1.5)}},
		{Op: "DictVectorizer", Attrs: graph.Attrs{"string_vocabulary": []string{"a"}}, In: x, Err: "keys of type string"},
		{Op: "CastMap", In: x, Want: optest.Values{table2D(2, 3, 1.5)}},
		{Op: "CastMap", Attrs: graph.Attrs{"cast_to": "TO_STRING", "map_form": "SPARSE", "max_map": int64(3)}, In: x,
			Want: optest.Values{optest.Shaped(words("3", "0", "1.5"), 1, 3)}},
		{Op: "CastMap", Attrs: graph.Attrs{"map_form": "SPARSE"}, In: x, Err: "key 2 is out of range"},
	}...)
}
