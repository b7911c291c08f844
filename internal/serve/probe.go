package serve

import (
	"cmp"
	"fmt"
	"strconv"

	"github.com/kiln/kiln/internal/batch"
	"github.com/kiln/kiln/internal/feed"
	"github.com/kiln/kiln/internal/graph"
	"github.com/kiln/kiln/internal/limit"
	"github.com/kiln/kiln/internal/ops"
	"github.com/kiln/kiln/internal/sample"
	"github.com/kiln/kiln/tensor"
)

// probe is a made-up request, with its result when run alone.
type probe struct {
	in, out batch.Values
	extreme bool
}

// valueRange is what a probe's elements are drawn from.
type valueRange struct {
	low, high int
	extreme   bool
}

// probeRanges starts with 0 to 1, which suits indices, masks and pixels alike. A model may refuse the others.
var probeRanges = []valueRange{
	{0, 1, false}, {0, 1, false}, {0, 1, false}, {1, 2, false}, {-2, 2, false},
	{0, 0, true}, {1, 1, true}, {0, 100, true}, {-100, 0, true},
}

// probeSizes are tried in turn for the dynamic dimensions, until the model runs.
var probeSizes = []int{8, 64, 224, 1}

// maxProbeElements keeps a guess at many dynamic dimensions from filling the memory.
const maxProbeElements = 1 << 24

type probeMaker struct {
	inputs []graph.Input
	dims   map[string]int
	run    func(batch.Values) (batch.Values, error)
	source sample.Source
}

func newProbeMaker(inputs []graph.Input, dims map[string]int, run func(batch.Values) (batch.Values, error)) probeMaker {
	return probeMaker{inputs, dims, run, sample.New(1)}
}

// probes returns requests of one shape that the model runs. The first is not extreme.
func (m probeMaker) probes(rows int) ([]probe, error) {
	var firstFailure error
	for _, size := range probeSizes {
		first, err := m.probe(rows, size, probeRanges[0])
		if err != nil {
			firstFailure = cmp.Or(firstFailure, err)
			continue
		}
		probes := []probe{first}
		for _, values := range probeRanges[1:] {
			if p, err := m.probe(rows, size, values); err == nil {
				probes = append(probes, p)
			}
		}
		return probes, nil
	}
	return nil, firstFailure
}

func (m probeMaker) probe(rows, size int, values valueRange) (p probe, err error) {
	p = probe{in: batch.Values{}, extreme: values.extreme}
	for _, in := range m.inputs {
		if !feed.Required(in) {
			continue
		}
		shape := shapeOf(in.Declared)
		for axis, d := range in.Declared.Shape {
			if given, ok := m.dims[d.String()]; ok && shape[axis] < 0 {
				shape[axis] = given
			} else if shape[axis] < 0 {
				shape[axis] = size
			}
		}
		if shape[0] = rows; limit.Product(shape...) > maxProbeElements {
			return p, fmt.Errorf("input %q would be too large, at %v", in.Value.Name, shape)
		}
		p.in[in.Value.Name] = m.draw(in.Declared.DType, shape, values)
	}
	p.out, err = m.run(p.in)
	return p, err
}

func (m probeMaker) draw(dtype tensor.DType, shape []int, values valueRange) *tensor.Tensor {
	switch {
	case dtype.IsFloat() && values.low < values.high:
		return m.source.Uniform(dtype, float64(values.low), float64(values.high), shape...)
	case dtype == tensor.String:
		words := make([]string, ops.Product(shape))
		for i := range words {
			words[i] = strconv.Itoa(m.source.Between(values.low, values.high))
		}
		return ops.Must(tensor.FromSlice(words, shape...))
	default:
		return m.source.Integers(dtype, values.low, values.high, shape...)
	}
}
