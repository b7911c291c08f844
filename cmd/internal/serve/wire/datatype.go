// Package wire reads and writes the inference messages of the Open Inference Protocol over HTTP,
// with Triton's binary tensor extension.
package wire

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/kiln/kiln/tensor"
)

// JSONLengthHeader is the HTTP header that says where a body's JSON ends and its binary data starts.
const JSONLengthHeader = "Inference-Header-Content-Length"

var datatypes = map[tensor.DType]string{
	tensor.Bool: "BOOL", tensor.String: "BYTES",
	tensor.Uint8: "UINT8", tensor.Uint16: "UINT16", tensor.Uint32: "UINT32", tensor.Uint64: "UINT64",
	tensor.Int8: "INT8", tensor.Int16: "INT16", tensor.Int32: "INT32", tensor.Int64: "INT64",
	tensor.Float16: "FP16", tensor.BFloat16: "BF16", tensor.Float32: "FP32", tensor.Float64: "FP64",
}

// Datatype returns the protocol's name for an element type, or "" if it has none.
func Datatype(dtype tensor.DType) string { return datatypes[dtype] }

func parseDatatype(name string) (tensor.DType, error) {
	for dtype, known := range datatypes {
		if name == known {
			return dtype, nil
		}
	}
	return 0, fmt.Errorf("the datatype %q is not one of %s", name, strings.Join(slices.Sorted(maps.Values(datatypes)), ", "))
}
