package inspect

import (
	"errors"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/import/onnx"
	"github.com/kiln/kiln/internal/compare"
	"github.com/kiln/kiln/internal/engine"
	"github.com/kiln/kiln/internal/sample"
	"github.com/kiln/kiln/internal/suite"
	"github.com/kiln/kiln/internal/testkit/mockdevice"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/passes/rewrite"
	"github.com/kiln/kiln/tensor"
)

// planted is a device with its own memory, and with faults.
type planted struct {
	mockdevice.Device
	pass    *rewrite.Pass                   // runs before the device's own
	opType  string                          // the operator whose kernel is wrong
	spoil   func(result float64) float64    // what that does to each element
	binding func(*device.Args) (fail error) // or how it fails
}

type plantedSession struct {
	device.RemoteSession
	faults *planted
}

func (d *planted) Open(options device.Options) (device.Session, error) {
	d.Lower = true
	return plantedSession{ops.Must(d.Device.Open(options)).(device.RemoteSession), d}, nil
}

func (s plantedSession) Passes() []rewrite.Pass {
	if s.faults.pass == nil {
		return s.RemoteSession.Passes()
	}
	return append([]rewrite.Pass{*s.faults.pass}, s.RemoteSession.Passes()...)
}

func (s plantedSession) Compile(n *graph.Node) (*device.Kernel, error) {
	switch {
	case n.OpType != s.faults.opType:
		return s.RemoteSession.Compile(n)
	case s.faults.binding != nil:
		return &device.Kernel{Name: "planted", Bind: func(args *device.Args) (device.Launch, error) {
			return nil, s.faults.binding(args)
		}}, nil
	}
	wrong := *n
	wrong.Op = spoiled{n.Op.(ops.Kernel), s.faults.spoil}
	kernel, err := s.RemoteSession.Compile(&wrong)
	kernel.Name = "planted"
	return kernel, err
}

type spoiled struct {
	ops.Kernel
	spoil func(float64) float64
}

func (op spoiled) Eval(env *ops.Env, in, out []*tensor.Tensor) error {
	err := op.Kernel.Eval(env, in, out)
	values := ops.Floats(out[0])
	for i, v := range values {
		values[i] = op.spoil(v)
	}
	ops.Store(out[0], values)
	return err
}

// swap is a wrong rewrite of the nodes that pass a test.
func swap(from, to string, when func(*graph.Node) bool) *rewrite.Pass {
	return &rewrite.Pass{Name: "planted", Run: func(e *rewrite.Editor) error {
		for n := range e.Nodes() {
			if n.Kind() == from && when(n) {
				p := e.Patch("swap", n)
				p.Replace(n.Outputs[0], p.Op(to, nil, n.Inputs[0])).Apply()
			}
		}
		return nil
	}}
}

// checkOf saves a model of x, and returns its Check on a device.
func checkOf(t *testing.T, d device.Device, build func(b *ops.Builder, x *graph.Value) *graph.Value) Check {
	t.Helper()
	b := ops.NewBuilder()
	g := ops.Must(b.Finish(build(b, b.Input("x", tensor.Float32, -1, 4))))
	path := filepath.Join(t.TempDir(), "model.onnx")
	ops.Must(onnx.WriteFile(path, &graph.Model{Graph: g, IRVersion: 10, Opsets: map[string]int{"": b.Opset}}, onnx.WriteOptions{}))
	return Check{
		Path: path, Options: on(d), Tolerance: DefaultTolerance(kiln.FP32),
		Inputs: map[string]tensor.Value{"x": sample.New(1).Uniform(tensor.Float32, -1, 1, 3, 4)},
	}
}

// network has right rewrites and right kernels both before and after the node "middle".
func network(b *ops.Builder, x *graph.Value) *graph.Value {
	random := sample.New(2)
	layer := func(x *graph.Value) *graph.Value {
		x = b.Op("MatMul", nil, b.Op("Identity", nil, x), b.Const(random.Uniform(tensor.Float32, -1, 1, 4, 4)))
		return b.Op("Tanh", nil, b.Op("Add", nil, x, b.Const(random.Uniform(tensor.Float32, -1, 1, 4))))
	}
	return layer(layer(named("middle", b.Op("Softmax", nil, layer(layer(x))))))
}

func failing(t *testing.T, c Check, kind string) *Fault {
	t.Helper()
	verdict := ops.Must(c.Run(t.Context()))
	if verdict.Passed || verdict.Fault.Kind != kind {
		t.Fatalf("got %+v with %+v, want a fault of kind %s", verdict, verdict.Fault, kind)
	}
	var text strings.Builder
	ops.Must0(verdict.WriteText(&text))
	for _, part := range []string{verdict.Fault.Node, verdict.Fault.Error, verdict.Fault.Rule, verdict.Fault.Kernel} {
		if !strings.Contains(text.String(), part) {
			t.Errorf("want %q in\n%s", part, &text)
		}
	}
	return verdict.Fault
}

