package passes_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/compare"
	"github.com/kiln/kiln/internal/sample"
	"github.com/kiln/kiln/internal/testkit/graphgen"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/passes"
	"github.com/kiln/kiln/passes/rewrite"
	"github.com/kiln/kiln/tensor"
)

// sameOutcomes checks that the passes keep each data set's results, or its failure.
func sameOutcomes(g *graph.Graph, sets [][]tensor.Value, list []rewrite.Pass, opts rewrite.Options) (*rewrite.Record, error) {
	ops.Must(rewrite.Run(g, []rewrite.Pass{passes.DeadCode}, rewrite.Options{})) // no plan runs those nodes, but the interpreter would
	want, failures := make([][]tensor.Value, len(sets)), make([]error, len(sets))
	for i, in := range sets {
		want[i], failures[i] = ops.Interpret(testEnv, g, in)
	}
	record, err := rewrite.Run(g, list, opts)
	for i := 0; err == nil && i < len(sets); i++ {
		got, failure := ops.Interpret(testEnv, g, sets[i])
		if (failure == nil) != (failures[i] == nil) {
			err = fmt.Errorf("fails with %v, and before the passes with %v", failure, failures[i]) //nolint:errorlint // one is nil
		} else {
			err = compare.Lists(got, want[i], graphgen.Tolerance)
		}
		if err != nil {
			err = fmt.Errorf("on %v: %w", sets[i], err)
		}
	}
	return record, err
}

// everyShape returns a data set for each way to give the dynamic dimensions some sizes.
func (m model) everyShape(sizes ...int) [][]tensor.Value {
	sets := [][]tensor.Value{nil}
	for _, in := range m.Graph.Inputs {
		shapes := [][]int{nil}
		for _, d := range in.Declared.Shape {
			if size, known := d.Int(); known {
				shapes = extended(shapes, size)
			} else {
				shapes = extended(shapes, sizes...)
			}
		}
		var values []tensor.Value
		for _, shape := range shapes {
			values = append(values, ops.Must(m.random.Uniform(tensor.Float32, 0, 2, shape...).Convert(in.Declared.DType)))
		}
		sets = extended(sets, values...)
	}
	return sets
}

func extended[T any](lists [][]T, choices ...T) (longer [][]T) {
	for _, list := range lists {
		for _, choice := range choices {
			longer = append(longer, append(slices.Clip(list), choice))
		}
	}
	return longer
}

func (m model) flattenedLinear(x value) value {
	y := m.Op("Gemm", graph.Attrs{"transB": int64(1)}, m.op("Reshape", x, m.Ints(-1, 4)), m.w(4, 4), m.w(4))
	return m.reshape(y, m.dim(x, 0), m.dim(x, 1), m.Ints(4))
}

func (m model) fusedAttention(in ...value) value {
	return m.Add(&graph.Node{Domain: ops.KilnDomain, OpType: "FusedAttention", Inputs: in}, 1)[0]
}

// groupedCache is an attention whose keys and values are one cache, with each head repeated.
func groupedCache(m model) []value {
	filled := func(x value) value { return m.op("Reshape", x, m.Ints(0, -1, 0, 4)) }
	q := m.x(2, 6, 2, 4)
	cache := m.Op("Concat", graph.Attrs{"axis": int64(-2)}, m.x(-1, 2, -1, 4), filled(m.x(-1, -1, -1, 4)))
	batch, length := m.dim(q, 0), m.dim(cache, 2)
	wide := m.Op("Concat", graph.Attrs{"axis": int64(0)}, batch, m.Ints(2, 3), length, m.Ints(4))
	cache = m.reshape(m.op("Expand", m.op("Unsqueeze", cache, m.Ints(2)), wide), batch, m.Ints(6), length, m.Ints(4))
	return one(m.fusedAttention(q, cache, cache))
}

// splitByOtherRows is self-attention that leaves the number of heads to a -1, and takes its rows from another input.
func splitByOtherRows(mask func(m model) value) func(model) []value {
	return func(m model) []value {
		x, rows := m.x(-1, -1, 8), m.x(-1, -1)
		split := func(perm ...int64) value {
			return m.transpose(m.reshape(m.op("MatMul", x, m.w(8, 8)), m.dim(rows, 0), m.dim(rows, 1), m.Ints(-1, 4)), perm...)
		}
		scores := m.op("MatMul", split(0, 2, 1, 3), split(0, 2, 3, 1))
		if mask != nil {
			scores = m.op("Add", scores, mask(m))
		}
		y := m.transpose(m.op("MatMul", m.op("Softmax", scores), split(0, 2, 1, 3)), 0, 2, 1, 3)
		return one(m.op("MatMul", m.reshape(y, m.dim(rows, 0), m.dim(rows, 1), m.Ints(-1)), m.w(8, 3)))
	}
}

