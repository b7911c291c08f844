package control

import (
	"fmt"
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/sequence"
	"github.com/kiln/kiln/tensor"
)

// batchScan is Scan at opset 8: a scan for each position of axis 0. Its first operand gives the
// length of each, and shorter results are padded with zeros.
type batchScan struct {
	ops.AnyRank
	one scan
}

// itemTypes returns the operand types of one item of the batch, and the size of the batch.
func itemTypes(in []graph.Type) ([]graph.Type, graph.Dim, error) {
	every := scan{inputAxes: make([]int, len(in))}
	return every.bodyTypes(in)
}

func (b batchScan) Infer(in []graph.Type) ([]graph.Type, error) {
	item, batch, err := itemTypes(in[1:])
	if err != nil {
		return nil, err
	}
	out, err := b.one.Infer(item)
	for i, t := range out {
		out[i] = ops.Must(sequence.WithAxis(t, 0, batch))
	}
	return out, err
}

func (b batchScan) Compute(env *ops.Env, in []tensor.Value) ([]tensor.Value, error) {
	types := typesOf(in)
	item, batchDim, err := itemTypes(types[1:])
	if err != nil {
		return nil, err
	}
	bodyTypes, longestDim, err := b.one.bodyTypes(item)
	if err != nil {
		return nil, err
	}
	batch, _ := batchDim.Int()
	longest, _ := longestDim.Int()
	env.Need(ops.ValueOverhead, batch)
	lengths, err := itemLengths(types[0], batch, longest)
	if err != nil {
		return nil, err
	}
	results := newCollected(len(b.one.body.Outputs))
	for i, length := range lengths {
		values, err := b.one.run(env, b.item(in[1:], i, length), i*longest)
		if err != nil {
			return nil, err
		}
		if err := results.add(env, values, 0); err != nil {
			return nil, err
		}
	}
	out := make([]tensor.Value, len(results.outputs))
	for i, parts := range results.outputs {
		switch output := b.one.body.Outputs[i]; {
		case i >= b.one.states:
			out[i], err = b.stackPadded(output, parts, longest, bodyTypes)
		case batch == 0:
			out[i] = in[1+i]
		default:
			out[i], err = sequence.Stack(parts, 0)
		}
		if err != nil {
			return nil, err
		}
	}
	return out, nil
}

func itemLengths(given graph.Type, batch, longest int) ([]int, error) {
	if !given.Present() {
		return slices.Repeat([]int{longest}, batch), nil
	}
	lengths, ok := given.Ints()
	if !ok || len(lengths) != batch || slices.ContainsFunc(lengths, func(n int) bool { return n < 0 || n > longest }) {
		return nil, fmt.Errorf("sequence_lens must be %d integers from 0 to %d, got %v", batch, longest, lengths)
	}
	return lengths, nil
}

// item returns the operands of one item of the batch, the scanned ones cut to its length.
func (b batchScan) item(in []tensor.Value, index, length int) []tensor.Value {
	operands := make([]tensor.Value, len(in))
	for i, v := range in {
		part := sequence.Part(v.(*tensor.Tensor), 0, index)
		if i >= b.one.states {
			part = ops.Must(part.Slice(0, 0, length))
		}
		operands[i] = part
	}
	return operands
}

// stackPadded stacks the items' results for one output, each made as long as the longest possible.
func (b batchScan) stackPadded(output graph.Output, parts tensor.Sequence, longest int, bodyTypes []graph.Type) (*tensor.Tensor, error) {
	var model *tensor.Tensor // only an item that ran is sure to have the right shape
	for _, part := range parts {
		if t := part.(*tensor.Tensor); model == nil || t.Dim(0) > 0 {
			model = t
		}
	}
	var err error
	if model == nil {
		if model, err = stack(b.one.body, output, nil, 0, bodyTypes); err != nil {
			return nil, err
		}
	}
	out, err := tensor.New(model.DType(), append([]int{len(parts), longest}, model.Shape()[1:]...)...)
	for i := 0; err == nil && i < len(parts); i++ {
		if t := parts[i].(*tensor.Tensor); t.Dim(0) > 0 {
			room := ops.Must(ops.Must(out.Slice(0, i, i+1)).Slice(1, 0, t.Dim(0)))
			err = room.CopyFrom(ops.Must(t.Reshape(append([]int{1}, t.Shape()...)...)))
		}
	}
	return out, err
}
