package cuda

import (
	"errors"
	"fmt"
	"strings"

	"github.com/kiln/kiln/cuda/internal/driver"
	"github.com/kiln/kiln/cuda/internal/gpu"
)

// Describe says, for people, which GPUs and libraries this machine has, or what is missing and how
// to install it. It is what `kiln devices` prints.
func Describe() string {
	var b strings.Builder
	line := func(name, format string, args ...any) {
		fmt.Fprintf(&b, "%-9s %s\n", name, fmt.Sprintf(format, args...))
	}
	library := func(name string, found func() driver.Library, err error) {
		if err != nil {
			line(name, "missing: %v", err)
		} else {
			line(name, "%s, from %s", found().Version, found().Path)
		}
	}
	d, err := driver.Load()
	if context, simErr := simulated(0); simErr != nil {
		line("cuda:0", "%v", simErr)
	} else if context != nil {
		line("cuda:0", "%s", describeCard(context.Properties(), nil))
		err = errors.New("a simulated card needs none, and its times say nothing of a GPU's")
	} else if err == nil {
		count, _ := d.Count() // Load fails where there is no card to count
		for ordinal := range count {
			line(fmt.Sprintf("cuda:%d", ordinal), "%s", describeCard(d.Properties(ordinal)))
		}
	}
	library("driver", func() driver.Library { return d.Library }, err)
	compiler, err := driver.LoadCompiler()
	if err != nil {
		err = fmt.Errorf("%w; without it, only kernels from kiln precompile run", err)
	}
	library("NVRTC", func() driver.Library { return compiler.Library }, err)
	if blas, err := driver.LoadBlas(); err != nil {
		line("cuBLASLt", "missing, and optional: Kiln's own kernels run every product; %v", err)
	} else {
		line("cuBLASLt", "%s, from %s (optional)", blas.Version, blas.Path)
	}
	return b.String()
}

func describeCard(p driver.Properties, err error) string {
	if err == nil {
		err = gpu.CheckCapability(p)
	}
	if err != nil {
		return err.Error()
	}
	return fmt.Sprintf("%s, compute capability %d.%d, %d multiprocessors, %d KiB of shared memory, %d MiB",
		p.Name, p.Capability/10, p.Capability%10, p.Multiprocessors, p.SharedPerBlock>>10, p.Memory>>20)
}
