package wire

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

// prefixSize is the size of the length before each element of BYTES.
const prefixSize = 4

func fromBinary(data []byte, dtype tensor.DType, shape []int, count int) (*tensor.Tensor, error) {
	if dtype == tensor.String {
		return stringsFromBinary(data, shape, count)
	}
	if want := count * dtype.Size(); len(data) != want {
		return nil, fmt.Errorf("binary_data_size is %d, but %s of shape %v takes %d bytes", len(data), Datatype(dtype), shape, want)
	}
	if dtype == tensor.Bool {
		if at := slices.IndexFunc(data, func(b byte) bool { return b > 1 }); at >= 0 {
			return nil, fmt.Errorf("element %d is the byte %d: want 0 or 1", at, data[at])
		}
	}
	return tensor.FromBytes(dtype, data, shape...)
}

func stringsFromBinary(data []byte, shape []int, count int) (*tensor.Tensor, error) {
	var strings []string
	for len(data) > 0 {
		if len(data) < prefixSize || int(binary.LittleEndian.Uint32(data)) > len(data)-prefixSize {
			return nil, fmt.Errorf("the binary data ends within element %d", len(strings))
		}
		end := prefixSize + int(binary.LittleEndian.Uint32(data))
		strings, data = append(strings, string(data[prefixSize:end])), data[end:]
	}
	if len(strings) != count {
		return nil, fmt.Errorf("the shape %v has %d elements, but the data has %d", shape, count, len(strings))
	}
	return tensor.FromSlice(strings, shape...)
}

func binarySize(t *tensor.Tensor) int {
	if t.DType() != tensor.String {
		return t.Len() * t.DType().Size()
	}
	size := prefixSize * t.Len()
	for _, s := range ops.Must(tensor.Data[string](t)) {
		size += len(s)
	}
	return size
}

func writeBinary(w *bufio.Writer, t *tensor.Tensor) {
	if t.DType() != tensor.String {
		_, _ = w.Write(ops.Must(t.Bytes()))
		return
	}
	for _, s := range ops.Must(tensor.Data[string](t)) {
		_, _ = w.Write(binary.LittleEndian.AppendUint32(w.AvailableBuffer(), uint32(len(s))))
		_, _ = w.WriteString(s)
	}
}
