package npy

import (
	"bytes"
	"os"
	"testing"

	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

// FuzzRead checks that whatever is read can be written, and read again with the same type and shape.
func FuzzRead(f *testing.F) {
	f.Add([]byte(withHeader("{'descr': '>i2', 'fortran_order': True, 'shape': (2, 2), }", "12345678")))
	f.Add([]byte(withHeader("{'descr': '<U1', 'fortran_order': False, 'shape': (), }", "a\x00\x00\x00")))
	f.Add([]byte(withHeader("{'descr': '|S2', 'fortran_order': True, 'shape': (0, 9), }", "")))
	f.Add([]byte(withHeader("{'descr': '|b1', 'fortran_order': False, 'shape': (1,), }", "\x02")))
	f.Fuzz(func(t *testing.T, data []byte) {
		first, err := Read(bytes.NewReader(data))
		if err != nil {
			return
		}
		var file bytes.Buffer
		ops.Must0(Write(&file, first))
		if second, err := Read(&file); err != nil || second.String() != first.String() {
			t.Errorf("%s came back as %v, with error %v", first, second, err)
		}
	})
}

func FuzzReadArchive(f *testing.F) {
	var stored bytes.Buffer
	ops.Must0(WriteArchive(&stored, map[string]*tensor.Tensor{"x": tensor.Scalar(1.5)}))
	f.Add(stored.Bytes())
	f.Add(ops.Must(os.ReadFile("testdata/numpy.npz")))
	f.Fuzz(func(t *testing.T, data []byte) {
		arrays, _ := ReadArchive(bytes.NewReader(data), int64(len(data)))
		for name, array := range arrays {
			if array == nil || !array.IsContiguous() {
				t.Errorf("%q is %v, want a contiguous tensor", name, array)
			}
		}
	})
}
