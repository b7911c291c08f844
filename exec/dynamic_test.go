package exec

import (
	"context"
	"errors"
	"testing"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/testkit/mockdevice"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

// subgraph builds a graph that may read the values of the builder's current one.
func subgraph(b *ops.Builder, build func() []*graph.Value) *graph.Graph {
	outer := b.Graph
	defer func() { b.Graph = outer }()
	b.Graph = &graph.Graph{}
	return ops.Must(b.Finish(build()...))
}

func branch(b *ops.Builder, condition *graph.Value, then, otherwise func() *graph.Value) *graph.Value {
	return b.Op("If", graph.Attrs{
		"then_branch": subgraph(b, func() []*graph.Value { return values(then()) }),
		"else_branch": subgraph(b, func() []*graph.Value { return values(otherwise()) }),
	}, condition)
}

// loop carries one value, and returns its last state and then what else the body returns, stacked.
func loop(b *ops.Builder, trips, start *graph.Value, body func(state *graph.Value) []*graph.Value) []*graph.Value {
	g := subgraph(b, func() []*graph.Value {
		b.Input("iteration", tensor.Int64)
		condition := b.Input("condition", tensor.Bool)
		return append(values(condition), body(b.Input("state", tensor.Float32, -1))...)
	})
	return b.Add(&graph.Node{OpType: "Loop", Attrs: graph.Attrs{"body": g}, Inputs: values(trips, nil, start)}, len(g.Outputs)-1)
}

func TestShapesThatDependOnData(t *testing.T) {
	everywhere(t, func(b *ops.Builder) []*graph.Value {
		x := b.Op("Neg", nil, b.Input("x", tensor.Float32, 80))
		positive := b.Op("Relu", nil, x)
		picked := b.Op("Exp", nil, b.Op("Gather", nil, x, b.Op("NonZero", nil, positive)))
		largest := b.Op("ArgMax", nil, x)
		return values(picked, b.Op("Sin", nil, b.Op("Slice", nil, positive, b.Ints(0), largest)))
	}, func(f *fixture) {
		for _, seed := range []uint64{1, 1, 1, 2, 3, 1} {
			f.check(floats(seed, 80))
		}
		f.check(ops.Must(tensor.New(tensor.Float32, 80)))
	})
}

func TestIfReadsValuesAroundIt(t *testing.T) {
	everywhere(t, func(b *ops.Builder) []*graph.Value {
		x, first, second := b.Input("x", tensor.Float32, -1), b.Input("first", tensor.Bool), b.Input("second", tensor.Bool)
		sine, cosine := b.Op("Sin", nil, x), b.Op("Cos", nil, x)
		y := branch(b, first, func() *graph.Value { return sine }, func() *graph.Value {
			sum := b.Op("Add", nil, sine, x)
			return branch(b, second,
				func() *graph.Value { return b.Op("Mul", nil, b.Op("Tanh", nil, sum), cosine) },
				func() *graph.Value { return b.Op("Concat", graph.Attrs{"axis": int64(0)}, sum, cosine) })
		})
		return values(b.Op("Neg", nil, y), y, sine)
	}, func(f *fixture) {
		for i := range 16 {
			wantDistinct(f.t, f.check(floats(uint64(i), 70+i/12), tensor.Scalar(i%2 == 0), tensor.Scalar(i%4 < 2)))
		}
	})
}

func TestAFaultInABranchCountsOnlyIfItRuns(t *testing.T) {
	everywhere(t, func(b *ops.Builder) []*graph.Value {
		x := b.Input("x", tensor.Float32, -1)
		return values(branch(b, b.Input("c", tensor.Bool),
			func() *graph.Value { return b.Op("Mul", nil, x, b.Const(floats(1, 3))) },
			func() *graph.Value { return b.Op("Neg", nil, x) }))
	}, func(f *fixture) {
		f.check(floats(1, 5), tensor.Scalar(false))
		wantError(f.t, f.run(make([]tensor.Value, 1), floats(1, 5), tensor.Scalar(true)), "(Mul) on float32[5], float32[3]")
		f.check(floats(1, 3), tensor.Scalar(true))
	})
}

func growingLoop(b *ops.Builder) []*graph.Value {
	x := b.Input("x", tensor.Float32, 70)
	captured := b.Op("Sin", nil, x)
	return loop(b, b.Input("trips", tensor.Int64), b.Op("Neg", nil, x), func(state *graph.Value) []*graph.Value {
		grown := b.Op("Concat", graph.Attrs{"axis": int64(0)}, b.Op("Tanh", nil, state), captured)
		noise := b.Op("RandomUniformLike", nil, captured)
		return values(grown, b.Op("Add", nil, noise, b.Op("ReduceMean", nil, grown)))
	})
}

func TestLoopsGrowTheirStateAndDrawAnewEachTime(t *testing.T) {
	everywhere(t, growingLoop, func(f *fixture) {
		for i, trips := range []int64{3, 1, 6, 6, maxBindings + 3, 2} {
			f.check(floats(uint64(i), 70), tensor.Scalar(trips))
		}
	})
}

func TestALoopDoesNotCopyWhatItCaptures(t *testing.T) {
	mock := &mockdevice.Device{}
	f := planOn(t, mock, built(func(b *ops.Builder) []*graph.Value {
		x := b.Input("x", tensor.Float32, 70)
		captured := b.Op("Sin", nil, x)
		return loop(b, b.Input("trips", tensor.Int64), x, func(state *graph.Value) []*graph.Value {
			return values(b.Op("Tanh", nil, b.Op("Add", nil, state, captured)))
		})
	}))
	f.check(floats(1, 70), tensor.Scalar[int64](5))
	wantCopies(t, mock, 1+5, 5)
}

func TestCancellingEndsAnEndlessLoop(t *testing.T) {
	everywhere(t, growingLoop, func(f *fixture) {
		ctx, cancel := context.WithCancel(f.t.Context())
		defer cancel()
		nodes := 0
		observer := func(e Event) {
			if e.Node == nil {
				return
			}
			if nodes++; nodes == 20 {
				cancel()
			}
		}
		in := []tensor.Value{floats(1, 70), tensor.Scalar[int64](1 << 20)}
		if err := f.Run(ctx, in, make([]tensor.Value, 2), RunOptions{Observer: observer}); !errors.Is(err, context.Canceled) {
			f.t.Errorf("got %v, want a cancellation", err)
		}
		wantEqual(f.t, "nodes run", nodes, 20)
		f.check(floats(1, 70), tensor.Scalar[int64](2))
	})
}

func TestSequencesHoldValuesThatLaterRunsLeaveAlone(t *testing.T) {
	everywhere(t, func(b *ops.Builder) []*graph.Value {
		x := b.Input("x", tensor.Float32, 70)
		list := b.Op("SequenceConstruct", nil, b.Op("Sin", nil, x), x, b.Const(floats(9, 70)))
		return values(list, b.Op("Neg", nil, b.Op("SequenceAt", nil, list, b.Const(tensor.Scalar[int64](0)))))
	}, func(f *fixture) {
		x := floats(1, 70)
		first := f.check(x)
		wantDistinct(f.t, append(first[0].(tensor.Sequence), f.check(floats(2, 70))[0].(tensor.Sequence)...), x)
		f.want(first, f.expected(x))
	})
}
