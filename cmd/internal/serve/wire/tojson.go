package wire

import (
	"bufio"
	"encoding/json"
	"math"
	"strconv"

	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

// runLength is how many elements are widened at a time.
const runLength = 4096

// writeData writes a tensor's elements as a flat list, and gives up once w has failed.
func writeData(w *bufio.Writer, t *tensor.Tensor) {
	flat := ops.Must(t.Reshape(t.Len()))
	var text []byte
	_ = w.WriteByte('[')
	for from := 0; from < t.Len(); from += runLength {
		text = appendElements(text[:0], ops.Must(flat.Slice(0, from, min(from+runLength, t.Len()))))
		if from+runLength >= t.Len() {
			text = text[:len(text)-1]
		}
		if _, err := w.Write(text); err != nil {
			return
		}
	}
	_ = w.WriteByte(']')
}

// appendElements puts a comma after each element.
func appendElements(text []byte, t *tensor.Tensor) []byte {
	switch dtype := t.DType(); {
	case dtype == tensor.String:
		return appendEach(text, ops.Must(tensor.Data[string](t)), func(text []byte, s string) []byte { return append(text, ops.Must(json.Marshal(s))...) })
	case dtype == tensor.Bool:
		return appendEach(text, ops.Must(tensor.Data[bool](t)), strconv.AppendBool)
	case dtype == tensor.Float32: // the usual case makes no garbage
		return appendEach(text, ops.Must(tensor.Data[float32](t)), func(text []byte, x float32) []byte { return appendFloat(text, float64(x), 32) })
	case dtype.IsFloat():
		return appendEach(text, ops.Floats(t), func(text []byte, x float64) []byte { return appendFloat(text, x, max(dtype.Bits(), 32)) })
	case dtype == tensor.Uint64:
		return appendEach(text, ops.Must(tensor.Data[uint64](t)), func(text []byte, n uint64) []byte { return strconv.AppendUint(text, n, 10) })
	default:
		return appendEach(text, ops.Ints(t), func(text []byte, n int64) []byte { return strconv.AppendInt(text, n, 10) })
	}
}

func appendEach[T any](text []byte, elements []T, appendElement func([]byte, T) []byte) []byte {
	for _, element := range elements {
		text = append(appendElement(text, element), ',')
	}
	return text
}

func appendFloat(text []byte, x float64, bits int) []byte {
	switch {
	case math.IsNaN(x):
		return append(text, `"NaN"`...)
	case math.IsInf(x, 1):
		return append(text, `"Infinity"`...)
	case math.IsInf(x, -1):
		return append(text, `"-Infinity"`...)
	case x == 0 && math.Signbit(x):
		return append(text, "-0.0"...) // Python reads -0 as an integer, and so loses the sign
	default:
		return strconv.AppendFloat(text, x, 'g', -1, bits)
	}
}
