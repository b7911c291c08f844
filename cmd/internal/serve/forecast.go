package serve

import (
	"fmt"
	"sync"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/batch"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

// mostForecasts bounds the shapes of requests that a forecaster remembers.
const mostForecasts = 1024

// forecaster says how many bytes a run's results will take, from the shapes of its inputs.
type forecaster struct {
	graph *graph.Graph

	mu      sync.Mutex
	byShape map[string]int
	latest  int
}

func (f *forecaster) keyOf(in batch.Values) string {
	var key []byte
	for _, input := range f.graph.Inputs {
		if t, ok := in[input.Value.Name].(*tensor.Tensor); ok {
			key = fmt.Append(key, t.Shape())
		}
		key = append(key, ',')
	}
	return string(key)
}

// forecast takes the latest results for a guide where sizes depend on the values of the inputs.
func (f *forecaster) forecast(key string, in batch.Values) int {
	f.mu.Lock()
	bytes, seen := f.byShape[key]
	latest := f.latest
	f.mu.Unlock()
	if seen {
		return bytes
	}
	bytes, exact := f.infer(in)
	if !exact {
		return max(bytes, latest)
	}
	return bytes
}

func (f *forecaster) record(key string, bytes int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(f.byShape) == mostForecasts {
		clear(f.byShape)
	}
	f.byShape[key], f.latest = bytes, bytes
}

// infer adds up the outputs whose sizes follow from shapes, and reports whether those are all.
func (f *forecaster) infer(in batch.Values) (bytes int, exact bool) {
	types := map[*graph.Value]graph.Type{}
	typeOf := func(v *graph.Value) graph.Type {
		if t, ok := types[v]; ok || v == nil {
			return t
		}
		return v.Type
	}
	for _, input := range f.graph.Inputs {
		if t, ok := in[input.Value.Name].(*tensor.Tensor); ok && input.Value.Type.Kind == graph.TensorKind {
			types[input.Value] = graph.TypeOf(t).Bare()
		}
	}
	for _, n := range f.graph.Nodes {
		if n.Subgraphs() != nil { // inference would write to them, beside other runs
			continue
		}
		operands := make([]graph.Type, len(n.Inputs))
		for i, v := range n.Inputs {
			operands[i] = typeOf(v)
		}
		if results, err := ops.Infer(n, operands); err == nil {
			for i, v := range n.Outputs {
				if v != nil {
					types[v] = results[i]
				}
			}
		}
	}
	exact = true
	for _, out := range f.graph.Outputs {
		t := typeOf(out.Value)
		if count, known := t.Shape.Size().Int(); known && t.Kind == graph.TensorKind && t.Ranked && t.DType != tensor.String {
			bytes += count * t.DType.Size()
		} else {
			exact = false
		}
	}
	return bytes, exact
}

// bytesOf returns the memory that values hold.
func bytesOf(values ...tensor.Value) (bytes int) {
	const stringHeader = 16
	for _, v := range values {
		switch v := v.(type) {
		case *tensor.Tensor:
			if v.DType() != tensor.String {
				bytes += v.Len() * v.DType().Size()
				continue
			}
			for _, s := range ops.Must(tensor.Data[string](v)) {
				bytes += stringHeader + len(s)
			}
		case tensor.Sequence:
			bytes += bytesOf(v...)
		case tensor.Map:
			bytes += bytesOf(v.Keys, v.Values)
		case tensor.Optional:
			bytes += bytesOf(v.Value)
		}
	}
	return bytes
}
