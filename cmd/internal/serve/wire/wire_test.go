package wire

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/kiln/kiln/internal/compare"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

func jsonRequest(datatype, shape, data string) string {
	return fmt.Sprintf(`{"inputs": [{"name": "x", "datatype": %q, "shape": %s, "data": %s}]}`, datatype, shape, data)
}

func binaryRequest(datatype, shape string, size int) string {
	return fmt.Sprintf(`{"inputs": [{"name": "x", "datatype": %q, "shape": %s, "parameters": {"binary_data_size": %d}}]}`, datatype, shape, size)
}

func decodeBinary(text, data string) (*Request, error) {
	return Decode([]byte(text+data), strconv.Itoa(len(text)))
}

// Each row gives the same elements in both forms, as the protocol and IEEE 754 lay them out.
var forms = []struct{ datatype, text, binary string }{
	{"BOOL", `[true,false]`, "\x01\x00"},
	{"UINT8", `[0,255]`, "\x00\xff"},
	{"UINT16", `[1,65535]`, "\x01\x00\xff\xff"},
	{"UINT32", `[1,4294967295]`, "\x01\x00\x00\x00\xff\xff\xff\xff"},
	{"UINT64", `[9007199254740993,18446744073709551615]`, "\x01\x00\x00\x00\x00\x00\x20\x00\xff\xff\xff\xff\xff\xff\xff\xff"},
	{"INT8", `[-128,127]`, "\x80\x7f"},
	{"INT16", `[-32768,1]`, "\x00\x80\x01\x00"},
	{"INT32", `[-2147483648,-1]`, "\x00\x00\x00\x80\xff\xff\xff\xff"},
	{"INT64", `[-9223372036854775808,9223372036854775807]`, "\x00\x00\x00\x00\x00\x00\x00\x80\xff\xff\xff\xff\xff\xff\xff\x7f"},
	{"FP16", `[65504,"-Infinity"]`, "\xff\x7b\x00\xfc"},
	{"BF16", `[1.5,"Infinity"]`, "\xc0\x3f\x80\x7f"},
	{"FP32", `[0.1,-0.0]`, "\xcd\xcc\xcc\x3d\x00\x00\x00\x80"},
	{"FP64", `[5e-324,"NaN"]`, "\x01\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\xf8\x7f"},
	{"BYTES", `["","é\"], NaN\\"]`, "\x00\x00\x00\x00\x0a\x00\x00\x00é\"], NaN\\"},
}

