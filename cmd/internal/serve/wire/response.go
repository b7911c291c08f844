package wire

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"unicode/utf8"

	"github.com/kiln/kiln/ops"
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

// Body is a [Response] that is known to encode. It holds the tensors, and never their text.
type Body struct {
	start   []byte
	outputs []Output
	heads   [][]byte // of each output's object
	binary  int      // the bytes after the JSON
}

// Body finds any error before a byte is sent.
func (r Response) Body() (*Body, error) {
	b := &Body{start: append(openObject(r), `,"outputs":[`...), outputs: r.Outputs}
	for _, out := range r.Outputs {
		t := out.Tensor
		about := Metadata{out.Name, Datatype(t.DType()), append([]int{}, t.Shape()...), out.Parameters}
		if out.Binary {
			size := binarySize(t)
			about.Parameters, b.binary = map[string]any{"binary_data_size": size}, b.binary+size
			maps.Copy(about.Parameters, out.Parameters)
		} else if t.DType() == tensor.String && slices.ContainsFunc(ops.Must(tensor.Data[string](t)), isNotText) {
			return nil, fmt.Errorf("output %q: %w", out.Name, ErrNotText)
		}
		b.heads = append(b.heads, openObject(about))
	}
	return b, nil
}

func isNotText(s string) bool { return !utf8.ValidString(s) }

// JSONLength returns the value of [JSONLengthHeader], if an output is binary. It encodes the others to measure them.
func (b *Body) JSONLength() (length int, needed bool) {
	if !slices.ContainsFunc(b.outputs, func(out Output) bool { return out.Binary }) {
		return 0, false
	}
	var n counter
	w := bufio.NewWriterSize(&n, 256)
	b.writeJSON(w)
	return int(n) + w.Buffered(), true
}

// Length returns the size of the whole, if all outputs are binary, so that it costs nothing to find.
func (b *Body) Length() (length int, known bool) {
	if slices.ContainsFunc(b.outputs, func(out Output) bool { return !out.Binary }) {
		return 0, false
	}
	length, known = b.JSONLength()
	return length + b.binary, known
}

type counter int

func (c *counter) Write(p []byte) (int, error) {
	*c += counter(len(p))
	return len(p), nil
}

// Encode writes the JSON, and then the data of each binary output. w keeps any error for its Flush.
func (b *Body) Encode(w *bufio.Writer) {
	b.writeJSON(w)
	for _, out := range b.outputs {
		if out.Binary {
			writeBinary(w, out.Tensor)
		}
	}
}

func (b *Body) writeJSON(w *bufio.Writer) {
	_, _ = w.Write(b.start)
	for i, out := range b.outputs {
		if i > 0 {
			_ = w.WriteByte(',')
		}
		if _, _ = w.Write(b.heads[i]); !out.Binary {
			_, _ = w.WriteString(`,"data":`)
			writeData(w, out.Tensor)
		}
		_ = w.WriteByte('}')
	}
	_, _ = w.WriteString("]}")
}

// openObject encodes a struct without its closing brace. Data is appended after it, because package
// json would scan all of a RawMessage again.
func openObject(v any) []byte {
	text := ops.Must(json.Marshal(v))
	return text[:len(text)-1]
}
