package kernels_test

import (
	"fmt"
	"math"
	"testing"

	"github.com/kiln/kiln/cuda/internal/gpu"
	"github.com/kiln/kiln/cuda/internal/gputest"
	"github.com/kiln/kiln/cuda/internal/kernels"
	"github.com/kiln/kiln/cuda/internal/offline"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/compare"
	"github.com/kiln/kiln/internal/engine"
	"github.com/kiln/kiln/internal/sample"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

// rowCase is one node that works on rows, in a shape or a type that the shared families do not reach.
type rowCase struct {
	op        string
	attrs     graph.Attrs
	in        []*tensor.Tensor
	outputs   int
	precision device.Precision
	// processors, unless 0, stands for the card's, so that small shapes get the tiles of large ones.
	processors int
}

func (c rowCase) String() string {
	return fmt.Sprintf("%s/%s%v/%v/%d", c.op, c.in[0].DType(), c.in[0].Shape(), c.precision, c.processors)
}

func (c rowCase) graph() *graph.Graph {
	b, n := ops.NewBuilder(), &graph.Node{OpType: c.op, Attrs: c.attrs}
	if c.op == "FusedAttention" {
		n.Domain = ops.KilnDomain
	}
	for i, t := range c.in {
		if i == 0 || n.Domain != "" {
			n.Inputs = append(n.Inputs, b.Input(fmt.Sprint("x", i), t.DType(), t.Shape()...))
		} else {
			n.Inputs = append(n.Inputs, b.Const(t))
		}
	}
	return ops.Must(b.Finish(b.Add(n, max(c.outputs, 1))...))
}

func (c rowCase) tolerance() compare.Tolerance {
	limit := map[tensor.DType]float64{tensor.Float64: 1e-10, tensor.Float32: 1e-4, tensor.Float16: 4e-3, tensor.BFloat16: 2e-2}[c.in[0].DType()]
	if c.precision == device.TF32 {
		limit = 4e-3
	}
	return compare.Tolerance{Relative: limit, Absolute: limit}
}

// runRowCases runs each case on the card, and compares the results if the card computes any.
func runRowCases(t *testing.T, card *gpu.Card, computes bool, cases []rowCase) {
	processors := card.Multiprocessors
	for _, c := range cases {
		t.Run(c.String(), func(t *testing.T) {
			if card.Multiprocessors = processors; c.processors != 0 {
				card.Multiprocessors = c.processors
			}
			g := c.graph()
			e, err := engine.Prepare(&graph.Model{Graph: c.graph()}, engine.Config{
				Device: kernels.Device{Card: card}, Options: device.Options{Precision: c.precision}, NoOptimize: true,
			})
			if err != nil {
				t.Fatal(err)
			}
			defer e.Close()
			if reason := e.Plan.Report().Nodes[0].Fallback; reason != "" {
				t.Fatalf("fell back: %s", reason)
			}
			in, out, values := map[string]tensor.Value{}, map[string]tensor.Value{}, []tensor.Value{}
			for i, input := range g.Inputs {
				in[input.Value.Name], values = c.in[i], append(values, c.in[i])
			}
			if err := e.Run(t.Context(), in, out, engine.RunOptions{}); err != nil {
				t.Fatal(err)
			}
			if !computes {
				return
			}
			for i, want := range ops.Must(ops.Interpret(ops.Env{Context: t.Context()}, g, values)) {
				if err := compare.Values(out[g.Outputs[i].Name], want, c.tolerance()); err != nil {
					t.Errorf("output %d: %v", i, err)
				}
			}
		})
	}
}

// attentionMask hides, row by row: nothing, the end, the start, everything with the lowest float,
// everything with -Inf, and nothing but with a NaN.
func attentionMask(rows, keys int) *tensor.Tensor {
	values := make([]float64, rows*keys)
	for i := range values {
		switch row, key := i/keys%6, i%keys; {
		case row == 1 && key > keys/3, row == 3:
			values[i] = -math.MaxFloat32
		case row == 2 && key < keys-3, row == 4:
			values[i] = math.Inf(-1)
		case row == 5 && key == keys/2:
			values[i] = math.NaN()
		default:
			values[i] = float64(i%5) / 4
		}
	}
	return ops.Make(tensor.Float32, values, rows, keys)
}

func attentionCases() (cases []rowCase) {
	s, swap := sample.New(1), []int64{0, 2, 1, 3}
	add := func(dtype tensor.DType, precision device.Precision, tokens, depth, processors int) {
		packed := s.Tensor(dtype, 1, tokens, 6, depth)
		c := rowCase{op: "FusedAttention", in: []*tensor.Tensor{packed, packed, packed}, precision: precision, processors: processors}
		c.attrs = graph.Attrs{"out_perm": swap, "scale": float32(1 / math.Sqrt(float64(depth))), "zero_masked_rows": int64(len(cases) % 2)}
		for i, name := range []string{"q", "k", "v"} {
			c.attrs[name+"_perm"], c.attrs[name+"_heads"] = swap, []int64{int64(2 * i), 2}
		}
		if len(cases)%3 != 2 {
			c.in = append(c.in, attentionMask(tokens, tokens))
		}
		cases = append(cases, c)
	}
	for _, processors := range []int{1, 8, 14, 100} { // one for each tile, at 197 tokens
		add(tensor.Float16, device.FP32, 197, 64, processors)
		add(tensor.Float32, device.TF32, 197, 64, processors)
		add(tensor.Float16, device.FP32, 128, 32, processors)
		add(tensor.BFloat16, device.FP32, 270, 24, processors)
	}
	add(tensor.Float32, device.TF32, 100, 128, 1)
	add(tensor.Float32, device.TF32, 130, 12, 0)
	add(tensor.Float32, device.FP32, 130, 64, 1)
	add(tensor.Float32, device.FP32, 70, 150, 1)
	add(tensor.Float32, device.FP32, 128, 32, 0)
	add(tensor.Float64, device.FP32, 70, 68, 0)
	return cases
}

func normCases() (cases []rowCase) {
	s := sample.New(2)
	add := func(op string, attrs graph.Attrs, outputs int, in ...*tensor.Tensor) {
		cases = append(cases, rowCase{op: op, attrs: attrs, in: in, outputs: outputs, processors: len(cases) % 2})
	}
	for _, dtype := range []tensor.DType{tensor.Float32, tensor.Float16, tensor.Float64} {
		for _, shape := range [][]int{{33, 768}, {2, 40000}, {3, 9001}} {
			row := func() *tensor.Tensor { return s.Tensor(dtype, shape[1]) }
			add("LayerNormalization", nil, 1, s.Uniform(dtype, 98, 102, shape...), row(), row())
			add("LogSoftmax", nil, 1, s.Uniform(dtype, 90, 110, shape...))
		}
		add("LogSoftmax", graph.Attrs{"axis": int64(1)}, 1, s.Tensor(dtype, 2, 700, 37))
		add("GroupNormalization", graph.Attrs{"num_groups": int64(2)}, 1, s.Tensor(dtype, 2, 6, 90, 90), s.Tensor(dtype, 6), s.Tensor(dtype, 6))
	}
	const f32 = tensor.Float32
	add("LayerNormalization", graph.Attrs{"axis": int64(1)}, 3, s.Tensor(f32, 3, 50, 400), s.Tensor(f32, 3, 1, 400), s.Tensor(f32, 50, 1))
	add("LayerNormalization", nil, 3, s.Uniform(f32, 1000.1, 1000.101, 5, 384), s.Tensor(f32, 384))
	add("LayerNormalization", nil, 3, s.Tensor(f32, 3, 0), s.Tensor(f32, 0))
	add("RMSNormalization", nil, 1, s.Uniform(tensor.Float16, 500, 900, 2, 20000), s.Tensor(f32, 20000))
	hidden := ops.Must(attentionMask(6, 30000).Slice(0, 1, 6))
	add("Softmax", nil, 1, hidden)
	add("LogSoftmax", nil, 1, ops.Must(hidden.Slice(0, 1, 2)))
	return cases
}

func reductionCases() (cases []rowCase) {
	s := sample.New(3)
	add := func(op string, x *tensor.Tensor, axes ...int64) {
		cases = append(cases, rowCase{op: op, in: []*tensor.Tensor{x, ops.Make(tensor.Int64, axes, len(axes))}})
	}
	for _, op := range []string{"ReduceMean", "ReduceMax", "ReduceLogSumExp"} {
		add(op, s.Tensor(tensor.Float32, 3, 100000), 1)
		add(op, s.Tensor(tensor.Float16, 5000, 72), 0)
		add(op, s.Tensor(tensor.Float64, 40, 3, 50, 6), 0, 2)
		add(op, s.Tensor(tensor.Float32, 3, 0, 4), 1)
	}
	add("ReduceMax", attentionMask(6, 20001), 1)
	add("ReduceLogSumExp", attentionMask(6, 20001), 1)
	for _, op := range []string{"ReduceMean", "ReduceMin", "ReduceProd", "ReduceL1", "ReduceL2"} {
		add(op, s.Integers(tensor.Int32, -9, 9, 7, 5, 12), 0, 2)
	}
	add("ReduceMax", s.Tensor(tensor.Bool, 40, 2), 1)
	add("ReduceMin", s.Tensor(tensor.Uint8, 4, 0), 1)
	add("ReduceMax", s.Tensor(tensor.Int8, 4, 0), 1)
	for i, x := range []*tensor.Tensor{s.Integers(tensor.Int32, -9, 9, 40000, 8), attentionMask(6, 40000), s.Tensor(tensor.Float16, 50000, 1)} {
		for last, op := range []string{"ArgMax", "ArgMin"} {
			cases = append(cases, rowCase{op: op, attrs: graph.Attrs{"axis": int64(i % 2), "select_last_index": int64(last)}, in: []*tensor.Tensor{x}})
		}
	}
	return cases
}

var rowCases = map[string]func() []rowCase{"attention": attentionCases, "norm": normCases, "reduction": reductionCases}

func TestRowKernelsMatchTheReference(t *testing.T) {
	for name, cases := range rowCases {
		t.Run(name, func(t *testing.T) { runRowCases(t, gputest.Card(t), true, cases()) })
	}
}

func TestRowKernelsCompile(t *testing.T) {
	for _, newContext := range []func() *offline.Context{offline.Turing, offline.Hopper} {
		for name, cases := range rowCases {
			context := newContext()
			t.Run(fmt.Sprintf("sm_%d/%s", context.Card.Capability, name), func(t *testing.T) {
				t.Parallel()
				runRowCases(t, gputest.Offline(t, context), false, cases())
			})
		}
	}
}
