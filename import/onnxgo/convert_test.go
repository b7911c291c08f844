package onnxgo

import (
	"math"
	"testing"

	gorgonia "gorgonia.org/tensor"

	"github.com/kiln/kiln/internal/compare"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

// span is a gorgonia.Slice.
type span struct{ start, end, step int }

func (s span) Start() int { return s.start }
func (s span) End() int   { return s.end }
func (s span) Step() int  { return s.step }

func TestViews(t *testing.T) {
	matrix := func() *gorgonia.Dense { return dense([]float32{1, 2, 3, 4, 5, 6}, 2, 3) }
	slice := func(of *gorgonia.Dense, by ...gorgonia.Slice) gorgonia.Tensor { return ops.Must(of.Slice(by...)) }
	transpose := func(of *gorgonia.Dense, axes ...int) *gorgonia.Dense {
		ops.Must0(of.T(axes...))
		return of
	}
	byColumns := func(shape ...int) gorgonia.Tensor {
		return gorgonia.New(gorgonia.WithShape(shape...), gorgonia.WithBacking([]float32{1, 2, 3, 4, 5, 6}), gorgonia.AsFortran(nil))
	}
	for name, c := range map[string][2]gorgonia.Tensor{
		"transposed":       {transpose(matrix()), dense([]float32{-1, -4, -2, -5, -3, -6}, 3, 2)},
		"permuted":         {transpose(dense([]float32{1, 2, 3, 4, 5, 6}, 1, 2, 3), 2, 0, 1), dense([]float32{-1, -4, -2, -5, -3, -6}, 3, 1, 2)},
		"a transposed row": {transpose(dense([]float32{1, 2, 3}, 1, 3)), dense([]float32{-1, -2, -3}, 3, 1)},
		"a row":            {slice(matrix(), span{1, 2, 0}), floats(-4, -5, -6)},
		"a column":         {slice(matrix(), nil, span{1, 2, 0}), floats(-2, -5)},
		"columns":          {slice(matrix(), nil, span{1, 3, 1}), dense([]float32{-2, -3, -5, -6}, 2, 2)},
		"steps":            {slice(matrix(), nil, span{0, 3, 2}), dense([]float32{-1, -3, -4, -6}, 2, 2)},
		"sliced transpose": {slice(transpose(matrix()), span{1, 3, 1}), dense([]float32{-2, -5, -3, -6}, 2, 2)},
		"one element":      {slice(matrix(), span{1, 2, 0}, span{1, 2, 0}), gorgonia.New(gorgonia.FromScalar(float32(-5)))},
		"column-major":     {byColumns(2, 3), dense([]float32{-1, -3, -5, -2, -4, -6}, 2, 3)},
		"column-major row": {byColumns(1, 6), dense([]float32{-1, -2, -3, -4, -5, -6}, 1, 6)},
		"a scalar":         {gorgonia.New(gorgonia.FromScalar(float32(7))), gorgonia.New(gorgonia.FromScalar(float32(-7)))},
		"ones for a shape": {dense([]float32{7}, 1, 1), dense([]float32{-7}, 1, 1)},
	} {
		t.Run(name, func(t *testing.T) { open(t, negate).run(c[0]).gives(c[1]) })
	}
}

func TestEveryElementTypeGoesBothWays(t *testing.T) {
	values := []*tensor.Tensor{ops.Must(tensor.FromSlice([]string{"a", "bc"}, 2)), tensor.Scalar("d"), tensor.Scalar(complex64(1i)), tensor.Scalar(2i)}
	for _, e := range elements {
		if e.kiln.IsFloat() || e.kiln.IsInteger() || e.kiln == tensor.Bool {
			values = append(values, ops.Make(e.kiln, []int64{0, 1, 100}, 1, 3))
		}
	}
	for _, want := range values {
		if err := compare.Values(ops.Must(viewOf(ops.Must(denseOf(want)))), want, compare.Tolerance{}); err != nil {
			t.Errorf("%v: %v", want, err)
		}
	}
	_, err := denseOf(ops.Must(tensor.New(tensor.Float16, 1)))
	wantError(t, err, "float16")
}

func TestInputsOfOtherTypes(t *testing.T) {
	p := open(t, file{inputs: "x:int64", outputs: "y:int64", nodes: negate.nodes})
	p.run(dense([]int32{1, -2}, 2)).gives(dense([]int64{-1, 2}, 2))
	p.run(ops.Must(dense([]float32{1, 2, 3, 4}, 2, 2).Slice(nil, span{1, 2, 0}))).gives(dense([]int64{-2, -4}, 2))
	for _, inexact := range []gorgonia.Tensor{floats(1.5), floats(1e30), floats(float32(math.NaN())), dense([]uint64{math.MaxUint64}, 1)} {
		wantError(t, p.try(inexact), `input "x"`, "int64 cannot hold")
	}
	wantError(t, p.try(dense([]bool{true}, 1)), `input "x"`, "got bool, want int64")
	wantError(t, p.try(dense([]int{1}, 1)), `input "x"`, "type int")

	p = open(t, negate)
	wantError(t, p.try(dense([]float64{1}, 1)), `input "x"`, "got float64, want float32")
	wantError(t, p.try(gorgonia.New(gorgonia.WithBacking([]float32{1, 2}, []bool{true, false}))), `input "x"`, "masked")
}
