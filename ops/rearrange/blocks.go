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
			return depthToSpace{blockSize(a), a.Opset >= 11 && a.Choice("mode", "DCR", "CRD") == "CRD"}
		}},
		ops.Def{Name: "SpaceToDepth", Since: 1, Inputs: one, Build: func(a *ops.Attrs) graph.Op {
			return spaceToDepth{blockSize(a), a.Opset >= 28 && a.Choice("mode", "DCR", "CRD") == "CRD"}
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

// shuffle fills out with in, seen in a shape and then transposed.
func shuffle(out, in *tensor.Tensor, shape, perm []int) error {
	moved := ops.Must(ops.Must(in.Reshape(shape...)).Transpose(perm...))
	return ops.Must(out.Reshape(moved.Shape()...)).CopyFrom(moved)
}

type depthToSpace struct {
	block        int
	channelFirst bool // mode CRD: the channel varies more slowly than the position in the block
}

func (d depthToSpace) Infer(in []graph.Type) ([]graph.Type, error) {
	s := in[0].Shape
	if len(s) != 4 {
		return nil, errNotImages
	}
	channels, err := divide("depth", s[1], d.block*d.block)
	return []graph.Type{graph.TensorOf(in[0].DType, graph.Shape{s[0], channels, s[2].Times(d.block), s[3].Times(d.block)})}, err
}

func (d depthToSpace) Eval(_ *ops.Env, in, out []*tensor.Tensor) error {
	n, c, h, w, b := in[0].Dim(0), out[0].Dim(1), in[0].Dim(2), in[0].Dim(3), d.block
	if d.channelFirst {
		return shuffle(out[0], in[0], []int{n, c, b, b, h, w}, []int{0, 1, 4, 2, 5, 3})
	}
	return shuffle(out[0], in[0], []int{n, b, b, c, h, w}, []int{0, 3, 4, 1, 5, 2})
}

// KeepsRowsApart implements ops.RowKeeper.
func (depthToSpace) KeepsRowsApart(r *ops.Rows) bool { return r.AreSamples() }

type spaceToDepth struct {
	block        int
	channelFirst bool
}

func (d spaceToDepth) Infer(in []graph.Type) ([]graph.Type, error) {
	s := in[0].Shape
	if len(s) != 4 {
		return nil, errNotImages
	}
	height, errHeight := divide("height", s[2], d.block)
	width, errWidth := divide("width", s[3], d.block)
	shape := graph.Shape{s[0], s[1].Times(d.block * d.block), height, width}
	return []graph.Type{graph.TensorOf(in[0].DType, shape)}, errors.Join(errHeight, errWidth)
}

func (d spaceToDepth) Eval(_ *ops.Env, in, out []*tensor.Tensor) error {
	n, c, h, w, b := in[0].Dim(0), in[0].Dim(1), out[0].Dim(2), out[0].Dim(3), d.block
	if d.channelFirst {
		return shuffle(out[0], in[0], []int{n, c, h, b, w, b}, []int{0, 1, 3, 5, 2, 4})
	}
	return shuffle(out[0], in[0], []int{n, c, h, b, w, b}, []int{0, 3, 5, 1, 2, 4})
}

// KeepsRowsApart implements ops.RowKeeper.
func (spaceToDepth) KeepsRowsApart(r *ops.Rows) bool { return r.AreSamples() }
