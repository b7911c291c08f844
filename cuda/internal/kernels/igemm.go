package kernels

import (
	"fmt"
	"strings"

	"github.com/kiln/kiln/cuda/internal/gpu"
	"github.com/kiln/kiln/internal/device"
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
		Divisor("depth", c.depth).Divisor("groups", c.groups).Divisor("tiles_n", ceilDiv(size.n, t.n)).
		Define("TILE_M", t.m).Define("TILE_N", t.n).Define("WARPS_M", t.warpsM).Define("STAGES", t.stages).
		Define("SPLIT", t.split).Define("CLUSTER", cluster).Define("WIDTH", width).
		Define("WARP_MMA", int(warpMMA)).Define("WARPGROUP_MMA", int(warpgroupMMA)).Define("ENGINE", int(t.unit)).
		Define("POINTWISE", c.isPointwise()).Define("PACKED", c.packed).WaitsItself()
	if t.unit == warpgroupMMA {
		call.Code(warpgroupProduct(t.n, c.x.DType))
	}
	g := gpu.Geometry{Grid: [3]int{t.tiles(size), t.split}, Threads: t.threads(), MinBlocks: t.resident, Shared: s.sharedBytes(size, t)}
	if cluster > 1 {
		g.Cluster = [3]int{1, cluster, 1}
	}
	if t.split == cluster {
		c.declareFinish(call)
		return call.Launch(g)
	}
	parts := gpu.Scratch(args, sumType(c.x.DType), t.split, c.out.Len())
	plainStore(parts.DType).declare(call, nil, []*device.Buffer{parts})
	sum := st.call("igemm_sum").In("parts", parts).Int32("split", t.split).Int("vectors", c.out.Len()/width).Define("WIDTH", width)
	c.declareFinish(sum)
	return inOrder(call.Launch(g), sum.Over(c.out.Len()/width))
}

// sumType is the type in which products of a type are added up.
func sumType(dtype tensor.DType) tensor.DType {
	if dtype == tensor.Float64 {
		return dtype
	}
	return tensor.Float32
}

// warpgroupProduct spells the instruction that adds a product of 64 rows by n columns over 16
// narrow floats. It names each of its n/2 registers.
func warpgroupProduct(n int, dtype tensor.DType) string {
	names, registers := make([]string, n/2), make([]string, n/2)
	for i := range names {
		names[i], registers[i] = fmt.Sprintf("%%%d", i), fmt.Sprintf(`"+f"(d[%d])`, i)
	}
	element := map[tensor.DType]string{tensor.Float16: "f16", tensor.BFloat16: "bf16"}[dtype]
	return fmt.Sprintf(`INLINE void warpgroup_mma(float* d, u64 x, u64 w) {
  asm volatile("wgmma.mma_async.sync.aligned.m64n%[1]dk16.f32.%[2]s.%[2]s {%[3]s}, %%%[4]d, %%%[5]d, 1, 1, 1, 0, 0;" : %[6]s : "l"(x), "l"(w) : "memory");
}`, n, element, strings.Join(names, ", "), n/2, n/2+1, strings.Join(registers, ", "))
}
