// Package vision has the operators of object detection, and the image decoder.
// None of its names is promised.
package vision

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/opkit"
	"github.com/kiln/kiln/tensor"
)

func init() {
	ops.Register(ops.Def{Name: "NonMaxSuppression", Since: 10, Inputs: ops.Range{Min: 2, Max: 5}, Build: func(a *ops.Attrs) graph.Op {
		return &Suppression{Centred: a.Bool("center_point_box", false)}
	}})
}

// Suppression keeps, for each image and class, the best boxes that overlap no better one too much.
type Suppression struct {
	ops.AnyRank
	Centred bool // a box is a centre and a size, not two corners
}

// Infer implements graph.Op.
func (*Suppression) Infer(in []graph.Type) ([]graph.Type, error) {
	var c opkit.OperandCheck
	c.Keep(opkit.RequireTensors(in...))
	c.Keep(ops.SameFloat(in[0], in[1], in[3], in[4]))
	c.Integer("max_output_boxes_per_class", in[2])
	for i, name := range []string{"max_output_boxes_per_class", "iou_threshold", "score_threshold"} {
		if !in[2+i].Shape.Size().Is(0) {
			c.Keep(opkit.CheckOneElement(name, in[2+i]))
		}
	}
	if in[0].Ranked && in[1].Ranked {
		scores := c.Dims("scores", in[1], 3)
		c.Shape("boxes", in[0], scores[0], scores[2], graph.Known(4))
	}
	return c.Types(graph.TensorOf(tensor.Int64, graph.Shape{graph.Unknown(), graph.Known(3)}))
}

// box is measured in float32, so that an overlap which is exactly the threshold compares as equal.
type box struct {
	low, high [2]float32
	area      float32
}

func (op *Suppression) box(v []float64) box {
	var b box
	for axis := range 2 {
		from, to := float32(v[axis]), float32(v[axis+2])
		if op.Centred {
			from, to = from-to/2, from+to/2
		}
		b.low[axis], b.high[axis] = min(from, to), max(from, to)
	}
	b.area = (b.high[0] - b.low[0]) * (b.high[1] - b.low[1])
	return b
}

func (b *box) overlaps(c *box, threshold float32) bool {
	height := min(b.high[0], c.high[0]) - max(b.low[0], c.low[0])
	width := min(b.high[1], c.high[1]) - max(b.low[1], c.low[1])
	shared := float32(height * width) // the conversion forbids a fused multiply-add
	return height > 0 && width > 0 && shared/(b.area+c.area-shared) > threshold
}

// CheckThreshold rejects an iou_threshold that is out of range.
func (*Suppression) CheckThreshold(threshold float32) error {
	if valid := threshold >= 0 && threshold <= 1; !valid {
		return fmt.Errorf("iou_threshold is %v, want 0 to 1", threshold)
	}
	return nil
}

// Compute implements ops.Dynamic.
func (op *Suppression) Compute(env *ops.Env, in []tensor.Value) ([]tensor.Value, error) {
	if err := opkit.Validate(op, in); err != nil {
		return nil, err
	}
	operands := make([]*tensor.Tensor, len(in))
	for i, v := range in {
		operands[i], _ = v.(*tensor.Tensor)
	}
	limit, threshold := append(ops.Ints(operands[2]), 0)[0], float32(append(ops.Floats(operands[3]), 0)[0])
	if err := op.CheckThreshold(threshold); err != nil {
		return nil, err
	}
	env.Need(64, operands[0].Len()/4+operands[1].Len())
	var boxes []box
	for corners := range slices.Chunk(ops.Floats(operands[0]), 4) {
		boxes = append(boxes, op.box(corners))
	}
	classes, count, floor := operands[1].Dim(1), operands[1].Dim(2), ops.Floats(operands[4])
	scores, selected := ops.Floats(operands[1]), []int64{}
	for list := 0; list*count < len(scores); list++ {
		if err := env.Context.Err(); err != nil {
			return nil, err
		}
		own := boxes[list/classes*count:]
		var kept []int
		for _, i := range ranked(scores[list*count:][:count], floor) {
			if int64(len(kept)) >= limit {
				break
			}
			if !slices.ContainsFunc(kept, func(better int) bool { return own[i].overlaps(&own[better], threshold) }) {
				kept, selected = append(kept, i), append(selected, int64(list/classes), int64(list%classes), int64(i))
			}
		}
	}
	return []tensor.Value{ops.Must(tensor.FromSlice(selected, len(selected)/3, 3))}, nil
}

// ranked returns the positions of the scores, best first. A score that only equals the optional
// floor is dropped, as in ONNX's reference: detectors mask boxes with a score of 0.
func ranked(scores, floor []float64) []int {
	var positions []int
	for i, score := range scores {
		if len(floor) == 0 || score > floor[0] {
			positions = append(positions, i)
		}
	}
	slices.SortFunc(positions, func(i, j int) int { return cmp.Or(cmp.Compare(scores[j], scores[i]), i-j) })
	return positions
}
