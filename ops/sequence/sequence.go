// Package sequence defines the operators on sequences and optionals.
//
// In the element type of a sequence, a known dimension holds for every element, while a symbol
// stands for any size: elements may differ there.
// None of its names is promised.
package sequence

import (
	"errors"
	"fmt"
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/opkit"
	"github.com/kiln/kiln/tensor"
)

func init() {
	ops.Register(
		ops.Def{Name: "SequenceEmpty", Since: 11, Build: func(a *ops.Attrs) graph.Op {
			dtype := tensor.DType(a.Int("dtype", int(tensor.Float32)))
			if !dtype.Valid() {
				a.Failf("attribute \"dtype\" is %d, which is no element type", dtype)
			}
			return empty{dtype}
		}},
		plain("SequenceConstruct", 11, 1, ops.Variadic, construct{}),
		plain("SequenceInsert", 11, 2, 3, insert{}),
		plain("SequenceAt", 11, 2, 2, at{}),
		plain("SequenceErase", 11, 1, 2, erase{}),
		plain("SequenceLength", 11, 1, 1, length{}),
	)
}

// plain defines an operator that has no attributes.
func plain(name string, since, least, most int, op ops.Dynamic) ops.Def {
	return ops.Def{Name: name, Since: since, Inputs: ops.Range{Min: least, Max: most}, Build: func(*ops.Attrs) graph.Op { return op }}
}

// Of returns the type of a sequence of elements of a type.
func Of(elem graph.Type) graph.Type {
	elem = elem.Bare()
	return graph.Type{Kind: graph.SequenceKind, Elem: &elem}
}

// Element returns the type of one element of a sequence, with symbols of its own.
func Element(t graph.Type) (graph.Type, error) {
	if t.Kind != graph.SequenceKind {
		return graph.Type{}, fmt.Errorf("needs a sequence, got %s", t)
	}
	return Renamed(*t.Elem), nil
}

// Renamed returns t without its contents, and with a new symbol for each dimension that is not known.
func Renamed(t graph.Type) graph.Type {
	t.Shape = slices.Clone(t.Shape)
	for i, d := range t.Shape {
		if _, known := d.Int(); !known {
			t.Shape[i] = graph.Unknown()
		}
	}
	return t.Bare()
}

type empty struct{ dtype tensor.DType }

func (e empty) Infer([]graph.Type) ([]graph.Type, error) {
	return ops.Types(Of(graph.Unranked(e.dtype)))
}

func (empty) Compute(*ops.Env, []tensor.Value) ([]tensor.Value, error) {
	return []tensor.Value{tensor.Sequence{}}, nil
}

type construct struct{ ops.AnyRank }

func (construct) Infer(in []graph.Type) ([]graph.Type, error) {
	elem := in[0]
	for _, t := range in {
		if t.Kind != graph.TensorKind {
			return nil, fmt.Errorf("an element must be a tensor, got %s", t)
		}
		elem = opkit.Either(elem, t)
	}
	return []graph.Type{Of(elem)}, ops.SameDType(in...)
}

func (op construct) Compute(_ *ops.Env, in []tensor.Value) ([]tensor.Value, error) {
	return []tensor.Value{tensor.Sequence(slices.Clone(in))}, opkit.Validate(op, in)
}

// positioned checks a sequence and a position in it, and returns the type of an element.
func positioned(seq, position graph.Type) (graph.Type, error) {
	elem, errElem := Element(seq)
	_, err := opkit.IntOperand("the position", position, 0)
	return elem, errors.Join(errElem, err)
}

// locate validates the operands of op, and returns the sequence, which is the first, and the position,
// which is the last. The position may be at most last+spare, and that is its default.
func locate(op graph.Op, in []tensor.Value, spare int) (tensor.Sequence, int, error) {
	if err := opkit.Validate(op, in); err != nil {
		return nil, 0, err
	}
	seq := in[0].(tensor.Sequence)
	position := int64(len(seq) - 1 + spare)
	if given, ok := in[len(in)-1].(*tensor.Tensor); ok {
		position = ops.Ints(given)[0]
	}
	if position < -int64(len(seq)) || position >= int64(len(seq)+spare) {
		return nil, 0, fmt.Errorf("position %d is out of range for a %s", position, seq)
	}
	if position < 0 {
		position += int64(len(seq))
	}
	return seq, int(position), nil
}

type insert struct{ ops.AnyRank }

func (insert) Infer(in []graph.Type) ([]graph.Type, error) {
	elem, err := positioned(in[0], in[2])
	if err != nil {
		return nil, err
	}
	if in[1].Kind != graph.TensorKind || elem.Kind != graph.Opaque && elem.DType != in[1].DType {
		return nil, fmt.Errorf("cannot insert %s into %s", in[1], in[0])
	}
	return ops.Types(Of(opkit.Either(elem, in[1])))
}

func (op insert) Compute(_ *ops.Env, in []tensor.Value) ([]tensor.Value, error) {
	seq, position, err := locate(op, in, 1)
	if err != nil {
		return nil, err
	}
	return []tensor.Value{slices.Concat(seq[:position], tensor.Sequence{in[1]}, seq[position:])}, nil
}

type at struct{ ops.AnyRank }

func (at) Infer(in []graph.Type) ([]graph.Type, error) {
	elem, err := positioned(in[0], in[1])
	return []graph.Type{elem}, err
}

func (op at) Compute(_ *ops.Env, in []tensor.Value) ([]tensor.Value, error) {
	seq, position, err := locate(op, in, 0)
	if err != nil {
		return nil, err
	}
	return []tensor.Value{seq[position]}, nil
}

type erase struct{ ops.AnyRank }

func (erase) Infer(in []graph.Type) ([]graph.Type, error) {
	_, err := positioned(in[0], in[1])
	return []graph.Type{in[0]}, err
}

func (op erase) Compute(_ *ops.Env, in []tensor.Value) ([]tensor.Value, error) {
	seq, position, err := locate(op, in, 0)
	if err != nil {
		return nil, err
	}
	return []tensor.Value{slices.Delete(slices.Clone(seq), position, position+1)}, nil
}

type length struct{ ops.AnyRank }

func (length) Infer(in []graph.Type) ([]graph.Type, error) {
	_, err := Element(in[0])
	return []graph.Type{graph.TensorOf(tensor.Int64, nil)}, err
}

func (op length) Compute(_ *ops.Env, in []tensor.Value) ([]tensor.Value, error) {
	seq, _ := in[0].(tensor.Sequence)
	return []tensor.Value{tensor.Scalar(int64(len(seq)))}, opkit.Validate(op, in)
}