var shapeCases = []struct {
	name, rule string // that must still apply, if any
	build      func(m model) []value
}{
	{"flattened rows", "", func(m model) []value { return one(m.flattenedLinear(m.x(-1, -1, 4))) }},
	{"flattened rows of one batch", "unflatten-gemm", func(m model) []value { return one(m.flattenedLinear(m.x(1, -1, 4))) }},
	{"flattened rows after a -1", "unflatten-gemm", func(m model) []value {
		x := m.x(-1, -1, 4)
		return one(m.flattenedLinear(m.reshape(x, m.Ints(-1), m.dim(x, 1), m.Ints(4))))
	}},
	{"flattened matrices", "unflatten-transpose", func(m model) []value {
		k := m.x(-1, 2, -1, 4)
		flat := m.transpose(m.reshape(k, m.Ints(-1), m.dim(k, 2), m.Ints(4)), 0, 2, 1)
		return one(m.reshape(flat, m.dim(k, 0), m.Ints(2, 4), m.dim(k, 2)))
	}},
	{"shuffled channels", "", func(m model) []value {
		x := m.Op("Conv", graph.Attrs{"auto_pad": "SAME_UPPER"}, m.x(-1, 4, -1, -1), m.w(4, 4, 1, 1))
		groups := m.reshape(x, m.dim(x, 0), m.Ints(2, 2), m.dim(x, 2), m.dim(x, 3))
		return one(m.reshape(m.transpose(groups, 0, 2, 1, 3, 4), m.dim(x, 0), m.Ints(4), m.dim(x, 2), m.dim(x, 3)))
	}},
	{"a -1 that inference knows", "constant-target", func(m model) []value {
		x := m.x(-1, -1, 8)
		return one(m.reshape(x, m.dim(x, 0), m.dim(x, 1), m.Ints(-1, 4)))
	}},
	{"rows of another input", "constant-target", func(m model) []value { return one(m.reshape(m.x(-1, 4), m.dim(m.x(-1), 0), m.Ints(2, 2))) }},
	{"pairs and back", "", func(m model) []value {
		return one(m.op("Reshape", m.op("Reshape", m.x(-1), m.Ints(-1, 2)), m.Ints(-1)))
	}},
	{"squeezed and back", "merge-reshapes", func(m model) []value {
		return one(m.op("Unsqueeze", m.op("Squeeze", m.x(-1, 4), m.Ints(0)), m.Ints(1)))
	}},
	{"an Expand that changes nothing", "no-op", func(m model) []value { return one(m.op("Expand", m.x(2), m.dim(m.x(-1), 0))) }},
	{"a mask of zeros", "fuse-attention", func(m model) []value {
		scores := m.op("Add", m.op("MatMul", m.x(1, 2, 3, 4), m.x(1, 2, 4, 3)), m.op("Expand", m.number(0), m.dim(m.x(-1), 0)))
		return one(m.op("MatMul", m.op("Softmax", scores), m.x(1, 2, 3, 4)))
	}},
	{"joined heads", "join-heads", func(m model) []value {
		x := m.x(-1, -1, 2, 3)
		return one(m.op("MatMul", m.reshape(m.op("Add", x, m.x(-1, -1, 1, 1)), m.dim(x, 0), m.dim(x, 1), m.Ints(-1)), m.w(6, 5)))
	}},
	{"heads that a -1 counts", "one-product", splitByOtherRows(nil)},
	{"and a mask with heads", "one-product", splitByOtherRows(func(m model) value { return m.x(1, 2, 1, -1) })},
	{"and a mask with a batch", "", splitByOtherRows(func(m model) value { return m.x(-1, 1, 1, 1) })},
	{"a joint projection", "read-in-place", func(m model) []value {
		parts := m.multi("Split", graph.Attrs{"axis": int64(2), "num_outputs": int64(3)}, 3, m.x(-1, -1, 24))
		heads := func(i int, perm ...int64) value {
			return m.transpose(m.op("Reshape", parts[i], m.Ints(0, 0, -1, 4)), perm...)
		}
		return one(m.op("MatMul", m.op("Softmax", m.op("MatMul", heads(2, 0, 2, 1, 3), heads(0, 0, 2, 3, 1))), heads(1, 0, 2, 1, 3)))
	}},
	{"a grouped cache", "read-stored", groupedCache},
	{"a past whose length is an input", "expand", func(m model) []value {
		x, past := m.x(-1, -1, 8), m.x(-1, 2, -1, 4)
		in := []value{x, x, x, nil, nil, nil, past, past, m.Input("length", tensor.Int32, 1)}
		return m.Add(&graph.Node{Domain: ops.MicrosoftDomain, OpType: "MultiHeadAttention", Attrs: graph.Attrs{"num_heads": int64(2)}, Inputs: in}, 3)
	}},
	{"a skip", "expand", func(m model) []value {
		return m.Add(&graph.Node{Domain: ops.MicrosoftDomain, OpType: "SkipLayerNormalization", Inputs: []value{m.x(-1, -1, 4), m.x(-1, -1, 4), m.w(4)}}, 1)
	}},
	{"a skip of rows that the data decides", "expand", func(m model) []value {
		rows := func() value {
			return m.Op("Compress", graph.Attrs{"axis": int64(0)}, m.x(3, 4), m.cast(m.x(-1), tensor.Bool))
		}
		return m.Add(&graph.Node{Domain: ops.MicrosoftDomain, OpType: "SkipLayerNormalization", Inputs: []value{rows(), rows(), m.w(4)}}, 1)
	}},
}

