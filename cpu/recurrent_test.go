package cpu_test

import (
	"fmt"
	"math"
	"testing"

	"github.com/kiln/kiln/cpu"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/compare"
	"github.com/kiln/kiln/internal/host/isa"
	"github.com/kiln/kiln/internal/sample"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

var gatesOf = map[string]int{"RNN": 1, "GRU": 3, "LSTM": 4}

// scaled returns weights that keep a sum of some terms near 1.
func (c *nodeCase) scaled(terms int, shape ...int) *tensor.Tensor {
	values := make([]float32, ops.Product(shape))
	for i := range values {
		values[i] = float32(c.NormFloat64() / math.Sqrt(float64(terms)))
	}
	return ops.Must(tensor.FromSlice(values, shape...))
}

func (c *nodeCase) recurrent() []*graph.Value {
	opType, direction := sample.Pick(c.Source, "RNN", "GRU", "GRU", "LSTM", "LSTM"), sample.Pick(c.Source, "forward", "reverse", "bidirectional")
	steps, batch, inputs, hidden := c.Between(0, 6), c.Between(0, 8), c.Between(1, 40), sample.Pick(c.Source, c.Between(1, 70), 16, 130)
	directions, units, layout := 1, gatesOf[opType]*hidden, c.flag()
	if direction == "bidirectional" {
		directions = 2
	}
	attrs := graph.Attrs{"direction": direction, "hidden_size": int64(hidden), "layout": layout}
	if opType == "GRU" {
		attrs["linear_before_reset"] = c.flag()
	}
	if c.Chance(3) {
		attrs["clip"] = float32(0.7)
	}
	x, state := []int{steps, batch, inputs}, []int{directions, batch, hidden}
	if layout == 1 {
		x, state = []int{batch, steps, inputs}, []int{batch, directions, hidden}
	}
	in := []*graph.Value{
		c.feed(c.scaled(1, x...)), c.Const(c.scaled(inputs, directions, units, inputs)), c.Const(c.scaled(hidden, directions, units, hidden)),
		nil, nil, nil,
	}
	if !c.Chance(4) {
		in[3] = c.Const(c.scaled(4, directions, 2*units))
	}
	if c.Chance(2) {
		in[4] = c.feed(c.Integers(tensor.Int32, 0, steps, batch))
	}
	if !c.Chance(3) {
		in[5] = c.feed(c.scaled(1, state...))
	}
	outputs := 2
	if opType == "LSTM" {
		if outputs++; !c.Chance(3) {
			in = append(in, c.feed(c.scaled(1, state...)))
		}
	}
	return c.node(opType, attrs, sample.Pick(c.Source, outputs, outputs, c.Between(1, outputs)), in...)
}

func TestRecurrentLayersMatchTheReference(t *testing.T) {
	checkSeeds(t, 150, compare.Tolerance{Relative: 1e-5, Absolute: 1e-5}, (*nodeCase).recurrent)
}

func TestASequenceLongerThanItsInputIsAnError(t *testing.T) {
	c := newNodeCase(t, 0)
	y := c.node("RNN", nil, 1, c.floats(2, 1, 3), c.Const(c.scaled(1, 1, 4, 3)), c.Const(c.scaled(1, 1, 4, 4)), nil,
		c.feed(ops.Make(tensor.Int32, []int64{3}, 1)))
	if run, _ := c.plan(ops.Must(c.Finish(y...)), cpu.At(isa.Available()[0]), 1); run() == nil {
		t.Error("a length of 3 was taken for 2 steps")
	}
}

func BenchmarkRecurrent(b *testing.B) {
	for _, opType := range []string{"LSTM", "GRU"} {
		for _, size := range []struct{ steps, batch, hidden int }{{1, 1, 128}, {100, 1, 256}, {100, 16, 256}} {
			b.Run(fmt.Sprintf("%s/%dx%dx%d", opType, size.steps, size.batch, size.hidden), func(b *testing.B) {
				c, h := newNodeCase(b, 0), size.hidden
				weights := func() *graph.Value { return c.Const(c.scaled(h, 1, gatesOf[opType]*h, h)) }
				y := c.node(opType, nil, 2, c.feed(c.scaled(1, size.steps, size.batch, h)), weights(), weights())
				run, _ := c.plan(ops.Must(c.Finish(y...)), cpu.At(isa.Available()[0]), 1)
				for b.Loop() {
					ops.Must0(run())
				}
			})
		}
	}
}