// wantSaved checks that the saved folder passes on the CPU, and fails on the device.
func wantSaved(t *testing.T, c Check, fault *Fault, nodes int) {
	t.Helper()
	folder := filepath.Join(t.TempDir(), "case")
	if saved := ops.Must(c.Save(t.Context(), fault, folder)); saved.Nodes != nodes || !saved.Reproduces {
		t.Errorf("saved %+v, want %d nodes that reproduce it", saved, nodes)
	}
	run := func(cfg engine.Config) error {
		return suite.Case(folder).Run(t.Context(), func(path string) (*engine.Engine, error) { return engine.Load(path, cfg) }, c.Tolerance)
	}
	if right, wrong := run(engine.Config{}), run(engine.Configure(c.Options)); right != nil || wrong == nil {
		t.Errorf("the folder gives %v on the CPU and %v on the device", right, wrong)
	}
	if _, err := c.Save(t.Context(), fault, folder); err == nil || !strings.Contains(err.Error(), "not empty") {
		t.Errorf("saving over a folder gives %v", err)
	}
}

func TestARightDevicePasses(t *testing.T) {
	for _, d := range []device.Device{nil, &planted{}} {
		if verdict := ops.Must(checkOf(t, d, network).Run(t.Context())); !verdict.Passed || len(verdict.Outputs) != 1 || verdict.Fault != nil {
			t.Errorf("got %+v", verdict)
		}
	}
}

func TestNamesAWrongRewrite(t *testing.T) {
	d := &planted{pass: swap("Softmax", "Sigmoid", func(*graph.Node) bool { return true })}
	c := checkOf(t, d, network)
	fault := failing(t, c, RewriteFault)
	if fault.Pass != "planted" || fault.Rule != "swap" || fault.Node != "middle" || fault.Rewrite < 5 || fault.FirstNaN != nil {
		t.Errorf("got %+v", fault)
	}
	wantSaved(t, c, fault, 1)
	if counts := d.Counts(); counts.LiveObjects != 0 || counts.LiveBytes != 0 || d.Misuse() != nil {
		t.Errorf("the device is left with %+v, %v", counts, d.Misuse())
	}
}

func TestSavesWhatARewriteDependsOn(t *testing.T) {
	c := checkOf(t, &planted{pass: swap("Softmax", "Log", func(n *graph.Node) bool { return n.Inputs[0].Producer != nil })}, network)
	fault := failing(t, c, RewriteFault)
	if fault.FirstNaN == nil || !strings.HasPrefix(fault.FirstNaN.Node, "middle") {
		t.Errorf("the first NaN is at %v", fault.FirstNaN)
	}
	wantSaved(t, c, fault, 9)
}

func TestNamesAWrongKernel(t *testing.T) {
	c := checkOf(t, &planted{opType: "Softmax", spoil: func(v float64) float64 { return v + 0.1 }}, network)
	fault := failing(t, c, KernelFault)
	if fault.Node != "middle" || fault.Kernel != "planted" || fault.Device != mockdevice.Name || !strings.Contains(fault.Error, "12 of 12") {
		t.Errorf("got %+v", fault)
	}
	wantSaved(t, c, fault, 1)
}

func TestSavesAllThatAFusedKernelWasMadeOf(t *testing.T) {
	c := checkOf(t, &planted{opType: "MatMul", spoil: func(v float64) float64 { return -v }}, network)
	fault := failing(t, c, KernelFault)
	if !slices.Contains(fault.Origins, "MatMul_3") {
		t.Errorf("got %+v, want the first layer", fault)
	}
	wantSaved(t, c, fault, 3)
}

func TestFindsTheNaNOfAKernelInABranch(t *testing.T) {
	c := checkOf(t, &planted{opType: "Softmax", spoil: func(float64) float64 { return math.NaN() }}, func(b *ops.Builder, x *graph.Value) *graph.Value {
		x = b.Op("Abs", nil, x)
		branch := func(opType string) *graph.Graph {
			inner := ops.NewBuilder()
			return ops.Must(inner.Finish(named(opType, inner.Op(opType, nil, x))))
		}
		positive := b.Op("Cast", graph.Attrs{"to": int64(tensor.Bool)}, b.Op("ReduceSum", nil, x))
		return b.Op("If", graph.Attrs{"then_branch": branch("Softmax"), "else_branch": branch("Neg")}, positive)
	})
	fault := failing(t, c, KernelFault)
	if nan := fault.FirstNaN; fault.Node != "Softmax" || nan == nil || !slices.Equal(nan.Index, []int{0, 0}) {
		t.Errorf("got %+v", fault)
	}
	wantSaved(t, c, fault, 1)
}

