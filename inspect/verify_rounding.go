package inspect

import (
	"context"
	"math"
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/compound"
	"github.com/kiln/kiln/ops/opkit"
	"github.com/kiln/kiln/ops/quant"
	"github.com/kiln/kiln/tensor"
)

// A value within a rounding error of a half may be quantised to either level, and later layers amplify
// the difference. So a quantised model has many right results. To judge one, the reference runs again
// and makes the other run's choices, wherever its own values allow them. That is still a right run
// of the file, whatever the other did, so the outputs are then held to the usual tolerance.

// slackShare is the part of the relative tolerance by which a value may move before it is quantised,
// as a share of the range that the levels cover. By default that is 1/39 of a level of 8 bits.
const slackShare = 0.1

// choices has the quantised results of a run, and the operands that its nodes quantise by their
// own range, by number of elements. Rewrites change names and layouts, so only contents tell which is which.
type choices map[int][]*tensor.Tensor

func (c choices) add(v tensor.Value) {
	if t, ok := v.(*tensor.Tensor); ok {
		c[t.Len()] = append(c[t.Len()], t)
	}
}

// nearest returns the choice, in the shape of own, that is nearest to it among those within bounds, or nil.
func (c choices) nearest(own *tensor.Tensor, low, high []float64) (best *tensor.Tensor) {
	values, least := ops.Floats(own), math.Inf(1)
	for _, choice := range c[own.Len()] {
		if quant.IsQuantized(choice.DType()) != quant.IsQuantized(own.DType()) {
			continue
		}
		for _, t := range layouts(choice, own.Shape()) {
			if d := distance(ops.Floats(t), values, low, high); d < least {
				best, least = t, d
			}
		}
	}
	return best
}

// layouts returns t in a shape, taking it to be stored in that order, and with its channels last.
func layouts(t *tensor.Tensor, shape []int) []*tensor.Tensor {
	all := []*tensor.Tensor{ops.Must(t.Reshape(shape...))}
	if rank := len(shape); rank > 2 && slices.Equal(t.Shape(), ops.Permute(shape, ops.ToChannelsLast(rank))) {
		all = append(all, ops.Transposed(t, ops.ToChannelsFirst(rank)))
	}
	return all
}

// distance is infinite if a value is out of its bounds.
func distance(values, own, low, high []float64) (total float64) {
	for i, v := range values {
		switch {
		case v == own[i] || math.IsNaN(v) && math.IsNaN(own[i]):
		case min(low[i], high[i]) <= v && v <= max(low[i], high[i]):
			total += math.Abs(v - own[i])
		default:
			return math.Inf(1)
		}
	}
	return total
}

// selfScaling is an operator that quantises its first operand by that operand's own range.
type selfScaling interface {
	// SharesScale returns how many neighbouring elements at most have one scale, or 0 if none is quantised.
	SharesScale(in []graph.Type) int
}

func sharedScale(n *graph.Node, in []tensor.Value) int {
	op, ok := compound.AsLowered(n).Base.(selfScaling)
	if !ok {
		return 0
	}
	return op.SharesScale(typesOf(in))
}

func typesOf(values []tensor.Value) []graph.Type {
	types := make([]graph.Type, len(values))
	for i, v := range values {
		types[i] = graph.TypeOf(v)
	}
	return types
}

// quantizes reports whether g may round floats to levels.
func quantizes(g *graph.Graph) bool {
	for n := range g.AllNodes() {
		switch n.Op.(type) {
		case *quant.Quantize, selfScaling, *opkit.Recipe:
			return true
		}
	}
	return false
}

func hasLevels(v *graph.Value) bool { return v != nil && quant.IsQuantized(v.Type.DType) }

// insideRecipes extends a way to run nodes to the steps of the operators that are defined as others.
func insideRecipes(run ops.Runner) ops.Runner {
	var deep ops.Runner
	deep = func(env *ops.Env, n *graph.Node, in []tensor.Value) ([]tensor.Value, error) {
		recipe, ok := n.Op.(*opkit.Recipe)
		if !ok {
			return run(env, n, in)
		}
		steps, err := recipe.Graph(typesOf(in))
		if err != nil {
			return nil, err
		}
		return ops.Steer(*env, steps, slices.DeleteFunc(slices.Clone(in), func(v tensor.Value) bool { return v == nil }), deep, nil)
	}
	return deep
}

