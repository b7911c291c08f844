package exec

import (
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

// Weights returns the bytes that the plan's constants take, as its devices hold them.
func (p *Plan) Weights() int { return p.weights }

// weight is a constant in one place.
type weight struct {
	value *graph.Value
	place place
}

// weigh counts a constant that stays in a place as it is. v may be anything else.
func (pl *planner) weigh(v *graph.Value, where place) {
	if key := (weight{v, where}); v.Const() != nil && !pl.weighed[key] {
		pl.weighed[key] = true
		pl.weights += sizeOf(v.Const())
	}
}

// weighAbsorbed counts a constant that a kernel took in, unless its device will say what it made of it.
func (pl *planner) weighAbsorbed(v *graph.Value, where place) {
	if _, tells := pl.targets[where].Session.(device.Packer); !tells {
		pl.weigh(v, where)
	}
}

// weighRest counts what the devices have packed, the inputs' defaults, and the attributes of
// classical models, which keep their trees and coefficients there.
func (pl *planner) weighRest(main *graph.Graph) {
	for _, target := range pl.targets {
		if packer, ok := target.Session.(device.Packer); ok {
			pl.weights += packer.PackedBytes()
		}
	}
	for _, in := range main.Inputs {
		pl.weights += sizeOf(in.Default)
	}
	for n := range main.AllNodes() {
		if n.Domain == "ai.onnx.ml" {
			for _, attribute := range n.Attrs {
				pl.weights += sizeOfAttribute(attribute)
			}
		}
	}
}

func sizeOfAttribute(attribute any) int {
	switch a := attribute.(type) {
	case []float32:
		return 4 * len(a)
	case []int64:
		return 8 * len(a)
	case []string:
		return sizeOf(ops.Must(tensor.FromSlice(a, len(a))))
	case *tensor.Tensor:
		return sizeOf(a)
	default:
		return 0
	}
}

// sizeOf returns the bytes of a value's elements.
func sizeOf(v tensor.Value) (size int) {
	switch v := v.(type) {
	case *tensor.Tensor:
		if v == nil {
			return 0
		}
		if v.DType() == tensor.String {
			texts, _ := tensor.Data[string](v) // values are contiguous
			for _, text := range texts {
				size += len(text)
			}
		}
		size += v.Len() * v.DType().Size()
	case tensor.Sequence:
		for _, item := range v {
			size += sizeOf(item)
		}
	case tensor.Map:
		size = sizeOf(v.Keys) + sizeOf(v.Values)
	case tensor.Optional:
		size = sizeOf(v.Value)
	}
	return size
}
