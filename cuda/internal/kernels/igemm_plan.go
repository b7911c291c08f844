package kernels

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/kiln/kiln/tensor"
)

// productUnit is the hardware that multiplies.
type productUnit int

const (
	scalarFMA    productUnit = iota // exact in every type
	warpMMA                         // tensor cores, through registers
	warpgroupMMA                    // tensor cores that read shared memory, on compute capability 9.0 only
)

// productSize is that of a convolution as matrix products: for each group, m×k times k×n.
type productSize struct {
	dtype           tensor.DType
	groups, m, n, k int
	packed          bool // the right operand is a constant from packFilter
}

// stepBytes is how much of k a block takes at a time.
const stepBytes = 128

func (p productSize) steps() int { return ceilDiv(p.k*p.dtype.Size(), stepBytes) }

// tiling is one way to run igemm.cu.
type tiling struct {
	unit           productUnit
	m, n           int // of a block's tile
	warpsM, warpsN int
	stages         int
	resident       int // blocks whose registers fit on a multiprocessor
	split          int // blocks that share the k of a tile
}

func (t tiling) String() string {
	return fmt.Sprintf("%s%dx%ds%d/%d", []string{"fma", "mma", "wg"}[t.unit], t.m, t.n, t.stages, t.split)
}

func (t tiling) threads() int { return 32 * t.warpsM * t.warpsN }

func (t tiling) tiles(p productSize) int { return p.groups * ceilDiv(p.m, t.m) * ceilDiv(p.n, t.n) }

// tileShapes lists the tiles. The small ones have many stages, because they wait for memory, and
// yet leave half of the shared memory for the next kernel to start in.
var tileShapes = []tiling{
	{scalarFMA, 32, 32, 2, 2, 3, 4, 1},
	{scalarFMA, 64, 64, 2, 2, 3, 2, 1},
	{scalarFMA, 128, 64, 4, 2, 3, 1, 1},
	{warpMMA, 32, 32, 2, 2, 8, 4, 1},
	{warpMMA, 32, 64, 2, 2, 6, 4, 1},
	{warpMMA, 64, 32, 2, 2, 6, 4, 1},
	{warpMMA, 64, 32, 4, 2, 7, 2, 1},
	{warpMMA, 64, 64, 2, 2, 4, 3, 1},
	{warpMMA, 64, 64, 2, 4, 5, 2, 1},
	{warpMMA, 128, 64, 4, 2, 3, 2, 1},
	{warpMMA, 128, 128, 2, 2, 3, 2, 1},
	{warpgroupMMA, 64, 32, 4, 1, 6, 4, 1},
	{warpgroupMMA, 64, 64, 4, 1, 4, 4, 1},
	{warpgroupMMA, 64, 128, 4, 1, 4, 2, 1},
	{warpgroupMMA, 128, 64, 8, 1, 4, 2, 1},
	{warpgroupMMA, 128, 128, 8, 1, 3, 2, 1},
	{warpgroupMMA, 128, 256, 8, 1, 4, 1, 1},
}

// usesTensorCores reports whether products of a type may and can run on them.
func (s *session) usesTensorCores(dtype tensor.DType) bool {
	return dtype == tensor.Float16 || dtype == tensor.BFloat16 && s.card.Capability >= 80 || dtype == tensor.Float32 && s.useTF32()
}

func (s *session) canUse(unit productUnit, p productSize) bool {
	if !s.usesTensorCores(p.dtype) {
		return unit == scalarFMA
	}
	// A warpgroup would truncate float32 weights that have not been rounded.
	return unit == warpMMA || unit == warpgroupMMA && s.card.Capability == 90 && (p.packed || p.dtype != tensor.Float32)
}

// clusterOf returns how many blocks add up their shares of a tile in shared memory.
func (s *session) clusterOf(t tiling) int {
	if s.card.Capability < 90 {
		return 1
	}
	return t.split
}

// sharedBytes follows the layout in igemm.cu.
func (s *session) sharedBytes(p productSize, t tiling) int {
	stages := min(t.stages, ceilDiv(p.steps(), t.split)) * (t.m + t.n) * stepBytes
	sums := t.m * (t.n + 8) * sumType(p.dtype).Size()
	if s.clusterOf(t) > 1 {
		return stages + sums
	}
	return max(stages, sums)
}

// tilings lists the ways in which the card can run a product. There is always one.
func (s *session) tilings(p productSize) []tiling {
	const maxSplit, maxSplitArea = 8, 128 * 128
	var list []tiling
	for _, t := range tileShapes {
		if s.card.Capability < 80 {
			t.stages = 2 // copies are synchronous
		}
		for ; s.canUse(t.unit, p) && t.split <= min(maxSplit, p.steps()); t.split *= 2 {
			worthSplitting := t.tiles(p)*t.split <= 4*s.card.Multiprocessors && t.m*t.n <= maxSplitArea
			if (t.split == 1 || worthSplitting) && s.sharedBytes(p, t) <= s.card.SharedPerBlock {
				list = append(list, t)
			}
		}
	}
	return list
}

// bestTiling returns the tiling that the cost model expects to be fastest.
func (s *session) bestTiling(p productSize) tiling {
	return slices.MinFunc(s.tilings(p), func(a, b tiling) int {
		return cmp.Compare(s.tilingWork(p, a).nanoseconds(), s.tilingWork(p, b).nanoseconds())
	})
}
