package cpu

import (
	"github.com/kiln/kiln/cpu/internal/weights"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops/blockquant"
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
		t := weights.NewBlockTable(op, data, args.In[2], args.In[3])
		rows, cols := int64(data.Shape[0]), args.Out[0].Len()/indices.Len()
		l := s.newLoop(indices.Len(), cols)
		l.body = func(_, from, to int) {
			for i := from; i < to; i++ {
				y, index := device.Slice[float32](args.Out[0])[i*cols:][:cols], integerAt(indices, i)
				if index < -rows || index >= rows {
					clear(y)
				} else {
					t.Row(y, int((index+rows)%rows))
				}
			}
		}
		return launchOf(l.run), nil
	}), nil
}
