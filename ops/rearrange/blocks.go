// Package rearrange defines the operators that move elements without computing.
// None of its names is promised.
package rearrange

import (
	"errors"
	"fmt"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/opkit"
	"github.com/kiln/kiln/tensor"
)

func init() {
	one := ops.Range{Min: 1, Max: 1}
	ops.Register(
		ops.Def{Name: "DepthToSpace", Since: 1, Inputs: one, Build: func(a *ops.Attrs) graph.Op {
			return DepthToSpace{blockSize(a), a.Opset >= 11 && a.Choice("mode", "DCR", "CRD") == "CRD"}
		}},
		ops.Def{Name: "SpaceToDepth", Since: 1, Inputs: one, Build: func(a *ops.Attrs) graph.Op {
			return SpaceToDepth{blockSize(a), a.Opset >= 28 && a.Choice("mode", "DCR", "CRD") == "CRD"}
		}},
	)
}

func blockSize(a *ops.Attrs) int {
	a.Require("blocksize")
	block := a.Int("blocksize", 1)
	if block < 1 || opkit.CheckExtent(graph.KnownShape(block, block)) != nil {
		a.Failf("attribute \"blocksize\" cannot be %d", block)
	}
	return block
}

var errNotImages = errors.New("the input must have the four axes N, C, H and W")

func divide(what string, size graph.Dim, by int) (graph.Dim, error) {
	if n, _ := size.Int(); n%by != 0 {
		return size, fmt.Errorf("the %s, %d, is not a multiple of %d", what, n, by)
	}
	return size.Div(graph.Known(by)), nil
}

// shuffled returns the view of a tensor that is seen in a shape and then transposed, and the view's shape.
func shuffled(shape, perm []int) (ops.View, []int) {
	return ops.View{Strides: ops.Permute(ops.DenseStrides(shape), perm)}, ops.Permute(shape, perm)
}

func copyView(out, in *tensor.Tensor, asView func(in, out []int) (ops.View, []int)) error {
	if out.Len() == 0 {
		return nil
	}
	view, shape := asView(in.Shape(), out.Shape())
	return ops.Must(out.Reshape(shape...)).CopyFrom(view.Of(in, shape))
}

// DepthToSpace moves channels into square blocks of pixels.
type DepthToSpace struct {
	block        int
	channelFirst bool // mode CRD: the channel varies more slowly than the position in the block
}

// Infer implements graph.Op.
func (d DepthToSpace) Infer(in []graph.Type) ([]graph.Type, error) {
	s := in[0].Shape
	if len(s) != 4 {
		return nil, errNotImages
	}
	channels, err := divide("depth", s[1], d.block*d.block)
	return []graph.Type{graph.TensorOf(in[0].DType, graph.Shape{s[0], channels, s[2].Times(d.block), s[3].Times(d.block)})}, err
}

// Eval implements ops.Kernel.
func (d DepthToSpace) Eval(_ *ops.Env, in, out []*tensor.Tensor) error {
	return copyView(out[0], in[0], d.AsView)
}

// AsView returns the result as a view of the operand, in a shape of more axes.
func (d DepthToSpace) AsView(in, out []int) (view ops.View, shape []int) {
	n, c, h, w, b := in[0], out[1], in[2], in[3], d.block
	if d.channelFirst {
		return shuffled([]int{n, c, b, b, h, w}, []int{0, 1, 4, 2, 5, 3})
	}
	return shuffled([]int{n, b, b, c, h, w}, []int{0, 3, 4, 1, 5, 2})
}

// KeepsRowsApart implements ops.RowKeeper.
func (DepthToSpace) KeepsRowsApart(r *ops.Rows) bool { return r.AreSamples() }

// SpaceToDepth moves square blocks of pixels into channels.
type SpaceToDepth struct {
	block        int
	channelFirst bool
}

// Infer implements graph.Op.
func (d SpaceToDepth) Infer(in []graph.Type) ([]graph.Type, error) {
	s := in[0].Shape
	if len(s) != 4 {
		return nil, errNotImages
	}
	height, errHeight := divide("height", s[2], d.block)
	width, errWidth := divide("width", s[3], d.block)
	shape := graph.Shape{s[0], s[1].Times(d.block * d.block), height, width}
	return []graph.Type{graph.TensorOf(in[0].DType, shape)}, errors.Join(errHeight, errWidth)
}

// Eval implements ops.Kernel.
func (d SpaceToDepth) Eval(_ *ops.Env, in, out []*tensor.Tensor) error {
	return copyView(out[0], in[0], d.AsView)
}

// AsView returns the result as a view of the operand, in a shape of more axes.
func (d SpaceToDepth) AsView(in, out []int) (view ops.View, shape []int) {
	n, c, h, w, b := in[0], in[1], out[2], out[3], d.block
	if d.channelFirst {
		return shuffled([]int{n, c, h, b, w, b}, []int{0, 1, 3, 5, 2, 4})
	}
	return shuffled([]int{n, c, h, b, w, b}, []int{0, 3, 5, 1, 2, 4})
}

// KeepsRowsApart implements ops.RowKeeper.
func (SpaceToDepth) KeepsRowsApart(r *ops.Rows) bool { return r.AreSamples() }
