package command

import (
	"io"
	"net/http"
	"os"
	"regexp"
	"runtime/debug"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/kiln/kiln/ops"
)

// logits gives GPT-2's 50,257 numbers for each token.
const logits = `inputs {name: "x" type {tensor {data_type: 1 shape {dims {name: "batch"} dims {name: "tokens"} dims {size: 1}}}}} outputs {name: "y"}
	initializers {name: "zero" data_type: 1 floats: 0} initializers {name: "one" data_type: 1 floats: 1} initializers {name: "count" data_type: 1 floats: 50257}
	nodes {op_type: "Range" inputs: ["zero", "count", "one"] outputs: "steps"} nodes {op_type: "Sin" inputs: "steps" outputs: "w"}
	nodes {op_type: "Mul" inputs: ["x", "w"] outputs: "y"}`

// BenchmarkServeLargeReplies has 64 clients each ask for the logits of 64 tokens, which take 13 MB, or 36 MB
// as JSON. They share the server's process, and so count in its peak.
func BenchmarkServeLargeReplies(b *testing.B) {
	const clients, tokens, mostMegabytes = 64, 64, 700
	b.Chdir(b.TempDir())
	writeModel("logits.onnx", logits)
	address, status := startServing(b.Context(), b, "logits.onnx", "--memory-budget", "50MB", "--timeout", "10m")
	b.Cleanup(func() { <-status })
	inputs := `{"inputs": [{"name": "x", "datatype": "FP32", "shape": [1, ` + strconv.Itoa(tokens) + `, 1], "data": [` + strings.Repeat("1.5,", tokens-1) + `2]}]`
	binary := inputs + `, "parameters": {"binary_data_output": true}}`
	for _, form := range []struct{ name, request, encoding string }{{"json", inputs + "}", "identity"}, {"binary", binary, "identity"}, {"gzip", binary, "gzip"}} {
		b.Run(form.name, func(b *testing.B) {
			debug.FreeOSMemory()
			_ = os.WriteFile("/proc/self/clear_refs", []byte("5"), 0) // resets the peak, where that is allowed
			for b.Loop() {
				var all sync.WaitGroup
				for range clients {
					all.Go(func() {
						request := ops.Must(http.NewRequest(http.MethodPost, "http://"+address+"/v2/models/logits/infer", strings.NewReader(form.request)))
						request.Header.Set("Accept-Encoding", form.encoding)
						reply := ops.Must(http.DefaultClient.Do(request))
						defer reply.Body.Close()
						if _, err := io.Copy(io.Discard, reply.Body); err != nil || reply.StatusCode != http.StatusOK {
							b.Errorf("got %s, %v", reply.Status, err)
						}
					})
				}
				all.Wait()
			}
			peak := regexp.MustCompile(`VmHWM:\s*(\d+) kB`).FindSubmatch(ops.Must(os.ReadFile("/proc/self/status")))
			megabytes := float64(ops.Must(strconv.Atoi(string(peak[1])))) * 1024 / 1e6
			if b.ReportMetric(megabytes, "peak-MB"); megabytes > mostMegabytes {
				b.Errorf("the peak is %.0f MB, want at most %d", megabytes, mostMegabytes)
			}
		})
	}
}
