package strided_test

import (
	"testing"
	"unsafe"

	"github.com/kiln/kiln/cpu/internal/strided"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/internal/compare"
	"github.com/kiln/kiln/internal/host/isa"
	"github.com/kiln/kiln/internal/sample"
	"github.com/kiln/kiln/internal/testkit/fenced"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

// randomView slices, reverses, repeats and permutes the axes of a contiguous tensor.
func randomView(s sample.Source, whole []int) (shape []int, view ops.View) {
	view.Strides = ops.DenseStrides(whole)
	for i, n := range whole {
		switch s.IntN(10) {
		case 0:
			view.Offset += (n - 1) * view.Strides[i]
			view.Strides[i] *= -1
		case 1:
			view.Strides[i] = 0
		case 2:
			n, view.Strides[i] = (n+1)/2, 2*view.Strides[i]
		case 3:
			skip := s.IntN(n)
			n, view.Offset = n-skip, view.Offset+skip*view.Strides[i]
		}
		shape = append(shape, n)
	}
	if s.Chance(3) {
		return shape, view
	}
	perm := s.Perm(len(whole))
	return ops.Permute(shape, perm), ops.View{Offset: view.Offset, Strides: ops.Permute(view.Strides, perm)}
}

func TestTransposingRowsThatShareACacheSet(t *testing.T) {
	const rows, cols, stride = 21, 27, 1024
	src := fenced.Floats(t, (cols-1)*stride+rows)
	for i := range src {
		src[i] = float32(i)
	}
	for _, level := range isa.Available() {
		dst := fenced.Floats(t, rows*cols)
		strided.TransposeFloats(level, dst, cols, src, stride, rows, cols)
		for i, got := range dst {
			if want := src[i%cols*stride+i/cols]; got != want {
				t.Fatalf("%s: element %d is %g, want %g", level, i, got, want)
			}
		}
	}
}

func TestCopyMatchesTensorViews(t *testing.T) {
	for seed := range uint64(1200) {
		s := sample.New(seed)
		rank := s.IntN(6)
		whole := s.Shape(rank, []int{1, 40000, 300, 45, 14, 7}[rank])
		if rank > 1 && s.Chance(2) {
			whole[s.IntN(rank)] = s.Between(2, 5)
		}
		if ops.Product(whole) == 0 {
			continue
		}
		src := s.Integers(sample.Pick(s, tensor.Int8, tensor.Int16, tensor.Int32, tensor.Int32, tensor.Int64), -1<<30, 1<<30, whole...)
		shape, view := randomView(s, whole)
		want, size := ops.Must(view.Of(src, shape).Clone()), src.DType().Size()
		words := fenced.Floats(t, (src.Len()*size+3)/4)
		data := unsafe.Slice((*byte)(unsafe.Pointer(&words[0])), 4*len(words))[4*len(words)-src.Len()*size:]
		copy(data, ops.Must(src.Bytes()))
		for _, level := range isa.Available() {
			got := ops.Must(tensor.New(src.DType(), shape...))
			from := device.HostPointer(data).Add(view.Offset * size)
			strided.NewCopy(level, size, shape, ops.DenseStrides(shape), view.Strides).Run(2, device.HostPointer(ops.Must(got.Bytes())).Host, from.Host)
			if err := compare.Values(got, want, compare.Tolerance{}); err != nil {
				t.Fatalf("seed %d, %s, %v of %s: %v", seed, level, view, src, err)
			}
		}
	}
}
