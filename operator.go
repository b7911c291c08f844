package kiln

import (
	"context"
	"fmt"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/engine"
	"github.com/kiln/kiln/ops/region"
	"github.com/kiln/kiln/tensor"
)

// Operator is an operator written in Go: either as Run, with Infer, or as Elementwise. An error or a
// panic in any of these becomes a [NodeError].
//
// Each function gets the node's attributes, which it must not change. Each is an int64, a float32,
// a string, a *tensor.Tensor, or a slice of one of those.
type Operator struct {
	// Domain and Name are those of the model's nodes, at any opset. The domain "" is ai.onnx.
	Domain, Name string

	// Infer declares the outputs, at load, where it may be called several times for a node. It
	// may be nil, but then the nodes that read the outputs run on the slow reference kernels.
	//
	// Only the DType and the Shape of a result are read: a nil Shape leaves the rank open, a Size
	// of -1 leaves a dimension open, and no DType leaves everything open, as for a sequence.
	// An omitted input is the zero ValueInfo. Every run's outputs are checked against the results.
	Infer func(attributes map[string]any, inputs []ValueInfo) ([]ValueInfo, error)

	// Run returns a value for each output, which may be an input or a view of one. An omitted
	// input is nil, and tensors are contiguous. Run must not change or keep its inputs, and is
	// called from as many goroutines as run the model. Such nodes run on the host, and are never
	// folded, merged or fused.
	Run func(ctx context.Context, attributes map[string]any, inputs []tensor.Value) ([]tensor.Value, error)

	// Elementwise writes the formula of each output, from one element of each input. The inputs
	// broadcast together. Kiln folds and fuses such nodes as it does its own, and compiles them
	// for any device. Floats narrower than float32 arrive as float32, and if no input is wider,
	// float32 results are rounded back. It may be called several times for a node.
	Elementwise func(b *region.Builder, attributes map[string]any, inputs []region.Ref) ([]region.Ref, error)
}

// WithOperator adds an operator to one model. It takes the place of any of Kiln's own with that name.
func WithOperator(op Operator) Option {
	custom := engine.Operator{Run: op.Run, Formula: op.Elementwise}
	if op.Infer != nil {
		custom.Infer = op.inferTypes
	}
	return Option{func(cfg *engine.Config) { cfg.Custom = append(cfg.Custom, custom.Def(op.Domain, op.Name)) }}
}

func (op Operator) inferTypes(attributes map[string]any, in []graph.Type) ([]graph.Type, error) {
	inputs := make([]ValueInfo, len(in))
	for i, t := range in {
		if t.Present() {
			inputs[i] = describe("", t)
		}
	}
	outputs, err := op.Infer(attributes, inputs)
	if err != nil {
		return nil, err
	}
	out := make([]graph.Type, len(outputs))
	for i, info := range outputs {
		if out[i], err = info.declaredType(); err != nil {
			return nil, fmt.Errorf("output %d is declared with %w", i, err)
		}
	}
	return out, nil
}

func (info ValueInfo) declaredType() (graph.Type, error) {
	switch {
	case info.DType == 0:
		return graph.Type{Kind: graph.Opaque}, nil
	case !info.DType.Valid():
		return graph.Type{}, fmt.Errorf("the unknown element type %d", info.DType)
	case info.Shape == nil:
		return graph.Unranked(info.DType), nil
	}
	shape := graph.UnknownShape(len(info.Shape))
	for axis, d := range info.Shape {
		if d.Size != -1 {
			shape[axis] = graph.Known(d.Size)
		}
	}
	return graph.TensorOf(info.DType, shape), nil
}
