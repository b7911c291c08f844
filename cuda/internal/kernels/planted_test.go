package kernels

import (
	"errors"
	"regexp"
	"strings"
	"testing"

	"github.com/kiln/kiln/cuda/internal/driver"
	"github.com/kiln/kiln/cuda/internal/gpu"
	"github.com/kiln/kiln/cuda/internal/gputest"
	"github.com/kiln/kiln/cuda/internal/sim"
	"github.com/kiln/kiln/cuda/internal/sim/ptx"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

// saboteur is a simulated card that drops some instructions from each kernel.
type saboteur struct {
	*sim.Context
	dropped string
}

func (s saboteur) LoadKernel(image []byte, name string) (driver.Kernel, error) {
	statement := regexp.MustCompile(regexp.QuoteMeta(s.dropped) + `[^;]*;`)
	return s.Context.LoadKernel(statement.ReplaceAll(image, nil), name)
}

// Every one of these instructions is needed, though the kernel would mostly give the right numbers
// on a card without it.
func TestTheSimulatorMissesNoSynchronisationOfTheProduct(t *testing.T) {
	gputest.NeedCompiler(t)
	for dropped, want := range map[string]string{
		"bar.sync":             "",
		"cp.async.wait_group":  "missing cp.async.wait_group",
		"fence.proxy.async":    "missing fence.proxy.async",
		"wgmma.fence":          "missing wgmma.fence",
		"wgmma.wait_group":     "missing wgmma.wait_group",
		"griddepcontrol.wait":  "missing griddepcontrol.wait",
		"fence.mbarrier_init":  "missing barrier or fence.mbarrier_init",
		"barrier.cluster.wait": "missing barrier",
		"st.async":             "deadlock",
	} {
		t.Run(dropped, func(t *testing.T) {
			card := ops.Must(gpu.Open(saboteur{ops.Must(sim.Open("sm_90")), dropped}))
			t.Cleanup(func() { ops.Must0(card.Release()) })
			r := newRig(t, card, device.FP32)
			c, result := r.raggedConvolution(tensor.Float16)
			way := tiling{warpgroupMMA, 64, 64, 4, 1, 4, 4, 2}
			_, launch := r.bindTiling(c, way, result)
			err := errors.Join(launch(&ops.Env{}), r.st.Wait())
			if e, ok := errors.AsType[*ptx.Error](err); !ok || !strings.Contains(e.Kernel, "igemm") || !strings.HasPrefix(e.Problem, want) {
				t.Errorf("got %v, want %q", err, want)
			}
		})
	}
}
