package tensor_test

import (
	"math"
	"slices"
	"testing"

	"gonum.org/v1/gonum/stat"
	"gonum.org/v1/gonum/stat/distuv"

	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

// checkDistribution applies the Kolmogorov-Smirnov test, at a level of about 1e-4.
func checkDistribution(t *testing.T, values []float64, cdf func(float64) float64) {
	t.Helper()
	n := float64(len(values))
	if r := stat.Correlation(values[1:], values[:len(values)-1], nil); math.Abs(r) > 4/math.Sqrt(n) {
		t.Errorf("neighbours correlate by %v", r)
	}
	for i, x := range slices.Sorted(slices.Values(values)) {
		if share := (float64(i) + 0.5) / n; !(math.Abs(cdf(x)-share) < 2.2/math.Sqrt(n)) {
			t.Fatalf("a share of %v lies below %v, want %v", share, x, cdf(x))
		}
	}
}

func TestFillDistributions(t *testing.T) {
	x := ops.Must(tensor.New(tensor.Float32, 100000))
	ops.Must0(x.FillUniform(1, -3, 5))
	checkDistribution(t, ops.Floats(x), distuv.Uniform{Min: -3, Max: 5}.CDF)
	ops.Must0(x.FillNormal(1, 10, 3))
	first := ops.Floats(x)
	checkDistribution(t, first, distuv.Normal{Mu: 10, Sigma: 3}.CDF)
	ops.Must0(x.FillNormal(2, 10, 3))
	if r := stat.Correlation(first, ops.Floats(x), nil); math.Abs(r) > 0.013 {
		t.Errorf("two seeds correlate by %v", r)
	}
}

func TestFillUniformExcludesHigh(t *testing.T) {
	for _, dtype := range []tensor.DType{tensor.Float16, tensor.BFloat16, tensor.Float8E4M3FN} {
		x := ops.Must(tensor.New(dtype, 20000))
		ops.Must0(x.FillUniform(1, 1, 2))
		if values := ops.Floats(x); slices.Min(values) < 1 || slices.Max(values) >= 2 {
			t.Errorf("%s: values reach from %v to %v", dtype, slices.Min(values), slices.Max(values))
		}
	}
}

func TestFillNormalOfOneRow(t *testing.T) {
	const rows, columns, row = 5000, 4096, 4321
	x := ops.Must(tensor.New(tensor.Float32, rows, columns))
	view := ops.Must(x.Slice(0, row, row+1))
	ops.Must0(view.FillNormal(7, 0, 1))
	for i, v := range ops.Must(tensor.Data[float32](x)) {
		if (v != 0) != (i/columns == row) {
			t.Fatalf("row %d, column %d is %v", i/columns, i%columns, v)
		}
	}
	checkDistribution(t, ops.Floats(view), distuv.UnitNormal.CDF)
}
