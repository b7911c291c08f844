package command

import (
	"bytes"
	"os"
	"testing"

	"github.com/kiln/kiln/ops"
)

func TestNoCommandDestroysWhatItReads(t *testing.T) {
	t.Chdir(t.TempDir())
	invoke(t, exitDone, "optimize", digitsModel, "-o", "m.onnx", "--external-data")
	write("backup.onnx", ops.Must(os.ReadFile("m.onnx")))
	write("x.json", append(append([]byte("["), bytes.Repeat([]byte("1,"), 63)...), "1]"...))
	invoke(t, exitDone, "run", "m.onnx", "-i", "x.json", "--output", "pixels", "-o", "data.npz")
	ops.Must0(os.Link("m.onnx", "link.onnx"))
	before := map[string][]byte{}
	for _, entry := range ops.Must(os.ReadDir(".")) {
		before[entry.Name()] = ops.Must(os.ReadFile(entry.Name()))
	}
	for _, args := range [][]string{
		{"inspect", "m.onnx", "--html", "m.onnx"},
		{"inspect", "m.onnx", "--html", "m.onnx.data"},
		{"inspect", "m.onnx", "--profile", "-i", "x.json", "--html", "x.json"},
		{"bench", "m.onnx", "--runs", "1", "--trace", "link.onnx"},
		{"run", "m.onnx", "-i", "pixels=data.npz", "-o", "./data.npz"},
		{"optimize", "backup.onnx", "-o", "m.onnx", "--external-data"},
		{"optimize", "m.onnx", "-o", "m.onnx.data"},
		{"optimize", "m.onnx", "-o", "link.onnx"},
	} {
		_, stderr := invoke(t, exitFailed, args...)
		wantWords(t, stderr, "would destroy")
	}
	for name, data := range before {
		if !bytes.Equal(ops.Must(os.ReadFile(name)), data) {
			t.Errorf("%s changed", name)
		}
	}

	want, _ := invoke(t, exitDone, "run", "m.onnx", "-i", "x.json")
	invoke(t, exitDone, "optimize", "m.onnx", "-o", "./m.onnx", "--external-data")
	if got, _ := invoke(t, exitDone, "run", "m.onnx", "-i", "x.json"); got != want || len(ops.Must(os.ReadDir("."))) != len(before) {
		t.Errorf("after optimising in place: got %s, want %s, and the files %v", got, want, ops.Must(os.ReadDir(".")))
	}
}
