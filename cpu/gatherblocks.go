package cpu

import (
	"github.com/kiln/kiln/cpu/internal/gemm"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops/blockquant"
	"github.com/kiln/kiln/tensor"
)

func init() { device.Register(registry, nil, compileGatherBlocks) }

func compileGatherBlocks(s *session, n *graph.Node, op *blockquant.Gather) (*device.Kernel, error) {
	table := n.Inputs[0].Type
	if !table.DType.IsInteger() || table.Rank() != 2 || op.Axis != 0 && op.Axis != -2 || op.BlockAxis != 1 && op.BlockAxis != -1 {
		return nil, device.Refuse("the tuned kernel takes whole rows of a matrix of integers, quantised along them")
	}
	if err := needFloat32(n.Inputs[2]); err != nil {
		return nil, err
	}
	return s.kernel("gather-blocks", func(args *device.Args) (device.Launch, error) {
		data, indices := args.In[0], args.In[1]
		t := &blockTable{data: data, scales: args.In[2], zeros: args.In[3], bits: 8 / op.PerElement(data.DType), block: op.Block}
		if data.DType == tensor.Uint8 {
			t.unsetZero = 1 << (op.Bits - 1)
		}
		rows, cols := int64(data.Shape[0]), args.Out[0].Len()/indices.Len()
		l := s.newLoop(indices.Len(), cols)
		l.body = func(_, from, to int) {
			for i := from; i < to; i++ {
				y, index := device.Slice[float32](args.Out[0])[i*cols:][:cols], integerAt(indices, i)
				if index < -rows || index >= rows {
					clear(y)
				} else {
					t.expandRow(y, int((index+rows)%rows))
				}
			}
		}
		return launchOf(l.run), nil
	}), nil
}

// blockTable is a quantised matrix. In memory int4 and uint4 have 8 bits.
type blockTable struct {
	data, scales, zeros    *device.Buffer
	bits, block, unsetZero int
}

func (t *blockTable) number(row []byte, i int) int {
	if t.data.DType == tensor.Int4 {
		return int(int8(row[i]))
	}
	return int(blockquant.Field(row, i, t.bits))
}

func (t *blockTable) expandRow(y []float32, row int) {
	levels, blocks := device.Slice[byte](t.data)[row*t.data.Shape[1]:], gemm.CeilDiv(len(y), t.block)
	for b, scale := range device.Slice[float32](t.scales)[row*blocks:][:blocks] {
		zero := t.unsetZero
		if t.zeros != nil {
			zero = t.number(device.Slice[byte](t.zeros)[row*t.zeros.Shape[1]:], b)
		}
		for i := b * t.block; i < min((b+1)*t.block, len(y)); i++ {
			y[i] = float32(t.number(levels, i)-zero) * scale
		}
	}
}
