package compound

import (
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/opkit"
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

// MultiplyAdds counts the work of both, for known shapes that Infer accepted.
func (c *ChainedConv) MultiplyAdds(in []graph.Type) float64 {
	work := func(result, filter graph.Type) float64 {
		return float64(ops.Product(opkit.KnownDims(result))) * float64(ops.Product(opkit.KnownDims(filter)[1:]))
	}
	return work(ops.Must(c.First.Infer(in[:c.FirstInputs]))[0], in[1]) + work(ops.Must(c.Infer(in))[0], in[c.FirstInputs])
}

// TableBytes implements ops.Tabulator.
func (op *ChainedConv) TableBytes(in, out []graph.Type) (bytes float64) {
	return ops.TableBytes(op.Second.Base, append(in[:1:1], in[op.FirstInputs:]...), out)
}
