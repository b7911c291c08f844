package kiln

import (
	"encoding/binary"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"testing"

	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

// Both the table's last row and the bias lie beyond what 31 bits can address.
func TestModelAbove2GB(t *testing.T) {
	if testing.Short() || math.MaxInt == math.MaxInt32 {
		t.Skip("needs over 2 GB of memory")
	}
	const rows, rowBytes = 1<<28 + 5, 8
	folder := t.TempDir()
	weights := ops.Must(os.Create(filepath.Join(folder, "weights")))
	for row, values := range map[int64][]float32{1: {1, 2}, rows - 1: {3, 4}, rows: {10, 20}} {
		ops.Must(weights.WriteAt(ops.Must(binary.Append(nil, binary.LittleEndian, values)), row*rowBytes))
	}
	ops.Must0(weights.Close())
	external := func(name string, rows, offset int64) string {
		return fmt.Sprintf(`initializers {name: %q data_type: 1 dims: [%d, 2] external: true
			external_data {key: "location" value: "weights"} external_data {key: "offset" value: "%d"}}`, name, rows, offset)
	}
	path := filepath.Join(folder, "model.onnx")
	ops.Must0(os.WriteFile(path, file(`inputs {name: "ids" type {tensor {data_type: 7}}}`, output("y"),
		external("table", rows, 0), external("bias", 1, rows*rowBytes),
		`nodes {op_type: "Gather" inputs: ["table", "ids"] outputs: "found"}`,
		`nodes {op_type: "Add" inputs: ["found", "bias"] outputs: "y"}`), 0o600))

	m, err := Load(path)
	out := run(t, closing(t, m, err), Values{"ids": ops.Must(tensor.FromSlice([]int64{rows - 1, 0, 1}, 3))})
	wantValue(t, out["y"], ops.Must(list(13, 24, 10, 20, 11, 22).Reshape(3, 2)))
}
