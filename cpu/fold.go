package cpu

import (
	"math"
	"math/bits"
	"slices"

	"github.com/kiln/kiln/cpu/internal/gemm"
	"github.com/kiln/kiln/cpu/internal/rowwise"
	"github.com/kiln/kiln/cpu/internal/vec"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/reduction"
	"github.com/kiln/kiln/tensor"
)

const (
	// leastVector is the shortest row, or narrowest matrix, that float32 vectors fold faster than Go does.
	leastVector = 16
	// leastTypedCols is the fewest columns that pay for a call of a typed kernel on each row.
	leastTypedCols = 64
	// Vectors halve a long row from mostHalf values to leastHalf, and then go on with rowsTogether rows at once.
	mostHalf, leastHalf, rowsTogether = 512, 32, 32
	spareValues                       = mostHalf + (rowsTogether+1)*leastHalf
)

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
	if l.turnsWell(leastVector) {
		x, l = r.turned(x, l), l.turned()
	}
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
		r.then(foldAny[float64](r, pass, math.Inf(-1), math.Inf(1)).run)
	case tensor.Int32:
		r.then(foldAny[int32, int64](r, pass, math.MinInt32, math.MaxInt32).run)
	default:
		r.then(foldAny[int64, int64](r, pass, math.MinInt64, math.MaxInt64).run)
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

// foldAny is for every type and shape.
func foldAny[T rowwise.Number, A rowwise.Total](r *recipe, p foldPass, lowest, highest A) *loop {
	identity := map[reduction.ReduceKind]A{reduction.ReduceProd: 1, reduction.ReduceMax: lowest, reduction.ReduceMin: highest}[p.kind]
	rows, columns := rowFolder[T](r.session, p, identity), columnFolder[T](r.session, p.kind, p.x.DType, identity, p.inner)
	var runners []vec.Runner
	var spare *device.Buffer
	l := foldLoop(r.session, p,
		func(w int, totals []A, x []T, size int) {
			rows(&runners[w], totals, x, device.Slice[T](spare)[w*spareValues:], size)
		},
		func(w int, totals []A, x []T, size int) { columns(&runners[w], totals, x, size) })
	runners, spare = r.runnersFor(l), r.args.Scratch(l.workers*spareValues*p.x.DType.Size())
	return l
}

// totaller returns the vector kernel that takes a value into a total of its totalType, or nil.
func (s *session) totaller(kind reduction.ReduceKind, dtype tensor.DType) vec.Kernel {
	return vec.Typed(s.level, foldNames[kind], nil, totalType(dtype), totalType(dtype), dtype)
}

var foldNames = map[reduction.ReduceKind]string{
	reduction.ReduceSum: "add", reduction.ReduceProd: "mul", reduction.ReduceSumSquare: "add_square",
	reduction.ReduceMax: "max", reduction.ReduceMin: "min",
}

// columnFolder returns rowwise.FoldColumns for a matrix of inner columns, with vectors if they serve.
func columnFolder[T rowwise.Number, A rowwise.Total](s *session, kind reduction.ReduceKind, dtype tensor.DType, identity A, inner int) func(r *vec.Runner, totals []A, x []T, rows int) {
	combine := s.totaller(kind, dtype)
	if combine == nil || inner < leastTypedCols {
		return func(_ *vec.Runner, totals []A, x []T, rows int) {
			rowwise.FoldColumns(kind, totals, identity, x, rows, inner)
		}
	}
	return func(r *vec.Runner, totals []A, x []T, rows int) {
		for i := range totals {
			totals[i] = identity
		}
		matrix := vec.Line(x)
		matrix.Row = inner * matrix.Step
		r.Size(rows, len(totals)).Apply(combine, vec.Line(totals), vec.Line(totals), matrix)
	}
}

// rowFolder returns rowwise.FoldRows. Where a row's own type can hold its total, vectors fold it until little is left.
func rowFolder[T rowwise.Number, A rowwise.Total](s *session, p foldPass, identity A) func(r *vec.Runner, totals []A, x, spare []T, size int) {
	const leftWidth = 4
	combine := vec.Typed(s.level, foldNames[p.kind], nil, p.x.DType, p.x.DType, p.x.DType)
	fits := p.kind == reduction.ReduceMax || p.kind == reduction.ReduceMin || p.kind == reduction.ReduceSum && p.x.DType == totalType(p.x.DType)
	return func(r *vec.Runner, totals []A, x, spare []T, size int) {
		if combine == nil || !fits || size < 4*leastHalf {
			rowwise.FoldRows(p.kind, totals, identity, x, size)
			return
		}
		apply := func(dst, a, b []T) { r.Size(1, len(b)).Apply(combine, vec.Line(dst), vec.Line(a), vec.Line(b)) }
		widest, short := min(mostHalf, 1<<(bits.Len(uint(size))-2)), spare[mostHalf:]
		for first := 0; first < len(totals); first += rowsTogether {
			rows := min(rowsTogether, len(totals)-first)
			for i := range rows {
				row := x[(first+i)*size:][:size]
				apply(spare, row, row[widest:2*widest])
				for at := 2 * widest; at < size; at += widest {
					apply(spare, spare, row[at:min(at+widest, size)])
				}
				for half := widest / 2; half > leastHalf; half /= 2 {
					apply(spare, spare, spare[half:2*half])
				}
				apply(short[i*leastHalf:], spare, spare[leastHalf:2*leastHalf])
			}
			clear(short[rows*leastHalf:][:leastHalf])
			for half := leastHalf / 2; half >= leftWidth; half /= 2 { // only the start of each row counts
				apply(short, short, short[half:][:rows*leastHalf])
			}
			for i := range rows {
				rowwise.FoldRows(p.kind, totals[first+i:][:1], identity, short[i*leastHalf:], leftWidth)
			}
		}
	}
}

func (r *recipe) foldFloats(p foldPass) *loop {
	if !p.suitsVectors() || p.exact || !rowwise.HasVectors(p.kind, p.inner == 1) {
		return foldAny[float32](r, p, math.Inf(-1), math.Inf(1))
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

// turnsWell reports whether the lines are many, and either rows below a length or narrow columns.
// As the columns of one wide matrix they then fill vectors, which pays for the copy.
func (l lines) turnsWell(leastRow int) bool {
	return l.size > 1 && l.outer*l.inner >= 4*leastVector && l.inner < leastVector && (l.inner > 1 || l.size < leastRow)
}

func (l lines) turned() lines { return lines{1, l.size, l.outer * l.inner} }

// turned copies the lines of x into the columns of a matrix.
func (r *recipe) turned(x shaped, l lines) shaped {
	wide := r.scratch(x.DType, l.size, l.outer, l.inner)
	r.swapAxes(wide, x)
	return wide
}

// swapAxes copies x to y, which has three axes, and the first two in the other order.
func (r *recipe) swapAxes(y, x shaped) {
	strides := []int{y.dims[2], y.dims[0] * y.dims[2], 1}
	r.then(r.bindCopy(y.dims, whole(y.Buffer), place{x.Buffer, ops.View{Strides: strides}}))
}

func (l lines) suitsVectors() bool {
	return l.inner == 1 && l.size >= leastVector || l.inner >= leastVector && l.size > 0
}
