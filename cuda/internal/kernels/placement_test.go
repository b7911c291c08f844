package kernels_test

import (
	"slices"
	"testing"

	"github.com/kiln/kiln/cuda/internal/gputest"
	"github.com/kiln/kiln/cuda/internal/kernels"
	"github.com/kiln/kiln/cuda/internal/offline"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/engine"
	"github.com/kiln/kiln/internal/sample"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

func TestPlacementAndCopies(t *testing.T) {
	context, s := offline.Hopper(), sample.New(1)
	card := gputest.Offline(t, context)
	idle := context.Allocations.Load()

	b := ops.NewBuilder()
	x := b.Input("x", tensor.Float32, -1, -1, 8)
	product := b.Op("MatMul", nil, x, b.Const(s.Tensor(tensor.Float32, 8, 8)))
	halfRows := b.Op("Div", nil, b.Op("Shape", graph.Attrs{"start": int64(1), "end": int64(2)}, x), b.Ints(2))
	firstHalf := b.Op("Slice", nil, product, b.Ints(0), halfRows, b.Ints(1))
	onHost := b.Op("Hardmax", nil, firstHalf) // it has no CUDA kernel
	g := ops.Must(b.Finish(b.Op("Add", nil, onHost, b.Op("Softmax", nil, firstHalf))))
	e := ops.Must(engine.Prepare(&graph.Model{Graph: g}, engine.Config{Device: kernels.Device{Card: card}}))

	var placed []string
	for _, node := range e.Plan.Report().Nodes {
		if placed = append(placed, node.Op+" on "+node.Device); (node.Fallback != "") != (node.Op == "Hardmax") {
			t.Errorf("%s has the fallback reason %q", node.Op, node.Fallback)
		}
	}
	slices.Sort(placed)
	if want := []string{
		"Add on cuda:0", "Div on cpu", "Hardmax on cpu", "MatMul on cuda:0", "Shape on cpu", "Slice on cuda:0", "Softmax on cuda:0",
	}; !slices.Equal(placed, want) {
		t.Errorf("got %q, want %q", placed, want)
	}

	in := map[string]tensor.Value{"x": s.Tensor(tensor.Float32, 2, 6, 8)}
	ops.Must0(e.Run(t.Context(), in, map[string]tensor.Value{}, engine.RunOptions{}))
	uploads, downloads, allocations := context.Uploads.Load(), context.Downloads.Load(), context.Allocations.Load()
	ops.Must0(e.Run(t.Context(), in, map[string]tensor.Value{}, engine.RunOptions{}))
	// The input and the result, and one round trip for Hardmax. The weights are there already.
	if up, down := context.Uploads.Load()-uploads, context.Downloads.Load()-downloads; up != 2 || down != 2 || len(e.Plan.Report().Copies) != 4 {
		t.Errorf("a warm run made %d uploads and %d downloads, and reports %v; want 2 of each", up, down, e.Plan.Report().Copies)
	}
	if context.Allocations.Load() != allocations {
		t.Error("a warm run allocated device memory")
	}
	ops.Must0(e.Close())
	if left := context.Allocations.Load() - idle; left != 0 {
		t.Errorf("Close left %d allocations", left)
	}
}
