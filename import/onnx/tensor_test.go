package onnx

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/onnxpb"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

func list[T tensor.Element](dtype tensor.DType, values ...T) *tensor.Tensor {
	return ops.Make(dtype, values, len(values))
}

func TestTensorFields(t *testing.T) {
	for data, want := range map[string]*tensor.Tensor{
		`floats: [1.5, -2]`:             list(tensor.Float32, 1.5, -2),
		`raw: "\x00\x00\xc0\x3f"`:       list(tensor.Float32, 1.5),
		`doubles: 0.1`:                  list(tensor.Float64, 0.1),
		`floats: [1, 2]`:                list[complex64](tensor.Complex64, 1+2i),
		`int64_data: -9007199254740993`: list[int64](tensor.Int64, -9007199254740993),
		`uint64_data: [1, 4294967295]`:  list[int64](tensor.Uint32, 1, 4294967295),
		`int32_data: [-128, 127]`:       list[int64](tensor.Int8, -128, 127),
		`int32_data: [-300, 300]`:       list[int64](tensor.Int16, -300, 300),
		`int32_data: [0x3c00, 0xc000]`:  list(tensor.Float16, 1.0, -2),
		`int32_data: 0x3fc0`:            list(tensor.BFloat16, 1.5),
		`int32_data: 0xb8`:              list(tensor.Float8E4M3FN, -1.0),
		`int32_data: [0, 256]`:          list(tensor.Bool, false, true),
		`raw: "\x00\xff\x02"`:           list(tensor.Bool, false, true, true),
		`raw: "\x8f\x07"`:               list[int64](tensor.Int4, -1, -8, 7),
		`int32_data: [0x8f, 0x07]`:      list[int64](tensor.Uint4, 15, 8, 7),
		`raw: "\xe4\x02"`:               list[int64](tensor.Int2, 0, 1, -2, -1, -2),
		`int32_data: 0xe4`:              list[int64](tensor.Uint2, 0, 1, 2, 3),
		`raw: "\xf1"`:                   list(tensor.Float4E2M1, 0.5, -6),
		`raw: "\xc8\x1f\x7c\x30"`:       list(tensor.Float6E2M3, 1, -7.5, 0.125, 7.5, -2),
		`int32_data: [0x1f, 0x21, 12]`:  list(tensor.Float6E3M2, 28, -0.0625, 1),
		`strings: ["a", "\xff"]`:        list(tensor.String, "a", "\xff"),
		``:                              list[float32](tensor.Float32),
	} {
		t.Run(want.String(), func(t *testing.T) {
			text := fmt.Sprintf(`name: "t" data_type: %d dims: %d %s`, want.DType(), want.Len(), data)
			name, got, err := ReadValue(encode(t, &onnxpb.Tensor{}, text), graph.Type{})
			if err != nil || name != "t" {
				t.Fatalf("got name %q and error %v", name, err)
			}
			wantValue(t, got, want)
		})
	}
}

func TestSparseInitializers(t *testing.T) {
	model := func(dims, indices string) string {
		return header + `graph {outputs {name: "s"} sparse_initializers {dims: ` + dims + `
			values {name: "s" data_type: 1 dims: 2 floats: [5, 6]} indices {data_type: 7 ` + indices + `}}}`
	}
	for _, indices := range []string{`dims: 2 int64_data: [1, 5]`, `dims: [2, 2] int64_data: [0, 1, 1, 2]`} {
		g := mustRead(t, model("[2, 3]", indices), Options{})
		wantValue(t, g.Outputs[0].Value.Const(), ops.Make(tensor.Float32, []float64{0, 5, 0, 0, 0, 6}, 2, 3))
	}
	_, err := Read(modelFile(t, model("[2, 3]", `dims: [2, 2] int64_data: [0, 3, 1, 2]`)), Options{})
	wantError(t, err, "index 3 is outside a dimension of 3")
	_, err = Read(modelFile(t, model("[1000000, 1000000]", `dims: 2 int64_data: [1, 5]`)), Options{})
	wantError(t, err, "above the memory limit")
}

func externalModel(location, offset string) string {
	return header + fmt.Sprintf(`graph {outputs {name: "w"} initializers {name: "w" data_type: 6 dims: 2 external: true
		external_data {key: "location" value: %q} external_data {key: "offset" value: %q}}}`, location, offset)
}

