package norm

import (
	"errors"
	"math"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/reduction"
	"github.com/kiln/kiln/tensor"
)

func init() {
	read := func(a *ops.Attrs, log bool) Softmax {
		if a.Opset < 13 {
			return Softmax{Log: log, Axis: a.Int("axis", 1), Flatten: true}
		}
		return Softmax{Log: log, Axis: a.Int("axis", -1)}
	}
	ops.Register(
		ops.Def{Name: "Softmax", Since: 1, Inputs: ops.Range{Min: 1, Max: 1}, Build: func(a *ops.Attrs) graph.Op { return new(read(a, false)) }},
		ops.Def{Name: "LogSoftmax", Since: 1, Inputs: ops.Range{Min: 1, Max: 1}, Build: func(a *ops.Attrs) graph.Op { return new(read(a, true)) }},
		ops.Def{Name: "Hardmax", Since: 1, Inputs: ops.Range{Min: 1, Max: 1}, Build: func(a *ops.Attrs) graph.Op { return &Hardmax{read(a, false)} }},
	)
}

// Softmax is Softmax or LogSoftmax. A row that holds NaN or +Inf, or only -Inf, becomes NaN.
type Softmax struct {
	Log     bool
	Axis    int  // may count from the end
	Flatten bool // the axes after Axis join it, as before opset 13
}

// Around splits a shape that Infer accepted: each of outer*inner rows has size elements, inner apart.
func (op *Softmax) Around(shape []int) (outer, size, inner int) {
	outer, size, inner = ops.Around(shape, ops.Must(ops.Axis(op.Axis, len(shape))))
	if op.Flatten {
		return outer, size * inner, 1
	}
	return outer, size, inner
}

// OnLastAxis reports whether the rows are those of the last axis alone.
func (op *Softmax) OnLastAxis(rank int) bool { return op.Axis == -1 || op.Axis == rank-1 }

// Infer implements graph.Op.
func (op *Softmax) Infer(in []graph.Type) ([]graph.Type, error) {
	_, err := ops.Axis(op.Axis, in[0].Rank())
	return []graph.Type{in[0].Bare()}, errors.Join(ops.SameFloat(in...), err)
}

// MapRows copies x to out, letting f change each row in place.
func (op *Softmax) MapRows(x, out *tensor.Tensor, f func(row []float64)) {
	if x.Len() == 0 {
		return
	}
	outer, size, inner := op.Around(x.Shape())
	values, row := ops.Floats(x), make([]float64, size)
	for r := range outer * inner {
		strided := values[r/inner*size*inner+r%inner:]
		for i := range row {
			row[i] = strided[i*inner]
		}
		f(row)
		for i, v := range row {
			strided[i*inner] = v
		}
	}
	ops.Store(out, values)
}

// Eval implements Kernel.
func (op *Softmax) Eval(_ *ops.Env, in, out []*tensor.Tensor) error {
	op.MapRows(in[0], out[0], func(row []float64) {
		// The peaks' weights of 1 are counted apart, or they would swallow a small logarithm.
		peak, peaks, rest := reduction.ReduceMax.OnFloats(row), 0.0, 0.0
		for i, x := range row {
			weight := math.Exp(x - peak)
			if x-peak == 0 {
				peaks++
			} else {
				rest += weight
			}
			if !op.Log {
				row[i] = weight
			}
		}
		sum, logSum := peaks+rest, math.Log1p(peaks-1+rest)
		for i, x := range row {
			if row[i] = x / sum; op.Log {
				row[i] = x - peak - logSum
			}
		}
	})
	return nil
}

// KeepsRowsApart implements ops.RowKeeper.
func (op *Softmax) KeepsRowsApart(r *ops.Rows) bool {
	axis := r.FromFront(op.Axis)
	return r.Only(0) && (axis > r.Axis || axis < r.Axis && !op.Flatten)
}

// Hardmax marks the first of the greatest values of each row.
type Hardmax struct{ Rows Softmax }

// Infer implements graph.Op.
func (op *Hardmax) Infer(in []graph.Type) ([]graph.Type, error) { return op.Rows.Infer(in) }

// Eval implements Kernel.
func (op *Hardmax) Eval(_ *ops.Env, in, out []*tensor.Tensor) error {
	argMax := reduction.ExtremeFinder[float64](&reduction.ArgReduce{})
	op.Rows.MapRows(in[0], out[0], func(row []float64) {
		best := argMax(row)
		clear(row)
		row[best] = 1
	})
	return nil
}

// FloatRole implements ops.FloatUser.
func (*Hardmax) FloatRole([]graph.Type) ops.FloatRole { return ops.Decides }

// KeepsRowsApart implements ops.RowKeeper.
func (op *Hardmax) KeepsRowsApart(r *ops.Rows) bool { return op.Rows.KeepsRowsApart(r) }
