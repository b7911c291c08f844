package elementwise_test

import (
	"math"
	"testing"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/compare"
	. "github.com/kiln/kiln/internal/testkit/optest"
)

func TestEarlyOperators(t *testing.T) {
	ab, near := graph.Attrs{"alpha": float32(2), "beta": float32(3)}, compare.Tolerance{Relative: 1e-6}
	border := func(size ...int64) graph.Attrs { return graph.Attrs{"border": []int64{1, 2, 2, 0}, "scale": size} }
	image := Values{Iota(1, 1, 4, 4)}
	Run(t,
		Case{Op: "Affine", Attrs: ab, In: Values{Floats(1, -2)}, Want: Values{Floats(5, -1)}},
		Case{Op: "ScaledTanh", Attrs: ab, In: Values{Floats(1)}, Want: Values{Floats(float32(2 * math.Tanh(3)))}, Tol: near},
		Case{Op: "ScaledTanh", In: Values{Floats(1)}, Err: "required"},
		Case{Op: "ParametricSoftplus", Attrs: ab, In: Values{Floats(0, 20)}, Want: Values{Floats(2*math.Ln2, 120)}, Tol: near},
		Case{Op: "Scale", Attrs: graph.Attrs{"scale": float32(3)}, In: Values{Floats(2)}, Want: Values{Floats(6)}},
		Case{Op: "DynamicSlice", In: Values{Iota(5), Ints(1), Ints(3)}, Want: Values{Floats(1, 2)}},
		Case{Op: "ImageScaler", Attrs: graph.Attrs{"scale": float32(2), "bias": []float32{10, 20}},
			In: Values{Iota(1, 2, 1, 2)}, Want: Values{Shaped(Floats(10, 12, 24, 26), 1, 2, 1, 2)}},
		Case{Op: "ImageScaler", Attrs: graph.Attrs{"bias": []float32{10, 20}}, In: image, Err: "each channel"},
		Case{Op: "Crop", Attrs: border(), In: image, Want: Values{Shaped(Floats(9, 13), 1, 1, 2, 1)}},
		Case{Op: "Crop", Attrs: border(1, 3), In: image, Want: Values{Shaped(Floats(9, 10, 11), 1, 1, 1, 3)}},
		Case{Op: "Crop", Attrs: border(3, 1), In: image, Err: "does not fit"},
		Case{Op: "Cast", Opset: 1, Attrs: graph.Attrs{"to": "INT64"}, In: Values{Floats(2.5)}, Want: Values{Ints(2)}},
		Case{Op: "Cast", Opset: 1, Attrs: graph.Attrs{"to": "LONG"}, In: Values{Floats(2.5)}, Err: "LONG"},
		Case{Op: "Split", Opset: 1, Attrs: graph.Attrs{"split": []int64{1, 2}}, In: Values{Iota(3)}, Want: Values{Floats(0), Floats(1, 2)}},
		Case{Op: "Relu", Name: "with a tool's attribute", Attrs: graph.Attrs{"__layer": "a"}, In: Values{Floats(-1)}, Want: Values{Floats(0)}},
	)
}

func TestConcatPassesOverOperandsOfNoLength(t *testing.T) {
	rows := graph.Attrs{"axis": int64(0)}
	Run(t,
		Case{Op: "Concat", Attrs: rows, In: Values{Iota(0, 1), Iota(2, 3), Iota(0, 5)}, Want: Values{Iota(2, 3)}},
		Case{Op: "Concat", Name: "all", Attrs: rows, In: Values{Iota(0, 1), Iota(0, 5)}, Want: Values{Iota(0, 1)}},
		Case{Op: "Concat", Name: "empty along another axis", Attrs: rows, In: Values{Iota(1, 0), Iota(2, 3)}, Err: "same shape"},
		Case{Op: "Concat", Name: "of another rank", Attrs: rows, In: Values{Iota(0), Iota(2, 3)}, Err: "same shape"},
	)
}
