package cpu

import (
	"math"
	"slices"

	"github.com/kiln/kiln/cpu/internal/gemm"
	"github.com/kiln/kiln/cpu/internal/rowwise"
	"github.com/kiln/kiln/cpu/internal/vec"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/reduction"
	"github.com/kiln/kiln/ops/region"
	"github.com/kiln/kiln/tensor"
)

// leastVector is the shortest row, or narrowest matrix, that float32 vectors fold faster than Go does.
const leastVector = 16

// folding is a kind that rowwise.FoldRows takes.
type folding struct {
	kind  reduction.ReduceKind
	exact bool // float32 values are never summed as such, for a mean that will be taken from them
}

var (
	sumOf     = folding{kind: reduction.ReduceSum}
	squaresOf = folding{kind: reduction.ReduceSumSquare}
	peakOf    = folding{kind: reduction.ReduceMax}
)

// pieceSize returns how many rows of a line one thread folds. Few lines are cut, by their shape alone.
func (l lines) pieceSize(kind reduction.ReduceKind) int {
	const enoughBands, leastPieces, leastRows = 8, 4, 64
	rows := max(leastRows, chunkValues/min(max(l.inner, 1), bandWidth))
	if kind == reduction.ReduceProd || l.outer*gemm.CeilDiv(l.inner, bandWidth) >= enoughBands || l.size < leastPieces*rows {
		return l.size
	}
	return rows
}

// fold returns the totals of x, a rowwise.Number, over axes that stay with a size of 1. They are float64 or int64.
func (r *recipe) fold(f folding, x shaped, axes ...int) shaped {
	dims, folded := slices.Clone(x.dims), false
	for end := len(dims); end > 0; end-- { // each run of axes, from the innermost
		start := end
		for start > 0 && (dims[start-1] == 1 || slices.Contains(axes, start-1)) {
			start--
		}
		if size := ops.Product(dims[start:end]); size != 1 {
			x = r.foldLines(f, x, lines{ops.Product(dims[:start]), size, ops.Product(dims[end:])})
			copy(dims[start:end], slices.Repeat([]int{1}, end-start))
			f, folded = f.again(), true
		}
	}
	if !folded {
		x = r.foldLines(f, x, lines{1, 1, x.Len()})
	}
	return x.as(dims...)
}

func totalType(of tensor.DType) tensor.DType {
	if of.IsFloat() {
		return tensor.Float64
	}
	return tensor.Int64
}

// again returns the fold that combines totals.
func (f folding) again() folding {
	if f.kind == reduction.ReduceL1 || f.kind == reduction.ReduceSumSquare {
		return sumOf
	}
	return f
}

func (r *recipe) foldLines(f folding, x shaped, l lines) shaped {
	pass := foldPass{folding: f, lines: l, x: x.Buffer, piece: l.pieceSize(f.kind), pieces: 1}
	if pass.piece < l.size {
		pass.pieces = gemm.CeilDiv(l.size, pass.piece)
	}
	totals := r.scratch(totalType(x.DType), l.outer, pass.pieces, l.inner)
	if pass.totals = totals.Buffer; totals.Len() == 0 {
		return totals
	}
	switch x.DType {
	case tensor.Float32:
		r.then(r.foldFloats(pass).run)
	case tensor.Float64:
		r.then(foldWide(r, pass, math.Inf(-1), math.Inf(1)).run)
	case tensor.Int32:
		r.then(foldInGo[int32, int64](r.session, pass, math.MinInt32, math.MaxInt32).run)
	default:
		r.then(foldWide[int64](r, pass, math.MinInt64, math.MaxInt64).run)
	}
	if pass.pieces > 1 {
		return r.foldLines(f.again(), totals, lines{l.outer, pass.pieces, l.inner})
	}
	return totals
}

// foldPass gives a total for each piece of each line.
type foldPass struct {
	folding
	lines
	x, totals     *device.Buffer
	piece, pieces int
}

// foldLoop gives rows whole rows or one piece of a row, and columns one piece of a band.
func foldLoop[T, A any](s *session, p foldPass, rows, columns func(worker int, totals []A, x []T, size int)) *loop {
	bands := gemm.CeilDiv(p.inner, bandWidth)
	l := s.newLoop(p.outer*p.pieces*bands, p.piece*min(p.inner, bandWidth))
	l.body = func(worker, from, to int) {
		x, totals := device.Slice[T](p.x), device.Slice[A](p.totals)
		if p.inner == 1 && p.pieces == 1 {
			rows(worker, totals[from:to], x[from*p.size:], p.size)
			return
		}
		for item := from; item < to; item++ {
			part, col := item/bands, item%bands*bandWidth
			first, visit := part%p.pieces*p.piece, columns
			if p.inner == 1 {
				visit = rows
			}
			start := min((part/p.pieces*p.size+first)*p.inner+col, len(x))
			visit(worker, totals[part*p.inner+col:][:min(bandWidth, p.inner-col)], x[start:], min(p.piece, p.size-first))
		}
	}
	return l
}

