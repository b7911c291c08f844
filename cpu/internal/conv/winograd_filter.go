package conv

import (
	"math"

	"github.com/kiln/kiln/cpu/internal/gemm"
	"github.com/kiln/kiln/internal/host/isa"
)

// winogradPoints are where a tile side's polynomials are evaluated, besides
// infinity. They round several times less than the textbook's 0, ±1, ±2.
// The generated transforms assume them.
var winogradPoints = map[int][]float64{2: {0, 1, -1}, 4: {0, 0.625, -0.625, 1.5, -1.5}}

// winogradSide chooses the side of the output tile, or zero for no Winograd.
// Wider layers come with smaller images, where a large tile's fourfold
// weights take longer to fetch than its fewer multiplications save.
func winogradSide(level isa.Level, f Filter) int {
	switch pairs := f.slices() * f.In * f.Out; {
	case level == isa.Generic || f.Groups != 1 || f.H != 3 || f.W != 3:
		return 0
	case f.Out%winogradUnit != 0 || min(f.In, f.Out) < 2*winogradUnit:
		return 0
	case pairs <= 256*256:
		return 4
	case pairs <= 512*512:
		return 2
	default:
		return 0
	}
}

// stacked returns the layout of the image filter whose input channels are those of each slice in turn.
func (l Layout) stacked() Layout {
	l.In, l.D = l.slices()*l.In, 1
	return l
}

// stack returns the weights of that filter.
func (l Layout) stack(weights []float32) []float32 {
	stacked := make([]float32, 0, len(weights))
	for out := range l.Out {
		for slice := range l.D {
			for in := range l.In {
				stacked = append(stacked, weights[((out*l.In+in)*l.D+slice)*9:][:9]...)
			}
		}
	}
	return stacked
}

// planes is the number of values in a transformed patch. Each has a product of its own.
func (l Layout) planes() int { return (l.side + 2) * (l.side + 2) }

// plane returns one plane's weights for the chunk of output channels that starts at col.
func (l Layout) plane(packed []float32, col, plane int) gemm.Packed {
	cols := min(winogradCols, l.Out-col)
	before := col/winogradCols*l.planes()*l.form.Size(l.level, l.In, winogradCols) + plane*l.form.Size(l.level, l.In, cols)
	return l.form.Over(l.level, packed[before:], l.In, cols)
}

func (l Layout) planesSize() int {
	size := l.Out / winogradCols * l.form.Size(l.level, l.In, winogradCols)
	if rest := l.Out % winogradCols; rest > 0 {
		size += l.form.Size(l.level, l.In, rest)
	}
	return l.planes() * size
}

// lineTransform returns the matrix that takes three taps to their values at the points.
func lineTransform(side int) (line [][]float64) {
	for _, p := range winogradPoints[side] {
		scale := 1.0
		for _, q := range winogradPoints[side] {
			if q != p {
				scale /= p - q
			}
		}
		line = append(line, []float64{scale, scale * p, scale * p * p})
	}
	return append(line, []float64{0, 0, 1})
}

// inverseTransform returns the matrix that takes values at the points back to three taps.
func inverseTransform(side int) [][]float64 {
	forward := lineTransform(side)
	line := [][]float64{make([]float64, side+2), make([]float64, side+2), make([]float64, side+2)}
	line[0][0], line[2][side+1] = 1/forward[0][0], 1
	line[1][1], line[1][2] = 0.5/forward[1][1], 0.5/forward[2][1] // the even terms cancel
	return line
}

// alongBothAxes returns the matrix that applies line to the rows and the columns of a square.
func alongBothAxes(line [][]float64) (matrix []float32) {
	for _, down := range line {
		for _, across := range line {
			for i := range len(down) * len(across) {
				matrix = append(matrix, float32(down[i/len(across)]*across[i%len(across)]))
			}
		}
	}
	return matrix
}

// packWinograd transforms a chunk of output channels. The transform is a
// product over the taps, which writes one row of a panel in every plane.
func (p *Packer) packWinograd(col int) {
	cols, width := min(winogradCols, p.Out-col), gemm.PanelWidth(p.level)
	for pair := col * p.In; pair < (col+cols)*p.In; pair++ {
		p.signs(p.dst)[pair] = packSigns((*[9]float32)(p.weights[9*pair:]))
	}
	taps := gemm.Aligned(9 * winogradUnit * width)
	transform := gemm.Product{A: alongBothAxes(lineTransform(p.side)), AStride: 9, CStride: p.In * cols}
	for panel := 0; panel < cols; panel += width {
		n := min(width, cols-panel)
		for in := 0; in < p.In; in += winogradUnit {
			channels := min(winogradUnit, p.In-in)
			weights := gemm.Matrix{Data: p.weights[((col+panel)*p.In+in)*9:], Rows: 9 * channels, Cols: n, RowStride: 1, ColStride: 9 * p.In}
			gemm.NewPacked(p.level, taps, weights.Rows, n).Fill(weights, 1)
			for channel := range channels {
				transform.B = gemm.NewPacked(p.level, taps[channel*9*n:], 9, n)
				transform.C = p.dst[(col*p.planes()+panel)*p.In+(in+channel)*n:]
				transform.Multiply(gemm.Block{Rows: p.planes(), Cols: n})
			}
		}
	}
}

// signs has a word for each pair of channels. The planes alone lose the sign of a tap that is tiny or
// zero, and that decides what it makes of an infinity.
func (l Layout) signs(packed []float32) []float32 { return packed[l.planesSize():] }

// packSigns gives each tap two bits: its sign, and whether it is other than zero.
func packSigns(taps *[9]float32) float32 {
	word := math.Float32bits(1) // so that it is no subnormal
	for i, w := range taps {
		bits := math.Float32bits(w)
		word |= (bits>>31<<1 | -(bits&^(1<<31))>>31) << (2 * i)
	}
	return math.Float32frombits(word)
}

// unpackWinograd recovers the weights, to within rounding, in ONNX's order.
func (l Layout) unpackWinograd(packed []float32) []float32 {
	weights, inverse := make([]float32, l.Out*l.In*9), alongBothAxes(inverseTransform(l.side))
	for out := range l.Out {
		for i, factor := range inverse {
			if factor == 0 {
				continue
			}
			plane := l.plane(packed, out-out%winogradCols, i%l.planes())
			for in := range l.In {
				weights[(out*l.In+in)*9+i/l.planes()] += factor * plane.At(in, out%winogradCols)
			}
		}
	}
	for i, w := range weights {
		const leastNormal = 0x1p-126
		sign := math.Float32bits(l.signs(packed)[i/9]) >> (i % 9 * 2)
		weights[i] = max(w, -w, leastNormal) * float32(sign&1) * (1 - float32(sign&2))
	}
	return weights
}