// choicesOf runs g with run. But levels come from the reference kernels, since for the same
// operands a kernel has no choice: one that rounds in another way must show.
func (s *search) choicesOf(g *graph.Graph, run ops.Runner) (choices, error) {
	made := choices{}
	_, err := ops.Steer(s.env, g, s.in, insideRecipes(func(env *ops.Env, n *graph.Node, in []tensor.Value) ([]tensor.Value, error) {
		if sharedScale(n, in) > 0 {
			made.add(in[0])
		}
		if !slices.ContainsFunc(n.Outputs, hasLevels) {
			return run(env, n, in)
		}
		out, err := ops.Run(env, n, in)
		if err == nil {
			made.add(out[0])
		}
		return out, err
	}), untilCancelled(s.env.Context))
	return made, err
}

func untilCancelled(ctx context.Context) ops.Visitor {
	return func(ops.Env, *graph.Node, []tensor.Value, []tensor.Value) error { return ctx.Err() }
}

// deviceChoices returns those of the device on a model that has been through the passes. It runs
// each node alone, which shows the values inside subgraphs too.
func (s *search) deviceChoices(model *graph.Model) (choices, error) {
	return s.choicesOf(model.Graph, func(env *ops.Env, n *graph.Node, in []tensor.Value) ([]tensor.Value, error) {
		if !ops.IsStatic(n.Op) || ops.ChecksShapes(n) {
			return ops.Run(env, n, in)
		}
		g, feeds := alone(n, in)
		result, out := s.asItIs(*model, g, feeds, env.Nonce), make([]tensor.Value, len(n.Outputs))
		for i := range out {
			out[i] = result.values[resultName(n, i)]
		}
		return out, result.err
	})
}

// following returns the reference kernels, making the given choices where those are right too.
func (s *search) following(c choices) ops.Runner {
	slack := slackShare * s.Tolerance.Relative
	return insideRecipes(func(env *ops.Env, n *graph.Node, in []tensor.Value) ([]tensor.Value, error) {
		if run := sharedScale(n, in); run > 0 {
			return c.followOperand(env, n, in, run, slack)
		}
		out, err := ops.Run(env, n, in)
		if op, ok := n.Op.(*quant.Quantize); ok && err == nil {
			own := out[0].(*tensor.Tensor)
			low, high := op.Bounds(env, tensorsOf(in), own.DType(), slack)
			if !slices.Equal(low, high) {
				if t := c.nearest(own, low, high); t != nil {
					out[0] = ops.Must(t.Convert(own.DType()))
				}
			}
		}
		return out, err
	})
}

func tensorsOf(values []tensor.Value) []*tensor.Tensor {
	tensors := make([]*tensor.Tensor, len(values))
	for i, v := range values {
		tensors[i], _ = v.(*tensor.Tensor)
	}
	return tensors
}

// followOperand runs a selfScaling node on the other run's operand, if that is near enough to its own.
// The scale depends on the last bits too, so the levels alone would not do.
func (c choices) followOperand(env *ops.Env, n *graph.Node, in []tensor.Value, run int, slack float64) ([]tensor.Value, error) {
	own := in[0].(*tensor.Tensor)
	low, high := ops.Floats(own), ops.Floats(own)
	for start := 0; start < len(low); start += run {
		largest := 0.0
		for _, v := range low[start : start+run] {
			if math.Abs(v) <= math.MaxFloat64 {
				largest = max(largest, math.Abs(v))
			}
		}
		for i := start; i < start+run; i++ {
			low[i], high[i] = low[i]-slack*largest, high[i]+slack*largest
		}
	}
	t := c.nearest(own, low, high)
	if t == nil {
		return ops.Run(env, n, in)
	}
	operands := slices.Clone(in)
	for i, operand := range tensorsOf(in) { // a device may have kept 16-bit values in float32
		if operand != nil && operand.DType() == own.DType() && t.DType() != own.DType() {
			operands[i] = ops.Must(operand.Convert(t.DType()))
		}
	}
	operands[0] = t
	out, err := ops.Run(env, n, operands)
	if err == nil && t.DType() != own.DType() {
		out[0], err = out[0].(*tensor.Tensor).Convert(own.DType())
	}
	return out, err
}
