package strided

import (
	"slices"
	"unsafe"

	"github.com/kiln/kiln/internal/host/isa"
)

//go:generate go run -C ../../../tools ./asmgen shuffle strided

const (
	windowBytes = 16
	mostWindows = 4
	zippedRows  = 8 // of the source, that a transposition of narrow elements reads at once
)

// pattern says how one vector of the result is made from a few windows of the source.
// The assembly relies on this layout.
type pattern struct {
	masks   [mostWindows][windowBytes]byte // for each byte, its place in the window, or a high bit
	offsets [mostWindows]int
	windows int
}

// sweep is one call of the assembly: count steps in each of some lines, with a skip after each line.
type sweep struct {
	dst, src         unsafe.Pointer
	pattern          *pattern
	count, lines     int
	dstStep, srcStep int
	dstSkip, srcSkip int
}

// shuffle has the patterns of one period: as many positions of a long axis as a vector has
// elements, each with the whole of a short axis.
type shuffle []pattern

// planShuffle returns nil if the period is not whole vectors of the result, or one has too many windows.
func planShuffle(size int, long, short Axis) shuffle {
	lanes := windowBytes / size
	if size > 4 || long.Len < lanes || long.To != short.Len*size || short.Len > 1 && short.To != size || max(long.From, -long.From) < size {
		return nil
	}
	sources := make([]int, short.Len*lanes)
	for i := range sources {
		sources[i] = i/short.Len*long.From + i%short.Len*short.From
	}
	lastWindow := slices.Max(sources) + size - windowBytes // so that none reads beyond the view
	s := make(shuffle, short.Len)
	for v := range s {
		p, wanted := &s[v], sources[v*lanes:][:lanes]
		for left := slices.Clone(wanted); len(left) > 0; p.windows++ {
			if p.windows == mostWindows {
				return nil
			}
			start := min(slices.Min(left), lastWindow)
			within := func(at int) bool { return at >= start && at+size <= start+windowBytes }
			for i := range windowBytes {
				if p.masks[p.windows][i] = 0x80; within(wanted[i/size]) {
					p.masks[p.windows][i] = byte(wanted[i/size] - start + i%size)
				}
			}
			p.offsets[p.windows], left = start, slices.DeleteFunc(left, within)
		}
	}
	return s
}

// run copies lines that are at least a period long. The last period overlaps the one before it.
func (s shuffle) run(dst, src unsafe.Pointer, size int, lines, long Axis) {
	lanes := windowBytes / size
	periods := func(first, count int) {
		args := sweep{src: unsafe.Add(src, first*long.From), count: count, lines: lines.Len, dstStep: lanes * long.To, srcStep: lanes * long.From}
		args.dstSkip, args.srcSkip = lines.To-count*args.dstStep, lines.From-count*args.srcStep
		for v := range s {
			args.dst, args.pattern = unsafe.Add(dst, first*long.To+v*windowBytes), &s[v]
			shuffleLines(&args)
		}
	}
	if periods(0, long.Len/lanes); long.Len%lanes != 0 {
		periods(long.Len-lanes, 1)
	}
}

// Interleaver joins a few lists of small items, an item of each in turn.
type Interleaver struct {
	size  int
	masks shuffle
}

// NewInterleaver returns nil if the level has no vectors for so many lists of items of that size.
func NewInterleaver(level isa.Level, lists, size int) *Interleaver {
	if !hasShuffles(level) || lists < 2 || lists > mostWindows || size == 0 || size > 8 || size&(size-1) != 0 {
		return nil
	}
	z := &Interleaver{size, make(shuffle, lists)}
	for at := range lists * windowBytes {
		p, item := &z.masks[at/windowBytes], at/size
		for list := range lists {
			p.masks[list][at%windowBytes], p.windows = 0x80, lists
		}
		p.masks[item%lists][at%windowBytes] = byte(item/lists*size + at%size)
	}
	return z
}

// Run joins the start of lists of n items, and returns how many of each it has done.
func (z *Interleaver) Run(dst unsafe.Pointer, lists *[mostWindows]unsafe.Pointer, n int) int {
	count := n * z.size / windowBytes
	for v := 0; count > 0 && v < len(z.masks); v++ {
		p := z.masks[v]
		for i := range p.windows {
			p.offsets[i] = int(uintptr(lists[i]) - uintptr(lists[0]))
		}
		shuffleLines(&sweep{
			dst: unsafe.Add(dst, v*windowBytes), src: lists[0], pattern: &p, count: count, lines: 1,
			dstStep: len(z.masks) * windowBytes, srcStep: windowBytes,
		})
	}
	return count * windowBytes / z.size
}
