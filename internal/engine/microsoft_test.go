package engine_test

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/kiln/kiln/exec"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/compare"
	"github.com/kiln/kiln/internal/engine"
	"github.com/kiln/kiln/internal/testkit/optest"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

func of[T tensor.Element](values []T, shape ...int) *tensor.Tensor {
	return ops.Must(tensor.FromSlice(values, shape...))
}

func converted(dtype tensor.DType, t *tensor.Tensor) *tensor.Tensor {
	return ops.Must(t.Convert(dtype))
}

// microsoft completes a case. Integers are compared exactly whatever the tolerance.
func microsoft(c optest.Case) optest.Case {
	c.Domain, c.Outputs, c.Tol = ops.MicrosoftDomain, max(len(c.Want), 1), compare.Tolerance{Relative: 1e-5, Absolute: 2e-6}
	return c
}

// How the operands of a case enter a model.
type entry int

const (
	weightsConstant entry = iota // all but the first
	allFed
	allSymbolic
)

// runOptimised runs a case through the passes and the tuned kernels.
func runOptimised(t *testing.T, c optest.Case, how entry) (optest.Values, error) {
	b, n := ops.NewBuilder(), &graph.Node{Domain: c.Domain, OpType: c.Op, Attrs: c.Attrs, Inputs: make([]*graph.Value, len(c.In))}
	var in optest.Values
	for i, v := range c.In {
		x, _ := v.(*tensor.Tensor)
		switch {
		case x == nil:
		case how == weightsConstant && i > 0:
			n.Inputs[i] = b.Const(x)
		case how == allSymbolic:
			n.Inputs[i], in = b.Input(fmt.Sprint("x", i), x.DType(), slices.Repeat([]int{-1}, x.Rank())...), append(in, x)
		default:
			n.Inputs[i], in = b.Input(fmt.Sprint("x", i), x.DType(), x.Shape()...), append(in, x)
		}
	}
	g, err := b.Finish(b.Add(n, c.Outputs)...)
	if err != nil {
		return nil, err
	}
	e, err := engine.Prepare(&graph.Model{Graph: g}, engine.Config{Verify: true})
	if err != nil {
		return nil, err
	}
	defer e.Close()
	out := make(optest.Values, c.Outputs)
	return out, e.Plan.Run(t.Context(), in, out, exec.RunOptions{})
}

func TestMicrosoftOperatorsMatchONNXRuntime(t *testing.T) {
	for i, c := range microsoftCases {
		c = microsoft(c)
		c.Name = fmt.Sprint(i)
		optest.Run(t, c)
		for how := range allSymbolic + 1 {
			got, err := runOptimised(t, c, how)
			if err == nil {
				err = compare.Lists(got, c.Want, c.Tol)
			}
			if err != nil {
				t.Errorf("case %d, %s, entry %d: %v", i, c.Op, how, err)
			}
		}
	}
}

// spoil returns wrong forms of an operand.
func spoil(x *tensor.Tensor) optest.Values {
	shaped := func(shape ...int) tensor.Value { return ops.Must(tensor.New(x.DType(), shape...)) }
	forms := optest.Values{nil, shaped(), shaped(append(slices.Clone(x.Shape()), 1)...), ops.Must(tensor.New(tensor.Bool, x.Shape()...))}
	for axis, size := range x.Shape() {
		for _, other := range []int{0, size + 1} {
			shape := slices.Clone(x.Shape())
			shape[axis] = other
			forms = append(forms, shaped(shape...))
		}
	}
	if x.DType() == tensor.Int32 || x.DType() == tensor.Int64 {
		for _, value := range []int64{-1, 0, 99} {
			forms = append(forms, ops.Make(x.DType(), slices.Repeat([]int64{value}, x.Len()), x.Shape()...))
		}
	}
	return forms
}

// Each spoiled case either fails cleanly on both paths, or gives the same on both.
func TestMicrosoftOperatorsSurviveBadOperands(t *testing.T) {
	for i, good := range microsoftCases {
		for operand, v := range good.In {
			if v == nil || (i+operand)%4 != 0 { // each operator has cases enough to cover its operands
				continue
			}
			for _, bad := range spoil(v.(*tensor.Tensor)) {
				c := microsoft(good)
				c.In = slices.Clone(c.In)
				c.In[operand] = bad
				want, wantErr := c.Eval()
				got, err := runOptimised(t, c, entry((i+operand)%3))
				switch {
				case strings.Contains(fmt.Sprint(wantErr, err), "internal error") || (err == nil) != (wantErr == nil):
					err = fmt.Errorf("optimised: %v\nplain: %v", fmt.Sprint(err), fmt.Sprint(wantErr))
				case err == nil:
					err = compare.Lists(got, want, compare.Tolerance{Relative: 1e-4, Absolute: 1e-4})
				default:
					err = nil
				}
				if err != nil {
					t.Errorf("case %d, %s, with operand %d as %s: %v", i, c.Op, operand, graph.TypeOf(bad).Bare(), err)
				}
			}
		}
	}
}

func TestMicrosoftOperatorsRefuseWhatTheyDoNotDo(t *testing.T) {
	for _, refusal := range []struct {
		op, attribute string
		value         any
	}{
		{"CDist", "metric", "cosine"},
		{"MatMulBnb4", "quant_type", int64(2)},
		{"MoE", "use_sparse_mixer", int64(1)},
		{"QMoE", "weights_prepacked", int64(1)},
		{"LinearAttention", "state_window", int64(2)},
		{"CausalConvWithState", "ndim", int64(2)},
		{"MRotaryEmbedding", "mrope_section", []int64{1, 1}},
	} {
		c := microsoft(microsoftCases[slices.IndexFunc(microsoftCases, func(c optest.Case) bool { return c.Op == refusal.op })])
		c.Attrs, c.Err = maps.Clone(c.Attrs), refusal.attribute
		c.Attrs[refusal.attribute] = refusal.value
		optest.Run(t, c)
	}
}

func TestASingularMatrixLeavesTheOthersAlone(t *testing.T) {
	nan := float32(math.NaN())
	optest.Run(t, microsoft(optest.Case{
		Op: "Inverse", In: optest.Values{of([]float32{1, 2, 2, 4, 0, 2, 4, 0}, 2, 2, 2)},
		Want: optest.Values{of([]float32{nan, nan, nan, nan, 0, 0.25, 0.5, 0}, 2, 2, 2)},
	}))
}

// A NaN among the weights of an expert that no token chooses, or among another token's logits, changes nothing.
func TestOnlyTheChosenExpertsCount(t *testing.T) {
	nan := float32(math.NaN())
	c := microsoft(optest.Case{
		Op: "MoE", Attrs: graph.Attrs{"normalize_routing_weights": int64(1)},
		In:   optest.Values{of([]float32{1, 1}, 2, 1), of([]float32{1, 0, nan, 0}, 2, 2), of([]float32{2, nan}, 2, 1, 1), nil, of([]float32{3, nan}, 2, 1, 1)},
		Want: optest.Values{of([]float32{6, nan}, 2, 1)},
	})
	optest.Run(t, c)
	if err := compare.Lists(ops.Must(runOptimised(t, c, weightsConstant)), c.Want, c.Tol); err != nil {
		t.Error(err)
	}
}
