package compound

import (
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

// ChainedConv is two convolutions in one node, so that a device need not store the first one's
// result. Its operands are those of First, and then those of Second but for its image.
type ChainedConv struct {
	First, Second *Lowered // of a *Conv
	FirstInputs   int
}

// Infer implements graph.Op.
func (c *ChainedConv) Infer(in []graph.Type) ([]graph.Type, error) {
	between, err := c.First.Infer(in[:c.FirstInputs])
	if err != nil {
		return nil, err
	}
	return c.Second.Infer(slices.Concat(between, in[c.FirstInputs:]))
}

// Eval implements Kernel.
func (c *ChainedConv) Eval(env *ops.Env, in, out []*tensor.Tensor) error {
	between, err := ops.EvalFirst(env, c.First, in[:c.FirstInputs]...)
	if err != nil {
		return err
	}
	return c.Second.Eval(env, append([]*tensor.Tensor{between}, in[c.FirstInputs:]...), out)
}

// MultiplyAdds implements ops.Multiplier.
func (c *ChainedConv) MultiplyAdds(in, out []graph.Type) float64 {
	between := ops.Must(c.First.Infer(in[:c.FirstInputs]))
	return c.First.MultiplyAdds(in[:c.FirstInputs], between) + c.Second.MultiplyAdds(slices.Concat(between, in[c.FirstInputs:]), out)
}

// TableBytes implements ops.Tabulator.
func (c *ChainedConv) TableBytes(in, out []graph.Type) (bytes float64) {
	return ops.TableBytes(c.Second.Base, append(in[:1:1], in[c.FirstInputs:]...), out)
}
