package devicetest

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/engine"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/region"
	"github.com/kiln/kiln/tensor"
)

// RunEdges checks the values and errors that passes and fused kernels are most tempted to lose.
func RunEdges(t *testing.T, on device.Device) {
	t.Helper()
	for name, result := range overflowing {
		t.Run("float16 overflow in "+name, func(t *testing.T) {
			checkEdge(t, on, tensor.Float16, func(d *draw) *graph.Value {
				return d.op("Mul", nil, d.cast(result(d), tensor.Float32), d.b.Const(tensor.Scalar[float32](1e-5)))
			})
		})
	}
	for _, float := range []tensor.DType{tensor.Float32, tensor.Float16} {
		for _, queries := range []int{1, 40} {
			t.Run(fmt.Sprintf("hidden scores of %d queries in %s", queries, float), func(t *testing.T) {
				for _, fill := range []float64{math.Inf(-1), -1e4} {
					checkEdge(t, on, float, func(d *draw) *graph.Value { return hiddenScores(d, queries, fill) })
				}
			})
		}
	}
	t.Run("NaN in a future key", func(t *testing.T) { checkEdge(t, on, tensor.Float32, futureKey) })
	t.Run("float16 overflow in scores", func(t *testing.T) { checkEdge(t, on, tensor.Float32, overflowingScores) })
	t.Run("integer division by zero", func(t *testing.T) { checkDivisionByZero(t, on) })
}

func (d *draw) cast(v *graph.Value, to tensor.DType) *graph.Value {
	return d.op("Cast", graph.Attrs{"to": int64(to)}, v)
}

// large is an input whose last row is 40,000, so that a sum of two overflows float16.
func (d *draw) large(shape ...int) *graph.Value {
	values := slices.Repeat([]float64{1}, ops.Product(shape))
	for i := len(values) - shape[len(shape)-1]; i < len(values); i++ {
		values[i] = 40000
	}
	return d.fixed(ops.Make(d.float, values, shape...))
}

func (d *draw) twos(shape ...int) *graph.Value {
	return d.b.Const(ops.Make(d.float, slices.Repeat([]float64{2}, ops.Product(shape)), shape...))
}

var overflowing = map[string]func(d *draw) *graph.Value{
	"Add":    func(d *draw) *graph.Value { return d.op("Add", nil, d.large(2, 8), d.large(2, 8)) },
	"MatMul": func(d *draw) *graph.Value { return d.op("MatMul", nil, d.large(2, 8), d.twos(8, 8)) },
	"Gemm":   func(d *draw) *graph.Value { return d.op("Gemm", nil, d.large(2, 8), d.twos(8, 8), d.twos(8)) },
	"Conv":   func(d *draw) *graph.Value { return d.op("Conv", nil, d.large(2, 8, 3, 3), d.twos(8, 8, 1, 1)) },
	"a sum that is moved": func(d *draw) *graph.Value {
		return d.op("Transpose", nil, d.op("ReduceSum", nil, d.large(2, 8), d.ints(1)))
	},
}

// hiddenScores is an attention whose padding keys hold garbage, which a Where hides.
func hiddenScores(d *draw, queries int, fill float64) *graph.Value {
	const keys, depth = 20, 16
	k, seen := ops.Floats(d.Tensor(d.float, depth, keys)), slices.Repeat([]int64{1}, keys)
	for i, garbage := range []float64{math.NaN(), math.Inf(1), -3e38} {
		k[keys-1-i], seen[keys-1-i] = garbage, 0
	}
	product := d.op("MatMul", nil, d.input(d.float, 1, queries, depth), d.fixed(ops.Make(d.float, k, 1, depth, keys)))
	scores := d.op("Where", nil, d.fixed(ops.Make(tensor.Bool, seen, keys)), d.op("Mul", nil, product, d.number(0.25)), d.number(fill))
	return d.op("MatMul", nil, d.op("Softmax", nil, d.op("Add", nil, scores, d.input(d.float, keys))), d.input(d.float, 1, keys, depth))
}

func futureKey(d *draw) *graph.Value {
	k := ops.Floats(d.Tensor(d.float, 9, 8))
	k[len(k)-1] = math.NaN()
	q, v := d.input(d.float, 1, 1, 9, 8), d.input(d.float, 1, 1, 9, 8)
	return d.op("Attention", graph.Attrs{"is_causal": int64(1)}, q, d.fixed(ops.Make(d.float, k, 1, 1, 9, 8)), v)
}

func overflowingScores(d *draw) *graph.Value {
	scores := d.cast(d.cast(d.op("MatMul", nil, d.large(1, 9, 8), d.twos(1, 8, 37)), tensor.Float16), tensor.Float32)
	return d.op("MatMul", nil, d.op("Softmax", nil, scores), d.input(d.float, 1, 37, 8))
}

func checkEdge(t *testing.T, on device.Device, float tensor.DType, build func(*draw) *graph.Value) {
	t.Helper()
	c := generate(Case{Family: t.Name(), Float: float, family: single(build)})
	c.accuracy = summed
	if err := c.Check(t.Context(), on, Options{NoFallback: true}); err != nil {
		t.Error(err)
	}
}

func checkDivisionByZero(t *testing.T, on device.Device) {
	for _, dtype := range []tensor.DType{tensor.Int8, tensor.Uint16, tensor.Int32, tensor.Int64} {
		for i, opType := range []string{"Div", "Mod", "Mod"} {
			for _, constant := range []bool{false, true} {
				b, zeros := ops.NewBuilder(), ops.Make(dtype, []int64{3, 0}, 2)
				x, by := b.Input("x", dtype, 2), b.Const(zeros)
				if !constant {
					by = b.Op("Abs", nil, x)
				}
				n := &graph.Node{Name: "divide", OpType: opType, Inputs: []*graph.Value{b.Op("Add", nil, x, x), by}}
				if i == 2 {
					n.Attrs = graph.Attrs{"fmod": int64(1)}
				}
				g := ops.Must(b.Finish(b.Op("Mul", nil, b.Add(n, 1)[0], x)))
				e := ops.Must(engine.Prepare(&graph.Model{Graph: g}, engine.Config{Device: on}))
				run := func(x *tensor.Tensor) error {
					return e.Run(t.Context(), map[string]tensor.Value{"x": x}, map[string]tensor.Value{}, engine.RunOptions{})
				}
				err := run(zeros)
				if blamed, ok := errors.AsType[*ops.NodeError](err); !ok || blamed.Node.Name != n.Name || !errors.Is(err, region.ErrDivisionByZero) {
					t.Errorf("%s of %s: got %v, want a division by zero in its node", opType, dtype, err)
				}
				if err := run(ops.Make(dtype, []int64{3, 1}, 2)); !constant && err != nil {
					t.Errorf("%s of %s, the next run: %v", opType, dtype, err)
				}
				ops.Must0(e.Close())
			}
		}
	}
}
