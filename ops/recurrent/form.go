package recurrent

import (
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops/opkit"
	"github.com/kiln/kiln/tensor"
)

// Form is what a tuned kernel needs to know of a Layer.
type Form struct {
	Gates             int    // 1 for RNN, 3 for GRU and 4 for LSTM
	Reversed          []bool // for each direction
	Clip              float64
	BatchFirst        bool
	LinearBeforeReset bool
	Standard          bool // it has the default activations, and a forget gate of its own
}

// Form describes the layer.
func (op *Layer) Form() Form {
	return Form{op.gates, op.reversed, op.clip, op.batchFirst, op.linearBeforeReset, op.defaultActivations && !op.inputForget}
}

// Fits reports whether weights have the shapes that the layer needs. The bias may be nil.
func (f Form) Fits(w, r, bias *tensor.Tensor) bool {
	if w.Rank() != 3 || r.Rank() != 3 {
		return false
	}
	directions, units := len(f.Reversed), f.Gates*r.Dim(2)
	return slices.Equal(w.Shape()[:2], []int{directions, units}) && slices.Equal(r.Shape()[:2], w.Shape()[:2]) &&
		(bias == nil || slices.Equal(bias.Shape(), []int{directions, 2 * units}))
}

// Operands names the operands of a Layer. Those that are omitted are zero.
type Operands[T any] struct{ X, W, R, Bias, Lengths, Hidden, Cell, Peepholes T }

// Named returns a node's operands by name.
func Named[T any](in []T) Operands[T] {
	in = padOperands(in)
	return Operands[T]{in[inX], in[inW], in[inR], in[inBias], in[inLengths], in[inHidden], in[inCell], in[inPeepholes]}
}

// MultiplyAdds implements ops.Multiplier.
func (*Layer) MultiplyAdds(in, _ []graph.Type) float64 {
	return opkit.Count(in[inX].Shape[:2]) * (opkit.Count(in[inW].Shape) + opkit.Count(in[inR].Shape))
}
