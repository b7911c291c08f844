package ml

import (
	"cmp"
	"slices"

	"gonum.org/v1/gonum/floats"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/opkit"
	"github.com/kiln/kiln/tensor"
)

func init() {
	ops.Register(
		define("Scaler", 1, func(a *ops.Attrs) graph.Op { return &Scaler{Offsets: a.Floats("offset"), Scales: a.Floats("scale")} }),
		define("Normalizer", 1, func(a *ops.Attrs) graph.Op { return &Normalizer{Norm: a.Choice("norm", "MAX", "L1", "L2")} }),
		define("Binarizer", 1, func(a *ops.Attrs) graph.Op { return &Binarizer{Threshold: a.Float("threshold", 0)} }),
		define("Imputer", 1, func(a *ops.Attrs) graph.Op {
			return &Imputer{
				Values:       requiredList(a, "imputed_value_floats", "imputed_value_int64s"),
				MissingFloat: a.Float("replaced_value_float", 0), MissingInt: ops.Attr(a, "replaced_value_int64", int64(0)),
			}
		}),
		ops.Def{Domain: domain, Name: "ArrayFeatureExtractor", Since: 1, Inputs: ops.Range{Min: 2, Max: 2},
			Build: func(*ops.Attrs) graph.Op { return Extractor{} }},
		ops.Def{Domain: domain, Name: "FeatureVectorizer", Since: 1, Inputs: ops.Range{Min: 1, Max: ops.Variadic},
			Build: func(a *ops.Attrs) graph.Op {
				op := &FeatureVectorizer{Widths: opkit.BoundedInts(a, "inputdimensions", 0)}
				if len(op.Widths) != a.Inputs {
					a.Failf("inputdimensions has %d sizes for %d inputs", len(op.Widths), a.Inputs)
				}
				return op
			}},
	)
}

// checkPerFeature requires a list to have one value, or one for each position on the last axis.
func checkPerFeature(c *opkit.OperandCheck, name string, n int, x graph.Type) {
	fits := !x.Ranked || x.Rank() > 0 && !x.Shape[x.Rank()-1].Differs(graph.Known(n))
	c.That(n == 1 || n > 1 && fits, "%s has %d values, want 1 or one for each feature", name, n)
}

// Scaler subtracts an offset from each feature, and then scales it.
type Scaler struct {
	ops.AnyRank
	Offsets, Scales []float64
}

// Infer implements graph.Op.
func (op *Scaler) Infer(in []graph.Type) ([]graph.Type, error) {
	var c opkit.OperandCheck
	c.Keep(opkit.SameNumeric(in[0]))
	checkPerFeature(&c, "offset", len(op.Offsets), in[0])
	checkPerFeature(&c, "scale", len(op.Scales), in[0])
	return c.Types(in[0].As(tensor.Float32))
}

// Eval rounds the difference to float32, as the training did: trees downstream split on exact values.
func (op *Scaler) Eval(_ *ops.Env, in, out []*tensor.Tensor) error {
	x, double := ops.Floats(in[0]), in[0].DType() == tensor.Float64
	for i := range x {
		if x[i] -= op.Offsets[i%len(op.Offsets)]; !double {
			x[i] = float64(float32(x[i]))
		}
		x[i] *= op.Scales[i%len(op.Scales)]
	}
	ops.Store(out[0], x)
	return nil
}

// KeepsRowsApart implements ops.RowKeeper.
func (*Scaler) KeepsRowsApart(r *ops.Rows) bool { return areSamples(r) }

// Normalizer divides each row by its norm, unless that is zero.
type Normalizer struct {
	ops.AnyRank
	Norm string
}

// Infer implements graph.Op.
func (*Normalizer) Infer(in []graph.Type) ([]graph.Type, error) {
	var c opkit.OperandCheck
	rowsOf(&c, in[0])
	return c.Types(in[0].As(tensor.Float32))
}

// Eval implements ops.Kernel.
func (op *Normalizer) Eval(_ *ops.Env, in, out []*tensor.Tensor) error {
	x := ops.Floats(in[0])
	for row := range slices.Chunk(x, max(in[0].Dim(in[0].Rank()-1), 1)) {
		var norm float64
		switch op.Norm {
		case "MAX":
			norm = slices.Max(row)
		case "L1":
			norm = floats.Norm(row, 1)
		default:
			norm = floats.Norm(row, 2)
		}
		for i := range row {
			row[i] /= cmp.Or(norm, 1)
		}
	}
	ops.Store(out[0], x)
	return nil
}

// KeepsRowsApart implements ops.RowKeeper.
func (*Normalizer) KeepsRowsApart(r *ops.Rows) bool { return areSamples(r) }

// Binarizer gives 1 for what exceeds a threshold, and otherwise 0.
type Binarizer struct {
	ops.AnyRank
	Threshold float64
}

