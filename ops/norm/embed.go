package norm

import (
	"cmp"
	"errors"
	"fmt"
	"math"

	"gonum.org/v1/gonum/floats"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/opkit"
	"github.com/kiln/kiln/tensor"
)

func init() {
	ops.Register(ops.Def{
		Domain: ops.MicrosoftDomain, Name: "EmbedLayerNormalization", Since: 1,
		Inputs: ops.Range{Min: 1, Max: len(embedOperands)}, Outputs: ops.Range{Min: 1, Max: 3},
		Build: func(a *ops.Attrs) graph.Op {
			a.Ignore("mask_index_type") // a hint for shape inference
			return &embedNorm{norm: lastAxisNorm(a, false)}
		},
	})
}

// The operands of EmbedLayerNormalization.
const (
	wordIDs = iota
	segmentIDs
	wordTable
	positionTable
	segmentTable
	gamma
	beta
	mask
	positionIDs
)

var embedOperands = [...]struct {
	name              string
	rank              int
	integer, required bool
}{
	wordIDs:       {"input_ids", 2, true, true},
	segmentIDs:    {"segment_ids", 2, true, false},
	wordTable:     {"word_embedding", 2, false, true},
	positionTable: {"position_embedding", 2, false, true},
	segmentTable:  {"segment_embedding", 2, false, false},
	gamma:         {"gamma", 1, false, true},
	beta:          {"beta", 1, false, true},
	mask:          {"mask", 2, true, false},
	positionIDs:   {"position_ids", 2, true, false},
}

// embedNorm normalises the sum of each token's word, position and segment embeddings. Its other
// outputs are the number of ones in each row of the mask, and that sum.
type embedNorm struct {
	ops.AnyRank
	norm LayerNorm
}

func (op *embedNorm) Infer(in []graph.Type) ([]graph.Type, error) {
	if in[segmentIDs].Present() != in[segmentTable].Present() {
		return nil, errors.New("segment_ids and segment_embedding must be given together")
	}
	var shapes [len(embedOperands)]graph.Shape
	for i, want := range embedOperands {
		t := in[i]
		switch {
		case !t.Present() && want.required:
			return nil, fmt.Errorf("%s is required", want.name)
		case t.Ranked && t.Rank() != want.rank:
			return nil, fmt.Errorf("%s has rank %d, want %d", want.name, t.Rank(), want.rank)
		case t.Present() && want.integer && !t.DType.IsInteger():
			return nil, fmt.Errorf("%s holds %s, want integers", want.name, t.DType)
		}
		if shapes[i] = t.Shape; !t.Ranked {
			shapes[i] = graph.UnknownShape(want.rank)
		}
	}
	tokens, hidden := shapes[wordIDs], shapes[wordTable][1]
	for i, want := range embedOperands {
		differs := want.integer && i != positionIDs && shapes[i].Differs(tokens)
		if differs || !want.integer && shapes[i][want.rank-1].Differs(hidden) {
			return nil, fmt.Errorf("%s has shape %s, for %s tokens of size %s", want.name, shapes[i], tokens, hidden)
		}
	}
	result := graph.TensorOf(in[wordTable].DType, graph.Shape{tokens[0], tokens[1], hidden})
	err := cmp.Or(ops.SameFloat(in[wordTable:mask]...), opkit.CheckFits("position_ids", shapes[positionIDs], tokens))
	return []graph.Type{result, graph.TensorOf(tensor.Int32, tokens[:1]), result}, err
}

func (op *embedNorm) Eval(env *ops.Env, in, out []*tensor.Tensor) error {
	batch, length := in[wordIDs].Dim(0), in[wordIDs].Dim(1)
	positions := make([]int64, batch*length)
	for i := range positions {
		positions[i] = int64(i % length)
	}
	if in[positionIDs] != nil {
		positions = ops.Ints(ops.BroadcastTo(in[positionIDs], in[wordIDs].Shape()))
	}
	sum := make([]float64, out[0].Len())
	err := cmp.Or(
		addRows(sum, "word", in[wordTable], ops.Ints(in[wordIDs])),
		addRows(sum, "position", in[positionTable], positions),
		addRows(sum, "segment", in[segmentTable], ops.Ints(in[segmentIDs])),
	)
	if err != nil {
		return err
	}
	counts := make([]int32, batch)
	for i, flag := range ops.Ints(in[mask]) {
		if flag == 1 {
			counts[i/length]++
		}
	}
	ops.Store(out[1], counts)
	ops.Store(out[2], sum)
	operands := []*tensor.Tensor{ops.Must(tensor.FromSlice(sum, out[0].Shape()...)), in[gamma], in[beta]}
	return op.norm.Eval(env, operands, []*tensor.Tensor{out[0], nil, nil})
}

// addRows adds a row of a table to each row of sum. It widens only the rows that it reads.
func addRows(sum []float64, what string, table *tensor.Tensor, ids []int64) error {
	for i, id := range ids {
		if id < 0 || id >= int64(table.Dim(0)) {
			return fmt.Errorf("%s %d is out of range for %d embeddings", what, id, table.Dim(0))
		}
		row := ops.Floats(ops.Must(table.Slice(0, int(id), int(id)+1)))
		floats.Add(sum[i*len(row):][:len(row)], row)
	}
	return nil
}

// Expand implements ops.Composite.
func (op *embedNorm) Expand(x ops.Expansion, n *graph.Node) ([]*graph.Value, error) {
	in := n.Inputs
	rows := func(table, ids *graph.Value) *graph.Value {
		if ids == nil {
			return nil
		}
		// A negative id is an error here, but Gather would count it from the end.
		ids = x.Cast(ids, tensor.Int64)
		ids = x.Op("Where", nil, x.Op("Less", nil, ids, x.Number(tensor.Int64, 0)), x.Number(tensor.Int64, math.MinInt32), ids)
		return x.Op("Gather", nil, table, ids)
	}
	positions := rows(in[positionTable], in[positionIDs])
	if positions == nil {
		positions = x.Op("Gather", nil, in[positionTable], x.Positions(in[wordIDs], 1))
	}
	sum := x.Sum(rows(in[wordTable], in[wordIDs]), positions, rows(in[segmentTable], in[segmentIDs]))
	var counts *graph.Value
	if ops.IsRead(n, 1) {
		if in[mask] == nil {
			return nil, errors.New("mask_index is read, but there is no mask")
		}
		ones := x.Cast(x.Op("Equal", nil, in[mask], x.Number(in[mask].Type.DType, 1)), tensor.Float32)
		counts = x.Cast(x.Op("ReduceSum", graph.Attrs{"keepdims": int64(0)}, ones, x.Ints(1)), tensor.Int32)
	}
	return []*graph.Value{expandNorm(x, op.norm, sum, in[gamma], in[beta]), counts, sum}, nil
}
