package engine_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/compare"
	"github.com/kiln/kiln/internal/engine"
	"github.com/kiln/kiln/internal/sample"
	"github.com/kiln/kiln/internal/testkit/mockdevice"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

type values = map[string]tensor.Value

func floats(shape ...int) *tensor.Tensor { return sample.New(1).Tensor(tensor.Float32, shape...) }

// identities loads a model that returns its one input twice.
func identities(t *testing.T, input graph.Type, cfg engine.Config) *engine.Engine {
	t.Helper()
	b := ops.NewBuilder()
	x := b.Graph.AddInput("x", input)
	e, err := engine.Prepare(&graph.Model{Graph: ops.Must(b.Finish(b.Op("Identity", nil, x), x))}, cfg)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { ops.Must0(e.Close()) })
	return e
}

func wantValueError(t *testing.T, err error, name, text string) {
	t.Helper()
	var failed *engine.ValueError
	if !errors.As(err, &failed) || failed.Name != name || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want an error for %q with %q", err, name, text)
	}
}

var (
	matrix   = graph.TensorOf(tensor.Float32, graph.Shape{graph.Named("n"), graph.Known(3)})
	scalar   = graph.TensorOf(tensor.Float32, nil)
	sequence = graph.Type{Kind: graph.SequenceKind, Elem: &matrix}
	optional = graph.Type{Kind: graph.OptionalKind, Elem: &matrix}
	table    = graph.Type{Kind: graph.MapKind, DType: tensor.Int64, Elem: &scalar}
	keys     = ops.Make(tensor.Int64, []int64{4, 5}, 2)
)

func TestInputsOfEveryKindPassThrough(t *testing.T) {
	strided, words := ops.Must(floats(3, 2).Transpose(1, 0)), ops.Must(tensor.FromSlice([]string{"a", "b"}, 2))
	for _, test := range []struct {
		declared    graph.Type
		given, want tensor.Value
	}{
		{matrix, strided, strided},
		{matrix, floats(0, 3), floats(0, 3)},
		{graph.Unranked(tensor.Float32), floats(), floats()},
		{graph.Unranked(tensor.String), words, words},
		{sequence, tensor.Sequence{strided, floats(1, 3)}, tensor.Sequence{strided, floats(1, 3)}},
		{optional, strided, tensor.Optional{Value: strided}},
		{optional, nil, tensor.Optional{}},
		{table, tensor.Map{Keys: keys, Values: floats(2)}, tensor.Map{Keys: keys, Values: floats(2)}},
	} {
		for _, cfg := range []engine.Config{{}, {Device: &mockdevice.Device{}, NoOptimize: true}} {
			out := values{}
			err := identities(t, test.declared, cfg).Run(t.Context(), values{"x": test.given}, out, engine.RunOptions{})
			if err := errors.Join(err, compare.Values(out["y0"], test.want, compare.Tolerance{})); err != nil {
				t.Errorf("%v as %s: %v", test.given, test.declared, err)
			}
		}
	}
}

func TestUnsuitableInputs(t *testing.T) {
	mock := &mockdevice.Device{}
	closed := mock.Tensor(floats(2, 3))
	ops.Must0(closed.Close())
	for _, test := range []struct {
		declared graph.Type
		given    tensor.Value
		want     string
	}{
		{matrix, nil, "missing; the model needs float32[n,3]"},
		{matrix, (*tensor.Tensor)(nil), "the tensor is nil"},
		{matrix, &tensor.Tensor{}, "not made by package tensor"},
		{matrix, keys, "wrong element type"},
		{matrix, floats(3), "wrong rank"},
		{matrix, floats(2, 4), "wrong size on axis 1"},
		{matrix, tensor.Sequence{}, "want float32[n,3]"},
		{matrix, tensor.Map{}, "want float32[n,3]"},
		{matrix, closed, "has been closed"},
		{matrix, ops.Must(mock.Tensor(floats(3, 2)).Transpose(1, 0)), "must be contiguous"},
		{sequence, floats(2, 3), "want sequence"},
		{sequence, tensor.Sequence{floats(2, 3), keys}, "item 1: wrong element type"},
		{sequence, tensor.Sequence{nil}, "item 0"},
		{sequence, tensor.Sequence{mock.Tensor(floats(2, 3))}, "must be on the host"},
		{table, tensor.Map{}, "keys: the tensor is nil"},
		{table, tensor.Map{Keys: keys, Values: floats(3)}, "one value for each key"},
	} {
		e := identities(t, test.declared, engine.Config{Device: mock})
		wantValueError(t, e.Run(t.Context(), values{"x": test.given}, values{}, engine.RunOptions{}), "x", test.want)
	}
	err := identities(t, matrix, engine.Config{}).Run(t.Context(), values{"x": mock.Tensor(floats(2, 3))}, values{}, engine.RunOptions{})
	wantValueError(t, err, "x", "is on mock, but the model is on cpu")
}

