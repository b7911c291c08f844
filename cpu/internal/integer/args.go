package integer

// These structs are the arguments of the kernels, which read them through go_asm.h.
// Strides are in bytes, and every count is at least one.

// rowTerms are the parts of a result that depend on the row alone.
type rowTerms struct {
	_   int32 // for tiles on words: minus the sum of a0*a2 + a1*a3 over each four values
	sum int32
}

// prepareArgs asks for rows to be flipped, perhaps widened, and summed. count is whole groups.
type prepareArgs struct {
	dst, src             *byte
	terms                *rowTerms
	dstStride, srcStride int
	rows, count          int
	flip                 uint32
}

// tileArgs asks for the sums of consecutive tiles of rows with one panel.
type tileArgs struct {
	a, b                *byte
	sums                *int32
	terms               *rowTerms
	aStride, sumsStride int
	tiles, steps        int
	ahead               *byte // is prefetched, and moves on with each step
	aheadStep           int
	// Kernels with 16-bit sums take some more steps, each at a place in the rows.
	extras int
	places *int
	excess *byte
}

// finishArgs asks for sums + offsets - zeros*terms.sum, which are then scaled and stored.
type finishArgs struct {
	dst                    *byte
	sums, offsets, zeros   *int32 // zeros may be nil, and then so may terms
	terms                  *rowTerms
	scales, bias, residual *float32 // bias and residual may be nil; residual has dst's stride
	dstStride, sumsStride  int
	rows, cols             int
	low, high              float32 // before the zero point is added
	zero                   int32
}

// spanArgs asks for an elementwise function of a, or of a and b.
type spanArgs struct {
	dst, a, b        *byte
	count            int
	aScale, bScale   float32
	aZero, bZero     int32 // for unsigned values
	aFlip, bFlip     uint32
	scale, low, high float32
	zero             int32
}

// windowArgs asks for windows along a row. Pixel p reads its channels at each tap plus p*step.
type windowArgs struct {
	dst              *byte
	taps             **byte
	weights          *int16
	count            int // of taps
	channels, pixels int
	step, dstStride  int
	plane            int    // the stride between the planes of a Winograd transform
	flip             uint32 // to unsigned
}

// patchArgs asks for the pixels of Winograd's patches, from planes of patchCols sums for each patch.
type patchArgs struct {
	top, bottom, sums *int32
	offsets           *int32 // for each of a patch's four pixels
	plane, patches    int
}
