package devicetest

import (
	"math"
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/sample"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

// seeded gives some nodes a seed of their own.
func (d *draw) seeded(attrs graph.Attrs, seed any) graph.Attrs {
	if d.Chance(4) {
		attrs["seed"] = seed
	}
	return attrs
}

// dropout has a Neg on either side, so that in evaluation it lies inside a chain that fuses.
func dropout(d *draw) []*graph.Value {
	x := d.op("Neg", nil, d.edgy(d.float, d.dims(0)))
	ratio := d.maybe(func() *graph.Value { return d.either(tensor.Scalar(pick[float32](d, 0, 0.1, 0.5, 0.9))) })
	training := d.either(tensor.Scalar(inTurn(d, true, false, true)))
	outputs := slices.Clone(d.add("", "Dropout", d.seeded(graph.Attrs{}, d.Int64()), d.Between(1, 2), x, ratio, training))
	outputs[0] = d.op("Neg", nil, outputs[0])
	return outputs
}

func randomFill(d *draw) *graph.Value {
	opType, attrs := "RandomUniform", graph.Attrs{"low": pick[float32](d, 0, -3), "high": pick[float32](d, 1, 0.1, 7)}
	if inTurn(d, false, true) {
		opType, attrs = "RandomNormal", graph.Attrs{"mean": pick[float32](d, 0, -3), "scale": pick[float32](d, 1, 0.25)}
		d.accuracy = rounded
	}
	attrs["dtype"] = int64(pick(d, d.float, d.float, d.float, tensor.Float64))
	if d.seeded(attrs, d.Float32()); d.Chance(2) {
		return d.op(opType+"Like", attrs, d.input(d.anyType(), d.dims(0)...))
	}
	attrs["shape"] = list(d.dims(0))
	return d.op(opType, attrs)
}

func bernoulli(d *draw) *graph.Value {
	return d.op("Bernoulli", d.seeded(graph.Attrs{"dtype": int64(d.anyType())}, d.Float32()), d.uniform(0, 1, d.dims(0)...))
}

func multinomial(d *draw) *graph.Value {
	rows, classes := d.size(5), pick(d, d.Between(1, 9), d.Between(1, 140), d.Between(1000, 5000))
	weighted := pick(d, classes, classes, d.Between(1, classes), min(classes, 2))
	logits := d.fed(d.float, []int{rows, classes}, func(s sample.Source) *tensor.Tensor {
		values := ops.Floats(s.Uniform(d.float, -5, 5, rows, classes))
		for row := range slices.Chunk(values, classes) {
			for _, class := range s.Perm(classes)[weighted:] {
				row[class] = math.Inf(-1)
			}
		}
		return ops.Make(d.float, values, rows, classes)
	})
	attrs := d.seeded(graph.Attrs{"dtype": int64(pick(d, tensor.Int32, tensor.Int64))}, d.Float32())
	if inTurn(d, true, false) {
		attrs["sample_size"] = int64(d.size(300))
		return d.op("Multinomial", attrs, logits)
	}
	attrs["sample_size"], attrs["replacement"] = int64(pick(d, classes, d.Between(1, min(classes, 40)))), int64(0)
	return d.add(ops.KilnDomain, "Multinomial", attrs, 1, logits)[0]
}
