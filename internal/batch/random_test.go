package batch

import (
	"math"
	"slices"
	"testing"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/compare"
	"github.com/kiln/kiln/internal/engine"
	"github.com/kiln/kiln/internal/sample"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

// mixer makes graphs with no regard for the batch: any operator, on any axis. Sizes are 1 to 3, as
// are the numbers of rows, so that a wrong axis often fits.
type mixer struct {
	sample.Source
	*ops.Builder
	values []*graph.Value
}

func (m *mixer) op(name string, in ...*graph.Value) *graph.Value { return m.Op(name, nil, in...) }

func (m *mixer) along(axis int64, name string, in ...*graph.Value) *graph.Value {
	return m.Op(name, graph.Attrs{"axis": axis}, in...)
}

func (m *mixer) axis(v *graph.Value) int64 {
	rank := max(v.Type.Rank(), 1)
	return int64(m.Between(-rank, rank-1))
}

func (m *mixer) scalar(n int) *graph.Value { return m.Const(tensor.Scalar(int64(n))) }

func (m *mixer) size(v *graph.Value, axis int64) *graph.Value {
	return m.op("Gather", m.op("Shape", v), m.Ints(axis))
}

func (m *mixer) count(v *graph.Value, axis int64) *graph.Value {
	return m.op("Range", m.scalar(sample.Pick(m.Source, 0, 0, 0, 0, -1)), m.op("Squeeze", m.size(v, axis)), m.scalar(1))
}

func (m *mixer) other() *graph.Value {
	if m.Chance(2) {
		return sample.Pick(m.Source, m.values...)
	}
	shape := make([]int, m.Between(1, 3))
	for i := range shape {
		shape[i] = m.Between(1, 3)
	}
	return m.Const(m.Uniform(tensor.Float32, -1, 1, shape...))
}

// sizes lists dimensions of v, mostly in their places, and constants.
func (m *mixer) sizes(v *graph.Value, length int, constants ...int64) *graph.Value {
	var parts []*graph.Value
	for i := range int64(length) {
		switch {
		case m.Chance(3):
			parts = append(parts, m.Ints(sample.Pick(m.Source, constants...)))
		case m.Chance(4) || int(i) >= v.Type.Rank():
			parts = append(parts, m.size(v, m.axis(v)))
		default:
			parts = append(parts, m.size(v, i))
		}
	}
	return m.along(0, "Concat", parts...)
}

func (m *mixer) next(v *graph.Value) *graph.Value {
	pick := func(names ...string) string { return sample.Pick(m.Source, names...) }
	small := func(choices ...int64) *graph.Value { return m.Ints(sample.Pick(m.Source, choices...)) }
	rank := max(v.Type.Rank(), 1)
	switch m.IntN(19) {
	case 0, 1:
		return m.op(pick("Add", "Mul", "Max", "PRelu"), v, m.other())
	case 2:
		var perm []int64
		for _, axis := range m.Perm(rank) {
			perm = append(perm, int64(axis))
		}
		return m.Op("Transpose", graph.Attrs{"perm": perm}, v)
	case 3:
		return m.op("Reshape", v, m.sizes(m.other(), m.Between(1, 4), -1, -1, 0, 1, 2, 3))
	case 4:
		return m.op("Reshape", m.along(m.axis(v), "Flatten", v), m.sizes(v, rank, -1, 0))
	case 5:
		return m.Op(pick("ReduceMean", "ReduceMax"), graph.Attrs{"keepdims": int64(m.IntN(2))}, v, m.Ints(m.axis(v)))
	case 6:
		return m.along(m.axis(v), pick("Softmax", "LpNormalization", "Flatten"), v)
	case 7:
		return m.Add(&graph.Node{OpType: "Softmax", Opset: 11, Attrs: graph.Attrs{"axis": m.axis(v)}, Inputs: []*graph.Value{v}}, 1)[0]
	case 8:
		return m.op("CumSum", v, m.scalar(int(m.axis(v))))
	case 9:
		if m.Chance(2) {
			return m.op("MatMul", m.other(), v)
		}
		return m.op("MatMul", v, m.other())
	case 10:
		return m.along(m.axis(v), pick("Concat", "LayerNormalization"), v, m.other())
	case 11:
		return m.op("Slice", v, small(0, 0, 1, -1), small(math.MaxInt64, math.MinInt64, 2), m.Ints(m.axis(v)), small(1, 1, 2, -1))
	case 12:
		return m.op("Add", v, m.op(pick("Expand", "Tile"), m.other(), m.sizes(v, rank, 1, 1, 2)))
	case 13:
		return m.along(m.axis(v), "Gather", v, sample.Pick(m.Source, small(0, -1), m.scalar(0), m.count(v, m.axis(v))))
	case 14:
		return m.op(pick("Unsqueeze", "Squeeze"), v, m.Ints(m.axis(v)))
	case 15:
		return m.Op("Resize", graph.Attrs{
			"mode": pick("nearest", "linear", "cubic"), "nearest_mode": pick("floor", "ceil"),
			"coordinate_transformation_mode": pick("half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel"),
		}, v, nil, nil, m.sizes(v, rank, 2, 3))
	case 16:
		return sample.Pick(m.Source, func() *graph.Value { return m.op("Trilu", v) },
			func() *graph.Value { return m.op("Mul", v, m.op("CastLike", m.size(v, m.axis(v)), v)) },
			func() *graph.Value { return m.op("Gemm", v, m.other(), m.other()) })()
	default:
		return m.lookUp(v)
	}
}

// lookUp is v[arange(a)[:, None], arange(b)] as either exporter writes it, with a and b of any axis.
func (m *mixer) lookUp(v *graph.Value) *graph.Value {
	axis := func(right int64) int64 { return sample.Pick(m.Source, right, right, right, m.axis(v)) }
	rows, columns := m.op("Unsqueeze", m.count(v, axis(0)), m.Ints(1)), m.count(sample.Pick(m.Source, m.values...), axis(1))
	if m.Chance(2) {
		return m.op("Gather", m.along(2, "Flatten", v), m.op("Add", columns, m.op("Mul", rows, m.size(v, axis(1)))))
	}
	shape := m.op("Shape", m.op("Max", rows, columns))
	spread := func(v *graph.Value) *graph.Value { return m.op("Unsqueeze", m.op("Expand", v, shape), m.Ints(-1)) }
	pair := []*graph.Value{spread(rows), spread(columns)}
	if m.Chance(4) {
		slices.Reverse(pair)
	}
	return m.op("GatherND", v, m.along(-1, "Concat", pair...))
}

// mixed returns the graph of a seed and the shape of a request, or nil if the graph is not valid.
func mixed(seed uint64) (*graph.Graph, []int) {
	m := &mixer{Source: sample.New(seed), Builder: ops.NewBuilder()}
	declared, shape := []int{-1}, []int{sample.Pick(m.Source, 1, 1, 2)}
	for range m.Between(1, 3) {
		size := m.Between(1, 3)
		declared, shape = append(declared, sample.Pick(m.Source, size, -1)), append(shape, size)
	}
	m.values = []*graph.Value{m.Input("x", tensor.Float32, declared...)}
	for range m.Between(1, 4) {
		m.values = append(m.values, m.next(m.values[len(m.values)-1]))
	}
	g, err := m.Finish(m.values[len(m.values)-1])
	if err != nil {
		return nil, nil
	}
	return g, shape
}

// A batch may fail, since its requests then run alone. But what it does give is what each would get.
func TestWhatIsProvedKeepsRowsApart(t *testing.T) {
	compared := 0
	for seed := range uint64(20000) {
		g, shape := mixed(seed)
		if g == nil || Check(g) != nil {
			continue
		}
		e, err := engine.Prepare(&graph.Model{Graph: g}, engine.Config{})
		if err != nil {
			continue
		}
		run := func(in Values) (Values, error) {
			out := Values{}
			return out, e.Run(t.Context(), in, out, engine.RunOptions{})
		}
		random := sample.New(seed)
		for _, neighbour := range []float64{0.5, math.NaN(), 1e30, math.Inf(-1)} {
			mine, sets := random.Uniform(tensor.Float32, -1, 1, shape...), make([]Values, random.Between(2, 3))
			for i := range sets {
				other := ops.Must(tensor.New(tensor.Float32, shape...))
				ops.Must0(other.Fill(neighbour))
				sets[i] = Values{"x": other}
			}
			at := random.IntN(len(sets))
			sets[at]["x"] = mine
			together, err := Run(sets, run)
			if err != nil {
				continue
			}
			alone, err := run(sets[at])
			if err == nil {
				err = compare.Values(together[at]["y0"], alone["y0"], compare.Tolerance{Relative: 1e-3, Absolute: 1e-3})
			}
			if compared++; err != nil {
				t.Fatalf("seed %d, shape %v, beside %v: %v\n%v", seed, shape, neighbour, err, g)
			}
		}
		ops.Must0(e.Close())
	}
	if compared < 5000 {
		t.Errorf("only %d batches were compared", compared)
	}
}
