package indexing

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/opkit"
	"github.com/kiln/kiln/ops/sequence"
	"github.com/kiln/kiln/tensor"
)

func init() {
	ops.Register(
		ops.Def{Name: "OneHot", Since: 9, Inputs: ops.Range{Min: 3, Max: 3}, Build: func(a *ops.Attrs) graph.Op {
			return OneHot{OnAxis: opkit.OnAxis{Axis: a.Int("axis", -1)}, FromEnd: a.Opset >= 11}
		}},
		ops.Def{Name: "EyeLike", Since: 9, Inputs: ops.Range{Min: 1, Max: 1}, Build: func(a *ops.Attrs) graph.Op {
			return EyeLike{dtype: tensor.DType(a.Int("dtype", 0)), Diagonal: a.Int("k", 0)}
		}},
	)
}

func isNumber(dtype tensor.DType) bool { return dtype.IsFloat() || dtype.IsInteger() }

// OneHot adds an axis, on which the place that each index names is on and the others are off.
type OneHot struct {
	ops.AnyRank
	opkit.OnAxis
	FromEnd bool // a negative index counts from the end
}

// ValueInputs implements ops.ValueReader.
func (OneHot) ValueInputs() []int { return []int{1} }

// Infer implements graph.Op.
func (o OneHot) Infer(in []graph.Type) ([]graph.Type, error) {
	indices, values := in[0], in[2]
	if !isNumber(indices.DType) || !isNumber(in[1].DType) {
		return nil, errors.New("indices and depth must be numbers")
	}
	if values.Ranked && values.Shape.Differs(graph.KnownShape(2)) {
		return nil, errors.New("values must list the off value and the on value")
	}
	if err := opkit.CheckOneElement("depth", in[1]); err != nil {
		return nil, err
	}
	depth := graph.Unknown()
	if elements, known := in[1].Elements(); known {
		depth = elements[0]
	} else if in[1].Const != nil {
		depth = graph.Known(int(ops.Ints(in[1].Const)[0]))
	}
	out, err := sequence.WithAxis(indices.As(values.DType), o.Axis, depth)
	return []graph.Type{out}, errors.Join(err, opkit.CheckExtent(out.Shape))
}

// Eval implements ops.Kernel.
func (o OneHot) Eval(_ *ops.Env, in, out []*tensor.Tensor) error {
	opkit.FillWith(out[0], in[2])
	_, depth, inner := ops.Around(out[0].Shape(), o.AxisIn(out[0].Rank()))
	move := opkit.Copier(out[0], in[2])
	for i, index := range ops.Ints(in[0]) {
		if index < 0 && o.FromEnd && !in[0].DType().IsUnsigned() {
			index += int64(depth)
		}
		if index >= 0 && index < int64(depth) {
			move((i/inner*depth+int(index))*inner+i%inner, 1, 1)
		}
	}
	return nil
}

// FloatRole implements ops.FloatUser.
func (OneHot) FloatRole([]graph.Type) ops.FloatRole { return ops.Decides }

// EyeLike makes a matrix of zeros, with ones on a diagonal.
type EyeLike struct {
	ops.AnyRank
	dtype    tensor.DType // 0 for the operand's
	Diagonal int
}

// Infer implements graph.Op.
func (e EyeLike) Infer(in []graph.Type) ([]graph.Type, error) {
	out := in[0].As(cmp.Or(e.dtype, in[0].DType))
	if out.Ranked && out.Rank() != 2 {
		return nil, errors.New("the input must be a matrix")
	}
	if !isNumber(out.DType) && out.DType != tensor.Bool {
		return nil, fmt.Errorf("cannot make a matrix of %s", out.DType)
	}
	return ops.Types(out)
}

// Eval implements ops.Kernel.
func (e EyeLike) Eval(_ *ops.Env, _, out []*tensor.Tensor) error {
	rows, columns := out[0].Dim(0), out[0].Dim(1)
	if e.Diagonal <= -rows || e.Diagonal >= columns {
		return nil
	}
	row, column := max(-e.Diagonal, 0), max(e.Diagonal, 0)
	line := ops.View{Offset: row*columns + column, Strides: []int{columns + 1}}
	return line.Of(out[0], []int{min(rows-row, columns-column)}).Fill(1)
}
