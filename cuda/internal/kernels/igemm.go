package kernels

import (
	"fmt"
	"strings"

	"github.com/kiln/kiln/cuda/internal/gpu"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/tensor"
)

// implicitProduct runs a convolution as a matrix product. Its depth must be whole vectors, and its
// filter [filter][row][column][depth].
func (s *session) implicitProduct(args *device.Args, c *convolution, t tiling) device.Launch {
	st, size := streamOf(args), c.size()
	width := vectorWidth(16/c.x.DType.Size(), size.n)
	cluster := s.clusterOf(t)
	call := c.declare(st.call("igemm", "filter_window", "igemm_ptx")).In("x", c.x).In("w", c.w).
		Int("m", size.m).Int("n", size.n).Int("k", size.k).Counts(size.k*t.split).
		Divisor("depth", c.depth).Divisor("groups", size.groups).Divisor("tiles_n", ceilDiv(size.n, t.n)).
		Define("TILE_M", t.m).Define("TILE_N", t.n).Define("WARPS_M", t.warpsM).Define("STAGES", t.stages).
		Define("SPLIT", t.split).Define("CLUSTER", cluster).Define("WIDTH", width).
		Define("WARP_MMA", int(warpMMA)).Define("WARPGROUP_MMA", int(warpgroupMMA)).Define("ENGINE", int(t.unit)).
		Define("POINTWISE", c.isPointwise()).Define("PACKED", c.packed).Define("TF32", c.x.DType == tensor.Float32).WaitsItself()
	if call.Define("STACK_RANK", len(c.stack)); len(c.stack) > 0 {
		lengths, strides := columns(c.stack, 2)
		call.Divisors("stack", lengths).Ints("x_strides", strides[ofA]).Ints("w_strides", strides[ofB])
	}
	if t.unit == warpgroupMMA {
		call.Code(warpgroupProduct(t.n, c.x.DType))
	}
	g := gpu.Geometry{Grid: [3]int{t.tiles(size), t.split}, Threads: t.threads(), MinBlocks: t.resident, Shared: s.sharedBytes(size, t)}
	if cluster > 1 {
		g.Cluster = [3]int{1, cluster, 1}
	}
	if t.split == cluster {
		s.declareFinish(c, call)
		return call.Launch(g)
	}
	parts := gpu.Scratch(args, sumType(c.x.DType), t.split, c.out.Len())
	plainStore(parts.DType).declare(call, nil, []*device.Buffer{parts})
	sum := st.call("igemm_sum").In("parts", parts).Int32("split", t.split).Int("vectors", c.out.Len()/width).Define("WIDTH", width)
	s.declareFinish(c, sum)
	return inOrder(call.Launch(g), sum.Over(c.out.Len()/width))
}

// sumType is the type in which products of a type are added up.
func sumType(dtype tensor.DType) tensor.DType {
	if dtype == tensor.Float64 {
		return dtype
	}
	return tensor.Float32
}

// warpgroupProduct spells the instruction that adds a product of 64 rows by n columns over 32
// bytes. It names each of its n/2 sums. The left operand is in registers for tf32.
func warpgroupProduct(n int, dtype tensor.DType) string {
	names, sums := make([]string, n/2), make([]string, n/2)
	for i := range names {
		names[i], sums[i] = fmt.Sprintf("%%%d", i), fmt.Sprintf(`"+f"(d[%d])`, i)
	}
	next := n / 2
	kind, parameter, inputs := "k16.f32.f16.f16", "u64 x", `"l"(x)`
	operands := fmt.Sprintf("%%%d, %%%d, 1, 1, 1, 0, 0", next, next+1)
	switch dtype {
	case tensor.BFloat16:
		kind = "k16.f32.bf16.bf16"
	case tensor.Float32:
		kind, parameter, inputs = "k8.f32.tf32.tf32", "const u32 (&x)[4]", `"r"(x[0]), "r"(x[1]), "r"(x[2]), "r"(x[3])`
		operands = fmt.Sprintf("{%%%d, %%%d, %%%d, %%%d}, %%%d, 1, 1, 1", next, next+1, next+2, next+3, next+4)
	}
	return fmt.Sprintf(`INLINE void warpgroup_mma(float* d, %s, u64 w) {
  asm volatile("wgmma.mma_async.sync.aligned.m64n%d%s {%s}, %s;" : %s : %s, "l"(w) : "memory");
}`, parameter, n, kind, strings.Join(names, ", "), operands, strings.Join(sums, ", "), inputs)
}
