package nbits

import "github.com/kiln/kiln/cpu/internal/gemm"

const (
	tileRows   = 4
	widestTile = 64

	recordData  = 8 // after the sum and the scale
	floatRecord = recordData + 4*groupSize
	byteRecord  = recordData + groupSize
)

// tileArgs tells a kernel to multiply the records of a tile's rows by whole panels, or to expand one panel into c.
type tileArgs struct {
	records, weights *byte
	c                *float32
	cStride          int // in bytes
	panels, blocks   int
	groups, steps    int // in a block, and in a group
	headerBytes      int
	halfScales       int
	zeros            int
	zero             float32
	ahead            gemm.Streams // at AVX-512
	table            [16]float32
}

// rowArgs tells a kernel to make the records of one row.
type rowArgs struct {
	src                   *float32
	records               *byte
	stride                int // between records
	blocks, groups, steps int
	factors               [8]float32 // multiply floats, to undo the place of each weight in its word
	order                 [16]byte   // rearranges bytes to match the weights' low and high nibbles
}

// family is the kernels for one form of activations. Their arguments must be on the heap.
type family struct {
	prepare func(*rowArgs)
	record  int
	tiles   [tileRows]func(*tileArgs) // by rows, less one
}

// tabled stands in for the width, among the kernel sets, of weights that are codes into a table.
const tabled = 0

// kernelSet is a level's assembly for one width of weights. What it lacks is nil.
type kernelSet struct {
	floats, bytes *family
	expand        func(*tileArgs)
}

func (w *Weights) kernelSet() kernelSet {
	switch {
	case w.loose != nil:
		return kernelSet{}
	case w.table != nil:
		return kernelSets[w.level][tabled]
	}
	set := kernelSets[w.level][w.bits]
	if dots := dotFamilies[w.level][w.bits]; dots != nil && hasDotProducts {
		set.bytes = dots
	}
	return set
}

func (w *Weights) tileArgs() tileArgs {
	args := tileArgs{
		blocks: w.blocks, groups: w.block / w.group(), steps: w.group() / stepSize,
		headerBytes: w.headerBytes, halfScales: gemm.Flag(w.halfScales), zeros: w.zeros, zero: w.zero,
	}
	if w.table != nil {
		args.table = *w.table
	}
	return args
}

func (w *Weights) rowArgs() rowArgs {
	args := rowArgs{blocks: w.blocks, groups: w.block / w.group(), steps: w.group() / stepSize}
	for i := range args.factors {
		if args.factors[i] = 1; w.table == nil {
			args.factors[i] /= float32(int(1) << (i * w.bits % 16))
		}
	}
	for i := range args.order {
		if args.order[i] = byte(i); w.bits == 4 {
			args.order[i] = byte(i&8 | i&3<<1 | i>>2&1)
		}
	}
	return args
}
