package cpu

import (
	"runtime"

	"github.com/kiln/kiln/cpu/internal/strided"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/internal/host/isa"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

// Rearrange copies a view of one contiguous tensor into a view of another, on all cores. It is for
// other devices to pack their weights with.
func Rearrange(level isa.Level, dst, src *tensor.Tensor, shape, dstStrides, srcStrides []int) {
	to, from := device.HostPointer(ops.Must(dst.Bytes())), device.HostPointer(ops.Must(src.Bytes()))
	strided.NewCopy(level, src.DType().Size(), shape, dstStrides, srcStrides).Run(runtime.GOMAXPROCS(0), to.Host, from.Host)
}