const weights = "pad\x01\x00\x00\x00\x02\x00\x00\x00"

// sequentialFS has files that cannot seek.
type sequentialFS struct{ fs.FS }

func (s sequentialFS) Open(name string) (fs.File, error) {
	file, err := s.FS.Open(name)
	return struct{ fs.File }{file}, err
}

func TestExternalData(t *testing.T) {
	files := fstest.MapFS{"sub/w.bin": {Data: []byte(weights)}, "lfs": {Data: []byte(lfsPointer + ".github.com/spec/v1")}}
	for _, folder := range []fs.FS{files, sequentialFS{files}} {
		g := mustRead(t, externalModel(`./sub\w.bin`, "3"), Options{Files: folder})
		wantValue(t, g.Outputs[0].Value.Const(), list[int32](tensor.Int32, 1, 2))
	}
	for _, test := range []struct{ location, offset, want string }{
		{"../w.bin", "3", "inside the model's folder"},
		{"sub/../../w.bin", "3", "inside the model's folder"},
		{"/sub/w.bin", "3", "inside the model's folder"},
		{`C:\w.bin`, "3", "inside the model's folder"},
		{"gone.bin", "3", `tensor "w": external data "gone.bin": open gone.bin: file does not exist`},
		{"sub", "3", "not a regular file"},
		{"lfs", "0", "Git LFS pointer"},
		{"sub/w.bin", "4", "truncated"},
		{"sub/w.bin", "-1", "not a position"},
	} {
		_, err := Read(modelFile(t, externalModel(test.location, test.offset)), Options{Files: files})
		wantError(t, err, test.want)
	}
	_, err := Read(modelFile(t, externalModel("sub/w.bin", "3")), Options{})
	wantError(t, err, "no folder")
}

func TestExternalDataThroughLinkIsCopied(t *testing.T) {
	blob, folder := filepath.Join(t.TempDir(), "blob"), t.TempDir()
	ops.Must0(os.WriteFile(blob, []byte(weights), 0o600))
	if err := os.Symlink(blob, filepath.Join(folder, "w.bin")); err != nil {
		t.Skip(err)
	}
	g := mustRead(t, externalModel("w.bin", "3"), Options{Files: os.DirFS(folder)})
	ops.Must0(os.WriteFile(blob, make([]byte, len(weights)), 0o600))
	wantValue(t, g.Outputs[0].Value.Const(), list[int32](tensor.Int32, 1, 2))
}

func TestContainerValues(t *testing.T) {
	const one, two = `tensors {data_type: 1 floats: 1}`, `tensors {data_type: 1 floats: 2}`
	scalar := tensor.Scalar[float32](1)
	for _, test := range []struct {
		text string
		want tensor.Value
	}{
		{``, tensor.Sequence{}},
		{one + one, tensor.Sequence{scalar, scalar}},
		{``, tensor.Optional{}},
		{`sequences {` + one + `}`, tensor.Optional{Value: tensor.Sequence{scalar}}},
		{`maps {key_type: 8 string_keys: ["b", "a"] values {` + one + two + `}}`,
			tensor.Sequence{tensor.Map{Keys: list(tensor.String, "b", "a"), Values: list(tensor.Float32, 1.0, 2)}}},
	} {
		data := encode(t, &onnxpb.Sequence{}, `name: "v" `+test.text)
		name, got := ReadNamedValue(data, map[string]graph.Type{"v": graph.TypeOf(test.want), "t": graph.TypeOf(scalar)})
		if name != "v" {
			t.Errorf("%s: got name %q", test.text, name)
		}
		wantValue(t, got, test.want)
	}
}

func TestSixBitFloatsSurviveAFile(t *testing.T) {
	for count := range 9 {
		want := ops.Must(tensor.FromBytes(tensor.Float6E3M2, []byte{63, 1, 42, 21, 32, 62, 7, 56}[:count], count))
		_, got, err := ReadValue(ops.Must(EncodeValue("t", want)), graph.Type{})
		if err != nil {
			t.Fatal(err)
		}
		wantValue(t, got, want)
	}
	_, _, err := ReadValue(encode(t, &onnxpb.Tensor{}, `data_type: 27 dims: 1 int32_data: 64`), graph.Type{})
	if err == nil || !strings.Contains(err.Error(), "does not fit 6 bits") {
		t.Errorf("got error %v for a pattern of 7 bits", err)
	}
}
