package sequence

import (
	"errors"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

func init() {
	ops.Register(
		ops.Def{Name: "Optional", Since: 15, Inputs: ops.Range{Max: 1}, Build: func(a *ops.Attrs) graph.Op {
			return optional{declared: ops.Attr(a, "type", graph.Type{})}
		}},
		plain("OptionalHasElement", 15, 1, 1, hasElement{}),
		plain("OptionalHasElement", 18, 0, 1, hasElement{}),
		plain("OptionalGetElement", 15, 1, 1, getElement{}),
	)
}

type optional struct {
	ops.AnyRank
	declared graph.Type
}

func (o optional) Infer(in []graph.Type) ([]graph.Type, error) {
	elem := in[0].Bare()
	if !elem.Present() {
		elem = o.declared
	}
	if !elem.Present() {
		return nil, errors.New("needs an operand or the attribute \"type\"")
	}
	return ops.Types(graph.Type{Kind: graph.OptionalKind, Elem: &elem})
}

func (optional) Compute(_ *ops.Env, in []tensor.Value) ([]tensor.Value, error) {
	return []tensor.Value{tensor.Optional{Value: in[0]}}, nil
}

// content returns what an optional holds. Any other value counts as an optional that holds it.
func content(v tensor.Value) tensor.Value {
	if wrapped, ok := v.(tensor.Optional); ok {
		return wrapped.Value
	}
	return v
}

type hasElement struct{ ops.AnyRank }

func (hasElement) Infer([]graph.Type) ([]graph.Type, error) {
	return ops.Types(graph.TensorOf(tensor.Bool, nil))
}

func (hasElement) Compute(_ *ops.Env, in []tensor.Value) ([]tensor.Value, error) {
	return []tensor.Value{tensor.Scalar(content(in[0]) != nil)}, nil
}

type getElement struct{ ops.AnyRank }

func (getElement) Infer(in []graph.Type) ([]graph.Type, error) {
	if in[0].Kind == graph.OptionalKind {
		return ops.Types(Renamed(*in[0].Elem))
	}
	return ops.Types(in[0].Bare())
}

func (getElement) Compute(_ *ops.Env, in []tensor.Value) ([]tensor.Value, error) {
	if content(in[0]) == nil {
		return nil, errors.New("the optional is empty")
	}
	return []tensor.Value{content(in[0])}, nil
}
