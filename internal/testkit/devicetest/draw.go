package devicetest

import (
	"fmt"
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/sample"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

// draw builds the graph of one case.
type draw struct {
	sample.Source
	b        *ops.Builder
	seed     uint64
	float    tensor.DType
	inputs   []filler
	accuracy accuracy
}

// filler makes an input's value for one data set.
type filler func(s sample.Source) *tensor.Tensor

var commonTypes = []tensor.DType{
	tensor.Float32, tensor.Float64, tensor.Float16, tensor.BFloat16, tensor.Bool,
	tensor.Int8, tensor.Int16, tensor.Int32, tensor.Int64, tensor.Uint8, tensor.Uint16, tensor.Uint32, tensor.Uint64,
}

func pick[T any](d *draw, choices ...T) T { return sample.Pick(d.Source, choices...) }

// inTurn returns each choice for one seed in so many, so that a few seeds leave none out.
func inTurn[T any](d *draw, choices ...T) T { return choices[d.seed%uint64(len(choices))] }

// anyType returns a type with elements of 1, 2, 4 or 8 bytes.
func (d *draw) anyType() tensor.DType {
	return pick(d, d.float, d.float, d.float, tensor.Bool, tensor.Uint8, tensor.Int16, tensor.Int32, tensor.Int64)
}

// size is often 1, and now and then 0.
func (d *draw) size(limit int) int { return d.Shape(1, limit)[0] }

// width is a count of channels or columns: a multiple of 8, or any other.
func (d *draw) width(limit int) int {
	if d.Chance(2) {
		return 8 * d.Between(1, max(limit/8, 1))
	}
	return d.size(limit)
}

// dims returns a shape of at least some rank. It is small, or else has one axis that is wide or very long.
func (d *draw) dims(leastRank int) []int {
	rank := d.Between(leastRank, 4)
	if rank == 0 || d.Chance(2) {
		return d.Shape(rank, 7)
	}
	shape := d.Shape(rank, 3)
	if axis := pick(d, rank-1, rank-1, d.IntN(rank)); d.Chance(4) {
		shape[axis] = pick(d, d.Between(1000, 5000), 1024*d.Between(1, 4))
	} else {
		shape[axis] = d.width(140)
	}
	return shape
}

// axis returns an axis of a shape, most often the last, and how an attribute may spell it.
func (d *draw) axis(shape []int) (axis int, spelled int64) {
	axis = pick(d, len(shape)-1, d.IntN(len(shape)), d.IntN(len(shape)))
	return axis, int64(axis - d.IntN(2)*len(shape))
}

// flag is the value of an attribute that is a switch.
func (d *draw) flag() int64 { return d.Int64N(2) }

// whole adds an input that nodes read directly.
func (d *draw) whole(dtype tensor.DType, shape []int, fill filler) *graph.Value {
	d.inputs = append(d.inputs, fill)
	return d.b.Input(fmt.Sprintf("x%d", len(d.inputs)-1), dtype, shape...)
}

// fixed adds an input with the same value in each data set, which no pass can rely on.
func (d *draw) fixed(t *tensor.Tensor) *graph.Value {
	return d.whole(t.DType(), t.Shape(), func(sample.Source) *tensor.Tensor { return t })
}

// either makes a constant or a fixed input.
func (d *draw) either(t *tensor.Tensor) *graph.Value {
	if d.Chance(3) {
		return d.fixed(t)
	}
	return d.b.Const(t)
}

// fed adds a value that is known only at run time. Some lie in the middle of a longer input, so
// that a kernel gets a pointer that is aligned only for its element.
func (d *draw) fed(dtype tensor.DType, shape []int, fill filler) *graph.Value {
	n := ops.Product(shape)
	if n == 0 || !d.Chance(4) {
		return d.whole(dtype, shape, fill)
	}
	start := pick(d, 1, 2, 3, 5)
	longer := d.whole(dtype, []int{start + n + 2}, func(s sample.Source) *tensor.Tensor {
		t := s.Tensor(dtype, start+n+2)
		ops.Must0(ops.Must(t.Slice(0, start, start+n)).CopyFrom(ops.Must(fill(s).Reshape(n))))
		return t
	})
	part := d.op("Slice", nil, longer, d.ints(start), d.ints(start+n))
	return d.op("Reshape", nil, part, d.ints(shape...))
}

// input adds floats from -2 to 2, small integers or booleans.
func (d *draw) input(dtype tensor.DType, shape ...int) *graph.Value {
	return d.fed(dtype, shape, func(s sample.Source) *tensor.Tensor { return s.Tensor(dtype, shape...) })
}

func (d *draw) uniform(low, high float64, shape ...int) *graph.Value {
	return d.fed(d.float, shape, func(s sample.Source) *tensor.Tensor { return s.Uniform(d.float, low, high, shape...) })
}

// sprinkled is input with one element in so many replaced by one of the special values.
func (d *draw) sprinkled(dtype tensor.DType, shape []int, oneIn int, special ...float64) *graph.Value {
	return d.fed(dtype, shape, func(s sample.Source) *tensor.Tensor {
		values := ops.Floats(s.Tensor(dtype, shape...))
		for i := range values {
			if s.Chance(oneIn) {
				values[i] = sample.Pick(s, special...)
			}
		}
		return ops.Make(dtype, values, shape...)
	})
}

// weight is more often a constant than not.
func (d *draw) weight(low, high float64, shape ...int) *graph.Value {
	if d.Chance(3) {
		return d.uniform(low, high, shape...)
	}
	return d.b.Const(d.Uniform(d.float, low, high, shape...))
}

// maybe returns an optional operand, or nil.
func (d *draw) maybe(operand func() *graph.Value) *graph.Value {
	if d.Chance(3) {
		return nil
	}
	return operand()
}

func (d *draw) number(x float64) *graph.Value { return d.b.Const(ops.Make(d.float, []float64{x})) }

func (d *draw) ints(values ...int) *graph.Value { return d.b.Const(intTensor(values)) }

func intTensor(values []int) *tensor.Tensor { return ops.Make(tensor.Int64, list(values), len(values)) }

func list(values []int) []int64 {
	wide := make([]int64, len(values))
	for i, v := range values {
		wide[i] = int64(v)
	}
	return wide
}

// several returns n integers from low to high.
func (d *draw) several(n, low, high int) []int {
	values := make([]int, n)
	for i := range values {
		values[i] = d.Between(low, high)
	}
	return values
}

// with returns a copy of a shape with one dimension changed.
func with(shape []int, axis, size int) []int {
	shape = slices.Clone(shape)
	shape[axis] = size
	return shape
}

func shapeOf(v *graph.Value) []int {
	shape, _ := v.Type.Shape.Ints()
	return shape
}

func (d *draw) op(opType string, attrs graph.Attrs, inputs ...*graph.Value) *graph.Value {
	return d.add("", opType, attrs, 1, inputs...)[0]
}

// add panics on a node that is not valid, which is a fault in its family.
func (d *draw) add(domain, opType string, attrs graph.Attrs, outputs int, inputs ...*graph.Value) []*graph.Value {
	values := d.b.Add(&graph.Node{Domain: domain, OpType: opType, Attrs: attrs, Inputs: inputs}, outputs)
	if g, err := d.b.Finish(); err != nil {
		panic(fmt.Sprintf("devicetest: seed %d: %v\n%s", d.seed, err, g))
	}
	return values
}
