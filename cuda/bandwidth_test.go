package cuda_test

import (
	"testing"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/engine"
	"github.com/kiln/kiln/internal/sample"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

// BenchmarkBandwidth sets a fused chain beside the driver's own copy, on data that stays on the
// device and is far larger than its cache. Both count the bytes read and the bytes written.
func BenchmarkBandwidth(b *testing.B) {
	const rows, columns = 1 << 15, 1 << 12
	gpu, s := openGPU(b), sample.New(1)
	resident := func() *tensor.Tensor {
		t := ops.Must(gpu.Upload(ops.BroadcastTo(s.Tensor(tensor.Float32, columns), []int{rows, columns})))
		b.Cleanup(func() { ops.Must0(t.Close()) })
		return t
	}
	x, y, out := resident(), resident(), values{"y0": resident()}
	measure := func(name string, in values, build func(*ops.Builder) []*graph.Value) {
		b.Run(name, func(b *testing.B) {
			e := prepare(b, on(gpu), build)
			once := func() { ops.Must0(e.Run(b.Context(), in, out, engine.RunOptions{})) }
			once()
			b.SetBytes(int64((len(in) + 1) * rows * columns * 4))
			for b.Loop() {
				once()
			}
		})
	}
	measure("copy", values{"x": x}, func(b *ops.Builder) []*graph.Value {
		return []*graph.Value{b.Input("x", tensor.Float32, rows, columns)}
	})
	measure("chain", values{"x": x, "y": y}, chain(true, rows, columns))
}
