package onnx

import (
	"errors"
	"fmt"
	"math"

	"github.com/kiln/kiln/internal/host/hostmem"
	"github.com/kiln/kiln/internal/onnxpb"
	"github.com/kiln/kiln/tensor"
)

// tensor decodes a tensor, reusing the message's memory where the layouts agree.
func (o Options) tensor(file *onnxpb.Tensor) (*tensor.Tensor, error) {
	return o.namedTensor(file, false)
}

// namedTensor may defer an initializer.
func (o Options) namedTensor(file *onnxpb.Tensor, initializer bool) (*tensor.Tensor, error) {
	t, err := o.decodeTensor(file, initializer)
	if err != nil && file.GetName() != "" {
		err = fmt.Errorf("tensor %q: %w", file.GetName(), err)
	}
	return t, err
}

func (o Options) decodeTensor(file *onnxpb.Tensor, initializer bool) (*tensor.Tensor, error) {
	dtype, err := dtypeOf(file.GetDataType())
	if err != nil {
		return nil, err
	}
	shape, count, err := shapeOf(file.Dims)
	if err != nil {
		return nil, err
	}
	if file.Segment != nil {
		return nil, errors.New("tensors in segments are not supported")
	}
	if dtype == tensor.String {
		return tensor.FromSlice(file.Strings, shape...)
	}
	size, packed := count*dtype.Size(), dtype.Bits() < 8
	if packed {
		size = (count*dtype.Bits() + 7) / 8
	}
	data := file.Raw
	switch {
	case file.GetExternal():
		read, err := o.external(entriesOf(file.ExternalData), size)
		if err != nil {
			return nil, err
		} else if o.defers(file, size) && initializer {
			return o.deferral.weight(dtype, shape, read)
		}
		data = hostmem.Dirty(size)
		if err := read(data); err != nil {
			return nil, err
		}
	case len(data) != o.rawSize(file):
		if section := o.deferral.lifted[file]; o.rawSize(file) == size {
			return o.deferral.weight(dtype, shape, func(data []byte) error { return readPieces(section, data, 0, o.Threads) })
		}
		return nil, wrongSize(dtype, shape, size, o.rawSize(file))
	case len(data) == 0 && dtype.Bits() == 6: // unlike narrower types, these have an entry each
		size, packed = count, false
		data, err = sixBitEntries(file.Int32Data)
	case len(data) == 0:
		data, err = typedData(file, dtype)
	}
	if err != nil {
		return nil, err
	}
	if len(data) != size {
		return nil, wrongSize(dtype, shape, size, len(data))
	}
	if packed {
		data = unpack(data, dtype, count)
	} else if dtype == tensor.Bool {
		for i, b := range data {
			data[i] = min(b, 1)
		}
	}
	return tensor.FromBytes(dtype, data, shape...)
}

func wrongSize(dtype tensor.DType, shape []int, want, got int) error {
	return fmt.Errorf("%s of shape %v needs %d bytes of data, but has %d", dtype, shape, want, got)
}

// shapeOf returns dimensions with their product, which is small enough to count bytes in an int.
func shapeOf(dims []int64) (shape []int, count int, err error) {
	shape, count = make([]int, len(dims)), 1
	for i, d := range dims {
		if d < 0 {
			return nil, 0, fmt.Errorf("shape %v has a negative dimension", dims)
		}
		if d > int64(math.MaxInt/16/max(count, 1)) {
			return nil, 0, fmt.Errorf("shape %v has too many elements", dims)
		}
		shape[i], count = int(d), count*int(d)
	}
	return shape, count, nil
}

// typedData returns the typed field of a tensor as the bytes that its raw field would hold.
func typedData(file *onnxpb.Tensor, dtype tensor.DType) ([]byte, error) {
	switch dtype {
	case tensor.Float32, tensor.Complex64:
		return bytesAs(tensor.Float32, file.Floats)
	case tensor.Float64, tensor.Complex128:
		return bytesAs(tensor.Float64, file.Doubles)
	case tensor.Int64:
		return bytesAs(dtype, file.Int64Data)
	case tensor.Uint32, tensor.Uint64:
		return bytesAs(dtype, file.Uint64Data)
	case tensor.Int32, tensor.Bool:
		return bytesAs(dtype, file.Int32Data)
	case tensor.Int16, tensor.Uint16, tensor.Float16, tensor.BFloat16:
		return bytesAs(tensor.Uint16, file.Int32Data)
	default: // each entry is one byte, of one element or of several
		return bytesAs(tensor.Uint8, file.Int32Data)
	}
}

func sixBitEntries(entries []int32) ([]byte, error) {
	for i, entry := range entries {
		if entry>>6 != 0 {
			return nil, fmt.Errorf("element %d is %d, which does not fit 6 bits", i, entry)
		}
	}
	return bytesAs(tensor.Uint8, entries)
}

func bytesAs[T tensor.Element](dtype tensor.DType, values []T) ([]byte, error) {
	t, err := tensor.FromSlice(values, len(values))
	if err == nil && t.DType() != dtype {
		t, err = t.Convert(dtype)
	}
	if err != nil {
		return nil, err
	}
	return t.Bytes()
}

// unpack gives each element of a sub-byte type a byte. The first element is in the lowest bits.
func unpack(packed []byte, dtype tensor.DType, count int) []byte {
	bits := dtype.Bits()
	if 8%bits != 0 {
		return unpackAcrossBytes(packed, bits, count)
	}
	signed := dtype.IsInteger() && !dtype.IsUnsigned()
	perByte := 8 / bits
	var elements [256][4]byte // of each byte
	for b := range elements {
		for i := range perByte {
			if top := byte(b) << (8 - bits - i*bits); signed {
				elements[b][i] = byte(int8(top) >> (8 - bits))
			} else {
				elements[b][i] = top >> (8 - bits)
			}
		}
	}
	data := make([]byte, count+len(elements[0])) // the last store may run over
	for i, b := range packed[:(count+perByte-1)/perByte] {
		*(*[4]byte)(data[i*perByte:]) = elements[b]
	}
	return data[:count:count]
}

// unpackAcrossBytes is unpack for patterns of a width that does not divide a byte.
func unpackAcrossBytes(packed []byte, bits, count int) []byte {
	data := make([]byte, count)
	for i := range data {
		at, shift := i*bits/8, i*bits%8
		if data[i] = packed[at] >> shift; shift+bits > 8 {
			data[i] |= packed[at+1] << (8 - shift)
		}
		data[i] &= 1<<bits - 1
	}
	return data
}
