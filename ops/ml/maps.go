package ml

import (
	"errors"
	"fmt"
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/elementwise"
	"github.com/kiln/kiln/ops/opkit"
	"github.com/kiln/kiln/tensor"
)

func init() {
	ops.Register(
		define("ZipMap", 1, func(a *ops.Attrs) graph.Op { return &ZipMap{Keys: readLabels(a, "classlabels_int64s")} }),
		define("DictVectorizer", 1, func(a *ops.Attrs) graph.Op {
			return &dictVectorizer{newIndex(requiredList(a, "string_vocabulary", "int64_vocabulary"))}
		}),
		define("CastMap", 1, func(a *ops.Attrs) graph.Op {
			types := map[string]tensor.DType{"TO_FLOAT": tensor.Float32, "TO_STRING": tensor.String, "TO_INT64": tensor.Int64}
			op := &castMap{
				to:     types[a.Choice("cast_to", "TO_FLOAT", "TO_STRING", "TO_INT64")],
				sparse: a.Choice("map_form", "DENSE", "SPARSE") == "SPARSE", size: a.Int("max_map", 1),
			}
			if op.sparse && op.size < 1 {
				a.Failf("max_map is %d, want 1 or more", op.size)
			}
			return op
		}),
	)
}

// ZipMap makes a map of each row.
type ZipMap struct {
	ops.AnyRank
	Keys *tensor.Tensor
}

// Infer implements graph.Op.
func (op *ZipMap) Infer(in []graph.Type) ([]graph.Type, error) {
	var c opkit.OperandCheck
	c.That(in[0].Kind == graph.TensorKind && in[0].DType == tensor.Float32, "the input must be a tensor of float32")
	_, columns := rowsOf(&c, in[0])
	c.That(!columns.Differs(graph.Known(op.Keys.Len())), "there are %d labels for %s columns", op.Keys.Len(), columns)
	value := graph.TensorOf(tensor.Float32, nil)
	return c.Types(graph.Type{Kind: graph.SequenceKind, Elem: &graph.Type{Kind: graph.MapKind, DType: op.Keys.DType(), Elem: &value}})
}

// Compute implements ops.Dynamic.
func (op *ZipMap) Compute(env *ops.Env, in []tensor.Value) ([]tensor.Value, error) {
	if err := opkit.Validate(op, in); err != nil {
		return nil, err
	}
	env.Need(ops.ValueOverhead, in[0].(*tensor.Tensor).Len()/op.Keys.Len())
	rows := tensor.Sequence{}
	for row := range slices.Chunk(ops.Must(tensor.Data[float32](in[0])), op.Keys.Len()) {
		rows = append(rows, tensor.Map{Keys: op.Keys, Values: listOf(row)})
	}
	return []tensor.Value{rows}, nil
}

// rowOf returns the type of the operators that read a map: a batch of one, as converters expect.
func rowOf(dtype tensor.DType, width graph.Dim) ([]graph.Type, error) {
	return ops.Types(graph.TensorOf(dtype, graph.Shape{graph.Known(1), width}))
}

// mapOperand returns the operand of op, and its output as zeros.
func mapOperand(op graph.Op, in []tensor.Value) (tensor.Map, *tensor.Tensor, error) {
	types, err := op.Infer([]graph.Type{graph.TypeOf(in[0])})
	if err != nil {
		return tensor.Map{}, nil, err
	}
	m := in[0].(tensor.Map)
	if m.Keys.Len() != m.Values.Len() {
		return m, nil, fmt.Errorf("the map has %d keys and %d values", m.Keys.Len(), m.Values.Len())
	}
	width, known := types[0].Shape[1].Int()
	if !known {
		width = m.Keys.Len()
	}
	y, err := tensor.New(types[0].DType, 1, width)
	return m, y, err
}

// dictVectorizer puts each value at its key's place in the vocabulary, and drops other keys.
type dictVectorizer struct{ vocabulary *Index }

func (op *dictVectorizer) Infer(in []graph.Type) ([]graph.Type, error) {
	if in[0].Kind != graph.MapKind || in[0].DType != op.vocabulary.DType || in[0].Elem.Kind != graph.TensorKind {
		return nil, fmt.Errorf("the input must be a map with keys of type %s", op.vocabulary.DType)
	}
	return rowOf(in[0].Elem.DType, graph.Known(op.vocabulary.Size))
}

func (op *dictVectorizer) Compute(_ *ops.Env, in []tensor.Value) ([]tensor.Value, error) {
	m, y, err := mapOperand(op, in)
	if err != nil {
		return nil, err
	}
	move := opkit.Copier(y, m.Values)
	for i, position := range op.vocabulary.find(m.Keys) {
		if position < y.Len() {
			move(position, i, 1)
		}
	}
	return []tensor.Value{y}, nil
}

// castMap lists the values in the order of their keys or, if sparse, at their keys.
type castMap struct {
	to     tensor.DType
	sparse bool
	size   int
}

func (op *castMap) Infer(in []graph.Type) ([]graph.Type, error) {
	switch {
	case in[0].Kind != graph.MapKind || in[0].DType != tensor.Int64:
		return nil, errors.New("the input must be a map with keys of type int64")
	case op.sparse:
		return rowOf(op.to, graph.Known(op.size))
	default:
		return rowOf(op.to, graph.Unknown())
	}
}

func (op *castMap) Compute(env *ops.Env, in []tensor.Value) ([]tensor.Value, error) {
	m, y, err := mapOperand(op, in)
	if err != nil {
		return nil, err
	}
	values, err := ops.EvalFirst(env, &elementwise.Cast{To: op.to}, m.Values)
	if err != nil {
		return nil, err
	}
	if op.to == tensor.String {
		opkit.FillWith(y, tensor.Scalar("0"))
	}
	keys, move := ops.Ints(m.Keys), opkit.Copier(y, values)
	sorted := slices.Sorted(slices.Values(keys))
	for i, key := range keys {
		position, _ := slices.BinarySearch(sorted, key)
		if op.sparse {
			if key < 0 || key >= int64(op.size) {
				return nil, fmt.Errorf("key %d is out of range for max_map %d", key, op.size)
			}
			position = int(key)
		}
		move(position, i, 1)
	}
	return []tensor.Value{y}, nil
}
