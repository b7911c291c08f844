package passes_test

import (
	"math"
	"testing"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/sample"
	"github.com/kiln/kiln/internal/testkit/graphgen"
	"github.com/kiln/kiln/ops"
	_ "github.com/kiln/kiln/ops/all"
	"github.com/kiln/kiln/passes"
	"github.com/kiln/kiln/passes/rewrite"
	"github.com/kiln/kiln/tensor"
)

// composite draws one node of a composite operator, with a data set.
type composite struct {
	model
	data                 []tensor.Value
	batch, queries, keys int
}

// feed adds an input, of which some axes may be dynamic.
func (c *composite) feed(t *tensor.Tensor, dynamic ...int) value {
	dims := append([]int{}, t.Shape()...)
	for _, axis := range dynamic {
		if axis < len(dims) && !c.random.Chance(3) {
			dims[axis] = -1
		}
	}
	c.data = append(c.data, t)
	return c.Input("x", t.DType(), dims...)
}

func (c *composite) floats(shape ...int) *tensor.Tensor {
	return c.random.Uniform(tensor.Float32, -1, 1, shape...)
}

func (c *composite) maybe(draw func() value) value {
	if c.random.Chance(2) {
		return nil
	}
	return draw()
}

func (c *composite) vector(size int) value {
	return c.maybe(func() value { return c.Const(c.floats(size)) })
}

func (c *composite) flag() int64 { return int64(c.random.IntN(2)) }

func (c *composite) microsoft(opType string, attrs graph.Attrs, outputs int, in ...value) []value {
	return c.Add(&graph.Node{Domain: ops.MicrosoftDomain, OpType: opType, Attrs: attrs, Inputs: in}, outputs)
}

func (c *composite) heads(joined bool, count, length, depth int) value {
	if joined {
		return c.feed(c.floats(c.batch, length, count*depth), 0, 1)
	}
	return c.feed(c.floats(c.batch, count, length, depth), 0, 2)
}

// caches draws the past keys and values, or none, and returns their length too.
func (c *composite) caches(count int) (keys, values value, length int) {
	if c.random.Chance(2) {
		return nil, nil, 0
	}
	length = c.random.IntN(3)
	return c.heads(false, count, length, 4), c.heads(false, count, length, 2), length
}

// bias hides about half of the keys, and so all of them from some queries.
func (c *composite) bias(shape ...int) value {
	values := ops.Floats(c.floats(shape...))
	for i := range values {
		if c.random.Chance(2) {
			values[i] = math.Inf(-1)
		}
	}
	return c.feed(ops.Make(tensor.Float32, values, shape...), 0, 2, 3)
}

func (c *composite) padding(total int) value {
	shape := sample.Pick(c.random, []int{c.batch}, []int{2 * c.batch}, []int{c.batch, total}, []int{c.batch, c.queries, total})
	if len(shape) > 1 {
		total = 1
	}
	return c.feed(c.random.Integers(tensor.Int32, 0, total, shape...), 0, 1, 2)
}

func (c *composite) standardAttention() []value {
	c.Opset = c.random.Between(23, 25)
	joined, shared, group := c.random.Chance(2), c.random.Between(1, 2), c.random.Between(1, 2)
	attrs := graph.Attrs{"is_causal": c.flag(), "scale": sample.Pick[float32](c.random, 0, 0.3)}
	if c.Opset >= 25 {
		attrs["left_window_size"], attrs["right_window_size"] = int64(c.random.Between(-1, 2)), int64(c.random.Between(-1, 2))
	}
	if joined {
		attrs["q_num_heads"], attrs["kv_num_heads"] = int64(shared*group), int64(shared)
	}
	pastKey, pastValue, past := c.caches(shared)
	mask := c.maybe(func() value {
		shape := c.random.Broadcastable([]int{c.batch, shared * group, c.queries, past + c.keys - min(c.Opset-23, 1)*c.random.IntN(2)})
		if c.random.Chance(2) {
			return c.feed(c.random.Tensor(tensor.Bool, shape...), 0, 2, 3)
		}
		return c.bias(shape...)
	})
	q, k, v := c.heads(joined, shared*group, c.queries, 4), c.heads(joined, shared, c.keys, 4), c.heads(joined, shared, c.keys, 2)
	if c.random.Chance(2) { // a NaN in the keys or the values must reach the same results
		data := ops.Must(tensor.Data[float32](c.data[len(c.data)-c.random.Between(1, 2)]))
		data[c.random.IntN(len(data))] = float32(math.NaN())
	}
	return c.multi("Attention", attrs, sample.Pick(c.random, 1, 3), q, k, v, mask, pastKey, pastValue)
}

func (c *composite) masks(total int) (padding, bias value, attrs graph.Attrs) {
	return c.maybe(func() value { return c.padding(total) }),
		c.maybe(func() value { return c.bias(sample.Pick(c.random, 1, c.batch), 2, c.queries, total) }),
		graph.Attrs{"num_heads": int64(2), "unidirectional": c.flag(), "mask_filter_value": sample.Pick(c.random, -50, float32(math.Inf(-1)))}
}

func (c *composite) multiHeadAttention() []value {
	joined := c.random.Chance(2)
	pastKey, pastValue, past := c.caches(2)
	padding, bias, attrs := c.masks(past + c.keys)
	return c.microsoft("MultiHeadAttention", attrs, sample.Pick(c.random, 1, 3), c.heads(true, 2, c.queries, 4),
		c.heads(joined, 2, c.keys, 4), c.heads(joined, 2, c.keys, 2), c.vector(20), padding, bias, pastKey, pastValue)
}

