package blockquant

import (
	"errors"
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/opkit"
	"github.com/kiln/kiln/tensor"
)

func init() {
	ops.Register(ops.Def{Domain: ops.MicrosoftDomain, Name: "GatherBlockQuantized", Since: 1, Inputs: ops.Range{Min: 3, Max: 4},
		Build: func(a *ops.Attrs) graph.Op {
			op := &Gather{Axis: a.Int("gather_axis", 0), BlockAxis: a.Int("quantize_axis", 1), Bits: a.Int("bits", 4), Block: a.Int("block_size", 128)}
			checkBits(a, op.Bits)
			if op.Block != 0 {
				checkBlock(a, op.Block)
			}
			return op
		}})
}

// Gather is GatherBlockQuantized: it gathers from a quantised table, given as data, indices, scales
// and zero points. An index that is out of range gives zeros.
type Gather struct {
	ops.AnyRank
	Axis, BlockAxis int
	Bits            int // of each number in uint8 data, which packs them along its last axis
	Block           int // 0 is the whole axis
}

// PerElement returns how many numbers an element of the data holds.
func (op *Gather) PerElement(data tensor.DType) int {
	if data == tensor.Uint8 {
		return 8 / op.Bits
	}
	return 1
}

// Infer implements graph.Op.
func (op *Gather) Infer(in []graph.Type) ([]graph.Type, error) {
	data, indices, scales, zeros := in[0], in[1], in[2], in[3]
	if !data.Ranked || !indices.Ranked || !scales.Ranked || zeros.Present() && !zeros.Ranked {
		return ops.Types(graph.Unranked(scales.DType))
	}
	axis, axisErr := ops.Axis(op.Axis, data.Rank())
	blockAxis, blockErr := ops.Axis(op.BlockAxis, data.Rank())
	if err := errors.Join(axisErr, blockErr, opkit.CheckIndexType(indices), ops.SameFloat(scales), ops.SameDType(data, zeros)); err != nil {
		return nil, err
	}
	var check opkit.OperandCheck
	if data.DType.IsFloat() {
		check.That(data.DType.Bits() <= 8, "data must be quantised, got %s", data.DType)
		check.That(!zeros.Present(), "%s data takes no zero points", data.DType)
	} else {
		check.That(data.DType == tensor.Uint8 || data.DType.Bits() == 4, "data must be quantised to int4, uint4, uint8 or a small float, got %s", data.DType)
		check.That(op.Block != 0, "block_size may be 0 only for floating-point data")
	}
	check.That(data.DType != tensor.Uint8 || axis == 0 && blockAxis > 0 && blockAxis == data.Rank()-1,
		"uint8 data must be gathered on its first axis and quantised on its last")
	table, per := slices.Clone(data.Shape), op.PerElement(data.DType)
	table[blockAxis] = table[blockAxis].Mul(graph.Known(per))

	want := slices.Clone(table)
	for i, d := range check.Dims("scales", scales, data.Rank()) {
		if data.DType.IsFloat() && !d.Differs(graph.Known(1)) {
			want[i] = d
		}
	}
	want[blockAxis] = graph.Known(1)
	if op.Block != 0 {
		want[blockAxis] = partsOf(table[blockAxis], op.Block)
	}
	check.Shape("scales", scales, want...)
	want[blockAxis] = partsOf(want[blockAxis], per)
	check.Shape("zero_points", zeros, want...)
	return check.Types(graph.TensorOf(scales.DType, slices.Concat(table[:axis], indices.Shape, table[axis+1:])))
}

func partsOf(d graph.Dim, size int) graph.Dim {
	return d.Add(graph.Known(size - 1)).Div(graph.Known(size))
}

// Eval implements ops.Kernel. It converts only the slices that it gathers, as tables are large.
func (op *Gather) Eval(_ *ops.Env, in, out []*tensor.Tensor) error {
	if out[0].Len() == 0 {
		return nil
	}
	data, indices := in[0], ops.Ints(in[1])
	axis, blockAxis := ops.Must(ops.Axis(op.Axis, data.Rank())), ops.Must(ops.Axis(op.BlockAxis, data.Rank()))
	_, size, inner := ops.Around(data.Shape(), axis)
	per, y := op.PerElement(data.DType()), make([]float64, out[0].Len())
	inner *= per
	shape := data.Shape() // of one slice, unpacked
	shape[axis] = 1
	shape[len(shape)-1] *= per
	block, unsetZero := op.Block, 0.0
	if block == 0 {
		block = data.Dim(blockAxis) * per
	}
	if data.DType() == tensor.Uint8 {
		unsetZero = float64(int(1) << (op.Bits - 1))
	}
	for i, index := range indices {
		at, err := opkit.Index(index, size)
		if err != nil {
			continue
		}
		scaleAt := at
		if axis == blockAxis {
			scaleAt /= block
		}
		levels, _ := op.slice(data, axis, at)
		scales, scaleStrides := op.slice(in[2], axis, scaleAt)
		zeros, zeroStrides := op.slice(in[3], axis, scaleAt)
		for j, position := range ops.Positions(shape) {
			along := position[blockAxis]
			position[blockAxis] /= block
			zero := unsetZero
			if zeros != nil {
				zero = zeros[ops.Offset(position, zeroStrides)]
			}
			y[(j/inner*len(indices)+i)*inner+j%inner] = (levels[j] - zero) * scales[ops.Offset(position, scaleStrides)]
			position[blockAxis] = along
		}
	}
	ops.Store(out[0], y)
	return nil
}

// slice returns the unpacked numbers at one position of an axis, and strides that broadcast them.
func (op *Gather) slice(t *tensor.Tensor, axis, at int) (values []float64, strides []int) {
	if t == nil {
		return nil, nil
	}
	shape, dense := t.Shape(), ops.DenseStrides(t.Shape())
	at = min(at, shape[axis]-1)
	shape[axis] = 1
	part := ops.Must(ops.View{Offset: at * dense[axis], Strides: dense}.Of(t, shape).Clone())
	if t.DType() != tensor.Uint8 {
		return ops.Floats(part), ops.BroadcastStrides(shape, shape)
	}
	shape[len(shape)-1] *= op.PerElement(t.DType())
	packed, values := ops.Must(part.Bytes()), make([]float64, ops.Product(shape))
	for i := range values {
		values[i] = float64(Field(packed, i, op.Bits))
	}
	return values, ops.BroadcastStrides(shape, shape)
}
