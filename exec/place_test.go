package exec

import (
	"slices"
	"testing"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/testkit/mockdevice"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

// chain applies unary operators to one input of any length.
func chain(opTypes ...string) *graph.Graph {
	return built(func(b *ops.Builder) []*graph.Value {
		v := b.Input("x", tensor.Float32, -1)
		for _, opType := range opTypes {
			v = b.Op(opType, nil, v)
		}
		return values(v)
	})
}

func wantCopies(t *testing.T, mock *mockdevice.Device, uploads, downloads int) {
	t.Helper()
	c := mock.Counts()
	wantEqual(t, "uploads and downloads", [2]int{c.Uploads, c.Downloads}, [2]int{uploads, downloads})
}

func TestOnlyInputsAndOutputsAreCopied(t *testing.T) {
	mock := &mockdevice.Device{}
	f := planOn(t, mock, chain("Neg", "Exp", "Tanh"))
	f.wantPlaces("Neg@mock Exp@mock Tanh@mock")
	f.check(floats(1, 100))
	wantCopies(t, mock, 1, 1)
	if got, want := f.Report().Copies, []Copy{{"x", "cpu", "mock"}, {"Tanh_3:0", "mock", "cpu"}}; !slices.Equal(got, want) {
		t.Errorf("the report lists %v, want %v", got, want)
	}
}

func TestARefusedNodeRunsOnTheHostAndSaysWhy(t *testing.T) {
	mock := &mockdevice.Device{Refused: []string{"Exp"}}
	f := planOn(t, mock, chain("Neg", "Exp", "Tanh"))
	f.wantPlaces("Neg@mock Exp@cpu Tanh@mock")
	wantEqual(t, "the reason", f.Report().Nodes[1].Fallback, "mock: Exp is refused")
	f.check(floats(1, 100))
	wantCopies(t, mock, 2, 2)
	wantEqual(t, "copies in the report", len(f.Report().Copies), 4)
}

func TestBranchesShareTheirTripsToTheHost(t *testing.T) {
	mock := &mockdevice.Device{Refused: []string{"Exp", "Sin"}}
	f := planOn(t, mock, built(func(b *ops.Builder) []*graph.Value {
		shared := b.Op("Neg", nil, b.Input("x", tensor.Float32, 100))
		left := b.Op("Abs", nil, b.Op("Exp", nil, shared))
		right := b.Op("Relu", nil, b.Op("Sin", nil, shared))
		return values(b.Op("Add", nil, left, right))
	}))
	f.wantPlaces("Neg@mock Exp@cpu Sin@cpu Abs@mock Relu@mock Add@mock")
	f.check(floats(1, 100))
	wantCopies(t, mock, 3, 2)
}

func TestAWeightIsUploadedOnce(t *testing.T) {
	mock := &mockdevice.Device{Refused: []string{"Exp"}}
	f := planOn(t, mock, built(func(b *ops.Builder) []*graph.Value {
		w := b.Const(floats(2, 100))
		return values(b.Op("Mul", nil, b.Op("Exp", nil, b.Op("Add", nil, b.Input("x", tensor.Float32, 100), w)), w))
	}))
	for seed := range uint64(3) {
		f.check(floats(seed, 100))
	}
	wantEqual(t, "constants", mock.Counts().Constants, 1)
	wantCopies(t, mock, 6, 6)
}

func TestShapeArithmeticNeverReachesTheDevice(t *testing.T) {
	mock := &mockdevice.Device{}
	f := planOn(t, mock, built(func(b *ops.Builder) []*graph.Value {
		x := b.Op("Neg", nil, b.Input("x", tensor.Float32, -1, -1, 4))
		twice := b.Op("Mul", nil, b.Op("Gather", nil, b.Op("Shape", nil, x), b.Ints(0)), b.Ints(2))
		shape := b.Op("Concat", graph.Attrs{"axis": int64(0)}, twice, b.Ints(-1))
		return values(b.Op("Softmax", nil, b.Op("Reshape", nil, x, shape)), shape)
	}))
	f.wantPlaces("Neg@mock Shape@shape Gather@shape Mul@shape Concat@shape Reshape@mock Softmax@mock")
	wantEqual(t, "segments", f.Report().Segments, 1)
	f.check(floats(1, 3, 5, 4))
	f.check(floats(2, 2, 7, 4))
	wantEqual(t, "launches", mock.Counts().Launches, 4)
	wantCopies(t, mock, 2, 2)
}

func TestAShapeComputedFromAnInputStaysOnTheHost(t *testing.T) {
	mock := &mockdevice.Device{}
	f := planOn(t, mock, built(func(b *ops.Builder) []*graph.Value {
		x, half := b.Input("x", tensor.Float32, 24), b.Input("half", tensor.Int64, 2)
		return values(b.Op("Softmax", nil, b.Op("Reshape", nil, x, b.Op("Mul", nil, half, b.Ints(2, 1)))))
	}))
	f.wantPlaces("Mul@cpu Reshape@mock Softmax@mock")
	f.check(floats(1, 24), ints(2, 6))
	f.check(floats(1, 24), ints(4, 3))
	wantCopies(t, mock, 2, 2)
}

func TestKernelsReadTheResultsOfShapeArithmetic(t *testing.T) {
	everywhere(t, func(b *ops.Builder) []*graph.Value {
		x := b.Input("x", tensor.Float32, -1)
		size := b.Op("Cast", graph.Attrs{"to": int64(tensor.Float32)}, b.Op("Shape", nil, x))
		return values(b.Op("Mul", nil, b.Op("Neg", nil, b.Op("Div", nil, x, size)), b.Op("Sqrt", nil, size)))
	}, func(f *fixture) {
		for i, n := range []int{90, 90, 90, 7, 90, 90, 0} {
			f.check(floats(uint64(i), n))
		}
	})
}

func TestContiguousViewsLaunchNothing(t *testing.T) {
	mock := &mockdevice.Device{}
	f := planOn(t, mock, built(func(b *ops.Builder) []*graph.Value {
		rows := b.Op("Slice", nil, b.Input("x", tensor.Float32, 6, 20), b.Ints(1), b.Ints(5))
		y := b.Op("Neg", nil, b.Op("Unsqueeze", nil, rows, b.Ints(0)))
		return values(b.Op("Reshape", nil, y, b.Ints(-1)))
	}))
	f.check(floats(1, 6, 20))
	wantEqual(t, "launches", mock.Counts().Launches, 1)
}

func TestAViewKeepsItsMemoryAlive(t *testing.T) {
	everywhere(t, func(b *ops.Builder) []*graph.Value {
		x := b.Input("x", tensor.Float32, 4, 70)
		halves := b.Add(&graph.Node{OpType: "Split", Attrs: graph.Attrs{"num_outputs": int64(2)}, Inputs: values(b.Op("Sin", nil, x))}, 2)
		other := b.Op("Tanh", nil, b.Op("Cos", nil, b.Op("Abs", nil, x)))
		late := b.Op("Mul", nil, halves[1], b.Op("ReduceSum", nil, other))
		return values(late, halves[0], b.Op("Transpose", nil, halves[1]), b.Op("Flatten", nil, other), b.Op("Reshape", nil, other, b.Ints(-1)))
	}, func(f *fixture) {
		for seed := range uint64(3) {
			f.check(floats(seed, 4, 70))
		}
	})
}
