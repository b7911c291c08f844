package onnx

import (
	"fmt"
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/host/hostmem"
	"github.com/kiln/kiln/internal/onnxpb"
	"github.com/kiln/kiln/tensor"
)

// sparseTensor decodes a sparse tensor into a dense one.
func (o Options) sparseTensor(file *onnxpb.SparseTensor) (*tensor.Tensor, error) {
	t, err := o.densify(file)
	if err != nil {
		return nil, fmt.Errorf("sparse tensor %q: %w", file.GetValues().GetName(), err)
	}
	return t, nil
}

func (o Options) densify(file *onnxpb.SparseTensor) (*tensor.Tensor, error) {
	values, err := o.decodeTensor(file.GetValues(), false)
	if err != nil {
		return nil, err
	}
	shape, count, err := shapeOf(file.Dims)
	if err != nil {
		return nil, err
	}
	width := graph.ElementBytes(values.DType())
	if err := hostmem.Check(count * width); err != nil {
		return nil, err
	}
	var positions []int
	if values.Len() > 0 {
		if positions, err = o.positions(file.Indices, values.Len(), shape, count); err != nil {
			return nil, err
		}
	}
	if strings, err := tensor.Data[string](values); err == nil {
		return tensor.FromSlice(scatter(strings, positions, 1, count), shape...)
	}
	data, err := values.Bytes()
	if err != nil {
		return nil, err
	}
	return tensor.FromBytes(values.DType(), scatter(data, positions, width, count), shape...)
}

// positions returns row-major offsets for indices that are either offsets or rows of coordinates.
func (o Options) positions(file *onnxpb.Tensor, given int, shape []int, count int) ([]int, error) {
	indices, err := o.decodeTensor(file, false)
	if err != nil {
		return nil, err
	}
	if indices.Rank() == 1 {
		shape = []int{count}
	}
	if !indices.DType().IsInteger() ||
		!slices.Equal(indices.Shape(), []int{given}) && !slices.Equal(indices.Shape(), []int{given, len(shape)}) {
		return nil, fmt.Errorf("%s cannot be the indices of %d values", indices, given)
	}
	if indices, err = indices.Convert(tensor.Int64); err != nil {
		return nil, err
	}
	coordinates, err := tensor.Data[int64](indices)
	positions := make([]int, given)
	for i, at := range coordinates {
		item, extent := i/len(shape), shape[i%len(shape)]
		if at < 0 || at >= int64(extent) {
			return nil, fmt.Errorf("index %d is outside a dimension of %d", at, extent)
		}
		positions[item] = positions[item]*extent + int(at)
	}
	return positions, err
}

func scatter[T any](values []T, positions []int, width, count int) []T {
	dense := make([]T, count*width)
	for i, at := range positions {
		copy(dense[at*width:], values[i*width:][:width])
	}
	return dense
}
