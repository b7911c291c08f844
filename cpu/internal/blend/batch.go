package blend

import (
	"unsafe"

	"github.com/kiln/kiln/internal/host/pool"
)

// BatchPoints is the most points of a Batch.
const BatchPoints = 64

// Batch collects the taps of consecutive points, and blends them onto the result whenever it is full.
// So a point may have any number of taps.
type Batch struct {
	Blender
	Stop     pool.Stop
	Dst, Src Matrix
	Channels int
	// Planar, if true, makes the matrices have a row for each channel, and not for each point or pixel.
	Planar bool
	Taps   []Tap // the room for them

	counts                    [BatchPoints + 1]int
	used, ended, first, point int // ended taps belong to earlier points, of which those before first are blended
}

// Room returns the next n taps of the current point, for the caller to fill.
func (b *Batch) Room(n int) []Tap {
	if b.used+n > len(b.Taps) {
		b.flush()
	}
	b.used += n
	return b.Taps[b.used-n : b.used]
}

func (b *Batch) flush() {
	b.counts[b.point] = b.used - b.ended
	b.blend(b.point + 1)
}

// End moves on to the next point.
func (b *Batch) End() {
	b.counts[b.point], b.ended = b.used-b.ended, b.used
	b.point++
}

// Zero sets the current point's result to 0, before it has any taps.
func (b *Batch) Zero() {
	if !b.Planar {
		clear(b.Dst.Data[b.point*b.Dst.Stride:][:b.Channels])
		return
	}
	for c := range b.Channels {
		b.Dst.Data[c*b.Dst.Stride+b.point] = 0
	}
}

// Finish blends what is left, and forgets the operands.
func (b *Batch) Finish() {
	b.blend(b.point)
	b.first, b.point, b.Stop, b.Dst, b.Src, b.Taps = 0, 0, nil, Matrix{}, Matrix{}, nil
}

func (b *Batch) blend(end int) {
	taps, counts := b.Taps[:b.used], b.counts[b.first:end]
	switch {
	case len(taps) == 0 || len(taps) > len(b.Taps)/2 && pool.Stopped(b.Stop):
	case b.Planar && b.Op == Sum && b.Channels > 1:
		b.sumPlanes(taps, counts)
	case b.Planar:
		for c := range b.Channels {
			b.Rows(Matrix{b.Dst.Data[c*b.Dst.Stride+b.first:], 1}, Matrix{b.Src.Data[c*b.Src.Stride:], 1}, 1, taps, counts)
		}
	default:
		b.Rows(Matrix{b.Dst.Data[b.first*b.Dst.Stride:], b.Dst.Stride}, b.Src, b.Channels, taps, counts)
	}
	b.used, b.ended, b.first = 0, 0, b.point
}

// sumPlanes takes four channels through the taps at once. Past the last channel, it reads that again.
func (b *Batch) sumPlanes(taps []Tap, counts []int) {
	for c := 0; c < b.Channels; c += 4 {
		n := min(4, b.Channels-c)
		plane := func(i int) unsafe.Pointer { return unsafe.Pointer(&b.Src.Data[(c+min(i, n-1))*b.Src.Stride]) }
		planes, first := [4]unsafe.Pointer{plane(0), plane(1), plane(2), plane(3)}, 0
		dst := b.Dst.Data[c*b.Dst.Stride+b.first:]
		for r, count := range counts {
			var sums [4]float32
			sums[0], sums[1], sums[2], sums[3] = sumFour(&planes, taps[first:first+count])
			for i, sum := range sums[:n] {
				dst[i*b.Dst.Stride+r] += sum
			}
			first += count
		}
	}
}

func sumFour(planes *[4]unsafe.Pointer, taps []Tap) (a, b, c, d float32) {
	p, q, r, s := planes[0], planes[1], planes[2], planes[3]
	for _, t := range taps {
		a += t.Weight * *(*float32)(unsafe.Add(p, 4*t.At))
		b += t.Weight * *(*float32)(unsafe.Add(q, 4*t.At))
		c += t.Weight * *(*float32)(unsafe.Add(r, 4*t.At))
		d += t.Weight * *(*float32)(unsafe.Add(s, 4*t.At))
	}
	return a, b, c, d
}

// Cross gives the current point each pixel that lies in one of some rows and one of some columns.
func (b *Batch) Cross(rows, cols []Tap, width int) {
	for _, row := range rows {
		taps := b.Room(len(cols))
		for i, col := range cols {
			taps[i] = Tap{row.At*width + col.At, row.Weight * col.Weight}
		}
	}
}
