package kernels

import (
	"fmt"
	"slices"
	"unsafe"

	"github.com/kiln/kiln/cpu"
	"github.com/kiln/kiln/cuda/internal/gpu"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/internal/host/isa"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

// filterLayout is how a kernel wants weights: a view of them, made contiguous.
type filterLayout struct {
	shape, strides []int
	// run is the length of the last two axes together, with any zeros that follow them.
	run int
	// tf32 rounds constants to the precision of the tensor cores, which would truncate them.
	tf32 bool
}

func (l filterLayout) outerAxes() []int { return slices.Clone(l.shape[:len(l.shape)-2]) }

// packFilter uploads constant weights, which are not empty, in a layout.
func (s *session) packFilter(weights *tensor.Tensor, l filterLayout) (*device.Buffer, error) {
	level, err := isa.Detect()
	if err != nil {
		return nil, err
	}
	return s.pack(weights, fmt.Sprint("filter", l), func() *tensor.Tensor { return l.arrange(level, weights) })
}

func (l filterLayout) arrange(level isa.Level, weights *tensor.Tensor) *tensor.Tensor {
	packed := ops.Must(tensor.New(weights.DType(), append(l.outerAxes(), l.run)...))
	to := slices.Insert(ops.DenseStrides(packed.Shape()), len(l.shape)-2, l.shape[len(l.shape)-1])
	cpu.Rearrange(level, packed, weights, l.shape, to, l.strides)
	if l.tf32 {
		roundToTF32(unsafe.Slice((*uint32)(device.HostPointer(ops.Must(packed.Bytes())).Host), packed.Len()))
	}
	return packed
}

// roundToTF32 rounds the bits of floats to ten of fraction, ties away from zero, as cvt.rna does.
func roundToTF32(floats []uint32) {
	const dropped, magnitude, infinity, quiet = 1<<13 - 1, 1<<31 - 1, 0xff << 23, 1 << 22
	for i, bits := range floats {
		if bits&magnitude > infinity {
			floats[i] = bits | quiet
		} else {
			floats[i] = (bits + dropped/2 + 1) &^ dropped
		}
	}
}

// arrangeFilter is packFilter for weights that arrive at run time. It does not round them.
func arrangeFilter(args *device.Args, weights *device.Buffer, l filterLayout) (*device.Buffer, []device.Launch) {
	if weights.Len() == 0 {
		return weights, nil
	}
	dense := gpu.Scratch(args, weights.DType, l.shape...)
	launches := []device.Launch{streamOf(args).copyView(dense, weights, ops.View{Strides: l.strides})}
	runs := ops.Product(l.outerAxes())
	if runs*l.run == dense.Len() {
		return dense, launches
	}
	rows := matrixConvolution(dense, runs, dense.Len()/runs)
	launches = append(launches, rows.unfold(args))
	return rows.x, launches
}
