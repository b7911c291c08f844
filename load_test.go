package kiln

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"testing"
	"testing/fstest"

	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/internal/compare"
	"github.com/kiln/kiln/internal/sample"
	"github.com/kiln/kiln/internal/testkit/mockdevice"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

func TestEveryWayToLoadGivesTheSameAnswers(t *testing.T) {
	want := run(t, loadDigits(t, WithoutOptimization()), pictures(3))["probabilities"]
	data, mock := ops.Must(os.ReadFile(digitsPath)), &mockdevice.Device{Lower: true}
	fromFS, err := LoadFS(os.DirFS("."), digitsPath)
	models := map[string]*Model{
		"path":      loadDigits(t, Option{}, WithDevice(nil)),
		"fs":        closing(t, fromFS, err),
		"bytes":     load(t, data),
		"threads":   loadDigits(t, WithThreads(3)),
		"no fusion": loadDigits(t, WithoutPass("elementwise-fusion")),
		"device":    loadDigits(t, WithDevice(device.NewHandle(mock))),
	}
	clear(data)
	for name, m := range models {
		if err := compare.Values(run(t, m, pictures(3))["probabilities"], want, compare.Tolerance{Absolute: 1e-5}); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
	if mock.Counts().Launches == 0 {
		t.Error("nothing ran on the device")
	}
}

func TestReducedPrecisionIsCloseToFloat32(t *testing.T) {
	want := run(t, loadDigits(t), pictures(3))["probabilities"]
	for precision, bound := range map[Precision]float64{TF32: 1e-3, FP16: 1e-2} {
		got := run(t, loadDigits(t, WithPrecision(precision)), pictures(3))["probabilities"]
		if err := compare.Values(got, want, compare.Tolerance{Absolute: bound}); err != nil {
			t.Errorf("%v: %v", precision, err)
		}
	}
}

func TestExternalDataIsReadOnceFromTheModelsFolder(t *testing.T) {
	model := file(input("x"), node("y = Add x w"), output("y"),
		`initializers {name: "w" data_type: 1 dims: 2 external: true external_data {key: "location" value: "w.bin"}}`)
	files := fstest.MapFS{"a/model.onnx": {Data: model}, "a/w.bin": {Data: ops.Must(list(10, 20).Bytes())}}
	dir := t.TempDir()
	ops.Must0(os.CopyFS(dir, files))
	fromFS, errFS := LoadFS(files, "a/model.onnx")
	fromPath, errPath := Load(filepath.Join(dir, "a", "model.onnx"))

	clear(files["a/w.bin"].Data)
	ops.Must0(os.WriteFile(filepath.Join(dir, "a", "w.bin"), make([]byte, 8), 0o600))
	for _, m := range []*Model{closing(t, fromFS, errFS), closing(t, fromPath, errPath)} {
		wantValue(t, run(t, m, Values{"x": list(1, 2)})["y"], list(11, 22))
	}
	_, err := LoadBytes(model)
	_ = wantError[error](t, err, `"w"`)
}

func TestLoadErrors(t *testing.T) {
	_, errPath := Load("missing.onnx")
	_, errFS := LoadFS(fstest.MapFS{}, "missing.onnx")
	for _, err := range []error{errPath, errFS} {
		if !errors.Is(wantError[error](t, err, "missing.onnx"), fs.ErrNotExist) {
			t.Errorf("%v is not fs.ErrNotExist", err)
		}
	}
	_, err := LoadFS(fstest.MapFS{"notes.txt": {Data: []byte("not a model")}}, "notes.txt")
	_ = wantError[error](t, err, "notes.txt: ")
	_, err = Load(digitsPath, WithThreads(-1))
	_ = wantError[error](t, err, "threads is -1")
	_, err = Load(digitsPath, WithoutPass("fusion"))
	_ = wantError[error](t, err, `no pass "fusion"`)

	_, err = LoadBytes(file(input("x"), node("a = test.First x"), node("y = Second a"), output("y")))
	if got := wantError[*UnsupportedError](t, err, "test.First").Operators; len(got) != 2 {
		t.Errorf("got %q, want both operators", got)
	}
	_, err = LoadBytes(file(input("x"), node("y = Relu x", `name: "slope" float: 2`), output("y")))
	if failed := wantError[*NodeError](t, err, `attribute "slope"`); failed.Op != "Relu" || !slices.Equal(failed.Nodes, []string{"y"}) {
		t.Errorf("got %s %q, want the Relu y", failed.Op, failed.Nodes)
	}
}

func TestAModelDescribesItself(t *testing.T) {
	m := loadDigits(t)
	batch := Dim{Size: -1, Name: "batch"}
	want := []ValueInfo{
		{Name: "pixels", Type: "float32[batch,1,8,8]", DType: tensor.Float32, Shape: []Dim{batch, {Size: 1}, {Size: 8}, {Size: 8}}},
		{Name: "probabilities", Type: "float32[batch,10]", DType: tensor.Float32, Shape: []Dim{batch, {Size: 10}}},
	}
	if got := append(m.Inputs(), m.Outputs()...); !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
	clear(m.Metadata().Opsets)
	if got := m.Metadata(); got.Opsets[""] != 17 || got.IRVersion != 8 {
		t.Errorf("got %+v, want opset 17 and IR version 8", got)
	}
}

func TestAnInputWithADefaultIsOptional(t *testing.T) {
	m := load(t, file(input("x"), input("w"), `initializers {name: "w" data_type: 1 dims: 1 floats: 3}`, node("y = Mul x w"), output("y")))
	if inputs := m.Inputs(); inputs[0].Optional || !inputs[1].Optional {
		t.Errorf("got %+v, want only w optional", inputs)
	}
	wantValue(t, run(t, m, Values{"x": list(2), "w": list(5)})["y"], list(10))
	wantValue(t, run(t, m, Values{"x": list(2)})["y"], list(6))
}

func TestAChainOfTwelveWithADropoutBecomesOneNode(t *testing.T) {
	parts := []string{input("v0"), scalar("half", 0.5), output("v13")}
	for i, step := range []string{
		"Mul %s half", "Add %s v0", "Tanh %s", "Abs %s", "Sqrt %s", "Sub %s half", "Dropout %s half",
		"Relu %s", "Neg %s", "Exp %s", "Div %s half", "Max %s v0", "Sigmoid %s",
	} {
		parts = append(parts, node(fmt.Sprintf("v%d = ", i+1)+fmt.Sprintf(step, fmt.Sprintf("v%d", i))))
	}
	m := load(t, file(parts...))
	if nodes := m.engine.Plan.Report().Nodes; len(nodes) != 1 || nodes[0].Op != "ai.kiln.Fused" || nodes[0].Fallback != "" {
		t.Errorf("want one fused node on a tuned kernel, got %s", m.engine.Model.Graph)
	}
	in := Values{"v0": sample.New(1).Tensor(tensor.Float32, 1000)}
	want := run(t, load(t, file(parts...), WithoutOptimization()), in)
	if err := compare.Values(run(t, m, in)["v13"], want["v13"], compare.Tolerance{Relative: 1e-5}); err != nil {
		t.Error(err)
	}
}