func identityOf[A rowwise.Total](kind reduction.ReduceKind, lowest, highest A) A {
	return map[reduction.ReduceKind]A{reduction.ReduceProd: 1, reduction.ReduceMax: lowest, reduction.ReduceMin: highest}[kind]
}

func foldInGo[T rowwise.Number, A rowwise.Total](s *session, p foldPass, lowest, highest A) *loop {
	identity := identityOf(p.kind, lowest, highest)
	return foldLoop(s, p,
		func(_ int, totals []A, x []T, size int) { rowwise.FoldRows(p.kind, totals, identity, x, size) },
		func(_ int, totals []A, x []T, size int) {
			rowwise.FoldColumns(p.kind, totals, identity, x, size, p.inner)
		})
}

// foldWide takes values of the type of their totals. Elementwise kernels combine the rows of a band,
// and the halves of a row until little is left.
func foldWide[A rowwise.Total](r *recipe, p foldPass, lowest, highest A) *loop {
	const leastHalf, mostHalf = 32, 512
	var combine vec.Kernel
	halves := p.inner == 1 && p.size >= 8*leastHalf && p.kind != reduction.ReduceSum // Go adds as fast
	if f, found := combiners[p.kind]; found && (halves || p.inner >= 2*leastHalf && p.size > 0) {
		combine = vec.Typed(r.level, f.String(), nil, p.x.DType, p.x.DType, p.x.DType) // which refuses no value
	}
	if combine == nil {
		return foldInGo[A](r.session, p, lowest, highest)
	}
	identity := identityOf(p.kind, lowest, highest)
	var runners []vec.Runner
	scratch := r.args.Scratch(r.threads * mostHalf * 8)
	l := foldLoop(r.session, p, func(worker int, totals, x []A, size int) {
		own := device.Slice[A](scratch)[worker*mostHalf:]
		for i := range totals {
			row, half := x[i*size:][:size], min(mostHalf, size/2/leastHalf*leastHalf)
			if half == 0 {
				rowwise.FoldRows(p.kind, totals[i:i+1], identity, row, size)
				continue
			}
			runners[worker].Size(1, half).Apply(combine, vec.Line(own), vec.Line(row), vec.Line(row[half:]))
			for row = row[2*half:]; len(row) > 0; row = row[min(half, len(row)):] {
				runners[worker].Size(1, min(half, len(row))).Apply(combine, vec.Line(own), vec.Line(own), vec.Line(row))
			}
			for half > leastHalf {
				upper := half / 2 / leastHalf * leastHalf
				half -= upper
				runners[worker].Size(1, upper).Apply(combine, vec.Line(own), vec.Line(own), vec.Line(own[half:]))
			}
			rowwise.FoldRows(p.kind, totals[i:i+1], identity, own, half)
		}
	}, func(worker int, totals, x []A, size int) {
		if copy(totals, x); size > 1 {
			rest := vec.Line(x[p.inner:])
			rest.Row = p.inner * rest.Step
			runners[worker].Size(size-1, len(totals)).Apply(combine, vec.Line(totals), vec.Line(totals), rest)
		}
	})
	runners = r.runnersFor(l)
	return l
}

var combiners = map[reduction.ReduceKind]region.Func{
	reduction.ReduceSum: region.Add, reduction.ReduceMax: region.Max, reduction.ReduceMin: region.Min,
}

func (r *recipe) foldFloats(p foldPass) *loop {
	if !p.suitsVectors() || p.exact || !rowwise.HasVectors(p.kind, p.inner == 1) {
		return foldInGo[float32](r.session, p, math.Inf(-1), math.Inf(1))
	}
	var worker func(int) rowwise.Worker
	l := foldLoop(r.session, p,
		func(w int, totals []float64, x []float32, size int) { worker(w).TotalRows(p.kind, totals, x, size) },
		func(w int, totals []float64, x []float32, size int) {
			worker(w).TotalColumns(p.kind, totals, x, size, p.inner)
		})
	worker = r.rowWorkers(r.args, l)
	return l
}

func (l lines) suitsVectors() bool {
	return l.inner == 1 && l.size >= leastVector || l.inner >= leastVector && l.size > 0
}
