package tensor_test

import (
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/kiln/kiln/internal/sample"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

// randomView returns a view made by slicing, transposing, stepping and reversing, with the position
// in base of each of its elements. It works the positions out from coordinates, not from strides.
func randomView(s sample.Source, base *tensor.Tensor) (*tensor.Tensor, []int) {
	view, positions := base, make([]int, base.Len())
	for i := range positions {
		positions[i] = i
	}
	for range min(base.Rank(), 1) * s.Between(0, 4) {
		axis, dense := s.IntN(view.Rank()), ops.DenseStrides(view.Shape())
		size, first := view.Dim(axis), 0
		switch s.IntN(3) {
		case 0:
			start := s.Between(0, size/2)
			view, first = ops.Must(view.Slice(axis, start, s.Between(size/2+size%2, size))), start*dense[axis]
		case 1:
			perm := s.Perm(view.Rank())
			view, dense = ops.Must(view.Transpose(perm...)), ops.Permute(dense, perm)
		default:
			shape, strides := view.Shape(), view.Strides()
			offset, step := (size-1)*strides[axis], s.Between(1, 2)
			first = (size - 1) * dense[axis]
			shape[axis], strides[axis], dense[axis] = (size+step-1)/step, -step*strides[axis], -step*dense[axis]
			view = ops.Must(view.Strided(offset, shape, strides))
		}
		var kept []int
		for _, at := range ops.Positions(view.Shape()) {
			kept = append(kept, positions[first+ops.Offset(at, dense)])
		}
		positions = kept
	}
	return view, positions
}

func TestWriteChangesExactlyTheView(t *testing.T) {
	for seed := range uint64(2000) {
		s := sample.New(seed)
		dtype := sample.Pick(s, tensor.Float8E5M2, tensor.Float16, tensor.Float32, tensor.Float64)
		base := s.Uniform(dtype, -900, -100, s.Shape(s.Between(0, 4), 6)...)
		view, positions := randomView(s, base)
		source, _ := randomView(s, s.Tensor(sample.Pick(s, dtype, tensor.Int32), view.Shape()...))
		write := sample.Pick(s,
			func(t *tensor.Tensor) error { return t.Fill(7) },
			func(t *tensor.Tensor) error { return t.FillUniform(seed, 1, 2) },
			func(t *tensor.Tensor) error { return t.FillNormal(seed, 0, 1) },
			func(t *tensor.Tensor) error { return t.CopyFrom(source) },
		)
		if !slices.Equal(source.Shape(), view.Shape()) {
			source = s.Tensor(tensor.Int8, view.Shape()...)
		}
		dense, want := ops.Must(tensor.New(dtype, view.Shape()...)), ops.Floats(base)
		for i, x := range ops.Floats(view) {
			if x != want[positions[i]] {
				t.Fatalf("seed %d: element %d of the view reads %v, want %v", seed, i, x, want[positions[i]])
			}
		}
		ops.Must0(write(dense))
		ops.Must0(write(view))
		for i, x := range ops.Floats(dense) {
			want[positions[i]] = x
		}
		if got := ops.Floats(base); !slices.Equal(got, want) {
			t.Fatalf("seed %d: %s with strides %v: got %v, want %v", seed, view, view.Strides(), got, want)
		}
	}
}

func TestCopyBetweenOverlappingViews(t *testing.T) {
	words := []string{"a", "b", "c", "d"}
	square := ops.Must(tensor.FromSlice(words, 2, 2))
	ops.Must0(square.CopyFrom(ops.Must(square.Transpose(1, 0))))
	if !slices.Equal(words, []string{"a", "c", "b", "d"}) {
		t.Errorf("transposing in place gave %v", words)
	}
	numbers := []int32{1, 2, 3, 4}
	list := ops.Must(tensor.FromSlice(numbers, 4))
	ops.Must0(list.CopyFrom(ops.Must(list.Strided(3, []int{4}, []int{-1}))))
	if !slices.Equal(numbers, []int32{4, 3, 2, 1}) {
		t.Errorf("reversing in place gave %v", numbers)
	}
}

func TestViewsShareStorage(t *testing.T) {
	data := []float32{0, 1, 2, 3, 4, 5}
	row := ops.Must(ops.Must(ops.Must(tensor.FromSlice(data, 2, 3)).Slice(0, 1, 2)).Reshape(3))
	clone := ops.Must(row.Clone())
	ops.Must(tensor.Data[float32](row))[0] = 9
	if data[3] != 9 || !slices.Equal(ops.Floats(clone), []float64{3, 4, 5}) {
		t.Errorf("the storage is %v, and the clone %v", data, ops.Floats(clone))
	}
}

func TestMisuseIsAnError(t *testing.T) {
	second := func(_ any, err error) error { return err }
	matrix := ops.Must(tensor.New(tensor.Int32, 2, 3))
	transposed := ops.Must(matrix.Transpose(1, 0))
	for i, c := range []struct {
		err  error
		want string
	}{
		{second(tensor.New(tensor.Int32, -1)), "negative"},
		{second(tensor.New(tensor.Int32, 0, math.MaxInt, math.MaxInt)), "too many"},
		{second(tensor.New(0)), "unknown element type"},
		{second(tensor.FromSlice([]bool{true}, 2)), "needs 2 elements"},
		{second(tensor.FromBytes(tensor.Int16, []byte{1}, 1)), "needs 2 bytes"},
		{second(tensor.Data[float32](matrix)), "holds int32"},
		{second(tensor.Data[int32](transposed)), "Clone it first"},
		{second(tensor.Data[int32](tensor.Sequence{})), "want a tensor"},
		{second(transposed.Reshape(6)), "Clone it first"},
		{second(matrix.Reshape(5)), "cannot reshape"},
		{second(matrix.Slice(1, 2, 4)), "cannot slice"},
		{second(matrix.Transpose(1, 1)), "not a permutation"},
		{second(matrix.Strided(1, []int{6}, []int{1})), "outside its storage"},
		{second(matrix.Strided(0, []int{2}, []int{-1})), "outside its storage"},
		{second(matrix.Strided(0, []int{3}, []int{math.MinInt})), "outside its storage"},
		{second(matrix.Convert(tensor.String)), "cannot copy"},
		{matrix.CopyFrom(transposed), "cannot copy"},
		{matrix.FillNormal(0, 0, 1), "floating-point"},
		{matrix.CopyFrom(&tensor.Tensor{}), "zero Tensor"},
	} {
		if c.err == nil || !strings.Contains(c.err.Error(), c.want) {
			t.Errorf("case %d: got error %v, want one with %q", i, c.err, c.want)
		}
	}
}

func TestAppendingToAViewsBytesLeavesItsNeighbours(t *testing.T) {
	data := []uint8{1, 2, 3}
	whole, _ := tensor.FromSlice(data, 3)
	first, _ := whole.Slice(0, 0, 1)
	if bytes, err := first.Bytes(); err != nil || len(append(bytes, 9)) != 2 || data[1] != 2 {
		t.Errorf("got %v, error %v", data, err)
	}
}
