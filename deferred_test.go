package kiln

import (
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/kiln/kiln/internal/engine"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

// everyUseOfAWeight has large weights that are packed, rewritten, read at each run, returned, captured and defaults.
func everyUseOfAWeight() []byte {
	weight := func(name string, rows int) string { return constant(name, noise(rows, 128)) }
	half := ops.Must(noise(128, 300).Convert(tensor.Float16))
	return file(free("x", tensor.Float32, 2), free("default", tensor.Float32, 2), free("branch", tensor.Bool, 0),
		weight("packed", 128), weight("read", 129), weight("returned", 130), weight("captured", 131), weight("default", 132), constant("half", half),
		node("product = MatMul x packed"), node("sum = Add x read"), node("negative = Neg default"),
		node("wide = Cast half", `name: "to" kind: 2 int: 1`), node("second = MatMul x wide"),
		node("chosen = If branch", subgraph("then_branch", node("a = Identity captured"), output("a")),
			subgraph("else_branch", node("b = Add x captured"), output("b"))),
		output("product"), output("sum"), output("negative"), output("second"), output("returned"), output("chosen"))
}

func saved(t *testing.T, data []byte) string {
	path := filepath.Join(t.TempDir(), "m.onnx")
	ops.Must0(os.WriteFile(path, data, 0o600))
	return path
}

func TestALoadedModelNoLongerNeedsItsFile(t *testing.T) {
	data := everyUseOfAWeight()
	for _, options := range [][]Option{nil, {WithoutOptimization()}} {
		path := saved(t, data)
		m, err := Load(path, options...)
		m = closing(t, m, err)
		ops.Must0(os.WriteFile(path, make([]byte, len(data)), 0o600))
		runtime.GC()
		for _, branch := range []bool{true, false} {
			in := Values{"x": noise(1, 128), "branch": tensor.Scalar(branch)}
			got := run(t, m, in)
			for name, want := range run(t, load(t, data, options...), in) {
				wantValue(t, got[name], want)
			}
		}
	}
}

func TestAFileThatIsCutDuringTheLoadIsAnError(t *testing.T) {
	path := saved(t, everyUseOfAWeight())
	model := ops.Must(engine.Open(path, engine.Config{}))
	ops.Must0(os.Truncate(path, 1000))
	if _, err := engine.Prepare(model, engine.Config{}); err == nil || !strings.Contains(err.Error(), "changed during the load") {
		t.Errorf("got error %v", err)
	}
}
