package exec

import (
	"strings"
	"testing"

	"github.com/kiln/kiln/cpu"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/compare"
	"github.com/kiln/kiln/internal/sample"
	"github.com/kiln/kiln/internal/testkit/mockdevice"
	"github.com/kiln/kiln/ops"
	_ "github.com/kiln/kiln/ops/all"
	"github.com/kiln/kiln/tensor"
)

var tolerance = compare.Tolerance{Relative: 1e-4, Absolute: 1e-4}

// fixture is a plan of a graph that no pass has touched.
type fixture struct {
	*Plan
	t     *testing.T
	graph *graph.Graph
	runs  uint64
}

func target(d device.Device) Target { return Target{d.Name(), ops.Must(d.Open(device.Options{}))} }

// planOn plans on a mock device, or on the CPU alone for nil. When the test ends, the device must
// have been used by its contract, and must hold nothing.
func planOn(t *testing.T, mock *mockdevice.Device, g *graph.Graph) *fixture {
	t.Helper()
	var remote Target
	if mock != nil {
		remote = target(mock)
	}
	if err := ops.InferGraph(g); err != nil {
		t.Fatal(err)
	}
	p, err := New(g, target(ops.Must(cpu.New())), remote)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := p.Close(); err != nil {
			t.Error(err)
		}
		if mock != nil {
			wantReleased(t, mock)
		}
	})
	return &fixture{Plan: p, t: t, graph: g}
}

func wantReleased(t *testing.T, mock *mockdevice.Device) {
	t.Helper()
	if c := mock.Counts(); c.LiveBytes != 0 || c.LiveObjects != 0 || mock.Misuse() != nil {
		t.Errorf("the device still holds %d bytes and %d objects; misuse: %v", c.LiveBytes, c.LiveObjects, mock.Misuse())
	}
}

// everywhere runs a test on the CPU, on a mock device, and on one that refuses some operators.
func everywhere(t *testing.T, build func(b *ops.Builder) []*graph.Value, test func(f *fixture)) {
	t.Helper()
	for name, mock := range map[string]*mockdevice.Device{"cpu": nil, "remote": {}, "mixed": {Refused: []string{"Neg", "Add"}, Literals: true}} {
		t.Run(name, func(t *testing.T) { test(planOn(t, mock, built(build))) })
	}
}

func built(build func(b *ops.Builder) []*graph.Value) *graph.Graph {
	b := ops.NewBuilder()
	return ops.Must(b.Finish(build(b)...))
}

func values(v ...*graph.Value) []*graph.Value { return v }

func floats(seed uint64, shape ...int) *tensor.Tensor {
	return sample.New(seed).Tensor(tensor.Float32, shape...)
}

func ints(v ...int64) *tensor.Tensor { return ops.Make(tensor.Int64, v, len(v)) }

func (f *fixture) run(out []tensor.Value, in ...tensor.Value) error {
	f.runs++
	return f.Run(f.t.Context(), in, out, RunOptions{Seed: 7, Number: f.runs})
}

// expected returns what the latest run should have given.
func (f *fixture) expected(in ...tensor.Value) []tensor.Value {
	return ops.Must(ops.Interpret(ops.Env{Context: f.t.Context(), Seed: 7, Nonce: f.runs}, f.graph, in))
}

// check runs once, and compares with the reference kernels.
func (f *fixture) check(in ...tensor.Value) []tensor.Value {
	f.t.Helper()
	out := make([]tensor.Value, len(f.graph.Outputs))
	if err := f.run(out, in...); err != nil {
		f.t.Fatalf("run %d: %v", f.runs, err)
	}
	f.want(out, f.expected(in...))
	return out
}

func (f *fixture) want(got, want []tensor.Value) {
	f.t.Helper()
	if err := compare.Lists(got, want, tolerance); err != nil {
		f.t.Fatalf("run %d: %v\n%s", f.runs, err, f.graph)
	}
}

// wantPlaces checks the nodes in the order they run, each as "Op@device" or, for shape arithmetic, "Op@shape".
func (f *fixture) wantPlaces(want string) {
	f.t.Helper()
	var got []string
	for _, p := range f.Report().Nodes {
		if p.Kernel == ShapeKernel {
			got = append(got, p.Op+"@shape")
		} else {
			got = append(got, p.Op+"@"+p.Device)
		}
	}
	if got := strings.Join(got, " "); got != want {
		f.t.Errorf("got placement\n%s\nwant\n%s", got, want)
	}
}

func wantEqual[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func wantError(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got error %v, want one with %q", err, want)
	}
}
