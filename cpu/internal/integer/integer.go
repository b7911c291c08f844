// Package integer computes on quantised tensors of 8 bits: products, convolutions, pools and conversions.
//
// Every sum is exact, modulo 2^32, and every float32 operation is rounded once, so all instruction
// sets give the same bits. Both int8 and uint8 are passed as bytes, with a flag. Flipping the top bit
// of a byte, and moving its zero point by 128, turns either type into the one that a kernel wants.
package integer

//go:generate go run -C ../../../tools ./asmgen tiles integer
//go:generate go run -C ../../../tools ./asmgen lanes integer
//go:generate go run -C ../../../tools ./asmgen patches integer

import (
	"unsafe"

	"github.com/kiln/kiln/internal/host/isa"
)

// group is the number of elements that vector kernels take at a time.
const group = 16

// Kernels are the routines of one instruction set.
type Kernels struct {
	name string

	// A tile multiplies a few prepared rows by a panel of weights.
	panelCols  int
	depthStep  int    // the depth of a panel is a multiple of it
	depthUnit  int    // and of this, if it is larger
	signedRows bool   // prepared rows hold int8, not uint8
	tiles      []tile // from the tallest to that of one row
	prepare    func(*prepareArgs)
	// wideTiles, if not nil, says that rows are prepared as words. They take a panel that widen
	// has turned into words, which pays for many rows, while tiles widen as they go.
	wideTiles []tile
	widen     func(dst, src *byte, lines int)

	patches *patchKernels // nil without wideTiles
	// short, if not nil, is faster, but sums in 16 bits. It takes only weights that have been split to fit.
	short *Kernels

	tapsTogether int // the depthwise kernel wants the weights of this many taps side by side
	lanes
}

type tile struct {
	rows int
	run  func(*tileArgs)
}

// lanes are the kernels that treat each column or element alike. The vector forms take whole groups.
type lanes struct {
	finish                              [3]func(*finishArgs) // by Output
	quantize, dequantize, add, extremes func(*spanArgs)
	quantizeToWords                     func(*spanArgs) // may be nil
	depthwise, maximum                  func(*windowArgs)
}

// Available lists the kernels of a level that this machine can run, the fastest last.
func Available(level isa.Level) []*Kernels {
	if level == isa.Generic {
		return []*Kernels{&portable}
	}
	return vectorKernels(level)
}

// Best returns the fastest kernels of a level.
func Best(level isa.Level) *Kernels {
	all := Available(level)
	return all[len(all)-1]
}

func (k *Kernels) String() string { return k.name }

// lanesFor returns the kernels for rows of some width. Vector kernels end a row with a group that
// overlaps the one before it.
func (k *Kernels) lanesFor(width int) (l *lanes, whole int) {
	if width < group {
		return &portable.lanes, width
	}
	return &k.lanes, width / group * group
}

// flipBits returns what turns four bytes from one signedness into another.
func flipBits(from, to bool) uint32 {
	if from == to {
		return 0
	}
	return 0x80808080
}

// flipped returns a value of one signedness as the other holds it once flipped.
func flipped(value int32, from, to bool) int32 {
	switch {
	case from == to:
		return value
	case from:
		return value + 128
	default:
		return value - 128
	}
}

// Value returns the number in a byte.
func Value(b byte, signed bool) int32 {
	if signed {
		return int32(int8(b))
	}
	return int32(b)
}

func roundUp(n, step int) int { return (n + step - 1) / step * step }

// as returns n values of another type at the same address.
func as[To, From any](p *From, n int) []To { return unsafe.Slice((*To)(unsafe.Pointer(p)), n) }

func start[T any](s []T) *byte { return (*byte)(unsafe.Pointer(unsafe.SliceData(s))) }

// after returns the place some bytes after p, which must be inside the same allocation.
func after[T any](p *T, bytes int) *T { return (*T)(unsafe.Add(unsafe.Pointer(p), bytes)) }

// entry returns the address of an element of a list that may be nil.
func entry[T any](list []T, i int) *T {
	if list == nil {
		return nil
	}
	return &list[i]
}
