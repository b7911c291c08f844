package batch

import (
	"testing"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	_ "github.com/kiln/kiln/ops/all"
	"github.com/kiln/kiln/tensor"
)

// Each graph that is refused has an output with the batch as its first axis, or that could pass for one.
func TestCheck(t *testing.T) {
	var b *ops.Builder
	var x *graph.Value
	op := func(name string, in ...*graph.Value) *graph.Value { return b.Op(name, nil, in...) }
	along := func(axis int64, name string, in ...*graph.Value) *graph.Value {
		return b.Op(name, graph.Attrs{"axis": axis}, in...)
	}
	zeros := func(shape ...int) *graph.Value { return b.Const(ops.Must(tensor.New(tensor.Float32, shape...))) }
	cast := func(v *graph.Value, to tensor.DType) *graph.Value {
		return b.Op("Cast", graph.Attrs{"to": int64(to)}, v)
	}
	size := func(axis int64) *graph.Value { return op("Gather", op("Shape", x), b.Ints(axis)) }
	count := func(from, axis int64) *graph.Value {
		return op("Range", b.Const(tensor.Scalar(from)), op("Squeeze", size(axis)), b.Const(tensor.Scalar[int64](1)))
	}
	lookUp := func(stride int64, offsets *graph.Value) *graph.Value {
		return op("Gather", op("Reshape", x, b.Ints(-1)), op("Add", op("Mul", op("Unsqueeze", count(0, 0), b.Ints(1)), b.Ints(stride)), offsets))
	}
	turned := func(axis int64) *graph.Value { return op("Transpose", along(axis, "Softmax", op("Transpose", x))) }
	reshaped := func(v *graph.Value, shape ...int64) *graph.Value { return op("Reshape", v, b.Ints(shape...)) }
	for name, test := range map[string]struct {
		batches bool
		build   func() *graph.Value
	}{
		"a layer":                      {true, func() *graph.Value { return op("Softmax", op("Add", op("MatMul", x, zeros(4, 2)), zeros(2))) }},
		"two inputs":                   {true, func() *graph.Value { return op("Mul", x, b.Input("z", tensor.Float32, -1, 1)) }},
		"row means":                    {true, func() *graph.Value { return op("Sub", x, op("ReduceMean", x, b.Ints(1))) }},
		"an embedding":                 {true, func() *graph.Value { return op("Gather", zeros(9, 2), cast(x, tensor.Int64)) }},
		"a found shape":                {true, func() *graph.Value { return op("Reshape", x, along(0, "Concat", size(0), b.Ints(2, 2))) }},
		"by the width":                 {true, func() *graph.Value { return op("Div", x, cast(size(1), tensor.Float32)) }},
		"by the batch":                 {false, func() *graph.Value { return op("Div", x, cast(size(0), tensor.Float32)) }},
		"batch means":                  {false, func() *graph.Value { return op("Sub", x, op("ReduceMean", x, b.Ints(0))) }},
		"batch softmax":                {false, func() *graph.Value { return along(-2, "Softmax", x) }},
		"all pairs":                    {false, func() *graph.Value { return op("MatMul", x, op("Transpose", x)) }},
		"other rows":                   {false, func() *graph.Value { return op("Gather", x, cast(x, tensor.Int64)) }},
		"reversed":                     {false, func() *graph.Value { return op("Slice", x, b.Ints(-1), b.Ints(-1<<63), b.Ints(0), b.Ints(-1)) }},
		"shifted":                      {false, func() *graph.Value { return op("Pad", x, b.Ints(1, 0, -1, 0)) }},
		"running sum":                  {false, func() *graph.Value { return op("CumSum", x, b.Const(tensor.Scalar[int64](0))) }},
		"random":                       {false, func() *graph.Value { return op("RandomUniformLike", x) }},
		"a fixed input":                {false, func() *graph.Value { return op("Mul", x, b.Input("z", tensor.Float32, 1, 4)) }},
		"a constant":                   {false, func() *graph.Value { return op("Neg", zeros(16, 4)) }},
		"NaN becomes the batch's mean": {false, func() *graph.Value { return op("Where", op("IsNaN", x), op("ReduceMean", x, b.Ints(0)), x) }},
		"its own row, looked up":       {true, func() *graph.Value { return lookUp(4, count(0, 1)) }},
		"a short stride":               {false, func() *graph.Value { return lookUp(3, count(0, 1)) }},
		"the row before":               {false, func() *graph.Value { return lookUp(4, count(-1, 1)) }},
		"the row's number":             {false, func() *graph.Value { return cast(count(0, 0), tensor.Float32) }},
		"turned and back":              {true, func() *graph.Value { return turned(0) }},
		"turned and mixed":             {false, func() *graph.Value { return turned(1) }},
		"heads in the batch":           {true, func() *graph.Value { return reshaped(op("Softmax", reshaped(x, -1, 2)), -1, 4) }},
		"rows across heads":            {false, func() *graph.Value { return reshaped(op("Softmax", reshaped(x, -1, 8)), -1, 4) }},
		"shuffled by a reshape":        {false, func() *graph.Value { return reshaped(op("Transpose", x), -1, 4) }},
		"a bias for each place":        {false, func() *graph.Value { return op("Gemm", x, zeros(4, 2), zeros(3, 2)) }},
		"a scale for each place":       {false, func() *graph.Value { return along(0, "DequantizeLinear", cast(x, tensor.Int8), zeros(3)) }},
		"one shared scale": {false, func() *graph.Value {
			return b.Add(&graph.Node{OpType: "DynamicQuantizeLinear", Inputs: []*graph.Value{x}}, 3)[0]
		}},
	} {
		b = ops.NewBuilder()
		x = b.Input("x", tensor.Float32, -1, 4)
		if err := Check(ops.Must(b.Finish(test.build()))); (err == nil) != test.batches {
			t.Errorf("%s: got error %v, want batches=%t", name, err, test.batches)
		}
	}
}

func TestRunStacksAndSplits(t *testing.T) {
	pair := func(a, b float32) Values { return Values{"x": ops.Make(tensor.Float32, []float32{a, b}, 2, 1)} }
	results := ops.Must(Run([]Values{pair(1, 2), pair(3, 4), pair(5, 6)}, func(in Values) (Values, error) {
		if got := in["x"].String(); got != "float32[6,1]" {
			t.Errorf("the batch is %s", got)
		}
		return in, nil
	}))
	if got := ops.Must(tensor.Data[float32](results[1]["x"])); len(got) != 2 || got[0] != 3 || got[1] != 4 {
		t.Errorf("the second result is %v, want [3 4]", got)
	}
}
