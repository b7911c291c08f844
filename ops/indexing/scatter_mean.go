package indexing

import (
	"math"

	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

// scatterMean averages each element with the updates that land on it.
func scatterMean(out, data, updates *tensor.Tensor, each placement) error {
	groups := map[int][]int{} // the updates of each element that has any
	err := each(func(update, element, n int) {
		for i := range n {
			groups[element+i] = append(groups[element+i], update+i)
		}
	})
	switch dtype := out.DType(); {
	case dtype.IsFloat():
		average(floatMean, tensor.Float64, out, data, updates, groups)
	case dtype.IsUnsigned():
		average(floorMean[uint64], tensor.Uint64, out, data, updates, groups)
	default:
		average(floorMean[int64], tensor.Int64, out, data, updates, groups)
	}
	return err
}

// average works in the element type wide, whose Go type is T.
func average[T tensor.Element](mean func([]T) T, wide tensor.DType, out, data, updates *tensor.Tensor, groups map[int][]int) {
	values := ops.Must(tensor.Data[T](ops.Must(data.Convert(wide))))
	incoming := ops.Must(tensor.Data[T](ops.Must(updates.Convert(wide))))
	var terms []T
	for element, group := range groups {
		terms = append(terms[:0], values[element])
		for _, update := range group {
			terms = append(terms, incoming[update])
		}
		values[element] = mean(terms)
	}
	ops.Store(out, values)
}

func floatMean(terms []float64) float64 {
	n, sum, shares := float64(len(terms)), 0.0, 0.0
	for _, x := range terms {
		sum, shares = sum+x, shares+x/n
	}
	if math.IsInf(sum, 0) || math.IsNaN(sum) { // the sum may have overflowed where the mean does not
		return shares
	}
	return sum / n
}

// floorMean rounds down. It sums quotients and remainders apart, since the terms' sum may overflow.
func floorMean[T int64 | uint64](terms []T) T {
	var quotients, remainders T
	n := T(len(terms))
	for _, x := range terms {
		quotients, remainders = quotients+x/n, remainders+x%n
	}
	if remainders%n < 0 {
		quotients--
	}
	return quotients + remainders/n
}
