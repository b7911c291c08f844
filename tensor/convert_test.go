package tensor_test

import (
	"math"
	"slices"
	"testing"

	"github.com/x448/float16"

	"github.com/kiln/kiln/internal/compare"
	"github.com/kiln/kiln/internal/sample"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

func list[T tensor.Element](values ...T) *tensor.Tensor {
	return ops.Must(tensor.FromSlice(values, len(values)))
}

func TestConvert(t *testing.T) {
	nan, inf := math.NaN(), math.Inf(1)
	for name, c := range map[string]struct {
		from *tensor.Tensor
		via  tensor.DType
		want *tensor.Tensor
	}{
		"drops fractions":     {list(-1.9, 1.9, nan), tensor.Int32, list[int32](-1, 1, 0)},
		"saturates":           {list(-inf, 1e30), tensor.Int64, list[int64](math.MinInt64, math.MaxInt64)},
		"fills uint64":        {list(0x1p63, inf), tensor.Uint64, list[uint64](1<<63, math.MaxUint64)},
		"wraps":               {list[int16](200, -129), tensor.Int8, list[int8](-56, 127)},
		"wraps to 4 bits":     {list[int32](7, 8, -9), tensor.Int4, list[int32](7, -8, 7)},
		"wraps to 2 bits":     {list[int32](3, 4, -1), tensor.Uint2, list[int32](3, 0, 3)},
		"keeps 64 bits":       {list[uint64](1<<60 + 1), tensor.Int64, list[int64](1<<60 + 1)},
		"is unsigned":         {list[uint64](1 << 63), tensor.Float32, list(0x1p63)},
		"rounds once":         {list[int64](1<<60 + 1<<36 + 1), tensor.Float32, list[int64](1<<60 + 1<<37)},
		"tests for zero":      {list(0, 0.1, nan, 256), tensor.Bool, list[int8](0, 1, 1, 1)},
		"rounds ties to even": {list(257.0, 259), tensor.BFloat16, list(256.0, 260)},
		"overflows":           {list(65519.0, 65520), tensor.Float16, list(65504, inf)},
		"saturates 8 bits":    {list(1e9, -inf, nan), tensor.Float8E4M3FN, list(448, -448, nan)},
	} {
		got := ops.Must(ops.Must(c.from.Convert(c.via)).Convert(c.want.DType()))
		if err := compare.Values(got, c.want, compare.Tolerance{}); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestConvertBetweenAllTypes(t *testing.T) {
	flags := sample.New(1).Tensor(tensor.Bool, 700) // longer than a block, in values that every type holds
	var dtypes []tensor.DType
	for dtype := tensor.DType(1); dtype.Valid(); dtype++ {
		if dtype.IsInteger() || dtype.IsFloat() && dtype != tensor.Float8E8M0 {
			dtypes = append(dtypes, dtype)
		}
	}
	for _, from := range dtypes {
		for _, to := range dtypes {
			if got := ops.Must(ops.Must(flags.Convert(from)).Convert(to)); !slices.Equal(ops.Ints(got), ops.Ints(flags)) {
				t.Errorf("%s to %s changes zeros and ones", from, to)
			}
		}
	}
}

func TestFloat16MatchesItsLibrary(t *testing.T) {
	s, values := sample.New(1), make([]float32, 50000)
	for i := range values {
		values[i] = float32(math.Ldexp(s.NormFloat64(), s.Between(-28, 17)))
	}
	for i, got := range ops.Must(tensor.Data[float16.Float16](ops.Must(list(values...).Convert(tensor.Float16)))) {
		if want := float16.Fromfloat32(values[i]); got != want {
			t.Fatalf("%v: got %v, want %v", values[i], got, want)
		}
	}
}

func TestFromUnalignedBytes(t *testing.T) {
	storage := ops.Must(list[uint64](0x0102030405060708).Bytes())
	if got := ops.Ints(ops.Must(tensor.FromBytes(tensor.Int32, storage[1:5]))); got[0] != 0x04050607 {
		t.Errorf("got %#x", got)
	}
}
