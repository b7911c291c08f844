package onnxgo

import (
	"fmt"
	"slices"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

// doubt is an operation whose meaning changes at an opset, with nothing in its form to tell on which
// side it is. Most such changes matter only for some shapes, so a run fetches those and checks them.
type doubt struct {
	op       *operation
	since    int
	operands []string
	differs  func(shapes [][]int) bool // of those operands
}

// doubts returns those that the possible opsets of ai.onnx leave open.
func (r reading) doubts(operations []*operation) (open []doubt) {
	for i, op := range operations {
		if r.domains[i] != "" || r.custom[i] || len(op.inputs) == 0 {
			continue
		}
		if d := doubtOf(op); d.differs != nil && r.possible[""].straddle(d.since) {
			open = append(open, d)
		}
	}
	return open
}

// doubtOf leaves out the changes after which the old form is an error.
func doubtOf(op *operation) doubt {
	axis, hasAxis := op.attributes["axis"].(int64)
	switch op.kind {
	case "Softmax", "LogSoftmax", "Hardmax":
		if hasAxis && axis == -1 {
			break
		}
		return doubt{op, 13, op.inputs[:1], func(shapes [][]int) bool {
			x := shapes[0]
			if hasAxis { // the axes after it used to join it
				return ops.Product(x[(int(axis)+len(x))%len(x)+1:]) > 1
			}
			return len(x) > 2 && ops.Product(x[1:len(x)-1]) > 1 // all but the first, and now the last
		}}
	case "PRelu": // a list of slopes lay along the channels, and now lies along the last axis
		return doubt{op, 7, op.inputs, func(shapes [][]int) bool {
			x, slope := shapes[0], shapes[1]
			return len(x) > 2 && len(slope) == 1 && slope[0] > 1 && slope[0] == x[1]
		}}
	case "RoiAlign": // the default of coordinate_transformation_mode
		return doubt{op, 16, nil, func([][]int) bool { return true }}
	case "DFT": // the default axis was 1, and is now -2
		return doubt{op, 20, op.inputs[:1], func(shapes [][]int) bool { return len(shapes[0]) > 3 }}
	case "Attention": // a mask one key wide was broadcast, and is now padded
		if len(op.inputs) > 3 && op.inputs[3] != "" {
			return doubt{op, 24, op.inputs[3:4], func(shapes [][]int) bool {
				return slices.Equal(shapes[0][max(len(shapes[0])-1, 0):], []int{1})
			}}
		}
	}
	return doubt{}
}

// shapeName names the output that holds the shape of a value. It is no name that an exporter writes.
func shapeName(value string) string { return value + "\x00shape" }

// check fails if the other meaning would have given the run other results.
func (d doubt) check(outputs kiln.Values) error {
	shapes := make([][]int, len(d.operands))
	for i, name := range d.operands {
		for _, size := range ops.Ints(outputs[shapeName(name)].(*tensor.Tensor)) {
			shapes[i] = append(shapes[i], int(size))
		}
	}
	if !d.differs(shapes) {
		return nil
	}
	return fmt.Errorf("node %q (%s) gives one result before opset %d and another from then on, "+
		"and onnx-go hides which the model has: call SetOpset", d.op.name(), d.op.kind, d.since)
}