func TestEveryDatatypeCrossesBetweenJSONAndBinary(t *testing.T) {
	if len(forms) != len(datatypes) {
		t.Fatalf("%d of %d datatypes are tested", len(forms), len(datatypes))
	}
	for _, form := range forms {
		encode := func(r *Request, binary bool) [][]byte {
			return ops.Must(partsOf(Response{Model: "m", Version: "1", Outputs: []Output{{Name: "y", Tensor: r.Inputs["x"].(*tensor.Tensor), Binary: binary}}}))
		}
		start := `{"model_name":"m","model_version":"1","outputs":[{"name":"y","datatype":"` + form.datatype + `","shape":[2],`

		got := encode(ops.Must(Decode([]byte(jsonRequest(form.datatype, "[2]", form.text)), "")), true)
		want := fmt.Sprintf(`%s"parameters":{"binary_data_size":%d}}]}`, start, len(form.binary))
		if len(got) != 2 || string(got[0]) != want || string(got[1]) != form.binary {
			t.Errorf("got %q, want %q and %q", got, want, form.binary)
		}

		got = encode(ops.Must(decodeBinary(binaryRequest(form.datatype, "[2]", len(form.binary)), form.binary)), false)
		if want := start + `"data":` + form.text + `}]}`; len(got) != 1 || string(got[0]) != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestSpellingsOfData(t *testing.T) {
	nan, inf := float32(math.NaN()), float32(math.Inf(1))
	grid := ops.Make(tensor.Int32, []int32{1, 2, 3, 4, 5, 6}, 2, 1, 3)
	for request, want := range map[string]*tensor.Tensor{
		jsonRequest("INT32", "[2,1,3]", "[1,2,3,4,5,6]"):                        grid,
		jsonRequest("INT32", "[2,1,3]", "[ [[1, 2,3]] ,\n\t[[4,5 , 6 ] ]\r\n]"): grid,
		jsonRequest("INT64", "[3]", "[3.0, -1e3, 9007199254740993.0]"):          ops.Make(tensor.Int64, []int64{3, -1000, 1<<53 + 1}, 3),
		jsonRequest("FP32", "[4]", `[NaN,"NaN",Infinity,-Infinity]`):            ops.Make(tensor.Float32, []float32{nan, nan, inf, -inf}, 4),
		jsonRequest("FP32", "[]", "[7]"):                                        tensor.Scalar[float32](7),
		jsonRequest("FP32", "[2,0]", "[[],[]]"):                                 ops.Must(tensor.New(tensor.Float32, 2, 0)),
		jsonRequest("BYTES", "[0,2]", "[]"):                                     ops.Must(tensor.New(tensor.String, 0, 2)),
		binaryRequest("FP32", "[0]", 0):                                         ops.Must(tensor.New(tensor.Float32, 0)),
	} {
		r, err := Decode([]byte(request), "")
		if err == nil {
			err = compare.Values(r.Inputs["x"], want, compare.Tolerance{})
		}
		if err != nil {
			t.Errorf("%s: %v", request, err)
		}
	}
}

func wantError(t *testing.T, request string, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("%.200s: got error %v, want %q", request, err, want)
	}
}

func TestBadJSON(t *testing.T) {
	const x = `{"name": "x", "datatype": "BOOL", "shape": [], "data": [true]}`
	for request, want := range map[string]string{
		``:                                  "not valid JSON",
		`{"inputs": []} x`:                  "not valid JSON",
		`[1]`:                               "the request is a JSON array, want an object",
		`{"instances": 1}`:                  `no "inputs"`,
		`{"id": 7}`:                         "the field id cannot hold the JSON number",
		"{\"id\":\"\xff\"}":                 "not UTF-8",
		`{"inputs": [` + x + `,` + x + `]}`: `input "x" is given twice`,
		`{"inputs": [` + strings.Repeat("0,", maxEntries+1) + `0]}`:          "lists more than",
		`{"inputs": [{"datatype": "BOOL", "data": []}]}`:                     `no "shape"`,
		`{"inputs": [{"datatype": "BOOL", "shape": []}]}`:                    `want either "data" or`,
		`{"inputs": [{"parameters": {"shared_memory_region": "r"}}]}`:        "shared memory extension",
		`{"inputs": [], "parameters": {"sequence_id": 3}}`:                   "sequence extension",
		`{"inputs": [], "outputs": [{"parameters": {"classification": 3}}]}`: "classification extension",
		`{"inputs": [], "outputs": [{"name": "y"}, {"name": "y"}]}`:          `output "y" is requested twice`,
		jsonRequest("float", "[1]", "[1]"):                                   `input "x": the datatype "float" is not one of BF16, BOOL`,
		jsonRequest("FP32", "[-1,2]", "[1,2]"):                               "negative dimension",
		jsonRequest("FP32", "[1.5]", "[1]"):                                  "inputs.shape cannot hold the JSON number 1.5",
		jsonRequest("FP32", "[4294967296,4294967296]", "[]"):                 "too large",
		jsonRequest("FP32", "[0,4294967296,4294967296]", "[]"):               "too large",
		jsonRequest("FP64", "[1000000,1000000]", "[1]"):                      "has 1000000000000 elements, but the data has 1",
		jsonRequest("FP32", "[2]", "[1,2,3]"):                                "the shape [2] has 2 elements, but the data has 3",
		jsonRequest("FP32", "[2,3]", "[[1,2],[3,4],[5,6]]"):                  "axis 1 of the shape [2 3] has size 3, but the data has 2",
		jsonRequest("FP32", "[2,2]", "[[1,2],3,4]"):                          "neither flat nor nested",
		jsonRequest("FP32", "[2]", "[[1,2]]"):                                "neither flat nor nested",
		jsonRequest("FP32", "[1]", "null"):                                   "must be a list",
		jsonRequest("FP32", "[2]", "[1,null]"):                               "element 1 is null: want a number",
		jsonRequest("FP32", "[1]", `["1"]`):                                  "want a number",
		jsonRequest("FP32", "[1]", `[{"a":[1]}]`):                            "want a number",
		jsonRequest("FP32", "[1]", "[1e39]"):                                 "too large for the datatype",
		jsonRequest("FP16", "[1]", "[65520]"):                                "too large for the datatype",
		jsonRequest("UINT8", "[1]", "[256]"):                                 "fits UINT8",
		jsonRequest("UINT64", "[1]", "[-1]"):                                 "fits UINT64",
		jsonRequest("INT64", "[1]", "[9223372036854775808]"):                 "fits INT64",
		jsonRequest("INT64", "[1]", "[1.00000000000000000001]"):              "whole number",
		jsonRequest("INT32", "[1]", "[NaN]"):                                 "whole number",
		jsonRequest("BOOL", "[1]", "[2]"):                                    "true or false",
		jsonRequest("BYTES", "[1]", "[null]"):                                "want a string",
	} {
		_, err := Decode([]byte(request), "")
		wantError(t, request, err, want)
	}
}

func TestBadBinary(t *testing.T) {
	for _, test := range []struct{ text, data, want string }{
		{binaryRequest("INT16", "[2]", 3), "abc", "INT16 of shape [2] takes 4 bytes"},
		{binaryRequest("INT16", "[2]", 4), "abc", "but 3 bytes of binary data are left"},
		{binaryRequest("INT16", "[2]", -4), "abcd", "binary_data_size is -4"},
		{binaryRequest("INT16", "[2]", 4), "abcdef", "2 bytes of binary data belong to no input"},
		{binaryRequest("BOOL", "[2]", 2), "\x01\x02", "element 1 is the byte 2"},
		{binaryRequest("BYTES", "[1]", 5), "\xff\xff\xff\xffa", "ends within element 0"},
		{binaryRequest("BYTES", "[2]", 6), "\x01\x00\x00\x00ab", "ends within element 1"},
		{binaryRequest("BYTES", "[2]", 5), "\x01\x00\x00\x00a", "has 2 elements, but the data has 1"},
	} {
		_, err := decodeBinary(test.text, test.data)
		wantError(t, test.text, err, test.want)
	}
	for _, length := range []string{"0", "-1", "3", "two"} {
		_, err := Decode([]byte("{}"), length)
		wantError(t, length, err, JSONLengthHeader)
	}
}

func TestInputsAndOutputsMixForms(t *testing.T) {
	r := ops.Must(decodeBinary(`{"id": "7", "parameters": {"binary_data_output": true, "priority": 1}, "inputs": [
		{"name": "b", "datatype": "UINT8", "shape": [1], "parameters": {"binary_data_size": 1}},
		{"name": "j", "datatype": "UINT8", "shape": [1], "data": [2], "parameters": {"content_type": "np"}},
		{"name": "a", "datatype": "INT32", "shape": [1], "parameters": {"binary_data_size": 4}}],
		"outputs": [{"name": "z"}, {"name": "y", "parameters": {"binary_data": false}}]}`, "\x01\x03\x00\x00\x00"))
	for name, want := range map[string]int64{"b": 1, "j": 2, "a": 3} {
		if got := ops.Ints(r.Inputs[name].(*tensor.Tensor))[0]; got != want {
			t.Errorf("input %s is %d, want %d", name, got, want)
		}
	}
	if want := []Wanted{{"z", true}, {"y", false}}; r.ID != "7" || !slices.Equal(r.Outputs, want) {
		t.Errorf("got id %q and outputs %v, want 7 and %v", r.ID, r.Outputs, want)
	}
}

// partsOf returns the JSON of a response, and then its binary data if it has any.
func partsOf(r Response) ([][]byte, error) {
	body, err := r.Body()
	if err != nil {
		return nil, err
	}
	var whole bytes.Buffer
	w := bufio.NewWriter(&whole)
	body.Encode(w)
	ops.Must0(w.Flush())
	if length, known := body.Length(); known && length != whole.Len() {
		return nil, fmt.Errorf("the length is %d, and not %d", whole.Len(), length)
	}
	if length, binary := body.JSONLength(); binary {
		return [][]byte{whole.Next(length), whole.Bytes()}, nil
	}
	return [][]byte{whole.Bytes()}, nil
}

func TestLongListsBesideBinaryData(t *testing.T) {
	for _, count := range []int{0, runLength - 1, runLength, runLength + 1, 3 * runLength} {
		values := make([]int32, count)
		for i := range values {
			values[i] = int32(i)
		}
		list := ops.Make(tensor.Int32, values, 1, count)
		parts := ops.Must(partsOf(Response{Outputs: []Output{{Name: "a", Tensor: list}, {Name: "b", Tensor: list, Binary: true}}}))
		if !json.Valid(parts[0]) || !bytes.Contains(parts[0], ops.Must(json.Marshal(values))) || !bytes.Equal(parts[1], ops.Must(list.Bytes())) {
			t.Errorf("%d elements are encoded wrongly", count)
		}
	}
}

func TestBytesThatAreNotTextNeedBinary(t *testing.T) {
	r := Response{Outputs: []Output{{Name: "y", Tensor: tensor.Scalar("\xff")}}}
	if _, err := partsOf(r); !errors.Is(err, ErrNotText) {
		t.Errorf("got error %v, want %v", err, ErrNotText)
	}
	r.Outputs[0].Binary = true
	if parts := ops.Must(partsOf(r)); string(parts[1]) != "\x01\x00\x00\x00\xff" || !bytes.Contains(parts[0], []byte(`"shape":[]`)) {
		t.Errorf("got %q", parts)
	}
}

// Whatever decodes, encodes as valid JSON that decodes to the same values.
func FuzzDecode(f *testing.F) {
	for _, form := range forms {
		f.Add(jsonRequest(form.datatype, "[1,2]", "["+form.text+"]"), "")
		f.Add(binaryRequest(form.datatype, "[2]", len(form.binary)), form.binary)
	}
	f.Fuzz(func(t *testing.T, text, data string) {
		r, err := decodeBinary(text, data)
		if err != nil {
			return
		}
		for _, v := range r.Inputs {
			parts, err := partsOf(Response{Outputs: []Output{{Name: "x", Tensor: v.(*tensor.Tensor)}}})
			if errors.Is(err, ErrNotText) {
				continue
			}
			if !json.Valid(parts[0]) {
				t.Fatalf("invalid JSON: %s", parts[0])
			}
			again := ops.Must(Decode(bytes.Replace(parts[0], []byte("outputs"), []byte("inputs"), 1), ""))
			if err := compare.Values(again.Inputs["x"], v, compare.Tolerance{}); err != nil {
				t.Fatal(err)
			}
		}
	})
}
