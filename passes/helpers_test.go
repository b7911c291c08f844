package passes_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/compare"
	"github.com/kiln/kiln/internal/sample"
	"github.com/kiln/kiln/internal/testkit/graphgen"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/compound"
	"github.com/kiln/kiln/passes/rewrite"
	"github.com/kiln/kiln/tensor"
)

type value = *graph.Value

// model builds the graph of an example.
type model struct {
	*ops.Builder
	random sample.Source
}

func newModel() model { return model{ops.NewBuilder(), sample.New(1)} }

func (m model) x(dims ...int) value { return m.Input("x", tensor.Float32, dims...) }

func (m model) w(dims ...int) value {
	return m.Const(m.random.Uniform(tensor.Float32, 0.1, 1, dims...))
}

func (m model) number(x float64, dims ...int) value {
	return m.Const(ops.Make(tensor.Float32, []float64{x}, dims...))
}

func (m model) op(opType string, inputs ...value) value { return m.Op(opType, nil, inputs...) }

func (m model) multi(opType string, attrs graph.Attrs, outputs int, inputs ...value) []value {
	return m.Add(&graph.Node{OpType: opType, Attrs: attrs, Inputs: inputs}, outputs)
}

func (m model) cast(x value, to tensor.DType) value {
	return m.Op("Cast", graph.Attrs{"to": int64(to)}, x)
}

func (m model) transpose(x value, perm ...int64) value {
	return m.Op("Transpose", graph.Attrs{"perm": perm}, x)
}

func (m model) dim(x value, axis int64) value { return m.op("Gather", m.op("Shape", x), m.Ints(axis)) }

func (m model) reshape(x value, parts ...value) value {
	return m.op("Reshape", x, m.Op("Concat", graph.Attrs{"axis": int64(0)}, parts...))
}

func (m model) conv(x value) value { return m.op("Conv", x, m.w(4, 4, 1, 1)) }

func (m model) batchNorm(x value) value {
	return m.op("BatchNormalization", x, m.w(4), m.w(4), m.w(4), m.w(4))
}

func one(v value) []value { return []value{v} }

// example is a graph, with the operators that the passes must leave of it.
type example struct {
	name    string
	build   func(m model) []value
	want    string // their types, sorted
	refusal string // part of a reason that must be on record
	dynamic []int  // the sizes that dynamic dimensions take, one data set for each; 3 and 1 if nil
	exact   bool
}

func runExamples(t *testing.T, passes []rewrite.Pass, examples []example) {
	t.Helper()
	for _, ex := range examples {
		t.Run(ex.name, func(t *testing.T) {
			m := newModel()
			g, err := m.Finish(ex.build(m)...)
			if err != nil {
				t.Fatal(err)
			}
			tol := compare.Tolerance{Relative: 1e-4, Absolute: 1e-5}
			if ex.exact {
				tol = compare.Tolerance{}
			}
			record, err := checkCase(graphgen.Case{Graph: g, Inputs: m.dataSets(ex.dynamic)}, passes, rewrite.Options{}, tol)
			if err != nil {
				t.Fatalf("%v\n%s", err, g)
			}
			if got := operators(g); got != ex.want {
				t.Errorf("left %q, want %q\n%s", got, ex.want, g)
			}
			var reasons []string
			for _, pass := range record.Passes {
				for _, r := range pass.Refusals {
					reasons = append(reasons, r.Reason)
				}
			}
			if !strings.Contains(strings.Join(reasons, "\n"), ex.refusal) {
				t.Errorf("no refusal says %q: %q", ex.refusal, reasons)
			}
		})
	}
}

func (m model) dataSets(dynamic []int) [][]tensor.Value {
	if dynamic == nil {
		dynamic = []int{3, 1}
	}
	sets := make([][]tensor.Value, len(dynamic))
	for set, size := range dynamic {
		for _, in := range m.Graph.Inputs {
			shape := make([]int, in.Declared.Rank())
			for i, d := range in.Declared.Shape {
				var known bool
				if shape[i], known = d.Int(); !known {
					shape[i] = size
				}
			}
			sets[set] = append(sets[set], m.random.Tensor(in.Declared.DType, shape...))
		}
	}
	return sets
}

// operators lists the nodes' types, with a + after each that has an epilogue. It leaves out any check of shapes.
func operators(g *graph.Graph) string {
	var types []string
	for n := range g.AllNodes() {
		if ops.ChecksShapes(n) {
			continue
		}
		if compound.AsLowered(n).Epilogue != nil {
			types = append(types, n.OpType+"+")
		} else {
			types = append(types, n.OpType)
		}
	}
	slices.Sort(types)
	return strings.Join(types, " ")
}
