package engine

import (
	"strings"
	"testing"

	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/testkit/mockdevice"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

func TestAnExpandedOperatorRefusesWhatItWouldIfItsBranchRuns(t *testing.T) {
	for _, d := range []device.Device{nil, &mockdevice.Device{}} {
		b, then, otherwise := ops.NewBuilder(), ops.NewBuilder(), ops.NewBuilder()
		x, skip := b.Input("x", tensor.Float32, -1, 4), b.Input("skip", tensor.Float32, -1, 4)
		gamma := b.Const(ops.Make(tensor.Float32, []float64{1, 2, 3, 4}, 4))
		y := then.Add(&graph.Node{Domain: ops.MicrosoftDomain, OpType: "SkipLayerNormalization", Inputs: []*graph.Value{x, skip, gamma}}, 1)
		branches := graph.Attrs{"then_branch": ops.Must(then.Finish(y...)), "else_branch": ops.Must(otherwise.Finish(otherwise.Op("Neg", nil, x)))}
		e := ops.Must(Prepare(&graph.Model{Graph: ops.Must(b.Finish(b.Op("If", branches, b.Input("c", tensor.Bool))))}, Config{Device: d, Verify: true}))
		run := func(rows int, taken bool) error {
			return e.Run(t.Context(), map[string]tensor.Value{
				"x": ops.Must(tensor.New(tensor.Float32, rows, 4)), "skip": ops.Must(tensor.New(tensor.Float32, 3, 4)), "c": tensor.Scalar(taken),
			}, map[string]tensor.Value{}, RunOptions{})
		}
		for range 2 {
			if fitting, untaken := run(3, true), run(1, false); fitting != nil || untaken != nil {
				t.Errorf("got %v and %v", fitting, untaken)
			}
			if err := run(1, true); err == nil || !strings.Contains(err.Error(), "SkipLayerNormalization_1") || !strings.Contains(err.Error(), "the skip") {
				t.Errorf("a skip with more rows gives %v", err)
			}
		}
		ops.Must0(e.Close())
	}
}

func TestEachNewShapeIsChecked(t *testing.T) {
	b := ops.NewBuilder()
	pairs := b.Op("Reshape", nil, b.Input("x", tensor.Float32, -1), b.Ints(-1, 2))
	e := ops.Must(Prepare(&graph.Model{Graph: ops.Must(b.Finish(b.Op("Reshape", nil, pairs, b.Ints(-1))))}, Config{}))
	for _, length := range []int{2, 4, 6, 7, 8, 10, 3, 4} {
		err := e.Run(t.Context(), map[string]tensor.Value{"x": ops.Must(tensor.New(tensor.Float32, length))}, map[string]tensor.Value{}, RunOptions{})
		if (err == nil) != (length%2 == 0) {
			t.Errorf("%d elements give %v", length, err)
		}
	}
	ops.Must0(e.Close())
}

func TestACheckSeesALengthThatTheRunComputes(t *testing.T) {
	for _, d := range []device.Device{nil, &mockdevice.Device{}} {
		b := ops.NewBuilder()
		x, past := b.Input("x", tensor.Float32, -1, 1, 4), b.Input("past", tensor.Float32, -1, 1, 3, 4)
		in := []*graph.Value{x, x, x, nil, nil, nil, past, past, b.Op("Abs", nil, b.Input("length", tensor.Int32))}
		y := b.Add(&graph.Node{Domain: ops.MicrosoftDomain, OpType: "MultiHeadAttention", Attrs: graph.Attrs{"num_heads": int64(1)}, Inputs: in}, 3)
		e := ops.Must(Prepare(&graph.Model{Graph: ops.Must(b.Finish(y...))}, Config{Device: d}))
		for length := range int32(5) {
			err := e.Run(t.Context(), map[string]tensor.Value{
				"x": ops.Must(tensor.New(tensor.Float32, 0, 1, 4)), "past": ops.Must(tensor.New(tensor.Float32, 0, 1, 3, 4)), "length": tensor.Scalar(length),
			}, map[string]tensor.Value{}, RunOptions{})
			if (err == nil) != (length < 3) {
				t.Errorf("a past of %d gives %v", length, err)
			}
		}
		ops.Must0(e.Close())
	}
}
