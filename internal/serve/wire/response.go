package wire

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"strconv"
	"unicode/utf8"

	"github.com/kiln/kiln/internal/ops"
	"github.com/kiln/kiln/tensor"
)

// Response is the answer to a [Request].
type Response struct {
	Model   string   `json:"model_name"`
	Version string   `json:"model_version"`
	ID      string   `json:"id,omitempty"`
	Outputs []Output `json:"-"`
}

// Output is a contiguous host tensor of a type that has a [Datatype].
type Output struct {
	Name       string
	Tensor     *tensor.Tensor
	Binary     bool
	Parameters map[string]any
}

// Metadata describes a tensor, in a response or in a model's metadata.
type Metadata struct {
	Name       string         `json:"name"`
	Datatype   string         `json:"datatype"`
	Shape      []int          `json:"shape"`
	Parameters map[string]any `json:"parameters,omitempty"`
}

// ErrNotText is the error for BYTES that JSON cannot carry.
var ErrNotText = errors.New(`it is not UTF-8: ask for it with the parameter "binary_data"`)

// Encode returns the parts of the body: the JSON, and then the data of each binary output.
func (r Response) Encode() ([][]byte, error) {
	parts := make([][]byte, 1)
	text := append(openObject(r), `,"outputs":[`...)
	for i, out := range r.Outputs {
		if i > 0 {
			text = append(text, ',')
		}
		t := out.Tensor
		about := Metadata{out.Name, Datatype(t.DType()), append([]int{}, t.Shape()...), out.Parameters}
		var err error
		if out.Binary {
			var data []byte
			data, err = toBinary(t)
			about.Parameters = map[string]any{"binary_data_size": len(data)}
			maps.Copy(about.Parameters, out.Parameters)
			text, parts = append(text, openObject(about)...), append(parts, data)
		} else {
			text, err = appendData(append(append(text, openObject(about)...), `,"data":`...), t)
		}
		if err != nil {
			return nil, fmt.Errorf("output %q: %w", out.Name, err)
		}
		text = append(text, '}')
	}
	text = append(text, "]}"...)
	parts[0] = text
	return parts, nil
}

// openObject encodes a struct without its closing brace. Data is appended after it, because package
// json would scan all of a RawMessage again.
func openObject(v any) []byte {
	text := ops.Must(json.Marshal(v))
	return text[:len(text)-1]
}

func appendData(text []byte, t *tensor.Tensor) ([]byte, error) {
	switch dtype := t.DType(); {
	case dtype == tensor.String:
		strings := ops.Must(tensor.Data[string](t))
		for _, s := range strings {
			if !utf8.ValidString(s) {
				return nil, ErrNotText
			}
		}
		return appendList(text, strings, func(text []byte, s string) []byte { return append(text, ops.Must(json.Marshal(s))...) }), nil
	case dtype == tensor.Bool:
		return appendList(text, ops.Must(tensor.Data[bool](t)), strconv.AppendBool), nil
	case dtype.IsFloat():
		return appendList(text, ops.Floats(t), func(text []byte, x float64) []byte { return appendFloat(text, x, max(dtype.Bits(), 32)) }), nil
	case dtype == tensor.Uint64:
		return appendList(text, ops.Must(tensor.Data[uint64](t)), func(text []byte, n uint64) []byte { return strconv.AppendUint(text, n, 10) }), nil
	default:
		return appendList(text, ops.Ints(t), func(text []byte, n int64) []byte { return strconv.AppendInt(text, n, 10) }), nil
	}
}

func appendList[T any](text []byte, elements []T, appendElement func([]byte, T) []byte) []byte {
	text = append(text, '[')
	for i, element := range elements {
		if i > 0 {
			text = append(text, ',')
		}
		text = appendElement(text, element)
	}
	return append(text, ']')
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
