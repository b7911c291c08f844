package inspect

import (
	"maps"
	"slices"
	"testing"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

// checkMemory holds each step's bytes to its tensors, and those to the arena: two that are alive
// together never share a byte of it.
func checkMemory(t *testing.T, r *Report) {
	t.Helper()
	m := r.Memory
	for at, want := range m.LiveBytes {
		alive, sum := m.AliveAt(at), 0
		for i, a := range alive {
			sum += a.Bytes
			if slices.ContainsFunc(alive[:i], func(b LiveTensor) bool {
				return a.Storage == "arena" && b.Storage == "arena" && a.Offset < b.Offset+b.Bytes && b.Offset < a.Offset+a.Bytes
			}) {
				t.Fatalf("at step %d, %+v overlaps another of %+v", at, a, alive)
			}
		}
		if sum != want || want > m.PeakBytes || at == m.PeakStep && want != m.PeakBytes {
			t.Fatalf("at step %d, the tensors have %d bytes, the step %d and the peak %d", at, sum, want, m.PeakBytes)
		}
	}
}

func TestLiveBytes(t *testing.T) {
	const size = 4 * 16 * 16
	r, _ := load(t, modelOf(func(b *ops.Builder) *graph.Value {
		first := named("first", b.Op("Softmax", nil, b.Input("x", tensor.Float32, 16, 16)))
		second := b.Op("Softmax", nil, first)
		joined := b.Op("Add", nil, first, b.Op("Softmax", nil, second))
		return b.Op("Softmax", nil, b.Op("Softmax", nil, joined))
	}), Sizing{})
	checkMemory(t, r)
	results := make([]int, len(r.Placement)) // scratch memory depends on the kernels
	for at := range results {
		for _, tensor := range r.Memory.AliveAt(at) {
			if tensor.Value != "" {
				results[at] += tensor.Bytes
			}
		}
	}
	if want := []int{size, 2 * size, 3 * size, 3 * size, 2 * size, 2 * size}; !slices.Equal(results, want) {
		t.Errorf("got %d, want %d", results, want)
	}
	wantInOrder(t, written(r.WriteText), "Memory: peak of", "1 KiB float32[16,16] steps 0 to 3 first")
}

func TestMemoryAndTimeInSubgraphs(t *testing.T) {
	r, model := load(t, withSubgraphs(), Sizing{})
	ops.Must0(r.profile(t.Context(), model, subgraphInputs(), 2))
	checkMemory(t, r)
	lastNeeds := map[string]string{}
	for _, tensor := range r.Memory.Tensors {
		if tensor.Value != "" {
			lastNeeds[tensor.Node] = r.Placement[tensor.LastStep].Name
		}
	}
	// The loop reads "captured" in each iteration, and takes the result of the branch.
	if want := map[string]string{"product": "Sin", "captured": "last", "Sin": "last", "add": "last", "last": "last", "end": "end"}; !maps.Equal(lastNeeds, want) {
		t.Errorf("got %v, want %v", lastNeeds, want)
	}
	wantInOrder(t, r.Memory.Incomplete, "leaves out the results of loop,")
	loop, inner := stepOfOrigin(r, "loop"), stepOfOrigin(r, "add").Millis+stepOfOrigin(r, "last").Millis
	if difference := loop.Millis - inner - loop.OwnMillis; difference < -1e-9 || difference > 1e-9 {
		t.Errorf("got %+v around %g ms", loop, inner)
	}
}

func TestAssumedSizesAreNamed(t *testing.T) {
	model := func() *graph.Model {
		return modelOf(func(b *ops.Builder) *graph.Value { return b.Op("Neg", nil, b.Input("x", tensor.Float32, -1, -1)) })
	}
	r, _ := load(t, model(), Sizing{Dims: map[string]int{"x:1": 5}})
	wantInOrder(t, written(r.WriteText), "with x:0=1, x:1=5", "assumed to be 1: x:0. Give real sizes with --dim x:0=N", "peak of 20 B")
	if r, _ = load(t, model(), Sizing{Dims: map[string]int{"?": 3}}); len(r.AssumedDims) > 0 || r.Memory.PeakBytes != 4*3*3 {
		t.Errorf("got %v and %+v", r.AssumedDims, r.Memory)
	}
}