func TestNamesAKernelThatFails(t *testing.T) {
	c := checkOf(t, &planted{opType: "Softmax", binding: func(*device.Args) error { return errors.New("no tile fits") }}, network)
	if fault := failing(t, c, KernelFault); fault.Node != "middle" || !strings.Contains(fault.Error, "no tile fits") {
		t.Errorf("got %+v", fault)
	}
}

func TestFindsWhereSmallErrorsAddUp(t *testing.T) {
	c := checkOf(t, &planted{opType: "MatMul", spoil: func(v float64) float64 { return v * 1.004 }}, func(b *ops.Builder, x *graph.Value) *graph.Value {
		for _, name := range []string{"first", "second", "third", "fourth"} {
			x = named(name, b.Op("MatMul", nil, x, b.Const(sample.New(3).Uniform(tensor.Float32, 0, 1, 4, 4))))
		}
		return x
	})
	c.Tolerance = compare.Tolerance{Relative: 0.01}
	if fault := failing(t, c, DriftFault); fault.Node != "third" {
		t.Errorf("got %+v", fault)
	}
}

func TestReportsTheModelsOwnNaN(t *testing.T) {
	verdict := ops.Must(checkOf(t, nil, func(b *ops.Builder, x *graph.Value) *graph.Value {
		return b.Op("Neg", nil, named("root", b.Op("Sqrt", nil, x)))
	}).Run(t.Context()))
	if !verdict.Passed || verdict.ReferenceNaN == nil || verdict.ReferenceNaN.Node != "root" {
		t.Errorf("got %+v", verdict)
	}
}

func TestBadInputsAreAnErrorAndNotAFault(t *testing.T) {
	c := checkOf(t, nil, network)
	c.Inputs["x"] = tensor.Scalar[int64](1)
	if _, err := c.Run(t.Context()); err == nil || !strings.Contains(err.Error(), `input "x"`) {
		t.Errorf("got %v", err)
	}
}

// The traps have control flow, random nodes, defaults and empty tensors.
func TestNoRightKernelIsBlamed(t *testing.T) {
	for _, trap := range ops.Must(suite.Find("../testdata/traps")) {
		inputs := ops.Must(engine.ReadFile(trap.Model(), engine.Config{})).Graph.Inputs
		c := Check{
			Path: trap.Model(), Tolerance: DefaultTolerance(kiln.FP32),
			Inputs: ops.Must(suite.ReadInputs(ops.Must(trap.DataSets())[0], inputs)),
		}
		s, verdict, err := c.compare(t.Context())
		if err != nil || !verdict.Passed {
			t.Errorf("%s: %v, %+v", trap.Name(), err, verdict)
			continue
		}
		verdict = &Verdict{}
		if err := s.explain(verdict); err != nil || verdict.Fault.Kind != RunFault || !strings.HasPrefix(verdict.Fault.Error, "every value is right") {
			t.Errorf("%s: %v, %+v", trap.Name(), err, verdict.Fault)
		}
		// Whichever node is blamed, its folder must be a test that passes.
		g := ops.Must(engine.ReadFile(trap.Model(), engine.Config{})).Graph
		folder := t.TempDir()
		if _, err := c.Save(t.Context(), &Fault{Origins: []string{g.Nodes[len(g.Nodes)/2].Name}}, folder); err != nil {
			t.Errorf("%s: %v", trap.Name(), err)
		}
		load := func(path string) (*engine.Engine, error) { return engine.Load(path, engine.Config{Seed: new(uint64)}) }
		if err := errors.Join(suite.Case(folder).Run(t.Context(), load, c.Tolerance), os.RemoveAll(folder)); err != nil {
			t.Errorf("%s, saved: %v", trap.Name(), err)
		}
	}
}

func TestAFloat16ModelIsAllowedItsRounding(t *testing.T) {
	c := checkOf(t, nil, func(b *ops.Builder, x *graph.Value) *graph.Value {
		large := b.Const(ops.Make(tensor.Float16, []float64{16}))
		x = b.Op("Cast", graph.Attrs{"to": int64(tensor.Float16)}, x)
		return b.Op("Sub", nil, b.Op("Add", nil, x, large), large)
	})
	if verdict := ops.Must(c.Run(t.Context())); !verdict.Passed {
		t.Errorf("got %+v", verdict.Fault)
	}
	c.Strict = true
	failing(t, c, RewriteFault)
}

func on(d device.Device) []kiln.Option {
	if d == nil {
		return nil
	}
	return []kiln.Option{kiln.WithDevice(device.NewHandle(d))}
}
