package quant

import (
	"slices"

	"gonum.org/v1/gonum/floats"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/opkit"
	"github.com/kiln/kiln/ops/recurrent"
	"github.com/kiln/kiln/tensor"
)

func init() {
	ops.Register(ops.Def{
		Domain: ops.MicrosoftDomain, Name: "DynamicQuantizeLSTM", Since: 1, Inputs: ops.Range{Min: 3, Max: 12}, Outputs: ops.Range{Max: 3},
		Build: func(a *ops.Attrs) graph.Op {
			lstm, _ := ops.Lookup("", "LSTM", a.Opset)
			return &dynamicLSTM{lstm.Build(a).(*recurrent.Layer)}
		},
	})
}

// lstmOperands is how many operands LSTM has.
const lstmOperands = 8

// dynamicLSTM is an LSTM that quantises what it multiplies by its weights: the whole input at once,
// and the batch's hidden state at each step. W and R are quantised and have their last two axes
// swapped. After LSTM's operands come the scale and zero point of each, per direction or per column.
type dynamicLSTM struct{ layer *recurrent.Layer }

func (op *dynamicLSTM) Infer(in []graph.Type) ([]graph.Type, error) {
	var c opkit.OperandCheck
	c.That(in[0].DType == tensor.Float32, "X must hold float32")
	operands := slices.Clone(in[:lstmOperands])
	for side, name := range []string{"W", "R"} {
		weights, scale, zero := in[1+side], in[lstmOperands+2*side], in[lstmOperands+2*side+1]
		shape := c.Dims(name, weights, 3)
		c.That(weights.DType == tensor.Int8 || weights.DType == tensor.Uint8, "%s must hold int8 or uint8", name)
		c.That(scale.DType == tensor.Float32 && zero.DType == weights.DType, "%s needs a float32 scale, and a zero point of its own type", name)
		finest := graph.Shape{shape[0], shape[2]}
		for _, parameter := range []graph.Type{scale, zero} {
			c.Shape("the scale or zero point of "+name, parameter, finest[:min(max(parameter.Rank(), 1), 2)]...)
		}
		operands[1+side] = graph.TensorOf(tensor.Float32, graph.Shape{shape[0], shape[2], shape[1]})
	}
	if c.Err() != nil {
		return nil, c.Err()
	}
	return op.layer.Infer(operands)
}

func (*dynamicLSTM) SharesScale(in []graph.Type) int { return DynamicQuantize{}.SharesScale(in) }

func (op *dynamicLSTM) Eval(env *ops.Env, in, out []*tensor.Tensor) error {
	var products [2][]recurrent.Product
	for side := range products {
		for direction := range in[1].Dim(0) {
			of := func(t *tensor.Tensor) []float64 { return ops.Floats(ops.Must(t.Slice(0, direction, direction+1))) }
			products[side] = append(products[side],
				dynamicProduct(of(in[1+side]), in[1+side].Dim(2), of(in[lstmOperands+2*side]), of(in[lstmOperands+2*side+1])))
		}
	}
	return op.layer.EvalLSTM(env, in[:lstmOperands], out, products[0], products[1])
}

// MultiplyAdds implements ops.Multiplier.
func (op *dynamicLSTM) MultiplyAdds(in, out []graph.Type) float64 {
	return op.layer.MultiplyAdds(in, out)
}

// dynamicProduct returns the function that quantises some rows together, and multiplies them by a
// matrix that has one scale and zero point, or one for each column.
func dynamicProduct(matrix []float64, columns int, scales, zeros []float64) recurrent.Product {
	for i := range matrix {
		matrix[i] -= zeros[i%len(zeros)]
	}
	return func(rows, into []float64) {
		clear(into)
		if len(matrix) == 0 {
			return
		}
		q := []*tensor.Tensor{ops.Must(tensor.New(tensor.Uint8, len(rows))), tensor.Scalar(float32(0)), tensor.Scalar(uint8(0))}
		ops.Must0(DynamicQuantize{}.Eval(nil, []*tensor.Tensor{ops.Make(tensor.Float32, rows, len(rows))}, q))
		scale, zero, depth := ops.Floats(q[1])[0], ops.Floats(q[2])[0], len(matrix)/columns
		for i, level := range ops.Floats(q[0]) {
			floats.AddScaled(into[i/depth*columns:][:columns], level-zero, matrix[i%depth*columns:][:columns])
		}
		for i := range into {
			into[i] *= scale * scales[i%len(scales)]
		}
	}
}
