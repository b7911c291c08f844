package precompile_test

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kiln/kiln/cuda/internal/driver"
	"github.com/kiln/kiln/cuda/internal/gpu"
	"github.com/kiln/kiln/cuda/internal/gputest"
	"github.com/kiln/kiln/cuda/internal/kernels"
	"github.com/kiln/kiln/cuda/internal/offline"
	"github.com/kiln/kiln/cuda/internal/precompile"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/engine"
	"github.com/kiln/kiln/internal/sample"
	"github.com/kiln/kiln/internal/testkit/devicetest"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

func open(t *testing.T, card string) *precompile.Device {
	t.Helper()
	gputest.NeedCompiler(t)
	return ops.Must(precompile.Open(ops.Must(precompile.Card(card)), false))
}

func TestCards(t *testing.T) {
	for text, want := range map[string]string{"H100-PCIe": "9.0,114,227", "t4": "7.5,40,64", "12.0,84,99": "12.0,84,99"} {
		if p, err := precompile.Card(text); err != nil || gpu.Numbers(p) != want {
			t.Errorf("%s: got %+v and %v, want %s", text, p, err, want)
		}
	}
	for _, text := range []string{"h101", "9.0", "9.0,132", "90,132,227", "9.10,132,227", "9.0,0,227", "9.0,-1,227", "9.0,132,1", "9.0,132,227,1"} {
		if p, err := precompile.Card(text); err == nil {
			t.Errorf("%s passes for %+v", text, p)
		}
	}
}

func TestResultsAreRight(t *testing.T) {
	d := open(t, "t4")
	devicetest.Run(t, d, devicetest.Options{Seeds: 1})
	devicetest.Run(t, d, devicetest.Options{
		Families: []string{"gemm-epilogue", "conv-epilogue", "attention", "layer-norm"}, Seeds: 2, Device: device.Options{Precision: device.FP16},
	})
	if err := d.Close(); err != nil {
		t.Error(err)
	}
}

// runProduct runs one that cuBLASLt should win, and whose epilogue it cannot apply.
func runProduct(t *testing.T, d device.Device, precision device.Precision) error {
	s, b := sample.New(1), ops.NewBuilder()
	product := b.Op("MatMul", nil, b.Input("x", tensor.Float32, 1024, 512), b.Const(s.Tensor(tensor.Float32, 512, 512)))
	g := ops.Must(b.Finish(b.Op("Tanh", nil, product)))
	e := ops.Must(engine.Prepare(&graph.Model{Graph: g}, engine.Config{Device: d, Options: device.Options{Precision: precision}}))
	in := map[string]tensor.Value{"x": s.Tensor(tensor.Float32, 1024, 512)}
	return errors.Join(e.Run(t.Context(), in, map[string]tensor.Value{}, engine.RunOptions{}), e.Close())
}

type withoutBlas struct{ *offline.Context }

func (withoutBlas) Multiplier(driver.Product) (driver.Multiplier, error) {
	return nil, errors.New("not installed")
}

// NVRTC cannot be unloaded, so the deployed machine is another process.
func TestDeployedMachineNeedsNoNVRTC(t *testing.T) {
	if os.Getenv("KILN_TEST_DEPLOYED") != "" {
		checkDeployed(t)
		return
	}
	cache := t.TempDir()
	t.Setenv("KILN_CACHE", cache)
	d := open(t, "t4")
	if err := errors.Join(runProduct(t, d, device.FP32), d.Close()); err != nil {
		t.Fatal(err)
	}
	deployed := exec.CommandContext(t.Context(), os.Args[0], "-test.v", "-test.run=^"+t.Name()+"$")
	deployed.Env = []string{"KILN_TEST_DEPLOYED=1", "KILN_CACHE=" + cache}
	out, err := deployed.CombinedOutput()
	if err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	if strings.Contains(string(out), "--- SKIP") {
		t.Skipf("%s", out)
	}
}

func checkDeployed(t *testing.T) {
	if nvrtc, err := driver.LoadCompiler(); err == nil {
		t.Skipf("%s cannot be hidden", nvrtc.Path)
	}
	run := func(context gpu.Context, precision device.Precision) error {
		card := ops.Must(gpu.Open(context))
		return errors.Join(runProduct(t, kernels.Device{Card: card}, precision), card.Release())
	}
	with, without := offline.Turing(), offline.Turing()
	if err := errors.Join(run(with, device.FP32), run(withoutBlas{without}, device.FP32)); err != nil {
		t.Fatal(err)
	}
	if with.Launches.Load() != 2 || without.Launches.Load() != 1 {
		t.Errorf("got %d launches with cuBLASLt and %d without, want 2 and 1", with.Launches.Load(), without.Launches.Load())
	}
	err := run(withoutBlas{offline.Hopper()}, device.FP32)
	for _, want := range []string{"MatMul", "the kernel igemm-", "kiln precompile MODEL --card 9.0,132,227", "pip install"} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("on another card: got %v, want %q in it", err, want)
		}
	}
}

func TestCacheThatCannotBeWrittenIsAnError(t *testing.T) {
	file := filepath.Join(t.TempDir(), "file")
	ops.Must0(os.WriteFile(file, nil, 0o600))
	t.Setenv("KILN_CACHE", file)
	d := open(t, "t4")
	ops.Must0(runProduct(t, d.Blind(), device.FP32))
	if err := d.Close(); err == nil || !strings.Contains(err.Error(), file) {
		t.Errorf("got %v, want an error that names the cache", err)
	}
}
