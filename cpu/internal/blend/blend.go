// Package blend makes each row of a result from a few weighted rows of a source. With a row for
// each pixel, that is every kind of resampling, in vectors across channels.
package blend

import (
	"unsafe"

	"github.com/kiln/kiln/internal/host/isa"
)

//go:generate go run -C ../../../tools ./asmgen blend blend

// Tap is a row of the source, with its weight. The assembly relies on this layout.
type Tap struct {
	At     int
	Weight float32
}

// Op is how the taps of a row combine.
type Op uint8

// The ways to combine.
const (
	Sum      Op = iota // of weight × x
	Greatest           // of weight × x; NaN wins
	Distance           // the sum of (weight − x)²
)

// Matrix is rows that start Stride values apart.
type Matrix struct {
	Data   []float32
	Stride int
}

// Blender is all but the operands of a blend.
type Blender struct {
	Level isa.Level
	Op    Op
	Onto  bool // a result starts from what it holds, and not from zero
}

// call is what the assembly reads. Sizes are in bytes.
type call struct {
	dst, src              *float32
	dstRow, srcRow, bytes int
	taps                  *Tap
	counts                *int
	rows, onto            int
}

// Rows makes cols values in a row of dst for each count, from so many of the taps. It trusts those to lie in src.
func (b Blender) Rows(dst, src Matrix, cols int, taps []Tap, counts []int) {
	if len(taps) == 0 {
		for r := 0; !b.Onto && r < len(counts); r++ {
			clear(dst.Data[r*dst.Stride:][:cols])
		}
		return
	}
	_ = dst.Data[(len(counts)-1)*dst.Stride+cols-1]
	args := call{
		dst: &dst.Data[0], src: &src.Data[0], dstRow: 4 * dst.Stride, srcRow: 4 * src.Stride, bytes: 4 * cols,
		taps: &taps[0], counts: &counts[0], rows: len(counts),
	}
	if b.Onto {
		args.onto = 1
	}
	switch {
	case cols == 1 && b.Op == Sum:
		sumColumn(dst, src, taps, counts, b.Onto)
	case !assembly(b.Level, b.Op, &args):
		b.portable(dst, src, cols, taps, counts)
	}
}

func sumColumn(dst, src Matrix, taps []Tap, counts []int, onto bool) {
	for r, count := range counts {
		sum := sumOne(unsafe.Pointer(&src.Data[0]), 4*src.Stride, taps[:count])
		if onto {
			sum += dst.Data[r*dst.Stride]
		}
		dst.Data[r*dst.Stride], taps = sum, taps[count:]
	}
}

func sumOne(src unsafe.Pointer, step int, taps []Tap) (sum float32) {
	for _, t := range taps {
		sum += t.Weight * *(*float32)(unsafe.Add(src, t.At*step))
	}
	return sum
}

func (b Blender) portable(dst, src Matrix, cols int, taps []Tap, counts []int) {
	for r, count := range counts {
		y := dst.Data[r*dst.Stride:][:cols]
		if !b.Onto {
			clear(y)
		}
		for _, t := range taps[:count] {
			switch x := src.Data[t.At*src.Stride:][:cols]; b.Op {
			case Sum:
				for i, v := range x {
					y[i] += t.Weight * v
				}
			case Greatest:
				for i, v := range x {
					y[i] = max(y[i], t.Weight*v)
				}
			case Distance:
				for i, v := range x {
					y[i] += (t.Weight - v) * (t.Weight - v)
				}
			}
		}
		taps = taps[count:]
	}
}
