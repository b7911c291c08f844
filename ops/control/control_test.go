package control

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/testkit/optest"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

// subgraph returns a body whose inputs have no declared type.
func subgraph(inputs int, build func(b *ops.Builder, in []*graph.Value) []*graph.Value) *graph.Graph {
	b := ops.NewBuilder()
	in := make([]*graph.Value, inputs)
	for i := range in {
		in[i] = b.Graph.AddInput(fmt.Sprint("in", i), opaque)
	}
	return ops.Must(b.Finish(build(b, in)...))
}

// stepping returns the attributes of a Loop that carries one value, and stacks what it was before each step.
func stepping(step func(b *ops.Builder, x *graph.Value) *graph.Value) graph.Attrs {
	return graph.Attrs{"body": subgraph(3, func(b *ops.Builder, in []*graph.Value) []*graph.Value {
		return []*graph.Value{b.Op("Less", nil, in[0], b.Ints(1)), step(b, in[2]), in[2]}
	})}
}

func double(b *ops.Builder, x *graph.Value) *graph.Value { return b.Op("Add", nil, x, x) }

func grow(b *ops.Builder, x *graph.Value) *graph.Value {
	return b.Op("Concat", graph.Attrs{"axis": int64(0)}, x, x)
}

func TestLoop(t *testing.T) {
	trips, yes, x := tensor.Scalar[int64](3), tensor.Scalar(true), optest.Floats(1)
	column := func(values ...float32) *tensor.Tensor { return optest.Of(values, len(values), 1) }
	toInteger := func(b *ops.Builder, x *graph.Value) *graph.Value {
		return b.Op("Cast", graph.Attrs{"to": int64(tensor.Int64)}, x)
	}
	invalid := func(b *ops.Builder, x *graph.Value) *graph.Value { return b.Op("Reshape", nil, x, b.Ints(5)) }
	optest.Run(t, []optest.Case{
		{Op: "Loop", Name: "stops at its condition", Attrs: stepping(double),
			In: optest.Values{trips, yes, x}, Want: optest.Values{optest.Floats(4), column(1, 2)}},
		{Op: "Loop", Name: "stops at its body's condition without one of its own", Attrs: stepping(double),
			In: optest.Values{trips, nil, x}, Want: optest.Values{optest.Floats(4), column(1, 2)}},
		{Op: "Loop", Name: "never runs", Attrs: stepping(double),
			In: optest.Values{nil, tensor.Scalar(false), x}, Want: optest.Values{x, column()}},
		{Op: "Loop", Name: "stacks other shapes", Attrs: stepping(grow), In: optest.Values{trips, yes, x}, Outputs: 2, Err: "cannot stack"},
		{Op: "Loop", Name: "does not stack what is not asked for", Attrs: stepping(grow),
			In: optest.Values{trips, yes, x}, Want: optest.Values{optest.Floats(1, 1, 1, 1)}},
		{Op: "Loop", Name: "changes type", Attrs: stepping(toInteger), In: optest.Values{trips, yes, x}, Err: "turns carried value 0"},
		{Op: "Loop", Name: "runs an invalid body", Attrs: stepping(invalid), In: optest.Values{trips, yes, x}, Err: "cannot reshape"},
		{Op: "Loop", Name: "skips an invalid body", Attrs: stepping(invalid),
			In: optest.Values{tensor.Scalar[int64](0), yes, x}, Want: optest.Values{x}},
	}...)
}

func TestCarriedTypesHoldInEveryIteration(t *testing.T) {
	for want, step := range map[string]func(*ops.Builder, *graph.Value) *graph.Value{
		"float32[n,3]": double,
		"float32[?,3]": grow,
		"float32[?,?]": func(b *ops.Builder, x *graph.Value) *graph.Value { return b.Op("Transpose", nil, x) },
		"float32[...]": func(b *ops.Builder, x *graph.Value) *graph.Value { return b.Op("Unsqueeze", nil, x, b.Ints(0)) },
	} {
		b, attrs := ops.NewBuilder(), stepping(step)
		x := b.Graph.AddInput("x", graph.TensorOf(tensor.Float32, graph.Shape{graph.Named("n"), graph.Known(3)}))
		outside := b.Op("Loop", attrs, b.Input("trips", tensor.Int64), nil, x).Type
		inside := attrs["body"].(*graph.Graph).Inputs[2].Value.Type
		if outside.String() != want || inside.String() != want {
			t.Errorf("inferred %s outside and %s inside, want %s", outside, inside, want)
		}
		if outside.Ranked && outside.Shape.Equal(inside.Shape) != (want == "float32[n,3]") {
			t.Errorf("%s: the result must share with the body only the dimensions that never change", want)
		}
	}
}

