package wire

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/kiln/kiln/internal/host/limit"
	"github.com/kiln/kiln/tensor"
)

// Request is an inference request.
type Request struct {
	ID      string
	Inputs  map[string]tensor.Value
	Outputs []Wanted // empty for all
	Binary  bool     // the form of outputs when none is named
}

// Wanted is an output that a request names.
type Wanted struct {
	Name   string
	Binary bool
}

type requestJSON struct {
	ID         string
	Parameters parameters
	Inputs     []inputJSON
	Outputs    []struct {
		Name       string
		Parameters parameters
	}
}

type inputJSON struct {
	Name       string
	Datatype   string
	Shape      []int
	Parameters parameters
	Data       json.RawMessage
}

// parameters are those that change a request's meaning. Any other is a hint, and is ignored.
type parameters struct {
	BinaryDataSize   *int  `json:"binary_data_size"`
	BinaryData       *bool `json:"binary_data"`
	BinaryDataOutput bool  `json:"binary_data_output"`

	Classification     int             `json:"classification"`
	SharedMemoryRegion string          `json:"shared_memory_region"`
	SequenceID         json.RawMessage `json:"sequence_id"`
}

func (p parameters) checkSupported() error {
	switch {
	case p.Classification != 0:
		return errors.New("the classification extension is not supported")
	case p.SharedMemoryRegion != "":
		return errors.New("the shared memory extension is not supported")
	case !slices.Contains([]string{"", "0", `""`}, string(p.SequenceID)):
		return errors.New("the sequence extension is not supported")
	default:
		return nil
	}
}

// Decode reads a request. jsonLength is the value of [JSONLengthHeader], or "". The tensors may
// share memory with body.
func Decode(body []byte, jsonLength string) (*Request, error) {
	text, binary, err := splitBody(body, jsonLength)
	if err != nil {
		return nil, err
	}
	message, err := parseRequest(text)
	if err != nil {
		return nil, err
	}
	r := &Request{ID: message.ID, Inputs: map[string]tensor.Value{}, Binary: message.Parameters.BinaryDataOutput}
	for _, in := range message.Inputs {
		if r.Inputs[in.Name] != nil {
			return nil, fmt.Errorf("input %q is given twice", in.Name)
		}
		if r.Inputs[in.Name], binary, err = in.decode(binary); err != nil {
			return nil, fmt.Errorf("input %q: %w", in.Name, err)
		}
	}
	if len(binary) > 0 {
		return nil, fmt.Errorf("%d bytes of binary data belong to no input", len(binary))
	}
	named := map[string]bool{}
	for _, out := range message.Outputs {
		if err := out.Parameters.checkSupported(); err != nil {
			return nil, fmt.Errorf("output %q: %w", out.Name, err)
		}
		if named[out.Name] {
			return nil, fmt.Errorf("output %q is requested twice", out.Name)
		}
		named[out.Name] = true
		wanted := Wanted{out.Name, r.Binary}
		if out.Parameters.BinaryData != nil {
			wanted.Binary = *out.Parameters.BinaryData
		}
		r.Outputs = append(r.Outputs, wanted)
	}
	return r, nil
}

func splitBody(body []byte, jsonLength string) (text, binary []byte, err error) {
	if jsonLength == "" {
		return body, nil, nil
	}
	n, err := strconv.Atoi(jsonLength)
	if err != nil || n < 1 || n > len(body) {
		return nil, nil, fmt.Errorf("%s is %q: want the length of the JSON, within the body's %d bytes", JSONLengthHeader, jsonLength, len(body))
	}
	return body[:n], body[n:], nil
}

func parseRequest(text []byte) (message requestJSON, err error) {
	if !utf8.Valid(text) { // package json would replace the bytes in silence
		return message, fmt.Errorf("the request is not UTF-8; binary data needs the header %s", JSONLengthHeader)
	}
	if text, err = standardize(text); err != nil {
		return message, err
	}
	err = json.Unmarshal(text, &message)
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		if wrong.Field == "" {
			return message, fmt.Errorf("the request is a JSON %s, want an object", wrong.Value)
		}
		return message, fmt.Errorf("the field %s cannot hold the JSON %s", strings.ToLower(wrong.Field), wrong.Value)
	}
	if err != nil {
		return message, fmt.Errorf("the request is not valid JSON: %w", err)
	}
	if message.Inputs == nil {
		return message, errors.New(`the request has no "inputs"`)
	}
	return message, message.Parameters.checkSupported()
}

// decode takes the input's share, if any, from the front of the binary data.
func (in inputJSON) decode(binary []byte) (t *tensor.Tensor, rest []byte, err error) {
	if err := in.Parameters.checkSupported(); err != nil {
		return nil, nil, err
	}
	dtype, err := parseDatatype(in.Datatype)
	if err != nil {
		return nil, nil, err
	}
	count, err := countElements(in.Shape)
	if err != nil {
		return nil, nil, err
	}
	switch size := in.Parameters.BinaryDataSize; {
	case (size == nil) == (in.Data == nil):
		return nil, nil, errors.New(`want either "data" or the parameter "binary_data_size"`)
	case size == nil:
		t, err = fromJSON(cursor(in.Data), dtype, in.Shape, count)
		return t, binary, err
	case *size < 0 || *size > len(binary):
		return nil, nil, fmt.Errorf("binary_data_size is %d, but %d bytes of binary data are left", *size, len(binary))
	default:
		t, err = fromBinary(binary[:*size], dtype, in.Shape, count)
		return t, binary[*size:], err
	}
}

// maxExtent keeps products of dimensions exact, and far from overflow.
const maxExtent = 1 << 44

func countElements(shape []int) (int, error) {
	if shape == nil {
		return 0, errors.New(`it has no "shape"`)
	}
	if len(shape) > limit.RankCeiling {
		return 0, fmt.Errorf("the shape has %d dimensions", len(shape))
	}
	count, extent := 1, 1
	for _, size := range shape {
		if size < 0 {
			return 0, fmt.Errorf("the shape %v has a negative dimension: give the real size", shape)
		}
		if size > maxExtent/extent {
			return 0, fmt.Errorf("the shape %v is too large", shape)
		}
		count, extent = count*size, extent*max(size, 1)
	}
	return count, nil
}
