package kernels

import (
	"slices"

	"github.com/kiln/kiln/cuda/internal/gpu"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/internal/num/nest"
	"github.com/kiln/kiln/ops"
)

// BindView implements device.Stream.
func (st stream) BindView(dst, src *device.Buffer, view ops.View) (device.Launch, error) {
	return st.Overwriting([]*device.Buffer{dst}, st.copyView(dst, src, view)), nil
}

// The views that copyView walks.
const ofDst, ofSrc = 0, 1

// copyView launches the copy of a view of src, in dst's shape, into dst.
func (st stream) copyView(dst, src *device.Buffer, view ops.View) device.Launch {
	return st.copyShaped(dst, src, dst.Shape, view)
}

// copyShaped is copyView for a view of any shape that has as many elements as dst.
func (st stream) copyShaped(dst, src *device.Buffer, shape []int, view ops.View) device.Launch {
	dense := ops.DenseStrides(shape)
	if view.Strides == nil {
		view.Strides = dense
	}
	outer, inner := nest.Pop(nest.Merge(shape, dense, view.Strides), 2)
	const worthTiling = 8
	rows := slices.IndexFunc(outer, func(a nest.Axis) bool { return a.Strides[ofSrc] == 1 && a.Len >= worthTiling })
	if rows >= 0 && inner.Len >= worthTiling && inner.Strides[ofSrc] != 0 && inner.Strides[ofSrc] != 1 {
		across := outer[rows]
		return st.transpose(dst, src, view.Offset, slices.Delete(outer, rows, rows+1), across, inner, 0)
	}
	lengths, strides := columns(append(outer, inner), 2)
	from, last, width := strides[ofSrc], len(outer), 1
	if from[last] == 1 { // contiguous runs move as wider elements
		width = vectorWidth(16/dst.DType.Size(), slices.Concat(from[:last], []int{inner.Len, view.Offset})...)
		lengths[last] /= width
		for axis := range last {
			from[axis] /= width
		}
	}
	bytes := width * dst.DType.Size()
	return st.call("copy").InBits("x", src, bytes).OutBits("y", dst, bytes).
		Define("RANK", len(lengths)).Divisors("shape", lengths).Ints("strides", from).
		Int("first", view.Offset/width).Int("count", dst.Len()/width).Over(dst.Len() / width)
}

// transpose puts a number of zeros after each row of dst.
func (st stream) transpose(dst, src *device.Buffer, first int, outer []nest.Axis, rows, cols nest.Axis, zeros int) device.Launch {
	const tile, maxBlocks = 32, 1 << 20
	lengths, strides := columns(outer, 2)
	rowTiles, columnTiles := ceilDiv(rows.Len, tile), ceilDiv(cols.Len+zeros, tile)
	tiles := ops.Product(lengths) * rowTiles * columnTiles
	return st.call("transpose").InBits("x", src, dst.DType.Size()).OutBits("y", dst, dst.DType.Size()).
		Define("RANK", len(lengths)).Divisors("shape", lengths).Ints("x_strides", strides[ofSrc]).Ints("y_strides", strides[ofDst]).
		Int("first", first).Int("rows", rows.Len).Int("x_columns", cols.Len).Int("y_columns", cols.Len+zeros).
		Int("x_column_stride", cols.Strides[ofSrc]).Int("y_row_stride", rows.Strides[ofDst]).
		Divisor("row_tiles", rowTiles).Divisor("column_tiles", columnTiles).Int("tiles", tiles).
		Launch(gpu.Geometry{Grid: [3]int{min(tiles, maxBlocks)}, Threads: 256})
}
