package simt_test

import (
	"encoding/json"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

// foreignKernel is PTX that Triton or CUTLASS made. They are known to work on cards, so each must
// give the right numbers here, and trip no check.
type foreignKernel struct {
	Name, Kernel, Element, PTX string
	ByRows                     bool
	Blocks, Shared             int
}

// calibrated lists what the cases must have between them, or a new compiler has emptied the test.
var calibrated = []string{
	"m16n8k8.row.col.f32.f16", "m16n8k16.row.col.f32.f16", "m16n8k16.row.col.f32.bf16", "m16n8k8.row.col.f32.tf32",
	"ldmatrix.sync.aligned.m8n8.x4.shared", "ldmatrix.sync.aligned.m8n8.x4.trans", "cp.async.wait_group", "fence.proxy.async",
	"m64n64k16.f32.f16", "m64n64k16.f32.bf16", "m64n64k8.f32.tf32", "shfl.sync.bfly",
	"mapa.shared::cluster", "ld.shared::cluster", "barrier.cluster.arrive.relaxed", "fence.mbarrier_init",
	"mbarrier.arrive.expect_tx", "mbarrier.try_wait.parity", "st.async",
}

func (k foreignKernel) expected(a, b []float64) []float64 {
	want := make([]float64, 64*64)
	for i := range want {
		row, column := i/64, i%64
		switch k.Kernel {
		case "product":
			for j := range 256 {
				at := column*256 + j
				if k.ByRows {
					at = j*64 + column
				}
				want[i] += a[row*256+j] * b[at]
			}
		case "margins":
			want[i] = a[i]
			for j := range 64 {
				want[i] -= a[row*64+j] + a[j*64+column]
			}
		case "ring":
			want[i] = a[i/512*512+(i+384)%512]
		}
	}
	return want
}

func TestOtherCompilersKernelsRunRight(t *testing.T) {
	path := os.Getenv("KILN_CALIBRATION")
	if path == "" {
		t.Skip("skipped, needs make test-calibration")
	}
	var cases []foreignKernel
	ops.Must0(json.Unmarshal(ops.Must(os.ReadFile(path)), &cases))
	for _, form := range calibrated {
		if !slices.ContainsFunc(cases, func(k foreignKernel) bool { return strings.Contains(k.PTX, form) }) {
			t.Errorf("no case has %s", form)
		}
	}
	for _, k := range cases {
		t.Run(k.Name, func(t *testing.T) {
			dtype := map[string]tensor.DType{"fp16": tensor.Float16, "bf16": tensor.BFloat16, "fp32": tensor.Float32}[k.Element]
			random := rand.New(rand.NewPCG(1, 2))
			a, b := make([]float64, 64*256), make([]float64, 64*256)
			for i := range a {
				a[i], b[i] = float64(random.IntN(33)-16), float64(random.IntN(33)-16) // exact in every type
			}
			got := ops.Must(tensor.New(tensor.Float32, 64*64))
			launch := call{blocks: k.Blocks, threads: 128, shared: k.Shared, a: ops.Make(dtype, a, len(a)), b: ops.Make(dtype, b, len(b)), c: got}
			if err := launch.run(k.PTX, k.Kernel); err != nil {
				t.Fatal(err)
			}
			if want := k.expected(a, b); !slices.Equal(ops.Floats(got), want) {
				t.Errorf("got %v..., want %v...", ops.Floats(got)[:16], want[:16])
			}
		})
	}
}