func TestAListOfOneServesAsAScalar(t *testing.T) {
	e, out := identities(t, graph.TensorOf(tensor.Float32, nil), engine.Config{}), values{}
	if err := e.Run(t.Context(), values{"x": floats(1)}, out, engine.RunOptions{}); err != nil || out["y0"].(*tensor.Tensor).Rank() != 0 {
		t.Errorf("got %v and %v, want a scalar", out, err)
	}
	wantValueError(t, e.Run(t.Context(), values{"x": floats(2)}, values{}, engine.RunOptions{}), "x", "wrong rank")
}

func TestTargetsMayTouchButNotOverlap(t *testing.T) {
	mock := &mockdevice.Device{}
	e := identities(t, matrix, engine.Config{Device: mock})
	for _, whole := range []*tensor.Tensor{floats(6, 3), mock.Tensor(floats(6, 3))} {
		run := func(x, y0, y1 int) error {
			rows := func(first int) *tensor.Tensor { return ops.Must(whole.Slice(0, first, first+2)) }
			return e.Run(t.Context(), values{"x": rows(x)}, values{"y0": rows(y0), "y1": rows(y1)}, engine.RunOptions{})
		}
		if err := run(0, 2, 4); err != nil {
			t.Error(err)
		}
		wantValueError(t, run(0, 1, 4), "y0", `shares memory with input "x"`)
		if err := run(0, 2, 3); err == nil || !strings.Contains(err.Error(), "shares memory with output") {
			t.Errorf("got %v for outputs that overlap", err)
		}
	}
}

func TestStridedAndNestedTensorsMayInterleaveButNotOverlap(t *testing.T) {
	e, whole := identities(t, matrix, engine.Config{}), floats(2, 9)
	columns := func(first int) *tensor.Tensor { return ops.Must(whole.Slice(1, first, first+3)) }
	run := func(x, y0, y1 tensor.Value) error {
		return e.Run(t.Context(), values{"x": x}, values{"y0": y0, "y1": y1}, engine.RunOptions{})
	}
	if err := errors.Join(run(columns(0), columns(3), columns(6)), compare.Values(columns(6), columns(0), compare.Tolerance{})); err != nil {
		t.Error(err)
	}
	leading, backwards := ops.Must(whole.Strided(0, []int{2, 3}, []int{3, 1})), ops.Must(whole.Strided(17, []int{2, 3}, []int{-12, -1}))
	for _, pair := range [][2]*tensor.Tensor{{columns(0), columns(2)}, {leading, columns(5)}, {columns(5), leading}, {leading, backwards}} {
		wantValueError(t, run(pair[0], pair[1], nil), "y0", `shares memory with input "x"`)
	}
	if err := run(floats(2, 3), columns(0), columns(2)); err == nil || !strings.Contains(err.Error(), "shares memory with output") {
		t.Errorf("got %v for outputs that overlap", err)
	}
	wantValueError(t, run(floats(2, 3), ops.Must(whole.Strided(0, []int{2, 3}, []int{0, 1})), nil), "y0", "its own elements")

	words := ops.Must(tensor.FromSlice([]string{"a", "b"}, 2))
	for _, test := range []struct {
		declared graph.Type
		x        tensor.Value
		y        *tensor.Tensor
	}{
		{sequence, tensor.Sequence{floats(1, 3), leading}, leading},
		{optional, tensor.Optional{Value: leading}, leading},
		{graph.Unranked(tensor.String), words, words},
	} {
		err := identities(t, test.declared, engine.Config{}).Run(t.Context(), values{"x": test.x}, values{"y0": test.y}, engine.RunOptions{})
		wantValueError(t, err, "y0", `shares memory with input "x"`)
	}
}

func TestALoadThatFailsClosesTheDevice(t *testing.T) {
	mock, b := &mockdevice.Device{}, ops.NewBuilder()
	model := &graph.Model{Graph: ops.Must(b.Finish(b.Input("x", tensor.Float32, 3)))}
	if _, err := engine.Prepare(model, engine.Config{Device: mock, Skip: []string{"no-such-pass"}}); err == nil {
		t.Error("a pass that does not exist was skipped")
	}
	wantReleased(t, mock)
}
