package engine

import (
	"testing"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/sample"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

// BenchmarkPerceptron has so little arithmetic that it shows what a run itself costs.
func BenchmarkPerceptron(b *testing.B) {
	g, s, widths := ops.NewBuilder(), sample.New(1), []int{32, 64, 64, 4}
	x := g.Input("x", tensor.Float32, -1, widths[0])
	for i, width := range widths[1:] {
		if i > 0 {
			x = g.Op("Relu", nil, x)
		}
		x = g.Op("Gemm", nil, x, g.Const(smallWeights(s, widths[i], widths[i], width)), g.Const(smallWeights(s, 1, width)))
	}
	e := ops.Must(Prepare(&graph.Model{Graph: ops.Must(g.Finish(x))}, Config{}))
	defer e.Close()
	in, out := map[string]tensor.Value{"x": smallWeights(s, 1, 1, widths[0])}, map[string]tensor.Value{}
	for _, outputs := range []string{"reused", "fresh"} {
		b.Run(outputs, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				if outputs == "fresh" {
					clear(out)
				}
				ops.Must0(e.Run(b.Context(), in, out, RunOptions{}))
			}
		})
	}
}
