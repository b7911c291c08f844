package npy

import (
	"archive/zip"
	"bytes"
	"encoding/binary"
	"io"
	"os"
	"strings"
	"testing"

	"github.com/kiln/kiln/internal/compare"
	"github.com/kiln/kiln/internal/sample"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

func wantArrays(t *testing.T, data []byte, want map[string]*tensor.Tensor) {
	t.Helper()
	got, err := ReadArchive(bytes.NewReader(data), int64(len(data)))
	if err != nil || len(got) != len(want) {
		t.Fatalf("got %v and error %v, want %v", got, err, want)
	}
	for name := range want {
		if err := compare.Values(got[name], want[name], compare.Tolerance{}); err != nil || !got[name].IsContiguous() {
			t.Errorf("%s: %v", name, err)
		}
	}
}

// NumPy's savez_compressed wrote the file: "fortran" in Fortran order, and "big", "complex" and
// "text" big-endian.
func TestReadsWhatNumPyWrites(t *testing.T) {
	counting := make([]int64, 24)
	for i := range counting {
		counting[i] = int64(i)
	}
	wantArrays(t, ops.Must(os.ReadFile("testdata/numpy.npz")), map[string]*tensor.Tensor{
		"fortran": ops.Make(tensor.Float64, counting, 2, 3, 4),
		"big":     ops.Make(tensor.Int16, counting, 2, 3, 4),
		"half":    ops.Make(tensor.Float16, counting, 2, 3, 4),
		"scalar":  tensor.Scalar[float32](1.5),
		"empty":   ops.Make(tensor.Uint8, []uint8{}, 0, 3),
		"flags":   ops.Make(tensor.Bool, []bool{true, false}, 2),
		"complex": ops.Make(tensor.Complex64, []complex64{1 + 2i}, 1),
		"text":    ops.Make(tensor.String, []string{"é", "abc"}, 2),
		"bytes":   ops.Make(tensor.String, []string{"a", "bc"}, 2),
	})
}

func TestRoundTrip(t *testing.T) {
	source := sample.New(1)
	strided := ops.Must(source.Tensor(tensor.Float32, 2, 3).Transpose(1, 0))
	texts := ops.Make(tensor.String, []string{"", "日本語"}, 1, 2)
	given := map[string]*tensor.Tensor{"a/strided": strided, "texts": texts}
	want := map[string]*tensor.Tensor{"a/strided": strided, "texts": texts}
	widened := map[tensor.DType]tensor.DType{tensor.BFloat16: tensor.Float32, tensor.Int4: tensor.Int8, tensor.Uint2: tensor.Uint8}
	for _, dtype := range []tensor.DType{tensor.Bool, tensor.Uint64, tensor.Float16, tensor.BFloat16, tensor.Int4, tensor.Uint2} {
		name := dtype.String()
		given[name] = source.Tensor(dtype, source.Shape(int(dtype)%3, 4)...)
		if want[name] = given[name]; widened[dtype] != 0 {
			want[name] = ops.Must(given[name].Convert(widened[dtype]))
		}
	}
	var file bytes.Buffer
	ops.Must0(WriteArchive(&file, given))
	wantArrays(t, file.Bytes(), want)
}

func TestBadFiles(t *testing.T) {
	var file bytes.Buffer
	ops.Must0(Write(&file, ops.Make(tensor.Float32, []float32{1, 2}, 2)))
	whole := file.String()
	for size := range len(whole) {
		if _, err := Read(strings.NewReader(whole[:size])); err == nil {
			t.Errorf("the first %d bytes were accepted", size)
		}
	}
	for data, want := range map[string]string{
		strings.Replace(whole, "<f4", "|O8", 1):                                 "not supported",
		strings.Replace(whole, "(2,), }            ", "(2000000000000,), }", 1): "shape [2000000000000]",
		strings.Replace(whole, "<f4", "<44", 1):                                 "not supported",
		magic + "\x02\x00\xff\xff\xff\xff{":                                     "header claims 4294967295 bytes",
	} {
		if _, err := Read(strings.NewReader(data)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got error %v, want one with %q", err, want)
		}
	}
}

func withHeader(dict, elements string) string {
	return string(binary.LittleEndian.AppendUint32([]byte(magic+"\x03\x00"), uint32(len(dict)))) + dict + elements
}

func TestHeadersOfOtherWriters(t *testing.T) {
	for _, dict := range []string{
		"{'descr': '|u1', 'fortran_order': False, 'shape': (1, 12)}\n",
		`{"shape":(1L,12L),"fortran_order":False,"descr":"u1"}`,
	} {
		if got, err := Read(strings.NewReader(withHeader(dict, "twelve bytes"))); err != nil || got.String() != "uint8[1,12]" {
			t.Errorf("%s: got %v and error %v", dict, got, err)
		}
	}
}

func TestBadArchives(t *testing.T) {
	one := withHeader("{'descr': '|u1', 'fortran_order': False, 'shape': (), }", "1")
	for want, members := range map[string][]string{
		"two arrays are named": {one, one},
		"more data follows":    {one + one},
		"is too large":         {withHeader("{'descr': '<f8', 'fortran_order': False, 'shape': (1000000, 1000000), }", "")},
	} {
		var file bytes.Buffer
		archive := zip.NewWriter(&file)
		for _, member := range members {
			ops.Must(io.WriteString(ops.Must(archive.Create("x.npy")), member))
		}
		ops.Must0(archive.Close())
		if _, err := ReadArchive(bytes.NewReader(file.Bytes()), int64(file.Len())); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got error %v, want one with %q", err, want)
		}
	}
}
