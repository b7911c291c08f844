package cpu

import (
	"github.com/kiln/kiln/cpu/internal/rowwise"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops/norm"
)

func init() { device.Register(registry, nil, compileSoftmax) }

func compileSoftmax(s *session, n *graph.Node, op *norm.Softmax) (*device.Kernel, error) {
	if err := needFloat32(n.Inputs...); err != nil {
		return nil, err
	}
	return s.kernel("softmax", func(args *device.Args) (device.Launch, error) {
		x, y := args.In[0], args.Out[0]
		outer, size, inner := op.Around(x.Shape)
		if inner == 1 {
			return launchOf(s.rowLoop(args, outer, size, func(w rowwise.Worker, row, rows int) {
				w.SoftmaxRows(blockOf(x, y, row*size, rows, size, size), op.Log)
			}).run), nil
		}
		return launchOf(s.columnLoop(args, outer, size, inner, func(w rowwise.Worker, matrix, col, cols int) {
			w.SoftmaxColumns(blockOf(x, y, matrix*size*inner+col, size, cols, inner), op.Log)
		}).run), nil
	}), nil
}