// Infer implements graph.Op.
func (*Binarizer) Infer(in []graph.Type) ([]graph.Type, error) {
	return []graph.Type{in[0].Bare()}, opkit.SameNumeric(in[0])
}

// Eval implements ops.Kernel.
func (op *Binarizer) Eval(_ *ops.Env, in, out []*tensor.Tensor) error {
	exceeds := make([]bool, in[0].Len())
	for i, x := range ops.Floats(in[0]) {
		exceeds[i] = x > op.Threshold
	}
	ops.Store(out[0], exceeds)
	return nil
}

// KeepsRowsApart implements ops.RowKeeper.
func (*Binarizer) KeepsRowsApart(r *ops.Rows) bool { return areSamples(r) }

// Imputer replaces the value that marks a feature as missing.
type Imputer struct {
	ops.AnyRank
	Values       *tensor.Tensor
	MissingFloat float64
	MissingInt   int64
}

// Infer implements graph.Op.
func (op *Imputer) Infer(in []graph.Type) ([]graph.Type, error) {
	var c opkit.OperandCheck
	c.Keep(opkit.SameNumeric(in[0]))
	given := op.Values.DType()
	c.That(given != tensor.String && given.IsFloat() == in[0].DType.IsFloat(), "the imputed values are of type %s", given)
	checkPerFeature(&c, "the imputed value", op.Values.Len(), in[0])
	return c.Types(in[0].Bare())
}

// Eval implements ops.Kernel.
func (op *Imputer) Eval(_ *ops.Env, in, out []*tensor.Tensor) error {
	if in[0].DType().IsFloat() {
		ops.Store(out[0], impute(ops.Floats(in[0]), ops.Floats(op.Values), op.MissingFloat))
	} else {
		ops.Store(out[0], impute(ops.Ints(in[0]), ops.Ints(op.Values), op.MissingInt))
	}
	return nil
}

// KeepsRowsApart implements ops.RowKeeper.
func (*Imputer) KeepsRowsApart(r *ops.Rows) bool { return areSamples(r) }

func impute[T float64 | int64](x, values []T, missing T) []T {
	for i, v := range x {
		if cmp.Compare(v, missing) == 0 { // unlike ==, it matches NaN
			x[i] = values[i%len(values)]
		}
	}
	return x
}

// Extractor gathers along the last axis by the flattened indices. A list becomes a batch of one.
type Extractor struct{}

// Infer implements graph.Op.
func (Extractor) Infer(in []graph.Type) ([]graph.Type, error) {
	var c opkit.OperandCheck
	c.Integer("the indices", in[1])
	c.That(in[0].Rank() > 0, "the input must have rank 1 or more")
	shape := graph.KnownShape(1)
	if in[0].Rank() > 1 {
		shape = slices.Clone(in[0].Shape[:in[0].Rank()-1])
	}
	return c.Types(graph.TensorOf(in[0].DType, append(shape, in[1].Shape.Size())))
}

// Eval implements ops.Kernel.
func (Extractor) Eval(_ *ops.Env, in, out []*tensor.Tensor) error {
	rows, size, _ := ops.Around(in[0].Shape(), in[0].Rank()-1)
	indices, move := ops.Ints(in[1]), opkit.Copier(out[0], in[0])
	for i, index := range indices {
		if index < 0 || index >= int64(size) {
			return opkit.IndexError(index, size)
		}
		for row := range rows {
			move(row*len(indices)+i, row*size+int(index), 1)
		}
	}
	return nil
}

// FeatureVectorizer joins the rows of its operands, each cut or padded with zeros to its width.
type FeatureVectorizer struct {
	ops.AnyRank
	Widths []int
}

// Infer implements graph.Op.
func (op *FeatureVectorizer) Infer(in []graph.Type) ([]graph.Type, error) {
	var c opkit.OperandCheck
	rows, width := graph.Dim{}, 0
	for i, t := range in {
		own, _ := rowsOf(&c, t)
		if i == 0 {
			rows = own
		}
		var agree bool
		rows, agree = opkit.Agree(rows, own)
		c.That(agree, "the inputs differ in their number of rows")
		width += op.Widths[i]
	}
	return c.Types(graph.TensorOf(tensor.Float32, graph.Shape{rows, graph.Known(width)}))
}

// Eval implements ops.Kernel.
func (op *FeatureVectorizer) Eval(_ *ops.Env, in, out []*tensor.Tensor) error {
	y, column := Matrix{out[0].Dim(0), out[0].Dim(1), make([]float64, out[0].Len())}, 0
	for i, t := range in {
		x := Matrix{y.Rows, t.Dim(t.Rank() - 1), ops.Floats(t)}
		for row := range y.Rows {
			copy(y.Row(row)[column:][:op.Widths[i]], x.Row(row))
		}
		column += op.Widths[i]
	}
	ops.Store(out[0], y.Data)
	return nil
}
