package attend

//go:generate go run -C ../../../tools ./asmgen rows attend

import (
	"github.com/kiln/kiln/cpu/internal/gemm"
	"github.com/kiln/kiln/cpu/internal/vec"
	"github.com/kiln/kiln/internal/host/isa"
)

const (
	// mostDirect is the most queries for which reading keys and values where they lie beats packing them.
	mostDirect = 6
	dottedRows = 4
	// widthUnit divides the widths that the assembly takes.
	widthUnit = 8
)

// rowArgs is count rows, of which there is at least one. dotRows writes the product of each with x,
// dottedRows at a time, and mixRows writes their sum weighted by x.
type rowArgs struct {
	x, rows, out  *float32
	count         int
	stride, width int // in bytes
}

// suitsDirect reports whether a few queries can read the keys and values in place.
func (s *Shape) suitsDirect() bool {
	whole := func(width int) bool { return width > 0 && width%widthUnit == 0 }
	return s.Queries <= mostDirect && whole(s.Depth) && whole(s.ValueDepth) &&
		!s.SpreadColumns && s.K.Strides[3] == 1 && s.V.Strides[3] == 1
}

// attendDirectly computes a head one query at a time, and touches only the keys that each sees.
func (k *Kernel) attendDirectly(w *worker, head int) {
	o := &k.operands
	values := k.from(o.V, &k.V, head, 0)
	for row := range k.Queries {
		first, end := k.visible(head, row)
		out := k.from(o.Out, &k.Out, head, row)[:k.ValueDepth]
		b := block{head: head, row: row, rows: 1, first: first, end: end}
		if row == 0 && head%max(k.K.Group, 1) == 0 {
			k.fetch(o.K, &k.K, b, k.Depth)
			k.fetch(o.V, &k.V, b, k.ValueDepth)
		}
		k.score(w, b, w.scores[first:])
		k.adjust(w, b, o.Mask != nil)
		k.weigh(w, b)
		mix(k.level, out, w.scores[first:end], values[first*k.V.Strides[2]:], k.V.Strides[2])
		w.Size(1, k.ValueDepth).Map(vec.Div, vec.Matrix(out, 0), vec.Matrix(out, 0), vec.Column(w.totals))
	}
}

// fetch asks for a block's keys or values, if they are one run of memory.
func (k *Kernel) fetch(data []float32, l *Layout, b block, width int) {
	if l.Strides[2] == width {
		gemm.Fetch(k.level, k.from(data, l, b.head, b.first)[:(b.end-b.first)*width])
	}
}

// score multiplies one query with its keys.
func (k *Kernel) score(w *worker, b block, scores []float32) {
	o, query := &k.operands, w.keys[:k.Depth]
	w.Size(1, k.Depth).Map(vec.Mul, vec.Matrix(query, 0), vec.Matrix(k.from(o.Q, &k.Q, b.head, b.row), 0), vec.Scalar(&k.Scale))
	dot(k.level, scores, query, k.from(o.K, &k.K, b.head, b.first), k.K.Strides[2], b.end-b.first)
}

// dot multiplies x with count rows. out has room for dottedRows-1 more values, which are overwritten.
func dot(level isa.Level, out, x, rows []float32, stride, count int) {
	_, _ = out[count+dottedRows-2], rows[(count-1)*stride+len(x)-1]
	if level == isa.Generic {
		for i := range count {
			var sums [4]float32
			for j, row := 0, rows[i*stride:][:len(x)]; j+4 <= len(x); j += 4 {
				sums = [4]float32{sums[0] + x[j]*row[j], sums[1] + x[j+1]*row[j+1], sums[2] + x[j+2]*row[j+2], sums[3] + x[j+3]*row[j+3]}
			}
			out[i] = sums[0] + sums[1] + (sums[2] + sums[3])
		}
		return
	}
	done := count - count%dottedRows
	if done > 0 {
		dotRows(&rowArgs{x: &x[0], rows: &rows[0], out: &out[0], count: done, stride: 4 * stride, width: 4 * len(x)})
	}
	for ; done < count; done++ {
		dotRows(&rowArgs{x: &x[0], rows: &rows[done*stride], out: &out[done], count: dottedRows, width: 4 * len(x)})
	}
}

// mix sums a row for each weight.
func mix(level isa.Level, out, weights, rows []float32, stride int) {
	_ = rows[(len(weights)-1)*stride+len(out)-1]
	if level != isa.Generic {
		mixRows(&rowArgs{x: &weights[0], rows: &rows[0], out: &out[0], count: len(weights), stride: 4 * stride, width: 4 * len(out)})
		return
	}
	clear(out)
	for i, weight := range weights {
		for j, x := range rows[i*stride:][:len(out)] {
			out[j] += weight * x
		}
	}
}