// counting is an operator that counts how often its shape rule runs.
type counting struct {
	ops.AnyRank
	calls *int
}

func (c counting) Infer(in []graph.Type) ([]graph.Type, error) {
	*c.calls++
	return ops.Types(in[0].Bare())
}

func TestNestedLoopsAreInferredABoundedNumberOfTimes(t *testing.T) {
	calls := 0
	var nest func(depth int, b *ops.Builder, x *graph.Value) *graph.Value
	nest = func(depth int, b *ops.Builder, x *graph.Value) *graph.Value {
		if depth == 0 {
			return b.Add(&graph.Node{OpType: "Count", Op: counting{calls: &calls}, Inputs: []*graph.Value{x}}, 1)[0]
		}
		return b.Op("Loop", stepping(func(b *ops.Builder, x *graph.Value) *graph.Value {
			return grow(b, nest(depth-1, b, x))
		}), b.Ints(1), nil, x)
	}
	b := ops.NewBuilder()
	g := ops.Must(b.Finish(nest(12, b, b.Input("x", tensor.Float32, 1))))
	calls = 0
	if err := ops.InferGraph(g); err != nil || calls == 0 || calls > 25 {
		t.Errorf("the innermost node was inferred %d times, with error %v", calls, err)
	}
}

func TestLoopStopsWhenCancelled(t *testing.T) {
	b := ops.NewBuilder()
	g := ops.Must(b.Finish(b.Op("Loop", stepping(double), b.Ints(1000), nil, b.Const(optest.Floats(1)))))
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := ops.Interpret(ops.Env{Context: ctx}, g, nil); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v, want the cancellation", err)
	}
}

func TestScanAndSequenceMap(t *testing.T) {
	summing := func(attrs graph.Attrs) graph.Attrs {
		attrs["num_scan_inputs"] = int64(1)
		attrs["body"] = subgraph(2, func(b *ops.Builder, in []*graph.Value) []*graph.Value {
			total := b.Op("Add", nil, in[0], in[1])
			return []*graph.Value{total, total}
		})
		return attrs
	}
	adding := graph.Attrs{"body": summing(graph.Attrs{})["body"]}
	zeros, one := optest.Floats(0, 0), []int64{1}
	optest.Run(t, []optest.Case{
		{Op: "Scan", Name: "backwards along columns", Attrs: summing(graph.Attrs{
			"scan_input_axes": []int64{-1}, "scan_input_directions": one, "scan_output_axes": one, "scan_output_directions": one}),
			In: optest.Values{zeros, optest.Iota(2, 2)}, Want: optest.Values{optest.Floats(1, 5), optest.Of([]float32{1, 1, 5, 3}, 2, 2)}},
		{Op: "Scan", Name: "over nothing", Attrs: summing(graph.Attrs{"scan_output_axes": one}),
			In: optest.Values{zeros, optest.Iota(0, 2)}, Want: optest.Values{zeros, optest.Iota(2, 0)}},
		{Op: "Scan", Name: "over rank 0", Attrs: summing(graph.Attrs{}), In: optest.Values{zeros, optest.Iota()}, Err: "cannot scan"},
		{Op: "Scan", Name: "batched with lengths", Opset: 8, Attrs: summing(graph.Attrs{"directions": one}),
			In:   optest.Values{optest.Ints(0, 2), zeros, optest.Iota(2, 3)},
			Want: optest.Values{optest.Floats(0, 7), optest.Of([]float32{0, 0, 0, 4, 7, 0}, 2, 3)}},
		{Op: "Scan", Name: "an empty batch", Opset: 8, Attrs: summing(graph.Attrs{}),
			In: optest.Values{nil, optest.Iota(0), optest.Iota(0, 3)}, Want: optest.Values{optest.Iota(0), optest.Iota(0, 3)}},
		{Op: "Scan", Name: "too long", Opset: 8, Attrs: summing(graph.Attrs{}),
			In: optest.Values{optest.Ints(0, 4), zeros, optest.Iota(2, 3)}, Err: "sequence_lens"},
		{Op: "SequenceMap", Name: "with a tensor", Attrs: adding,
			In:   optest.Values{tensor.Sequence{optest.Floats(1), zeros}, optest.Floats(2)},
			Want: optest.Values{tensor.Sequence{optest.Floats(3), optest.Floats(2, 2)}}},
		{Op: "SequenceMap", Name: "other lengths", Attrs: adding, In: optest.Values{tensor.Sequence{zeros}, tensor.Sequence{}}, Err: "differ in length"},
	}...)
}
