package ml

import (
	"fmt"
	"math"
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/opkit"
	"github.com/kiln/kiln/tensor"
)

func init() {
	ops.Register(
		define("LabelEncoder", 1, func(a *ops.Attrs) graph.Op {
			names := listOf(ops.Attr[[]string](a, "classes_strings", nil))
			positions := make([]int64, names.Len())
			for i := range positions {
				positions[i] = int64(i)
			}
			return bothWays(a, names, listOf(positions))
		}),
		define("LabelEncoder", 2, buildLabelEncoder),
		define("CategoryMapper", 1, func(a *ops.Attrs) graph.Op {
			return bothWays(a, listOf(ops.Attr[[]string](a, "cats_strings", nil)), listOf(ops.Attr[[]int64](a, "cats_int64s", nil)))
		}),
		define("OneHotEncoder", 1, func(a *ops.Attrs) graph.Op {
			return &oneHotEncoder{categories: newIndex(requiredList(a, "cats_strings", "cats_int64s")), strict: !a.Bool("zeros", true)}
		}),
	)
}

// index finds the positions of keys. Of keys that repeat the last counts, and NaN matches NaN.
type index struct {
	dtype   tensor.DType
	size    int
	strings map[string]int
	numbers map[int64]int
}

func newIndex(keys *tensor.Tensor) *index {
	x := &index{dtype: keys.DType(), size: keys.Len()}
	if x.dtype == tensor.String {
		x.strings = positionsOf(ops.Must(tensor.Data[string](keys)))
	} else {
		x.numbers = positionsOf(x.numberKeys(keys))
	}
	return x
}

func positionsOf[K comparable](keys []K) map[K]int {
	positions := make(map[K]int, len(keys))
	for i, key := range keys {
		positions[key] = i
	}
	return positions
}

// numberKeys returns integers that are equal where the elements are the same key.
func (x *index) numberKeys(t *tensor.Tensor) []int64 {
	if !x.dtype.IsFloat() {
		return ops.Ints(t)
	}
	keys := make([]int64, t.Len())
	for i, v := range ops.Floats(t) {
		if math.IsNaN(v) {
			v = math.NaN()
		}
		if v != 0 {
			keys[i] = int64(math.Float64bits(v))
		}
	}
	return keys
}

// find returns the position of each element of t, or x.size for one that is no key.
func (x *index) find(t *tensor.Tensor) []int {
	if x.dtype == tensor.String {
		return lookUp(x.strings, ops.Must(tensor.Data[string](t)), x.size)
	}
	return lookUp(x.numbers, x.numberKeys(t), x.size)
}

func lookUp[K comparable](positions map[K]int, keys []K, absent int) []int {
	found := make([]int, len(keys))
	for i, key := range keys {
		var ok bool
		if found[i], ok = positions[key]; !ok {
			found[i] = absent
		}
	}
	return found
}

// table maps keys to values.
type table struct {
	keys   *index
	values *tensor.Tensor // ends with the default
}

// newTable reads the default that suits the values.
func newTable(a *ops.Attrs, keys, values *tensor.Tensor) table {
	a.Ignore("default_string", "default_int64")
	if keys.Len() != values.Len() {
		a.Failf("there are %d keys and %d values", keys.Len(), values.Len())
	}
	var fallback *tensor.Tensor
	switch dtype := values.DType(); {
	case a.Opset >= 4 && a.Has("default_tensor"):
		if fallback = listAttr(a, "default_tensor"); fallback == nil || fallback.Len() != 1 || fallback.DType() != dtype {
			a.Failf("default_tensor must be one %s", dtype)
			return table{}
		}
	case dtype == tensor.String:
		fallback = tensor.Scalar(ops.Attr(a, "default_string", "_Unused"))
	case dtype.IsFloat():
		fallback = ops.Make(dtype, []float64{a.Float("default_float", float32(math.Copysign(0, -1)))})
	default:
		fallback = ops.Make(dtype, []int64{ops.Attr(a, "default_int64", int64(-1))})
	}
	t := table{newIndex(keys), ops.Must(tensor.New(values.DType(), values.Len()+1))}
	opkit.Copier(t.values, values)(0, 0, values.Len())
	opkit.Copier(t.values, fallback)(values.Len(), 0, 1)
	return t
}

// encoder maps each element through the table whose keys are of its type.
type encoder struct {
	ops.AnyRank
	tables []table
}

func bothWays(a *ops.Attrs, names, codes *tensor.Tensor) graph.Op {
	return &encoder{tables: []table{newTable(a, names, codes), newTable(a, codes, names)}}
}

func buildLabelEncoder(a *ops.Attrs) graph.Op {
	a.Ignore("default_float")
	list := func(prefix string) *tensor.Tensor {
		names := []string{prefix + "_strings", prefix + "_int64s", prefix + "_floats"}
		if a.Opset >= 4 {
			names = append(names, prefix+"_tensor")
		}
		return requiredList(a, names...)
	}
	return &encoder{tables: []table{newTable(a, list("keys"), list("values"))}}
}

func (op *encoder) tableFor(dtype tensor.DType) (table, error) {
	for _, t := range op.tables {
		if t.keys.dtype == dtype {
			return t, nil
		}
	}
	return table{}, fmt.Errorf("it has no keys of type %s", dtype)
}

func (op *encoder) Infer(in []graph.Type) ([]graph.Type, error) {
	t, err := op.tableFor(in[0].DType)
	if err != nil {
		return nil, err
	}
	return ops.Types(in[0].As(t.values.DType()))
}

func (op *encoder) Eval(_ *ops.Env, in, out []*tensor.Tensor) error {
	t := ops.Must(op.tableFor(in[0].DType()))
	pick(out[0], t.values, t.keys.find(in[0]))
	return nil
}

type oneHotEncoder struct {
	ops.AnyRank
	categories *index
	strict     bool // an unknown category is an error, not a row of zeros
}

func (op *oneHotEncoder) Infer(in []graph.Type) ([]graph.Type, error) {
	var c opkit.OperandCheck
	if op.categories.dtype == tensor.String {
		c.That(in[0].DType == tensor.String, "the categories are strings")
	} else {
		c.Keep(opkit.SameNumeric(in[0]))
	}
	y := in[0].As(tensor.Float32)
	if y.Ranked {
		y.Shape = append(slices.Clone(y.Shape), graph.Known(op.categories.size))
	}
	return c.Types(y)
}

func (op *oneHotEncoder) Eval(_ *ops.Env, in, out []*tensor.Tensor) error {
	y, size := ops.Must(tensor.Data[float32](out[0])), op.categories.size
	var reals []float64
	if in[0].DType().IsFloat() {
		reals = ops.Floats(in[0])
	}
	for i, position := range op.categories.find(in[0]) {
		if position < size && (reals == nil || !math.IsNaN(reals[i])) { // NaN converts to 0, but is not that category
			y[i*size+position] = 1
		} else if op.strict {
			return fmt.Errorf("element %d is not one of the categories", i)
		}
	}
	return nil
}
