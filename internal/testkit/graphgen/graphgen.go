// Package graphgen makes seeded random graphs for tests. They are full of the patterns that passes
// and devices look for, and of near misses of those. Each is valid and well conditioned on the
// inputs that come with it, because every node is run as it is added.
package graphgen

import (
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/compare"
	"github.com/kiln/kiln/internal/sample"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

// Tolerance covers float32 arithmetic done in another order on these graphs.
var Tolerance = compare.Tolerance{Relative: 1e-3, Absolute: 1e-3}

// Case is a graph, sorted and inferred, with inputs of several shapes.
type Case struct {
	Graph  *graph.Graph
	Inputs [][]tensor.Value // for each data set, a value for each input
}

// Expected returns the reference kernels' outputs for each data set. Call it before editing the graph.
func (c Case) Expected(env ops.Env) ([][]tensor.Value, error) {
	outputs := make([][]tensor.Value, len(c.Inputs))
	for set, in := range c.Inputs {
		var err error
		if outputs[set], err = ops.Interpret(env, c.Graph, in); err != nil {
			return nil, fmt.Errorf("data set %d: %w", set, err)
		}
	}
	return outputs, nil
}

const (
	dataSets = 3
	maxSize  = 6000 // elements of a value
	maxValue = 60   // magnitude, above which rounding would outgrow the Tolerance
)

// size is a dimension in each data set.
type size [dataSets]int

func fixed(n int) size { return size{n, n, n} }

type generator struct {
	sample.Source
	b             *ops.Builder
	examples      map[*graph.Value][dataSets]*tensor.Tensor
	drawn         map[*graph.Value]bool // values that depend on random nodes, and so on the run's seed
	pool          []*graph.Value        // float32 values that a motif may read
	batch, length size
	depth         int // of subgraphs
}

// Generate returns the case of a seed.
func Generate(seed uint64) Case {
	g := &generator{
		Source: sample.New(seed), b: ops.NewBuilder(),
		examples: map[*graph.Value][dataSets]*tensor.Tensor{}, drawn: map[*graph.Value]bool{},
	}
	g.batch = sample.Pick(g.Source, size{2, 1, 3}, size{2, 1, 3}, size{1, 2, 0}, fixed(1), fixed(2))
	g.length = sample.Pick(g.Source, size{3, 5, 1}, size{4, 1, 2}, size{2, 0, 4}, fixed(4))
	g.pool = []*graph.Value{g.input(g.batch, fixed(4))}
	for range g.Between(2, 10) {
		g.motif()
	}
	outputs := []*graph.Value{g.pool[len(g.pool)-1]}
	for _, n := range g.b.Graph.Nodes {
		for _, v := range n.Outputs {
			if v != outputs[0] && g.tame(v) && (!v.IsUsed() && !g.Chance(8) || g.Chance(40)) {
				outputs = append(outputs, v)
			}
		}
	}
	c := Case{Graph: ops.Must(g.b.Finish(outputs...)), Inputs: make([][]tensor.Value, dataSets)}
	for set := range c.Inputs {
		for _, in := range c.Graph.Inputs {
			c.Inputs[set] = append(c.Inputs[set], g.examples[in.Value][set])
		}
	}
	return c
}

// abandoned is the panic that ends a motif which does not suit its operands. What it added stays.
type abandoned struct{}

func need(holds bool) {
	if !holds {
		panic(abandoned{})
	}
}

func (g *generator) motif() {
	defer func() {
		if cause := recover(); cause != nil && cause != (abandoned{}) {
			panic(cause)
		}
	}()
	v := sample.Pick(g.Source,
		g.chain, g.chain, g.chain, g.views, g.views, g.branch, g.linear, g.oneRow, g.normalization, g.attention, g.network, g.network)()
	g.offer(v)
}

// offer lets later motifs read v.
func (g *generator) offer(v *graph.Value) *graph.Value {
	need(v.Type.DType == tensor.Float32 && v.Type.Ranked && g.tame(v))
	g.pool = append(g.pool, v)
	return v
}

func (g *generator) tame(v *graph.Value) bool {
	examples := g.examples[v]
	return !v.Type.DType.IsFloat() || !slices.ContainsFunc(examples[:], func(t *tensor.Tensor) bool {
		return slices.ContainsFunc(ops.Floats(t), func(x float64) bool { return !(math.Abs(x) <= maxValue) })
	})
}

// recent returns a value from the pool, more often the newest.
func (g *generator) recent() *graph.Value {
	if g.Chance(3) {
		return sample.Pick(g.Source, g.pool...)
	}
	return g.pool[len(g.pool)-1]
}

// operand returns a value of the rank of dims with a known size along an axis, or a new input of dims.
func (g *generator) operand(axis int, dims ...size) *graph.Value {
	if v := g.recent(); v.Type.Rank() == len(dims) {
		if n, _ := v.Type.Shape[axis].Int(); n > 0 {
			return v
		}
	}
	return g.input(dims...)
}

func (g *generator) input(dims ...size) *graph.Value {
	need(g.depth == 0)
	declared := make([]int, len(dims))
	var examples [dataSets]*tensor.Tensor
	for set := range examples {
		shape := make([]int, len(dims))
		for i, d := range dims {
			if shape[i], declared[i] = d[set], d[0]; d != fixed(d[0]) {
				declared[i] = -1
			}
		}
		examples[set] = g.Tensor(tensor.Float32, shape...)
	}
	v := g.b.Input(fmt.Sprintf("x%d", len(g.b.Graph.Inputs)), tensor.Float32, declared...)
	g.examples[v] = examples
	return v
}

// sizes returns the shape of v in each data set.
func (g *generator) sizes(v *graph.Value) []size {
	dims := make([]size, g.example(v, 0).Rank())
	for set := range dataSets {
		need(g.example(v, set).Rank() == len(dims))
		for i, d := range g.example(v, set).Shape() {
			dims[i][set] = d
		}
	}
	return dims
}

// dim returns a dimension, counted from the end if negative, that is the same in every data set.
func (g *generator) dim(v *graph.Value, axis int) int {
	dims := g.sizes(v)
	axis, err := ops.Axis(axis, len(dims))
	need(err == nil && dims[axis] == fixed(dims[axis][0]) && dims[axis][0] > 0)
	return dims[axis][0]
}

func (g *generator) example(v *graph.Value, set int) *tensor.Tensor {
	if v.Graph == nil {
		return v.Const()
	}
	return g.examples[v][set]
}

func (g *generator) weights(limit float64, shape ...int) *graph.Value {
	return g.b.Const(g.Uniform(tensor.Float32, -limit, limit, shape...))
}

func (g *generator) number(x float64) *graph.Value {
	return g.b.Const(ops.Make(tensor.Float32, []float64{x}))
}

func (g *generator) ints(values ...int) *graph.Value { return g.b.Ints(list(values...)...) }

func list(values ...int) []int64 {
	wide := make([]int64, len(values))
	for i, v := range values {
		wide[i] = int64(v)
	}
	return wide
}

// miss returns the usual choice, or now and then one that a pattern must not match.
func miss[T any](g *generator, usual T, others ...T) T {
	if g.Chance(10) {
		return sample.Pick(g.Source, others...)
	}
	return usual
}

func (g *generator) op(opType string, inputs ...*graph.Value) *graph.Value {
	return g.with(opType, nil, inputs...)
}

// either is op with two operands in any order.
func (g *generator) either(opType string, a, b *graph.Value) *graph.Value {
	if g.Chance(2) {
		a, b = b, a
	}
	return g.op(opType, a, b)
}

func (g *generator) with(opType string, attrs graph.Attrs, inputs ...*graph.Value) *graph.Value {
	return g.add(&graph.Node{OpType: opType, Opset: g.b.Opset, Attrs: attrs, Inputs: inputs}, 1)[0]
}

// add runs a node on every data set, and adds it if that works.
func (g *generator) add(n *graph.Node, outputs int) []*graph.Value {
	trial := *n
	trial.Outputs = slices.Repeat([]*graph.Value{{}}, outputs)
	ops.Must0(ops.Resolve(&trial))
	_, err := ops.Infer(&trial, trial.InputTypes())
	need(err == nil)
	examples := make([][dataSets]*tensor.Tensor, outputs)
	for set := range dataSets {
		operands := make([]tensor.Value, len(trial.Inputs))
		for i, v := range trial.Inputs {
			if v != nil {
				operands[i] = g.example(v, set)
			}
		}
		results, err := ops.Run(&ops.Env{Context: context.Background()}, &trial, operands)
		need(err == nil)
		for i := range examples {
			examples[i][set] = results[i].(*tensor.Tensor)
			need(examples[i][set].Len() <= maxSize)
		}
	}
	values := g.b.Add(n, outputs)
	for i, v := range values {
		g.examples[v] = examples[i]
		g.drawn[v] = ops.IsRandom(n) || slices.ContainsFunc(n.Inputs, func(operand *graph.Value) bool { return g.drawn[operand] })
	}
	return values
}
