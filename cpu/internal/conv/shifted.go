package conv

import (
	"github.com/kiln/kiln/cpu/internal/gemm"
	"github.com/kiln/kiln/cpu/internal/vec"
	"github.com/kiln/kiln/internal/host/isa"
	"github.com/kiln/kiln/internal/host/pool"
)

// shifted is a dense convolution with channels first whose windows lie along one axis. Each tap then
// sees a plane shifted, so Y is the weights times panels that are copied from X, and nothing is turned.
type shifted struct {
	Operands
	level                isa.Level
	axis                 Axis // over the pixels of a plane
	batch, in, out       int
	cols, rows           int // of a chunk
	colBlocks, rowBlocks int
	runners              []vec.Runner
}

// NewShifted plans windows along the first axis of the data, whose other axes have so many pixels.
// A stride needs that to be 1. The Filter is in ONNX's order, and of an epilogue it takes only the bias.
func NewShifted(level isa.Level, batch, in, out int, a Axis, others, threads int) Kernel {
	const mostPacked, mostCols, chunksEach, leastRows = 1 << 15, 1024, 4, 48
	a.In, a.Out, a.Dilation, a.Pad = a.In*others, a.Out*others, a.Dilation*others, a.Pad*others
	k := &shifted{level: level, axis: a, batch: batch, in: in, out: out}
	width, depth := gemm.PanelWidth(level), in*a.Kernel
	threads = gemm.NewGrid(level, batch, out, a.Out, depth, threads).Threads
	wanted := gemm.CeilDiv(chunksEach*threads, batch)
	k.cols = gemm.EvenPart(a.Out, max(width, min(mostPacked/depth, mostCols, a.Out/wanted)), width)
	k.colBlocks, k.rows = gemm.CeilDiv(a.Out, k.cols), out
	if threads > 1 {
		k.rows = gemm.EvenPart(out, max(leastRows, out/gemm.CeilDiv(wanted, k.colBlocks)), 6)
	}
	k.rowBlocks, k.runners = gemm.CeilDiv(out, k.rows), vec.NewRunners(level, threads)
	return k
}

func (k *shifted) workerScratch() int { return k.in * k.axis.Kernel * k.cols }

func (k *shifted) Scratch() int { return len(k.runners) * k.workerScratch() }

func (k *shifted) Run(o Operands) {
	k.Operands = o
	pool.Until(o.Stop, len(k.runners), k.batch*k.colBlocks*k.rowBlocks, k)
	k.Operands = Operands{}
}

func (k *shifted) Chunk(worker, chunk int) {
	const streams = 24 // rows of Y that are written side by side, which the processor can still prefetch
	a, depth, width := &k.axis, k.in*k.axis.Kernel, gemm.PanelWidth(k.level)
	image, first, top := chunk/k.rowBlocks/k.colBlocks, chunk/k.rowBlocks%k.colBlocks*k.cols, chunk%k.rowBlocks*k.rows
	cols, panels, run := min(k.cols, a.Out-first), k.Operands.Scratch[worker*k.workerScratch():][:k.workerScratch()], &k.runners[worker]
	for col := 0; col < cols; col += width {
		k.pack(run, panels[col*depth:], k.X[image*k.in*a.In:], first+col, gemm.PackedSize(k.level, 1, min(width, cols-col)))
	}
	p := gemm.Product{A: k.Filter, AStride: depth, B: gemm.NewPacked(k.level, panels, depth, cols), C: k.Y[image*k.out*a.Out+first:], CStride: a.Out}
	for row, end := top, min(top+k.rows, k.out); row < end; row += streams {
		rows := min(streams, end-row)
		if p.Multiply(gemm.Block{Row: row, Rows: rows, Cols: cols}); k.Bias != nil {
			y := vec.Matrix(p.C[row*a.Out:], a.Out)
			run.Size(rows, cols).Map(vec.Add, y, y, vec.Column(k.Bias[row:][:rows]))
		}
	}
	run.Forget()
}

// pack writes the panel of so many windows, from first on.
func (k *shifted) pack(run *vec.Runner, panel, x []float32, first, width int) {
	a := &k.axis
	for tap := range a.Kernel {
		start := first*a.Stride - a.Pad + tap*a.Dilation
		from := min(gemm.CeilDiv(max(-start, 0), a.Stride), width)
		to := max(min(gemm.CeilDiv(max(a.In-start, 0), a.Stride), width), from)
		for c := 0; c < k.in && (to-from < width || a.Stride > 1); c++ {
			row := panel[(c*a.Kernel+tap)*width:][:width]
			clear(row)
			for j, at := from, c*a.In+start+from*a.Stride; j < to && a.Stride > 1; j, at = j+1, at+a.Stride {
				row[j] = x[at]
			}
		}
		if a.Stride == 1 && from < to {
			run.Size(k.in, to-from).Map(vec.Copy, vec.Matrix(panel[tap*width+from:], a.Kernel*width), vec.Matrix(x[start+from:], a.In))
		}
	}
}
