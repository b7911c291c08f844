package onnxgo

import (
	"slices"
	"testing"

	gorgonia "gorgonia.org/tensor"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/onnxpb"
	"github.com/kiln/kiln/ops"
)

func filled(value float32, shape ...int) *gorgonia.Dense {
	return dense(slices.Repeat([]float32{value}, ops.Product(shape)), shape...)
}

// A Softmax of equal numbers in a [1,2,4] gives 1/8 before opset 13, and 1/4 from then on.
func TestOtherNodesSettleSoftmax(t *testing.T) {
	axes := graph.Attrs{"axes": []int64{0}}
	for name, c := range map[string]struct {
		evidence *onnxpb.Node
		want     float32 // 0 if it stays open
	}{
		"an attribute that went":     {step("Unsqueeze", "x", "z", axes), 0.125},
		"an operand that came":       {step("Unsqueeze", "x,axes", "z", nil), 0.25},
		"an attribute that came":     {step("Shape", "x", "z", graph.Attrs{"start": int64(1)}), 0.25},
		"an operator that came":      {step("HardSwish", "x", "z", nil), 0.25},
		"the axes of ReduceSum":      {step("ReduceSum", "x,axes", "z", nil), 0.25},
		"the axes of ReduceMax":      {step("ReduceMax", "x,axes", "z", nil), 0.25},
		"the operands of Resize":     {step("Resize", "x,scales", "z", nil), 0.125},
		"an attribute that stayed":   {step("ReduceMean", "x", "z", axes), 0},
		"an operator of two domains": {step("Gelu", "x", "z", nil), 0},
	} {
		t.Run(name, func(t *testing.T) {
			p := open(t, file{
				inputs: "x", outputs: "y", nodes: steps(step("Softmax", "x", "y", nil), c.evidence),
				initializers: []*onnxpb.Tensor{weights("axes", []int64{0}, 1), weights("scales", []float32{1, 1, 2}, 3)},
			})
			if c.want != 0 {
				p.run(filled(0, 1, 2, 4)).gives(filled(c.want, 1, 2, 4))
				return
			}
			wantError(t, p.try(filled(0, 1, 2, 4)), `"y" (Softmax)`, "opset 13", "SetOpset")
			p.gives(nil)
			p.backend.SetOpset(11)
			p.run().gives(filled(0.125, 1, 2, 4))
			p.backend.SetOpset(13)
			p.run().gives(filled(0.25, 1, 2, 4))
		})
	}
}

// Inference must refuse exactly where the two opsets both run and disagree.
func TestDoubtsMatchTheOperators(t *testing.T) {
	type shapes = [][]int
	axis := func(axis int64) graph.Attrs { return graph.Attrs{"axis": axis} }
	for _, c := range []struct {
		node   *onnxpb.Node
		since  int
		inputs []shapes
	}{
		{step("Softmax", "a", "y", nil), 13, []shapes{{{2, 3}}, {{2, 3, 4}}, {{2, 1, 4}}, {{1, 3, 1, 1}}, {{2, 1, 1, 3}}}},
		{step("LogSoftmax", "a", "y", axis(1)), 13, []shapes{{{2, 3}}, {{2, 3, 1}}, {{2, 3, 4}}}},
		{step("Hardmax", "a", "y", axis(-2)), 13, []shapes{{{2, 3}}, {{2, 3, 1}}}},
		{step("Softmax", "a", "y", axis(-1)), 13, []shapes{{{2, 3, 4}}}},
		{step("PRelu", "a,b", "y", nil), 7, []shapes{{{2, 3}, {3}}, {{2, 3, 3}, {3}}, {{2, 3, 3}, {1}}, {{2, 3, 3}, {3, 1}}}},
		{step("DFT", "a", "y", nil), 20, []shapes{{{1, 4, 1}}, {{1, 4, 4, 1}}}},
		{step("Attention", "a,a,a,b", "y", nil), 24, []shapes{{{1, 1, 2, 3}, {2, 2}}, {{1, 1, 2, 3}, {2, 1}}}},
	} {
		p := open(t, file{inputs: "a b", outputs: "y", nodes: steps(c.node)})
		for _, inputShapes := range c.inputs {
			var inputs []gorgonia.Tensor
			for _, shape := range inputShapes {
				data := make([]float32, ops.Product(shape))
				for i := range data {
					data[i] = -float32(i+1) / 8
				}
				inputs = append(inputs, dense(data, shape...))
			}
			at := func(opset int) gorgonia.Tensor {
				p.backend.SetOpset(opset)
				return p.run(inputs...).outputs()[0]
			}
			before, after := at(c.since-1), at(c.since)
			p.backend.SetOpset(0)
			if err := p.try(inputs...); same(before, after) != (err == nil) {
				t.Errorf("%s of %v gives %v and then %v, and with no opset the error %v", c.node.GetOpType(), inputShapes, before, after, err)
			} else if err == nil {
				p.gives(after)
			}
		}
	}
}

func TestOldFormThatFailsAtTheNewestOpset(t *testing.T) {
	p := open(t, file{inputs: "x slope", outputs: "y", nodes: steps(step("PRelu", "x,slope", "y", nil))})
	wantError(t, p.try(filled(-1, 1, 2, 3), floats(2, 3)), "PRelu", "if the model's is older, call SetOpset")
	p.backend.SetOpset(6)
	p.run().gives(dense([]float32{-2, -2, -2, -3, -3, -3}, 1, 2, 3))
}

func TestWrongStatedOpset(t *testing.T) {
	p := open(t, file{inputs: "x", outputs: "y", nodes: steps(step("Squeeze", "x", "y", graph.Attrs{"axes": []int64{0}}))})
	for opset, want := range map[int]string{13: `"axes" is not understood at opset 13`, -1: "opset is -1", 99: "opset is 99"} {
		p.backend.SetOpset(opset)
		wantError(t, p.try(floats(1)), want)
	}
}
