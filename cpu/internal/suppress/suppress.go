// Package suppress keeps the boxes that overlap no earlier one too much.
package suppress

import (
	"math"

	"github.com/kiln/kiln/internal/host/isa"
)

//go:generate go run -C ../../../tools ./asmgen overlap suppress

// Box is the low side on two axes, the high side on each, and the area.
type Box [5]float32

// NewBox returns the box of two corners, or of a centre and a size.
func NewBox(v *[4]float32, centred bool) (b Box) {
	for axis := range 2 {
		from, to := v[axis], v[axis+2]
		if centred {
			from, to = from-float32(to/2), from+float32(to/2)
		}
		b[axis], b[2+axis] = min(from, to), max(from, to)
	}
	b[4] = (b[2] - b[0]) * (b[3] - b[1])
	return b
}

// ShelfBoxes is the number of boxes on a Shelf.
const ShelfBoxes = 16

// Shelf has each value of a Box for several of them. A free place has an area of NaN, which overlaps nothing.
type Shelf [len(Box{})][ShelfBoxes]float32

// query is what the assembly reads, and its answer.
type query struct {
	found     uint64
	shelves   *Shelf
	count     int
	box       Box
	threshold float32
}

// Kept is a set of boxes.
type Kept struct {
	Level     isa.Level
	Threshold float32 // of intersection over union; not negative
	Shelves   []Shelf // the room for them
	Len       int
}

// Offer keeps a box unless it overlaps one that is kept, and reports whether it did.
func (k *Kept) Offer(box Box) bool {
	if k.Len > 0 {
		q := query{shelves: &k.Shelves[0], count: (k.Len + ShelfBoxes - 1) / ShelfBoxes, box: box, threshold: k.Threshold}
		if ran := assembly(k.Level, &q); q.found != 0 || !ran && k.overlaps(&box) {
			return false
		}
	}
	shelf, place := &k.Shelves[k.Len/ShelfBoxes], k.Len%ShelfBoxes
	if place == 0 {
		*shelf = Shelf{}
		for i := range ShelfBoxes {
			shelf[4][i] = float32(math.NaN())
		}
	}
	for i, v := range box {
		shelf[i][place] = v
	}
	k.Len++
	return true
}

func (k *Kept) overlaps(b *Box) bool {
	for i := range k.Len {
		s, at := &k.Shelves[i/ShelfBoxes], i%ShelfBoxes
		height := min(b[2], s[2][at]) - max(b[0], s[0][at])
		width := min(b[3], s[3][at]) - max(b[1], s[1][at])
		shared := float32(height * width) // the conversion forbids a fused multiply-add
		if height > 0 && width > 0 && shared/(b[4]+s[4][at]-shared) > k.Threshold {
			return true
		}
	}
	return false
}
