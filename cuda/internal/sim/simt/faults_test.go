package simt_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/kiln/kiln/cuda/internal/sim/ptx"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

// planted replaces some text of a sound kernel. The error must be of a kind, and blame the first line
// that then has some text.
type planted struct{ name, old, new, kind, blamed string }

var soundKernels = []struct {
	name   string
	blocks int
	body   string
	faults []planted
}{
	{"exchange", 1, `
ld.global.u32 %r0, [%a];
st.shared.u32 [%mine], %r0;
bar.sync 0; // filled
ld.shared.u32 %r1, [%theirs];
bar.sync 0; // drained
st.shared.u32 [%mine+0], %r1;
griddepcontrol.wait;
st.global.u32 [%c], %r1;
ld.global.u32 %r2, [%c];`, []planted{
		{"a read of the next tensor", "[%a]", "[%a+16]", "out of bounds: 4 bytes at offset 2048 of tensor a", "[%a+16]"},
		{"a read before the tensor", "[%a]", "[%b+-4]", "out of bounds: 4 bytes at offset -4 of tensor b", "[%b+-4]"},
		{"a write past the end", "[%c], %r1", "[%c], %r1;\nst.global.u32 [%c+16], %r1", "out of bounds", "[%c+16]"},
		{"a write to an input", "[%c], %r1", "[%b], %r1", "out of bounds: a store to tensor b", "[%b]"},
		{"a wild pointer", "[%a]", "[%offset]", "out of bounds", "[%offset]"},
		{"a write past shared memory", "[%mine], %r0", "[%mine+16], %r0", "out of bounds", "[%mine+16]"},
		{"a write before shared memory", "[%mine], %r0", "[%mine+-16], %r0", "out of bounds", "[%mine+-16]"},
		{"a misaligned read", "[%a]", "[%a+2]", "misaligned", "[%a+2]"},
		{"a misaligned vector", "u32 [%mine], %r0", "v2.u32 [%mine+4], {%r0, %r0}", "misaligned", "[%mine+4]"},
		{"a read of an unwritten output", "%r2, [%c]", "%r2, [%c+4]", "unwritten memory", "[%c+4]"},
		{"a read of unwritten shared memory", "[%theirs]", "[%theirs+4]", "unwritten memory", "[%theirs+4]"},
		{"a read that races a write", "bar.sync 0; // filled", "bar.sync 0;\nst.shared.u32 [%theirs], %r0;\nld.shared.u32 %r3, [%mine];", "race", "st.shared.u32 [%theirs]"},
		{"a write that races a read", "bar.sync 0; // drained", "", "race", "ld.shared"},
		{"two writes of one word", "[%mine], %r0", "[%base], %thread", "race", "[%base]"},
		{"no wait for the kernel before", "griddepcontrol.wait;", "", "missing griddepcontrol.wait", "st.global"},
		{"a barrier that half a warp waits for elsewhere", "bar.sync 0; // filled", "@%p0 bar.warp.sync 3;\nbar.sync 0;", "deadlock", "bar.warp.sync"},
		{"a loop without end", "ld.global.u32 %r2, [%c];", "spin: @%p0 bra spin;", "deadlock", "bra spin"},
		{"an unknown instruction that never runs", "ld.global.u32 %r2, [%c];", "ret;\ntex.1d.v4.s32.s32 %r2, %r1;", "unknown instruction tex", "tex.1d"},
		{"an unknown modifier", "ld.global.u32 %r0", "ld.global.sideways.u32 %r0", "unknown modifier .sideways", "sideways"},
		{"an unknown register", "griddepcontrol.wait;", "mov.u32 %r3, %clock;", "unknown register", "%clock"},
		{"an operand too many", "griddepcontrol.wait;", "add.u32 %r3, %r0, %r0, %r0;", "unknown form", "add.u32 %r3"},
		{"a statement cut short", "griddepcontrol.wait;", "add.u32 %r3, [;", "", "add.u32 %r3"},
	}},
	{"asynchronous copy", 1, `
cp.async.cg.shared.global [%mine], [%a], 16;
cp.async.commit_group;
cp.async.wait_group 0;
ld.shared.u32 %r0, [%mine];
bar.sync 0;
ld.shared.u32 %r1, [%theirs];`, []planted{
		{"no wait", "cp.async.wait_group 0;", "", "missing cp.async.wait_group", "%r0, [%mine]"},
		{"a wait for too little", "wait_group 0", "wait_group 1", "missing cp.async.wait_group", "%r0, [%mine]"},
		{"no commit", "cp.async.commit_group;", "", "missing cp.async.wait_group", "%r0, [%mine]"},
		{"the barrier before the wait", "cp.async.wait_group 0;\nld.shared.u32 %r0, [%mine];\nbar.sync 0;", "bar.sync 0;\ncp.async.wait_group 0;", "", "[%theirs]"},
		{"a source past the end", "[%a], 16", "[%a+16], 16", "out of bounds", "[%a+16]"},
	}},
	{"warpgroup product", 1, `
st.shared.v4.u32 [%mine], {0, 0, 0, 0};
fence.proxy.async;
bar.sync 0; // filled
cvt.u64.u32 %d0, %base;
shr.u64 %d0, %d0, 4;
or.b64 %d0, %d0, 0xc000001000000000;
add.u32 %r0, %thread, 0;
wgmma.fence.sync.aligned;
wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%r0, %r1, %r2, %r3}, %d0, %d0, 0, 1, 1, 0, 0;
wgmma.commit_group.sync.aligned;
wgmma.wait_group.sync.aligned 0;
bar.sync 0; // drained
st.shared.u32 [%mine], %thread;
add.f32 %r4, %r0, %r1;`, []planted{
		{"no proxy fence", "fence.proxy.async;", "", "missing fence.proxy.async", "mma_async"},
		{"no barrier", "bar.sync 0; // filled", "", "", "mma_async"},
		{"no register fence", "wgmma.fence.sync.aligned;", "", "missing wgmma.fence", "mma_async"},
		{"no wait before its operand is replaced", "wgmma.wait_group.sync.aligned 0;", "", "missing wgmma.wait_group", "[%mine], %thread"},
		{"no wait before its result is used", "wgmma.wait_group.sync.aligned 0;", "mul.f32 %r4, %r0, %r1;", "missing wgmma.wait_group", "mul.f32"},
		{"no barrier before its operand is replaced", "bar.sync 0; // drained", "", "race", "[%mine], %thread"},
		{"a result cleared before the wait", "wgmma.wait_group", "mov.b32 %r0, 0;\nwgmma.wait_group", "missing wgmma.wait_group", "mov.b32 %r0"},
		{"a sum cleared after the fence", "wgmma.mma_async", "mov.b32 %r0, 0;\nwgmma.mma_async", "missing wgmma.fence", "mma_async"},
		{"an exit before the wait", "wgmma.wait_group", "ret;\nwgmma.wait_group", "missing wgmma.wait_group", "mma_async"},
		{"a warp that stays away", "wgmma.fence", "setp.ge.u32 %p1, %thread, 96;\n@%p1 ret;\nwgmma.fence", "deadlock", "mma_async"},
	}},
	{"cluster", 2, `
@%p0 mbarrier.init.shared::cta.b64 [counter], 1;
@%p0 mbarrier.arrive.expect_tx.shared::cta.b64 _, [counter], 512;
@%p0 fence.mbarrier_init.release.cluster;
barrier.cluster.arrive.relaxed.aligned;
mov.u32 %r0, %cluster_ctarank;
xor.b32 %r0, %r0, 1;
mov.u32 %r1, counter;
mapa.shared::cluster.u32 %r1, %r1, %r0;
mapa.shared::cluster.u32 %r2, %mine, %r0;
barrier.cluster.wait.aligned;
st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.u32 [%r2], %thread, [%r1];
mbarrier.try_wait.parity.acquire.cluster.shared::cta.b64 %p1, [counter], 0;
ld.shared.u32 %r3, [%mine];`, []planted{
		{"no fence after the init", "@%p0 fence.mbarrier_init.release.cluster;", "", "missing barrier or fence.mbarrier_init", "st.async"},
		{"no wait for the other block", "barrier.cluster.wait.aligned;", "", "missing barrier", "st.async"},
		{"no wait for the data", "mbarrier.try_wait", "ld.shared.u32 %r4, [%mine];\nmbarrier.try_wait", "", "%r4, [%mine]"},
		{"the first block exits early", "mbarrier.try_wait", "setp.eq.u32 %p2, %r0, 1;\n@%p2 ret;\nmbarrier.try_wait", "missing barrier", "st.async"},
		{"the second block exits early", "mbarrier.try_wait", "setp.eq.u32 %p2, %r0, 0;\n@%p2 ret;\nmbarrier.try_wait", "missing barrier", "st.async"},
		{"more bytes expected than sent", "512;", "516;", "deadlock", "try_wait"},
		{"a block that the cluster lacks", "%r0, %r0, 1", "%r0, %r0, 2", "out of bounds", "st.async"},
	}},
}

func TestPlantedFaultsAreFound(t *testing.T) {
	for _, k := range soundKernels {
		run := func(text string) error {
			words := func() *tensor.Tensor { return ops.Must(tensor.New(tensor.Uint32, 128, 4)) }
			return call{k.blocks, 128, 2048, words(), words(), words(), true}.run(text, "k")
		}
		if err := run(module(k.body)); err != nil {
			t.Fatalf("%s, with no fault: %v", k.name, err)
		}
		for _, f := range k.faults {
			t.Run(k.name+"/"+f.name, func(t *testing.T) {
				text := module(strings.Replace(k.body, f.old, f.new, 1))
				before, _, found := strings.Cut(text, f.blamed)
				line := strings.Count(before, "\n") + 1
				err := run(text)
				if e, ok := errors.AsType[*ptx.Error](err); !ok || !found || e.Kernel != "k" || e.Line != line || !strings.HasPrefix(e.Problem, f.kind) {
					t.Errorf("got %v, want %q at line %d", err, f.kind, line)
				}
			})
		}
	}
}
