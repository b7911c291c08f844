//go:build amd64 || arm64

package gemm

//go:generate go run -C ../../../tools ./asmgen unpacked gemm

import (
	"unsafe"
)

// dotArgs tells a kernel to compute count dot products, into neighbouring values. Steps are in bytes.
type dotArgs struct {
	a, b, out             *float32
	aStep, bStep, count   int
	wholeBytes, lastLanes int // of a row: its whole vectors, and the values after them
}

// dots computes the first values of c, each from a row of a and one of b. A step of 0 repeats a row.
func (t *Batch) dots(c, a, b []float32, aStep, bStep int) {
	k, last := t.b.K, len(c)-1
	_, _ = a[last*aStep+k-1], b[last*bStep+k-1]
	var args dotArgs // a literal would be built elsewhere, and copied
	args.a, args.b, args.out, args.aStep, args.bStep, args.count = &a[0], &b[0], &c[0], 4*aStep, 4*bStep, len(c)
	args.lastLanes = k & (Lanes(t.level) - 1)
	args.wholeBytes = 4 * (k - args.lastLanes)
	runDots(t.level, &args)
}

// multiplyUnpacked computes the same block of several products, from a B that it reads where it lies.
func (t *Batch) multiplyUnpacked(first, end int, block Block) {
	// A large B is read a few whole rows at a time, which the processor can prefetch.
	const streamedRows = 16
	o, k, n, lanes, width := &t.operands, t.b.K, t.b.N, Lanes(t.level), PanelWidth(t.level)
	step, tiles := EvenPart(k, maxDepth, 1), CeilDiv(block.Rows, tileRows)
	if n > width && k*n > smallMatrix {
		step = streamedRows
	}
	rows, taller := block.Rows/tiles, block.Rows%tiles
	o.Check(end*t.m, n)
	var (
		args tileArgs
		span Span
	)
	args.aStride, args.panelStride, args.cStride, args.residualStride, args.spans = 4*k, 4*n, 4*n, 4*o.ResidualStride, &span
	args.low, args.high = o.Clamp.Low, o.Clamp.High
	for product := first; product < end; product++ {
		pair, top := t.pairs[product], product*t.m
		b, c := o.B[pair.B*k*n:][:k*n], o.C[top*n:][:t.m*n]
		args.a = unsafe.SliceData(o.A[pair.A*t.m*k:][:t.m*k])
		for span.Offset = 0; span.Offset < k; span.Offset += step {
			last := span.Offset+step >= k
			span.Len, args.accumulate = min(step, k-span.Offset), Flag(span.Offset > 0)
			args.hasLow, args.hasHigh = Flag(last && o.Clamp.HasLow), Flag(last && o.Clamp.HasHigh)
			for col := block.Col; col < block.Col+block.Cols; col += width {
				cols, vectors := min(width, block.Col+block.Cols-col), 1
				for ; cols > lanes; cols -= lanes {
					vectors++
				}
				args.b, args.c, args.lastLanes, args.bias, args.residual = &b[span.Offset*n+col], &c[col], cols, nil, nil
				if o.Bias != nil && span.Offset == 0 {
					args.bias = &o.Bias[col]
				}
				if o.Residual != nil && last {
					args.residual = &o.Residual[top*o.ResidualStride+col]
				}
				if args.row, args.tiles = block.Row, taller; taller > 0 {
					runUnpacked(t.level, (vectors-1)*tileRows+rows, &args)
				}
				args.tiles = tiles - taller
				runUnpacked(t.level, (vectors-1)*tileRows+rows-1, &args)
			}
		}
	}
}