func (c *composite) projectingAttention() []value {
	var cache value
	past := c.random.IntN(3)
	if past > 0 || c.random.Chance(2) {
		cache = c.feed(c.floats(2, c.batch, 2, past, 3), 1, 3)
	}
	padding, bias, attrs := c.masks(past + c.queries)
	return c.microsoft("Attention", attrs, c.random.Between(1, 2),
		c.heads(true, 1, c.queries, 5), c.Const(c.floats(5, 18)), c.vector(18), padding, cache, bias)
}

func (c *composite) skipNorm() []value {
	name, in := "SkipSimplifiedLayerNormalization", []value{c.heads(true, 1, c.queries, 6), c.feed(c.floats(c.queries, 6), 0), c.w(6), c.vector(6)}
	if c.random.Chance(2) {
		name, in = "SkipLayerNormalization", append(in, c.vector(6))
	}
	out := c.microsoft(name, graph.Attrs{"epsilon": float32(0.01)}, 4, in...)
	return []value{out[0], out[3]}
}

func (c *composite) embedNorm() []value {
	ids := func(high int) value {
		return c.feed(c.random.Integers(tensor.Int32, 0, high, c.batch, c.queries), 0, 1)
	}
	var segments, table value
	if c.random.Chance(2) {
		segments, table = ids(1), c.w(2, 6)
	}
	return c.microsoft("EmbedLayerNormalization", graph.Attrs{"epsilon": float32(0.01)}, 3,
		ids(4), segments, c.w(5, 6), c.w(5, 6), table, c.w(6), c.w(6), ids(1), c.maybe(func() value { return ids(4) }))
}

func (c *composite) fusedProduct() []value {
	activation := sample.Pick(c.random, "Relu", "Tanh", "Sigmoid", "Softsign", "Softplus", "HardSwish",
		"LeakyRelu", "Elu", "ThresholdedRelu", "HardSigmoid", "Selu", "Clip")
	switch c.random.IntN(3) {
	case 0:
		attrs := graph.Attrs{"activation": activation, "activation_params": []float32{0.1, 0.4}, "pads": []int64{1, 1, 1, 1}}
		return c.microsoft("FusedConv", attrs, 1, c.feed(c.floats(c.batch, 2, 4, 4), 0, 2), c.Const(c.floats(3, 2, 3, 3)), c.vector(3),
			c.maybe(func() value { return c.feed(c.floats(c.batch, 3, 4, 4), 0) }))
	case 1:
		attrs := graph.Attrs{"activation": activation, "transB": c.flag(), "alpha": float32(2)}
		return c.microsoft("FusedGemm", attrs, 1, c.feed(c.floats(c.batch, 3), 0), c.Const(c.floats(3, 3)), c.vector(3))
	default:
		attrs := graph.Attrs{"alpha": float32(0.5), "transA": c.flag(), "transB": c.flag(), "transBatchA": c.flag(), "transBatchB": c.flag()}
		return c.microsoft("FusedMatMul", attrs, 1, c.feed(c.floats(2, 2, 2, 2), 0), c.feed(c.floats(2, 2, 2, 2), 1))
	}
}

func drawComposite(seed int) (*composite, *graph.Graph, error) {
	families := []func(*composite) []value{
		(*composite).standardAttention, (*composite).multiHeadAttention, (*composite).projectingAttention,
		(*composite).skipNorm, (*composite).embedNorm, (*composite).fusedProduct,
	}
	random := sample.New(uint64(seed))
	c := &composite{model: model{ops.NewBuilder(), random}, batch: random.Between(1, 3), queries: random.Between(1, 4), keys: random.Between(1, 4)}
	g, err := c.Finish(families[seed%len(families)](c)...)
	return c, g, err
}

func TestExpansionsKeepResults(t *testing.T) {
	for seed := range *graphs {
		c, g, err := drawComposite(seed)
		if err == nil {
			_, err = checkCase(graphgen.Case{Graph: g, Inputs: [][]tensor.Value{c.data}}, allPasses(), rewrite.Options{}, graphgen.Tolerance)
		}
		if err != nil {
			t.Fatalf("seed %d: %v\n%s", seed, err, g)
		}
		for n := range g.AllNodes() {
			if _, left := n.Op.(ops.Composite); left {
				t.Fatalf("seed %d: %s is not expanded\n%s", seed, n.Label(), g)
			}
		}
	}
}

func TestExpansionRefusals(t *testing.T) {
	attend := func(attrs graph.Attrs, outputs, depth int) func(m model) []value {
		return func(m model) []value {
			x := m.x(1, 2, 3, depth)
			return m.multi("Attention", attrs, outputs, x, x, x)
		}
	}
	runExamples(t, passes.With(), []example{
		{name: "plain", build: attend(nil, 1, 4), want: "FusedAttention"},
		{name: "scores", build: attend(nil, 4, 4), want: "Attention", refusal: "scores"},
		{name: "softcap", build: attend(graph.Attrs{"softcap": float32(1)}, 1, 4), want: "Attention", refusal: "softcap"},
		{name: "dynamic depth", build: attend(nil, 1, -1), want: "Attention", refusal: "size of a head"},
	})
}

func TestExpandedEmbeddingRejectsNegativeIDs(t *testing.T) {
	c := &composite{model: newModel()}
	ids := c.feed(ops.Make(tensor.Int32, []int64{0, -1}, 1, 2))
	g := ops.Must(c.Finish(c.microsoft("EmbedLayerNormalization", nil, 1, ids, nil, c.w(5, 6), c.w(5, 6), nil, c.w(6), c.w(6))...))
	ops.Must(rewrite.Run(g, passes.With(), rewrite.Options{}))
	if _, err := ops.Interpret(testEnv, g, c.data); err == nil {
		t.Errorf("id -1 was looked up:\n%s", g)
	}
}
