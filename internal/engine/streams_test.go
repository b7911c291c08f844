package engine

import (
	"context"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/compare"
	"github.com/kiln/kiln/internal/sample"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

const frameLength, stateSize = 512, 128

// smallWeights keeps a sum over the last axes near 1.
func smallWeights(s sample.Source, terms int, shape ...int) *tensor.Tensor {
	values := make([]float32, ops.Product(shape))
	for i := range values {
		values[i] = float32(s.NormFloat64() / math.Sqrt(float64(terms)))
	}
	return ops.Must(tensor.FromSlice(values, shape...))
}

// voiceDetector has the form of a streaming audio model: an If on the sample rate around
// convolutions over one frame, an If on the features, and one step of an LSTM.
func voiceDetector() *graph.Graph {
	b, s := ops.NewBuilder(), sample.New(1)
	frame, rate := b.Input("frame", tensor.Float32, 1, 1, frameLength), b.Input("rate", tensor.Int64)
	hidden, memory := b.Input("hidden", tensor.Float32, 1, 1, stateSize), b.Input("memory", tensor.Float32, 1, 1, stateSize)
	either := func(condition *graph.Value, then, otherwise func() *graph.Value) *graph.Value {
		outer, attrs := b.Graph, graph.Attrs{}
		for i, build := range []func() *graph.Value{then, otherwise} {
			b.Graph = &graph.Graph{}
			attrs[[]string{"then_branch", "else_branch"}[i]] = ops.Must(b.Finish(build()))
		}
		b.Graph = outer
		return b.Op("If", attrs, condition)
	}
	encode := func() *graph.Value {
		x, in := frame, 1
		for _, l := range []struct{ out, taps, stride, pad int }{{128, 128, 128, 0}, {64, 3, 2, 1}, {stateSize, 3, 2, 1}} {
			attrs := graph.Attrs{"strides": []int64{int64(l.stride)}, "pads": []int64{int64(l.pad), int64(l.pad)}}
			x, in = b.Op("Relu", nil, b.Op("Conv", attrs, x, b.Const(smallWeights(s, in*l.taps, l.out, in, l.taps)))), l.out
		}
		return b.Op("Reshape", nil, x, b.Ints(1, 1, stateSize))
	}
	features := either(b.Op("Equal", nil, rate, b.Const(tensor.Scalar[int64](16000))), encode, encode)
	peak := b.Op("ReduceMax", nil, features)
	scaled := either(b.Op("Greater", nil, peak, b.Const(tensor.Scalar[float32](1))),
		func() *graph.Value { return b.Op("Div", nil, features, peak) }, func() *graph.Value { return features })
	weights := func() *graph.Value { return b.Const(smallWeights(s, stateSize, 1, 4*stateSize, stateSize)) }
	step := b.Add(&graph.Node{OpType: "LSTM", Inputs: []*graph.Value{scaled, weights(), weights(), nil, nil, hidden, memory}}, 3)
	speech := b.Op("Sigmoid", nil, b.Op("MatMul", nil, step[1], b.Const(smallWeights(s, stateSize, stateSize, 1))))
	return ops.Must(b.Finish(speech, step[1], step[2]))
}

// audioStream carries the state of one caller from frame to frame.
type audioStream struct{ in, out map[string]tensor.Value }

func newAudioStream(seed uint64) *audioStream {
	zeros := func(shape ...int) tensor.Value { return ops.Must(tensor.New(tensor.Float32, shape...)) }
	return &audioStream{
		in: map[string]tensor.Value{
			"frame": smallWeights(sample.New(seed), int(1+seed%2*50), 1, 1, frameLength), "rate": tensor.Scalar(int64(8000 + seed/2%2*8000)),
			"hidden": zeros(1, 1, stateSize), "memory": zeros(1, 1, stateSize),
		},
		out: map[string]tensor.Value{"y0": zeros(1, 1, 1), "y1": zeros(1, 1, stateSize), "y2": zeros(1, 1, stateSize)},
	}
}

func (s *audioStream) step(ctx context.Context, e *Engine) {
	ops.Must0(e.Run(ctx, s.in, s.out, RunOptions{}))
	s.in["hidden"], s.out["y1"] = s.out["y1"], s.in["hidden"]
	s.in["memory"], s.out["y2"] = s.out["y2"], s.in["memory"]
}

func TestAStreamingModelWithBranchesAllocatesNothing(t *testing.T) {
	e, original := ops.Must(Prepare(&graph.Model{Graph: voiceDetector()}, Config{})), voiceDetector()
	defer e.Close()
	for seed := range uint64(4) { // each pair of branches
		s := newAudioStream(seed)
		for range 3 {
			in := []tensor.Value{s.in["frame"], s.in["rate"], s.in["hidden"], s.in["memory"]}
			want := ops.Must(ops.Interpret(ops.Env{Context: t.Context()}, original, in))
			s.step(t.Context(), e)
			got := []tensor.Value{s.out["y0"], s.in["hidden"], s.in["memory"]}
			if err := compare.Lists(got, want, compare.Tolerance{Relative: 1e-4, Absolute: 1e-5}); err != nil {
				t.Fatalf("stream %d: %v", seed, err)
			}
		}
		if allocations := testing.AllocsPerRun(10, func() { s.step(t.Context(), e) }); allocations > 0 {
			t.Errorf("stream %d: a warm run allocates %v times", seed, allocations)
		}
	}
}

// keepBusy runs a large model on all threads until ctx ends, and counts its runs.
func keepBusy(ctx context.Context, runs *atomic.Int64) (wait func()) {
	const layers, width = 8, 1024
	b, s := ops.NewBuilder(), sample.New(1)
	x := b.Input("x", tensor.Float32, 128, width)
	for range layers {
		x = b.Op("Tanh", nil, b.Op("MatMul", nil, x, b.Const(smallWeights(s, width, width, width))))
	}
	e := ops.Must(Prepare(&graph.Model{Graph: ops.Must(b.Finish(x))}, Config{}))
	in, out := map[string]tensor.Value{"x": smallWeights(s, 1, 128, width)}, map[string]tensor.Value{}
	var running sync.WaitGroup
	running.Go(func() {
		defer e.Close()
		for e.Run(ctx, in, out, RunOptions{}) == nil {
			runs.Add(1)
		}
	})
	return running.Wait
}

// BenchmarkStreams serves 500 streams. Flat out, each sends its next frame at once. Paced, each sends
// one every 32 ms, and a frame's latency counts from when it was due, so it includes any wait for a processor.
func BenchmarkStreams(b *testing.B) {
	for _, company := range []string{"alone", "beside-a-large-model"} {
		for _, period := range []time.Duration{0, 32 * time.Millisecond} {
			pace := map[bool]string{true: "flat-out", false: "paced"}[period == 0]
			b.Run(company+"/"+pace, func(b *testing.B) {
				var largeRuns atomic.Int64
				if company != "alone" {
					ctx, stop := context.WithCancel(b.Context())
					defer keepBusy(ctx, &largeRuns)()
					defer stop()
				}
				serveStreams(b, 500, period)
				b.ReportMetric(float64(largeRuns.Load())/b.Elapsed().Seconds(), "large-runs/s")
			})
		}
	}
}

func serveStreams(b *testing.B, count int, period time.Duration) {
	e := ops.Must(Prepare(&graph.Model{Graph: voiceDetector()}, Config{}))
	defer e.Close()
	streams, latencies := make([]*audioStream, count), make([]time.Duration, b.N)
	for i := range streams {
		streams[i] = newAudioStream(uint64(i))
		streams[i].step(b.Context(), e)
	}
	var running sync.WaitGroup
	b.ResetTimer()
	start := time.Now()
	for i, s := range streams {
		running.Go(func() {
			for frame := i; frame < b.N; frame += count {
				due := time.Now()
				if period > 0 {
					due = start.Add(time.Duration(frame) * period / time.Duration(count))
					time.Sleep(time.Until(due))
				}
				s.step(b.Context(), e)
				latencies[frame] = time.Since(due)
			}
		})
	}
	running.Wait()
	b.StopTimer()
	slices.Sort(latencies)
	b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "frames/s")
	b.ReportMetric(float64(latencies[b.N/2])/1e3, "p50-µs")
	b.ReportMetric(float64(latencies[b.N*99/100])/1e3, "p99-µs")
}
