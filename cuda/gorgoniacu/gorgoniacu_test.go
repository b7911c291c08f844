//go:build cu

package gorgoniacu_test

import (
	"errors"
	"runtime"
	"testing"
	"unsafe"

	"gorgonia.org/cu"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/cuda/gorgoniacu"
	"github.com/kiln/kiln/cuda/internal/gputest"
	"github.com/kiln/kiln/internal/compare"
	"github.com/kiln/kiln/internal/sample"
	"github.com/kiln/kiln/models"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

// runOnLentMemory runs the demo model in a context of cu's, on cu's buffers.
func runOnLentMemory(t *testing.T) (pixels, got *tensor.Tensor) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	context := ops.Must(cu.Device(0).MakeContext(cu.SchedAuto))
	defer func() { ops.Must0(context.Destroy()) }()

	pixels, got = sample.New(1).Uniform(tensor.Float32, 0, 16, 3, 1, 8, 8), ops.Must(tensor.New(tensor.Float32, 3, 10))
	hostIn, hostOut := ops.Must(pixels.Bytes()), ops.Must(got.Bytes())
	in, out := ops.Must(cu.MemAlloc(int64(len(hostIn)))), ops.Must(cu.MemAlloc(int64(len(hostOut))))
	defer func() { ops.Must0(errors.Join(cu.MemFree(in), cu.MemFree(out))) }()
	ops.Must0(cu.MemcpyHtoD(in, unsafe.Pointer(&hostIn[0]), int64(len(hostIn))))
	ops.Must0(cu.Synchronize())

	gpu := ops.Must(gorgoniacu.Open(context))
	defer gpu.Close()
	model := ops.Must(kiln.LoadFS(models.Demo, "digits.onnx", kiln.WithDevice(gpu)))
	defer model.Close()
	ops.Must0(model.RunInto(t.Context(),
		kiln.Values{"pixels": ops.Must(gpu.Tensor(in, tensor.Float32, 3, 1, 8, 8))},
		kiln.Values{"probabilities": ops.Must(gpu.Tensor(out, tensor.Float32, 3, 10))}))
	if current := ops.Must(cu.CurrentContext()); current != context {
		t.Fatalf("the thread's context is %v after a run, want %v", current, context)
	}
	ops.Must0(cu.MemcpyDtoH(unsafe.Pointer(&hostOut[0]), out, int64(len(hostOut))))
	return pixels, got
}

func TestRunsOnTheCallersContextAndBuffers(t *testing.T) {
	gputest.NeedGPU(t)
	pixels, got := runOnLentMemory(t)
	onCPU := ops.Must(kiln.LoadFS(models.Demo, "digits.onnx"))
	defer onCPU.Close()
	want := ops.Must(onCPU.Run(t.Context(), kiln.Values{"pixels": pixels}))
	if err := compare.Values(got, want["probabilities"], compare.Tolerance{Relative: 1e-3, Absolute: 1e-5}); err != nil {
		t.Error(err)
	}
}