func TestEveryShapeKeepsItsOutcome(t *testing.T) {
	for _, c := range shapeCases {
		t.Run(c.name, func(t *testing.T) {
			m := newModel()
			g := ops.Must(m.Finish(c.build(m)...))
			record, err := sameOutcomes(g, m.everyShape(0, 1, 2, 3), allPasses(), rewrite.Options{Verify: true})
			if err != nil {
				t.Fatalf("%v\n%s", err, g)
			}
			if c.rule != "" && !slices.ContainsFunc(record.Passes, func(pass rewrite.PassRecord) bool {
				return slices.ContainsFunc(pass.Rewrites, func(r rewrite.Rewrite) bool { return r.Rule == c.rule })
			}) {
				t.Errorf("rule %s did not apply\n%s", c.rule, g)
			}
		})
	}
}

func TestASavedModelKeepsItsOutcomesWithoutChecks(t *testing.T) {
	standard := func(n *graph.Node) error {
		if n.Domain != "" {
			return errors.New("not standard")
		}
		return nil
	}
	for _, c := range shapeCases {
		m := newModel()
		g := ops.Must(m.Finish(c.build(m)...))
		_, err := sameOutcomes(g, m.everyShape(0, 1, 2), slices.Repeat(passes.Standard(), 2), rewrite.Options{Admit: standard})
		if err != nil || slices.ContainsFunc(g.Nodes, ops.ChecksShapes) {
			t.Errorf("%s: %v\n%s", c.name, err, g)
		}
	}
}

// misshapen returns data sets in which some dynamic dimensions are not those of the given one.
func misshapen(g *graph.Graph, data []tensor.Value, random sample.Source) (sets [][]tensor.Value) {
	for range 12 {
		set, from, to := slices.Clone(data), random.Between(1, 4), random.IntN(4)
		everywhere := random.Chance(2)
		for i, in := range g.Inputs {
			t := data[i].(*tensor.Tensor)
			shape := slices.Clone(t.Shape())
			for axis, d := range in.Declared.Shape {
				if _, known := d.Int(); !known && (everywhere && shape[axis] == from || !everywhere && random.Chance(4)) {
					shape[axis] = to
				}
			}
			set[i] = ops.Must(random.Uniform(tensor.Float32, 0, 2, shape...).Convert(t.DType()))
		}
		sets = append(sets, set)
	}
	return sets
}

func TestExpansionsKeepOutcomesOnOtherShapes(t *testing.T) {
	for seed := range *graphs {
		c, g, err := drawComposite(seed)
		if err == nil {
			_, err = sameOutcomes(g, misshapen(g, c.data, c.random), allPasses(), rewrite.Options{})
		}
		if err != nil {
			t.Errorf("seed %d: %v\n%s", seed, err, g)
		}
	}
}

func TestACheckFailsWithTheErrorOfTheFilesNode(t *testing.T) {
	m := newModel()
	x := m.x(-1, 8)
	y := m.reshape(x, m.dim(x, 0), m.Ints(-1, 4))
	g, in := ops.Must(m.Finish(y)), []tensor.Value{ops.Must(tensor.New(tensor.Float32, 0, 8))}
	_, want := ops.Interpret(testEnv, g, in)
	ops.Must(rewrite.Run(g, passes.With(), rewrite.Options{}))
	if _, got := ops.Interpret(testEnv, g, in); got == nil || got.Error() != want.Error() || !strings.Contains(got.Error(), "Reshape_") {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestRandomGraphsKeepOutcomesOnOtherShapes(t *testing.T) {
	for seed := range uint64(*graphs / 4) {
		c := graphgen.Generate(seed)
		ops.Must(rewrite.Run(c.Graph, []rewrite.Pass{passes.ConstantFolding}, rewrite.Options{})) // it drops what only an untaken branch reads
		if _, err := sameOutcomes(c.Graph, misshapen(c.Graph, c.Inputs[0], sample.New(seed)), allPasses(), rewrite.Options{}); err != nil {
			t.Errorf("seed %d: %v", seed, err)
		}
	}
}
