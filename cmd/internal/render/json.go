package render

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"math"
	"strconv"

	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

// JSON writes an object with every value of each output, on one line. A tensor is nested lists, a
// sequence a list, a map an object, and an empty optional null.
func JSON(w io.Writer, outputs []Output) error {
	_, err := w.Write(append(appendOutputs(nil, outputs), '\n'))
	return err
}

func appendOutputs(b []byte, outputs []Output) []byte {
	return appendJoined(b, "{}", len(outputs), func(b []byte, i int) []byte {
		return appendValue(append(appendString(b, outputs[i].Name), ':'), outputs[i].Value)
	})
}

func appendJoined(b []byte, brackets string, n int, item func(b []byte, i int) []byte) []byte {
	b = append(b, brackets[0])
	for i := range n {
		if i > 0 {
			b = append(b, ',')
		}
		b = item(b, i)
	}
	return append(b, brackets[1])
}

func appendString(b []byte, s string) []byte {
	buffer := bytes.NewBuffer(b)
	encoder := json.NewEncoder(buffer)
	encoder.SetEscapeHTML(false)
	ops.Must0(encoder.Encode(s)) // every string encodes
	return bytes.TrimSuffix(buffer.Bytes(), []byte("\n"))
}

func appendValue(b []byte, v tensor.Value) []byte {
	switch v := v.(type) {
	case *tensor.Tensor:
		return appendNested(b, v.Shape(), 0, jsonElements(v))
	case tensor.Sequence:
		return appendJoined(b, "[]", len(v), func(b []byte, i int) []byte { return appendValue(b, v[i]) })
	case tensor.Map:
		key, value := plainElements(v.Keys), jsonElements(v.Values)
		return appendJoined(b, "{}", v.Keys.Len(), func(b []byte, i int) []byte {
			return value(append(appendString(b, key(i)), ':'), i)
		})
	case tensor.Optional:
		return appendValue(b, v.Value)
	default:
		return append(b, "null"...)
	}
}

func appendNested(b []byte, shape []int, index int, element func([]byte, int) []byte) []byte {
	if len(shape) == 0 {
		return element(b, index)
	}
	return appendJoined(b, "[]", shape[0], func(b []byte, i int) []byte {
		return appendNested(b, shape[1:], index*shape[0]+i, element)
	})
}

// jsonElements returns the function that appends one element of t. A complex number is a pair.
func jsonElements(t *tensor.Tensor) func(b []byte, i int) []byte {
	switch dtype := t.DType(); {
	case dtype.IsFloat():
		values := ops.Floats(t)
		return func(b []byte, i int) []byte { return appendFloat(b, values[i], max(dtype.Bits(), 32)) }
	case dtype == tensor.Complex64 || dtype == tensor.Complex128:
		part := jsonElements(complexParts(t))
		return func(b []byte, i int) []byte { return appendNested(b, []int{2}, i, part) }
	case dtype == tensor.String:
		text := plainElements(t)
		return func(b []byte, i int) []byte { return appendString(b, text(i)) }
	default:
		text := plainElements(t)
		return func(b []byte, i int) []byte { return append(b, text(i)...) }
	}
}

func complexParts(t *tensor.Tensor) *tensor.Tensor {
	dtype := tensor.Float32
	if t.DType() == tensor.Complex128 {
		dtype = tensor.Float64
	}
	return ops.Must(tensor.FromBytes(dtype, ops.Must(t.Bytes()), 2*t.Len()))
}

// appendFloat spells as strings the values that JSON has no number for.
func appendFloat(b []byte, x float64, bits int) []byte {
	switch {
	case math.IsNaN(x):
		return append(b, `"NaN"`...)
	case math.IsInf(x, 1):
		return append(b, `"Infinity"`...)
	case math.IsInf(x, -1):
		return append(b, `"-Infinity"`...)
	default:
		return strconv.AppendFloat(b, x, 'g', -1, bits)
	}
}

// plainElements returns the function that spells one element of t for people.
func plainElements(t *tensor.Tensor) func(i int) string {
	switch dtype := t.DType(); {
	case dtype == tensor.String:
		return spell[string](t, "%s")
	case dtype == tensor.Bool:
		return spell[bool](t, "%t")
	case dtype == tensor.Complex64:
		return spell[complex64](t, "%.6g")
	case dtype == tensor.Complex128:
		return spell[complex128](t, "%.6g")
	case dtype.IsFloat():
		return spell[float64](ops.Must(t.Convert(tensor.Float64)), "%.6g")
	case dtype.IsUnsigned():
		return spell[uint64](ops.Must(t.Convert(tensor.Uint64)), "%d")
	default:
		return spell[int64](ops.Must(t.Convert(tensor.Int64)), "%d")
	}
}

func spell[T tensor.Element](t *tensor.Tensor, format string) func(int) string {
	values := ops.Must(tensor.Data[T](t))
	return func(i int) string { return fmt.Sprintf(format, values[i]) }
}
