package command

import (
	"encoding/json"
	"math"
	"os"
	"slices"
	"testing"

	"github.com/kiln/kiln/inspect"
	"github.com/kiln/kiln/ops"
)

const product = `inputs {name: "a" ` + pairs + `} outputs {name: "y"} nodes {op_type: "MatMul" inputs: ["a", "w"] outputs: "y"}
	initializers {name: "w" data_type: 1 dims: [2, 3] floats: [1, 2, 3, 4, 5, 6]}`

func TestBenchCountsOperations(t *testing.T) {
	inScratchFolder(t)
	writeModel("product.onnx", product)
	result := invokeJSON[inspect.Benchmark](t, "bench", "product.onnx", "--runs", "1", "--dim", "batch=100000", "--profile")
	node := result.Profile[0]
	if got, want := node.GFLOPS*node.Millis*1e6, 2.0*100000*2*3; node.Millis > 0 && math.Abs(got/want-1) > 0.02 {
		t.Errorf("got %g operations, want %g", got, want)
	}
}

func TestBenchWritesATrace(t *testing.T) {
	inScratchFolder(t)
	invoke(t, exitDone, "bench", "div.onnx", "--runs", "1", "--trace", "trace.json")
	var trace struct{ TraceEvents []struct{ Name string } }
	ops.Must0(json.Unmarshal(ops.Must(os.ReadFile("trace.json")), &trace))
	var names []string
	for _, event := range trace.TraceEvents {
		names = append(names, event.Name)
	}
	if want := []string{"run with new shapes", "binding", "Div", "warm run", "Div"}; !slices.Equal(names, want) {
		t.Errorf("got events %q, want %q", names, want)
	}
}

func TestBenchSharesRunsAmongGoroutines(t *testing.T) {
	inScratchFolder(t)
	result := invokeJSON[inspect.Benchmark](t, "bench", "div.onnx", "--runs", "50", "--concurrency", "7")
	if result.Runs != 50 || result.Concurrency != 7 || result.Throughput <= 0 {
		t.Errorf("got %+v", result)
	}
}

func TestBenchCyclesThroughDataSets(t *testing.T) {
	inScratchFolder(t)
	writeCase("case", "0.25, 3", "a", "b")
	write("case/test_data_set_1/input_0.pb", []byte("not a tensor"))
	invoke(t, exitDone, "bench", "case", "--runs", "2")
	_, stderr := invoke(t, exitFailed, "bench", "case", "--runs", "2", "--cycle")
	wantWords(t, stderr, "not an ONNX TensorProto")
	invoke(t, exitUsage, "bench", "case", "--cycle", "--dim", "batch=2")
	invoke(t, exitUsage, "bench", "case", "--cycle", "--reuse-outputs")
}
