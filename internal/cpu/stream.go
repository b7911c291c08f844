package cpu

import (
	"github.com/kiln/kiln/internal/cpu/strided"
	"github.com/kiln/kiln/internal/device"
	"github.com/kiln/kiln/internal/ops"
)

// stream has no queue: a launch is done when it returns.
type stream struct{ session *session }

func (st stream) BindView(dst, src *device.Buffer, view ops.View) (device.Launch, error) {
	size, dense := dst.DType.Size(), ops.DenseStrides(dst.Shape)
	if view.Strides == nil {
		view.Strides = dense
	}
	move := strided.NewCopy(st.session.level, size, dst.Shape, dense, view.Strides)
	return func(*ops.Env) error {
		move.Run(st.session.threads, dst.Host, src.Add(view.Offset*size).Host)
		return nil
	}, nil
}

func (stream) Close() error { return nil }
