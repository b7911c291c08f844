package exec

import (
	"errors"
	"slices"
	"testing"

	"github.com/kiln/kiln/cpu"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/sample"
	"github.com/kiln/kiln/internal/testkit/mockdevice"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

func TestArenaBlocksNeverOverlapWhileLive(t *testing.T) {
	for seed := range uint64(500) {
		s := sample.New(seed)
		var blocks []*block
		for step := range s.Between(1, 30) {
			for range s.IntN(3) {
				size := sample.Pick(s, s.Between(1, 3000), device.Alignment*s.Between(1, 4))
				blocks = append(blocks, &block{base: arenaBase, bytes: size, first: step, last: step + s.IntN(8)})
			}
		}
		size := packArena(blocks)
		for i, a := range blocks {
			if a.offset%device.Alignment != 0 || a.offset+a.bytes > size {
				t.Fatalf("seed %d: %+v is misplaced in an arena of %d bytes", seed, *a, size)
			}
			for _, b := range blocks[:i] {
				if a.first <= b.last && max(a.offset, b.offset) < min(a.offset+a.bytes, b.offset+b.bytes) {
					t.Fatalf("seed %d: %+v overlaps %+v", seed, *a, *b)
				}
			}
		}
	}
}

func TestALongChainReusesTwoBlocks(t *testing.T) {
	const n = 4096
	f := planOn(t, nil, chain(slices.Repeat([]string{"Neg"}, 20)...))
	f.check(floats(1, n))
	wantEqual(t, "bytes in the arena", f.pool.idle[0].arenas[onHost].bytes, 2*4*n)
}

func TestBindingsAreKeyedByShapesAndByValuesThatShapesDependOn(t *testing.T) {
	mock := &mockdevice.Device{}
	f := planOn(t, mock, built(func(b *ops.Builder) []*graph.Value {
		return values(b.Op("Softmax", nil, b.Op("Reshape", nil, b.Input("x", tensor.Float32, -1), b.Input("shape", tensor.Int64, 2))))
	}))
	for i, run := range []struct {
		n     int
		rows  int64
		binds int
	}{{12, 3, 1}, {12, 3, 1}, {12, 4, 2}, {24, 4, 3}, {12, 3, 3}} {
		f.check(floats(uint64(i), run.n), ints(run.rows, -1))
		wantEqual(t, "binds", mock.Counts().Binds, run.binds)
	}
}

func TestTheBindingCacheIsBoundedAndKeepsWhatIsUsed(t *testing.T) {
	mock := &mockdevice.Device{}
	f := planOn(t, mock, chain("Neg", "Exp"))
	const shapes = 3 * maxBindings
	for n := range shapes {
		f.check(floats(1, 1000))
		f.check(floats(2, n+1))
		f.check(floats(3, n+1))
	}
	wantEqual(t, "bindings", len(f.pool.idle[0].bindings[0]), maxBindings)
	wantEqual(t, "binds", mock.Counts().Binds, 2*(shapes+1))
	wantEqual(t, "recordings, beside a session and a stream", mock.Counts().LiveObjects, maxBindings+2)
}

func TestWarmRunsReplayAndAllocateNoDeviceMemory(t *testing.T) {
	mock := &mockdevice.Device{}
	f := planOn(t, mock, chain("Neg", "Exp", "Tanh"))
	f.check(floats(0, 100))
	cold := mock.Counts()
	for seed := range uint64(4) {
		f.check(floats(seed, 100))
	}
	c := mock.Counts()
	wantEqual(t, "records, replays, launches and allocations",
		[4]int{c.Records, c.Replays, c.Launches, c.Allocations}, [4]int{1, 4, cold.Launches, cold.Allocations})

	// Growing moves the memory, which makes the recording useless.
	for seed, n := range []int{5000, 100, 100, 100} {
		f.check(floats(uint64(seed), n))
	}
	wantEqual(t, "records", mock.Counts().Records, 2)
}

func TestRandomNumbersAreNotReplayed(t *testing.T) {
	f := planOn(t, &mockdevice.Device{}, chain("Neg", "RandomUniformLike", "Exp"))
	for range 4 {
		f.check(floats(1, 100))
	}
}

func TestAStaleWorkspaceIsFreed(t *testing.T) {
	mock := &mockdevice.Device{}
	f := planOn(t, mock, chain("Neg", "Exp"))
	f.check(floats(1, 100))
	if f.pool.sweep(); mock.Counts().LiveBytes == 0 {
		t.Error("one sweep freed a workspace that had just run")
	}
	f.pool.sweep()
	wantEqual(t, "live bytes", mock.Counts().LiveBytes, 0)
	f.check(floats(2, 100))
}

func TestRunningOutOfMemoryIsAnErrorAndTheNextRunWorks(t *testing.T) {
	for _, n := range []int{3000, 1500, 700} { // too much for the input, the arena and the output in turn
		f := planOn(t, &mockdevice.Device{Capacity: 10000}, chain("Neg", "Exp", "Tanh"))
		if err := f.run(make([]tensor.Value, 1), floats(1, n)); !errors.Is(err, mockdevice.ErrOutOfMemory) {
			t.Errorf("%d elements: got %v, want to run out of memory", n, err)
		}
		f.check(floats(1, 500))
	}
}

func TestAPlanThatFailsReleasesTheDevice(t *testing.T) {
	mock := &mockdevice.Device{Capacity: 500}
	g := built(func(b *ops.Builder) []*graph.Value {
		return values(b.Op("Sum", nil, b.Input("x", tensor.Float32, 100), b.Const(floats(1, 100)), b.Const(floats(2, 100))))
	})
	_, err := New(g, target(ops.Must(cpu.New())), target(mock))
	wantError(t, err, `copying "const_2" to mock: out of device memory`)
	wantReleased(t, mock)
}
