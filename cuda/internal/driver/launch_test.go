//go:build linux && (amd64 || arm64)

package driver_test

import (
	"encoding/binary"
	"fmt"
	"testing"

	"github.com/kiln/kiln/cuda/internal/standin"
	"github.com/kiln/kiln/ops"
)

func TestTheDriverReadsALaunchAsItWasMeant(t *testing.T) {
	standin.Run(t, func(t *testing.T, s *standin.StandIn) {
		b := newBench(t, s, hopper)
		l := b.launch()
		l.Grid, l.Threads, l.Shared = [3]int{70000, 6, 20}, 384, 200<<10
		binary.LittleEndian.PutUint64(l.Parameter, 0x1122334455667788)
		ops.Must0(b.AllowShared(l.Kernel, l.Shared))
		ops.Must0(b.Launch(b.stream, l))
		l.Cluster = [3]int{1, 2, 4}
		ops.Must0(b.Launch(b.stream, l))
		b.wait()
		const launch = "launch k(0x1122334455667788) grid 70000x6x20 block 384x1x1 shared 204800 cluster "
		expectLines(t, s.Decoded(), launch+"0x0x0 overlapping", launch+"1x2x4 overlapping")
	})
}

func TestKernelsOverlapOnlyWhereAGraphCanHoldThat(t *testing.T) {
	for _, c := range []struct {
		ordinal, major, minor int
		overlaps              bool
	}{{hopper, 12, 2, false}, {hopper, 12, 3, true}, {hopper, 13, 0, true}, {ampere, 13, 0, false}} {
		t.Run(fmt.Sprintf("card%d-driver%d.%d", c.ordinal, c.major, c.minor), func(t *testing.T) {
			standin.Run(t, func(t *testing.T, s *standin.StandIn) {
				s.SetDriverVersion(c.major, c.minor)
				b := newBench(t, s, c.ordinal)
				graph := ops.Must(b.Capture(b.stream, func() error { return b.Launch(b.stream, b.launch()) }))
				ops.Must0(b.Replay(b.stream, graph))
				ops.Must0(b.DestroyGraph(graph))
				b.wait()
				want := "launch k(0) grid 1x1x1 block 32x1x1 shared 0 cluster 0x0x0"
				if c.overlaps {
					want += " overlapping"
				}
				expectLines(t, s.Decoded(), "replay 1", want)
			})
		})
	}
}
