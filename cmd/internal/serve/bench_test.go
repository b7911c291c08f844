package serve

import (
	"bufio"
	"context"
	"flag"
	"fmt"
	"net/http"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/kiln/kiln/cmd/internal/serve/wire"
	"github.com/kiln/kiln/import/onnx"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

var benchModel = flag.String("model", "../../../models/digits.onnx", "the model that BenchmarkServe serves")

// BenchmarkServe has 32 clients send one row of ones, with 16 for any other dynamic dimension.
// They share the server's process, and so its cores.
func BenchmarkServe(b *testing.B) {
	const clients, length = 32, 16
	for _, size := range []int{1, 16} {
		config := testConfig()
		config.Concurrency, config.Batch, config.BatchDelay = runtime.GOMAXPROCS(0), size, time.Millisecond
		server, listener := New(config), listen()
		ops.Must0(server.Load("m", ops.Must(onnx.ReadFile(*benchModel, onnx.Options{}))))
		ctx, stop := context.WithCancel(b.Context())
		served := make(chan error)
		go func() { served <- server.Serve(ctx, listener) }()
		client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 2 * clients, DisableCompression: true}}
		s, request := &site{address: listener.Addr().String(), client: client}, onesFor(server.models["m"], length)
		b.Run(fmt.Sprint("batch=", size), func(b *testing.B) {
			b.SetParallelism(max(1, clients/runtime.GOMAXPROCS(0)))
			b.RunParallel(func(pb *testing.PB) {
				for pb.Next() {
					if got := s.call(ctx, http.MethodPost, inferPath, request); got.status != http.StatusOK {
						b.Error(got.body)
					}
				}
			})
			b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "requests/s")
		})
		stop()
		ops.Must0(<-served)
		server.Close()
	}
}

// onesFor returns a request in JSON that asks for binary outputs.
func onesFor(m *model, length int) string {
	var message wire.Response // whose outputs are spelt like a request's inputs
	for _, in := range m.compiled.Graph().Inputs {
		shape := shapeOf(in.Declared)
		for axis := range shape {
			if shape[axis] < 0 {
				shape[axis] = length
			}
		}
		shape[0] = 1
		ones := ops.Must(tensor.New(in.Declared.DType, shape...))
		ops.Must0(ones.Fill(1))
		message.Outputs = append(message.Outputs, wire.Output{Name: in.Value.Name, Tensor: ones})
	}
	var text strings.Builder
	w := bufio.NewWriter(&text)
	ops.Must(message.Body()).Encode(w)
	ops.Must0(w.Flush())
	request := strings.Replace(text.String(), `"outputs"`, `"inputs"`, 1)
	return with(request, `"parameters": {"binary_data_output": true}`)
}
