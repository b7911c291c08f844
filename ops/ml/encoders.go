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
			return &OneHotEncoder{Categories: newIndex(requiredList(a, "cats_strings", "cats_int64s")), Strict: !a.Bool("zeros", true)}
		}),
	)
}

// Index finds the positions of keys. Of keys that repeat the last counts, and NaN matches NaN.
type Index struct {
	DType   tensor.DType
	Size    int
	Strings map[string]int
	Numbers map[int64]int // floats go by FloatKey
}

func newIndex(keys *tensor.Tensor) *Index {
	x := &Index{DType: keys.DType(), Size: keys.Len()}
	if x.DType == tensor.String {
		x.Strings = positionsOf(ops.Must(tensor.Data[string](keys)))
	} else {
		x.Numbers = positionsOf(x.numberKeys(keys))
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
func (x *Index) numberKeys(t *tensor.Tensor) []int64 {
	if !x.DType.IsFloat() {
		return ops.Ints(t)
	}
	keys := make([]int64, t.Len())
	for i, v := range ops.Floats(t) {
		keys[i] = FloatKey(v)
	}
	return keys
}

// FloatKey is the same for both zeros, and for every NaN.
func FloatKey(v float64) int64 {
	switch {
	case v == 0:
		return 0
	case math.IsNaN(v):
		v = math.NaN()
	}
	return int64(math.Float64bits(v))
}

// find returns the position of each element of t, or x.Size for one that is no key.
func (x *Index) find(t *tensor.Tensor) []int {
	if x.DType == tensor.String {
		return lookUp(x.Strings, ops.Must(tensor.Data[string](t)), x.Size)
	}
	return lookUp(x.Numbers, x.numberKeys(t), x.Size)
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

// Table maps keys to values.
type Table struct {
	Keys   *Index
	Values *tensor.Tensor // ends with the default
}

// newTable reads the default that suits the values.
func newTable(a *ops.Attrs, keys, values *tensor.Tensor) Table {
	a.Ignore("default_string", "default_int64")
	if keys.Len() != values.Len() {
		a.Failf("there are %d keys and %d values", keys.Len(), values.Len())
	}
	var fallback *tensor.Tensor
	switch dtype := values.DType(); {
	case a.Opset >= 4 && a.Has("default_tensor"):
		if fallback = listAttr(a, "default_tensor"); fallback == nil || fallback.Len() != 1 || fallback.DType() != dtype {
			a.Failf("default_tensor must be one %s", dtype)
			return Table{}
		}
	case dtype == tensor.String:
		fallback = tensor.Scalar(ops.Attr(a, "default_string", "_Unused"))
	case dtype.IsFloat():
		fallback = ops.Make(dtype, []float64{a.Float("default_float", float32(math.Copysign(0, -1)))})
	default:
		fallback = ops.Make(dtype, []int64{ops.Attr(a, "default_int64", int64(-1))})
	}
	t := Table{newIndex(keys), ops.Must(tensor.New(values.DType(), values.Len()+1))}
	opkit.Copier(t.Values, values)(0, 0, values.Len())
	opkit.Copier(t.Values, fallback)(values.Len(), 0, 1)
	return t
}

// Encoder maps each element through the table whose keys are of its type.
type Encoder struct {
	ops.AnyRank
	tables []Table
}

func bothWays(a *ops.Attrs, names, codes *tensor.Tensor) graph.Op {
	return &Encoder{tables: []Table{newTable(a, names, codes), newTable(a, codes, names)}}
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
	return &Encoder{tables: []Table{newTable(a, list("keys"), list("values"))}}
}

// TableFor returns the table whose keys are of a type.
func (op *Encoder) TableFor(dtype tensor.DType) (Table, error) {
	for _, t := range op.tables {
		if t.Keys.DType == dtype {
			return t, nil
		}
	}
	return Table{}, fmt.Errorf("it has no keys of type %s", dtype)
}

// Infer implements graph.Op.
func (op *Encoder) Infer(in []graph.Type) ([]graph.Type, error) {
	t, err := op.TableFor(in[0].DType)
	if err != nil {
		return nil, err
	}
	return ops.Types(in[0].As(t.Values.DType()))
}

// Eval implements ops.Kernel.
func (op *Encoder) Eval(_ *ops.Env, in, out []*tensor.Tensor) error {
	t := ops.Must(op.TableFor(in[0].DType()))
	pick(out[0], t.Values, t.Keys.find(in[0]))
	return nil
}

// OneHotEncoder adds an axis of categories, with a 1 at that of each element.
type OneHotEncoder struct {
	ops.AnyRank
	Categories *Index
	Strict     bool // an unknown category is an error, not a row of zeros
}

// Infer implements graph.Op.
func (op *OneHotEncoder) Infer(in []graph.Type) ([]graph.Type, error) {
	var c opkit.OperandCheck
	if op.Categories.DType == tensor.String {
		c.That(in[0].DType == tensor.String, "the categories are strings")
	} else {
		c.Keep(opkit.SameNumeric(in[0]))
	}
	y := in[0].As(tensor.Float32)
	if y.Ranked {
		y.Shape = append(slices.Clone(y.Shape), graph.Known(op.Categories.Size))
	}
	return c.Types(y)
}

// Eval implements ops.Kernel.
func (op *OneHotEncoder) Eval(_ *ops.Env, in, out []*tensor.Tensor) error {
	y, size := ops.Must(tensor.Data[float32](out[0])), op.Categories.Size
	var reals []float64
	if in[0].DType().IsFloat() {
		reals = ops.Floats(in[0])
	}
	for i, position := range op.Categories.find(in[0]) {
		if position < size && (reals == nil || !math.IsNaN(reals[i])) { // NaN converts to 0, but is not that category
			y[i*size+position] = 1
		} else if op.Strict {
			return op.Unknown(i)
		}
	}
	return nil
}

// Unknown returns the error of a strict encoder.
func (*OneHotEncoder) Unknown(element int) error {
	return fmt.Errorf("element %d is not one of the categories", element)
}
