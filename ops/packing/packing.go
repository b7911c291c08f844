// Package packing defines Pack and Unpack, which store small codes as a stream of bits along an axis.
// None of its names is promised.
package packing

import (
	"fmt"
	"math"
	"math/bits"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/opkit"
	"github.com/kiln/kiln/tensor"
)

func init() {
	ops.Register(
		ops.Def{Name: "Pack", Since: 29, Inputs: ops.Range{Min: 1, Max: 1}, Build: func(a *ops.Attrs) graph.Op {
			op := &pack{readCoding(a), opkit.DTypeAttr(a, "output_type", tensor.Uint8)}
			if !isWord(op.word) {
				a.Failf("output_type is %s, want uint8 or uint32", op.word)
			}
			return op
		}},
		ops.Def{Name: "Unpack", Since: 29, Inputs: ops.Range{Min: 2, Max: 2}, Build: func(a *ops.Attrs) graph.Op {
			return &unpack{coding: readCoding(a)}
		}},
	)
}

func isWord(dtype tensor.DType) bool { return dtype == tensor.Uint8 || dtype == tensor.Uint32 }

// coding takes each group of codes as the digits of a number, lowest first.
type coding struct {
	ops.AnyRank
	opkit.OnAxis
	radix   int64
	group   int
	numbers int64 // how many a group can stand for
	width   int   // the bits that such a number takes
}

func readCoding(a *ops.Attrs) coding {
	c := coding{OnAxis: opkit.OnAxis{Axis: a.Int("axis", -1)}, numbers: 1}
	size, radix, group := a.Int("bits", 1), a.Int("radix", 2), a.Int("group_size", 1)
	switch {
	case a.Has("bits") == a.Has("radix") || a.Has("radix") != a.Has("group_size"):
		a.Failf("needs either bits, or radix and group_size")
	case size < 1 || size > 8:
		a.Failf("bits is %d, want 1 to 8", size)
	case radix < 2 || radix > 256:
		a.Failf("radix is %d, want 2 to 256", radix)
	case group < 1:
		a.Failf("group_size is %d, want 1 or more", group)
	case a.Has("bits"):
		c.radix, c.group = 1<<size, 1
	default:
		c.radix, c.group = int64(radix), group
	}
	for range c.group {
		if c.numbers > math.MaxInt64/c.radix {
			a.Failf("a group of %d codes of radix %d does not fit int64", group, radix)
			break
		}
		c.numbers *= c.radix
	}
	c.width = bits.Len64(uint64(c.numbers - 1))
	return c
}

// words returns how many words so many codes take.
func (c *coding) words(codes graph.Dim, word tensor.DType) graph.Dim {
	ceil := func(n graph.Dim, by int) graph.Dim { return n.Plus(by - 1).Div(graph.Known(by)) }
	return ceil(ceil(codes, c.group).Times(c.width), word.Bits())
}

// mapRows has f fill each row of out along the axis, which starts as zeros, from that row of in.
func (c *coding) mapRows(env *ops.Env, in, out *tensor.Tensor, f func(from, to []int64) error) error {
	if out.Len() == 0 {
		return nil
	}
	axis := c.AxisIn(in.Rank())
	outer, size, inner := ops.Around(in.Shape(), axis)
	x, y := ops.Ints(in), make([]int64, out.Len())
	from, to := make([]int64, size), make([]int64, out.Dim(axis))
	for row := range outer * inner {
		env.Poll()
		for i := range from {
			from[i] = x[(row/inner*size+i)*inner+row%inner]
		}
		clear(to)
		if err := f(from, to); err != nil {
			return err
		}
		for i, v := range to {
			y[(row/inner*len(to)+i)*inner+row%inner] = v
		}
	}
	ops.Store(out, y)
	return nil
}

type pack struct {
	coding
	word tensor.DType
}

func (op *pack) Infer(in []graph.Type) ([]graph.Type, error) {
	x := in[0]
	if x.DType != tensor.Uint8 {
		return nil, fmt.Errorf("the codes must be uint8, got %s", x.DType)
	}
	if !x.Ranked {
		return ops.Types(graph.Unranked(op.word))
	}
	axis, err := ops.Axis(op.Axis, x.Rank())
	if err != nil {
		return nil, err
	}
	return ops.Types(opkit.WithDim(x, axis, op.words(x.Shape[axis], op.word)).As(op.word))
}

func (op *pack) Eval(env *ops.Env, in, out []*tensor.Tensor) error {
	size := op.word.Bits()
	return op.mapRows(env, in[0], out[0], func(codes, words []int64) error {
		for first, at := 0, 0; first < len(codes); first += op.group {
			number, place := int64(0), int64(1)
			for _, code := range codes[first:min(first+op.group, len(codes))] {
				if code >= op.radix {
					return fmt.Errorf("code %d is out of range, want 0 to %d", code, op.radix-1)
				}
				number, place = number+code*place, place*op.radix
			}
			for bit := range op.width {
				words[at/size] |= number >> bit & 1 << (at % size)
				at++
			}
		}
		return nil
	})
}

type unpack struct{ coding }

func (*unpack) ValueInputs() []int { return []int{1} }

func (op *unpack) Infer(in []graph.Type) ([]graph.Type, error) {
	var c opkit.OperandCheck
	x := in[0]
	c.That(isWord(x.DType), "the words must be uint8 or uint32, got %s", x.DType)
	count, err := opkit.IntOperand("count", in[1], 0)
	c.Keep(err)
	c.Keep(opkit.CheckExtent(graph.Shape{count}))
	if !x.Ranked || c.Err() != nil {
		return c.Types(graph.Unranked(tensor.Uint8))
	}
	axis, err := ops.Axis(op.Axis, x.Rank())
	if err != nil {
		return nil, err
	}
	want := op.words(count, x.DType)
	c.That(!want.Differs(x.Shape[axis]), "%s codes take %s words, but there are %s", count, want, x.Shape[axis])
	return c.Types(opkit.WithDim(x, axis, count).As(tensor.Uint8))
}

func (op *unpack) Eval(env *ops.Env, in, out []*tensor.Tensor) error {
	size := in[0].DType().Bits()
	return op.mapRows(env, in[0], out[0], func(words, codes []int64) error {
		for first, at := 0, 0; first < len(codes); first += op.group {
			var number int64
			for bit := range op.width {
				number |= words[at/size] >> (at % size) & 1 << bit
				at++
			}
			if number >= op.numbers {
				return fmt.Errorf("%d stands for no group of %d codes of radix %d", number, op.group, op.radix)
			}
			for i := first; i < min(first+op.group, len(codes)); i++ {
				codes[i], number = number%op.radix, number/op.radix
			}
		}
		return nil
	})
}
