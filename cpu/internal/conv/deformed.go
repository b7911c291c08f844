package conv

import (
	"math"

	"github.com/kiln/kiln/cpu/internal/gemm"
	"github.com/kiln/kiln/cpu/internal/vec"
	"github.com/kiln/kiln/internal/host/pool"
)

// Deformed is a convolution of images whose every tap is moved by an offset and scaled by a mask.
// A chunk samples its windows into the rows of a matrix, and multiplies that.
type Deformed struct {
	layout                      Layout
	operands                    Operands
	offsets, mask               []float32
	shape                       Shape
	offsetGroups, rows, threads int
	zeros                       []float32
	samplers                    []sampler
}

type sampler struct {
	*vec.Runner
	weights [4]float32 // of the corners
	scale   float32
	_       [64]byte
}

// NewDeformed plans the convolution, for a DenseLayout.
func NewDeformed(l Layout, s Shape, offsetGroups, threads int) *Deformed {
	const mostRows = 48
	k := &Deformed{layout: l, shape: s.solid(), offsetGroups: offsetGroups, zeros: make([]float32, l.Groups*l.In)}
	k.rows = gemm.EvenPart(k.shape.outPixels(), mostRows, 1)
	k.threads = min(threads, k.chunks())
	k.samplers = make([]sampler, k.threads)
	for i, runners := 0, vec.NewRunners(l.level, k.threads); i < len(runners); i++ {
		k.samplers[i].Runner = &runners[i]
	}
	return k
}

func (k *Deformed) chunks() int { return gemm.CeilDiv(k.shape.outPixels(), k.rows) }

// A worker's scratch is its rows, and one pixel.
func (k *Deformed) workerScratch() int {
	return gemm.CeilDiv((k.rows*k.layout.taps()+1)*len(k.zeros), winogradUnit) * winogradUnit
}

// Scratch is the number of values of working memory that Run needs.
func (k *Deformed) Scratch() int { return k.threads * k.workerScratch() }

// Run computes Y. The offsets and the mask, which may be nil, have their channels first, as in ONNX.
func (k *Deformed) Run(o Operands, offsets, mask []float32) {
	k.operands, k.offsets, k.mask = o, offsets, mask
	pool.Until(o.Stop, k.threads, k.chunks(), k)
	k.operands, k.offsets, k.mask = Operands{}, nil, nil
}

// Chunk implements pool.Task.
func (k *Deformed) Chunk(worker, chunk int) {
	l, o, s, channels := &k.layout, &k.operands, &k.samplers[worker], len(k.zeros)
	h, w, taps, depth := &k.shape.H, &k.shape.W, l.taps(), channels/k.offsetGroups
	first, windows := chunk*k.rows, h.Out*w.Out
	rows, scratch := min(k.rows, k.shape.outPixels()-first), o.Scratch[worker*k.workerScratch():]
	spare, columns := scratch[:channels], scratch[channels:]
	for row := range rows {
		image, window := (first+row)/windows, (first+row)%windows
		top, left := window/w.Out*h.Stride-h.Pad, window%w.Out*w.Stride-w.Pad
		for part := range k.offsetGroups * taps {
			group, tap, at := part/taps, part%taps, image*k.offsetGroups*taps+part
			y := float64(top+tap/l.W*h.Dilation) + float64(k.offsets[2*at*windows+window])
			x := float64(left+tap%l.W*w.Dilation) + float64(k.offsets[(2*at+1)*windows+window])
			corners := k.corners(s, o.X[image*h.In*w.In*channels:], group*depth, y, x)
			if s.scale = 1; k.mask != nil {
				s.scale = k.mask[at*windows+window]
			}
			// Each group of the filter has a matrix of its own.
			for c, n := 0, 0; c < depth; c += n {
				filter, in := (group*depth+c)/l.In, (group*depth+c)%l.In
				n = min(depth-c, l.In-in)
				upper, lower := vec.Matrix(columns[((filter*rows+row)*taps+tap)*l.In+in:], 0), vec.Matrix(spare, 0)
				s.Size(1, n).Map(vec.Lerp, upper, vec.Matrix(corners[0][c:], 0), vec.Scalar(&s.weights[0]), vec.Matrix(corners[1][c:], 0), vec.Scalar(&s.weights[1]))
				s.Map(vec.Lerp, lower, vec.Matrix(corners[2][c:], 0), vec.Scalar(&s.weights[2]), vec.Matrix(corners[3][c:], 0), vec.Scalar(&s.weights[3]))
				s.Map(vec.AddMul, upper, upper, lower, vec.Scalar(&s.scale))
			}
		}
	}
	s.Forget()
	for group := range l.Groups {
		p := gemm.Product{
			A: columns[group*rows*taps*l.In:], AStride: taps * l.In, B: l.group(o.Filter, group),
			C: o.Y[(first*l.Groups+group)*l.Out:], CStride: l.Groups * l.Out, Epilogue: o.From(0, group*l.Out),
		}
		p.Multiply(gemm.Block{Rows: rows, Cols: l.Out})
	}
}

// corners returns the four pixels around a point from a channel on, with zeros outside the image, and sets their weights.
func (k *Deformed) corners(s *sampler, image []float32, channel int, y, x float64) (pixels [4][]float32) {
	h, w := k.shape.H.In, k.shape.W.In
	top, down := around(y, h)
	left, across := around(x, w)
	for i := range pixels {
		pixels[i], s.weights[i] = k.zeros, 0
		if row, col := top+i/2, left+i%2; row >= 0 && row < h && col >= 0 && col < w {
			pixels[i], s.weights[i] = image[(row*w+col)*len(k.zeros)+channel:], float32(down[i/2]*across[i%2])
		}
	}
	return pixels
}

// around returns the first of the two pixels beside a coordinate, and the weights of both.
func around(x float64, size int) (first int, weights [2]float64) {
	if math.IsNaN(x) {
		return -1, [2]float64{x, x}
	}
	floor := math.Floor(min(max(x, -2), float64(size)))
	return int(floor), [2]float64{floor + 1 - x, x - floor}
}
