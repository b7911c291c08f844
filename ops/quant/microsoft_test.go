package quant_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/compare"
	"github.com/kiln/kiln/internal/testkit/optest"
	"github.com/kiln/kiln/ops"
	_ "github.com/kiln/kiln/ops/all"
	"github.com/kiln/kiln/passes"
	"github.com/kiln/kiln/passes/rewrite"
	"github.com/kiln/kiln/tensor"
)

func of[T tensor.Element](values []T, shape ...int) *tensor.Tensor {
	return ops.Must(tensor.FromSlice(values, shape...))
}

// inMicrosoftDomain completes cases. Integers are compared exactly whatever the tolerance.
func inMicrosoftDomain(cases ...optest.Case) []optest.Case {
	cases = slices.Clone(cases)
	for i := range cases {
		cases[i].Domain, cases[i].Tol = ops.MicrosoftDomain, compare.Tolerance{Relative: 1e-5, Absolute: 1e-6}
	}
	return cases
}

func TestMicrosoftOperatorsMatchONNXRuntime(t *testing.T) {
	optest.Run(t, inMicrosoftDomain(onnxRuntimeCases...)...)
}

// ONNX Runtime has a schema for QLinearReduceMean, but no kernel.
func TestReduceMean(t *testing.T) {
	in := optest.Values{of([]uint8{10, 13, 20, 29}, 2, 2), of([]float32{0.5}), of([]uint8{10}), of([]float32{0.25}), of([]uint8{1})}
	optest.Run(t, inMicrosoftDomain(
		optest.Case{Op: "QLinearReduceMean", Attrs: graph.Attrs{"axes": []int64{-1}, "keepdims": int64(0)}, In: in, Want: optest.Values{of([]uint8{4, 30}, 2)}},
		optest.Case{Op: "QLinearReduceMean", Attrs: graph.Attrs{"axes": []int64{0}, "keepdims": int64(1)}, In: in, Want: optest.Values{of([]uint8{11, 23}, 1, 2)}},
	)...)
}

// As in a model, the first operand is an input with a dynamic batch, and the others are constants.
func TestMicrosoftOperatorsExpand(t *testing.T) {
	for i, c := range inMicrosoftDomain(onnxRuntimeCases...) {
		t.Run(fmt.Sprint(c.Op, i), func(t *testing.T) {
			b, first := ops.NewBuilder(), c.In[0].(*tensor.Tensor)
			dims := slices.Clone(first.Shape())
			if len(dims) > 0 {
				dims[0] = -1
			}
			n := &graph.Node{Domain: c.Domain, OpType: c.Op, Attrs: c.Attrs, Inputs: make([]*graph.Value, len(c.In))}
			for i, v := range c.In[1:] {
				if v != nil {
					n.Inputs[i+1] = b.Const(v.(*tensor.Tensor))
				}
			}
			n.Inputs[0] = b.Input("x", first.DType(), dims...)
			g := ops.Must(b.Finish(b.Add(n, len(c.Want))...))
			ops.Must(rewrite.Run(g, passes.With(), rewrite.Options{}))
			for n := range g.AllNodes() {
				if _, left := n.Op.(ops.Composite); left {
					t.Errorf("%s is not expanded", n.Label())
				}
			}
			got, err := optest.Interpret(g, first)
			if err == nil {
				err = compare.Lists(got, c.Want, c.Tol)
			}
			if err != nil {
				t.Errorf("%v\n%s", err, g)
			}
		})
	}
}

func TestMicrosoftOperatorsRejectBadOperands(t *testing.T) {
	// with returns the first of an operator's cases, with one operand changed.
	with := func(op string, operand int, v tensor.Value, want string) optest.Case {
		c := onnxRuntimeCases[slices.IndexFunc(onnxRuntimeCases, func(c optest.Case) bool { return c.Op == op })]
		c.In, c.Err = slices.Clone(c.In), want
		c.In[operand] = v
		return c
	}
	pair := of([]float32{1, 2}, 2)
	optest.Run(t, inMicrosoftDomain(
		with("QLinearAdd", 3, of([]uint8{1, 2}, 2), `"QLinearAdd_1"`),
		with("QLinearAdd", 3, of([]int8{1}), "different types"),
		with("QLinearAdd", 6, nil, "C_scale must be given"),
		with("QLinearSigmoid", 1, pair, "must have one element"),
		with("QLinearSigmoid", 4, of([]int8{0}), "cannot be quantised to uint8"),
		with("QLinearConcat", 3, nil, "must be given"),
		with("QGemm", 6, of([]int32{1, 2, 3, 4}, 4, 1), "does not broadcast"),
		with("MatMulIntegerToFloat", 6, of([]float32{1, 2}, 2, 1, 1, 1), "does not broadcast"),
		with("QAttention", 1, of(make([]uint8, 44), 4, 11), "not a multiple of 3"),
		with("QEmbedLayerNormalization", 0, of([]int32{0, 0, 0, 0, 0, -1}, 2, 3), "out of range"),
		with("QEmbedLayerNormalization", 4, nil, "must be given"),
		with("DynamicQuantizeLSTM", 8, pair, "scale or zero point of W"),
	)...)
}

// Any operand may be left out, or be of a wrong type or rank, without a panic.
func TestMicrosoftOperatorsSurviveAnyOperand(t *testing.T) {
	seen := map[string]bool{}
	for _, c := range inMicrosoftDomain(onnxRuntimeCases...) {
		if seen[c.Op] {
			continue
		}
		seen[c.Op] = true
		for i := range c.In {
			for _, v := range (optest.Values{nil, of([]string{"a"}), of([]uint8{}, 0), of([]float32{1}, 1, 1, 1, 1, 1, 1), of([]int32{1})}) {
				changed := c
				changed.In = slices.Clone(c.In)
				changed.In[i] = v
				if _, err := changed.Eval(); strings.Contains(fmt.Sprint(err), "internal error") {
					t.Errorf("%s with %v as operand %d: %v", c.Op, v, i, err)
				}
			}
		}
	}
}
