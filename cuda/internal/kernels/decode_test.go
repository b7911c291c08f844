package kernels_test

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/kiln/kiln/cuda/internal/gputest"
	"github.com/kiln/kiln/cuda/internal/kernels"
	"github.com/kiln/kiln/exec"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/compare"
	"github.com/kiln/kiln/internal/engine"
	"github.com/kiln/kiln/internal/sample"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

// smallLlama is a model of the form of the zoo's smollm2-q4. Its last layer borrows the cache of the one before.
func smallLlama() *graph.Model {
	const vocabulary, width, heads, keyHeads, size, block, layers = 48, 32, 4, 2, 8, 32, 3
	b, d := ops.NewBuilder(), draw{Source: sample.New(5)}
	microsoft := func(opType string, attrs graph.Attrs, outputs int, in ...*graph.Value) []*graph.Value {
		return b.Add(&graph.Node{Domain: ops.MicrosoftDomain, OpType: opType, Attrs: attrs, Inputs: in}, outputs)
	}
	uniform := func(low, high float64, shape ...int) *graph.Value {
		return b.Const(d.Uniform(tensor.Float32, low, high, shape...))
	}
	linear := func(x *graph.Value, columns int) *graph.Value {
		attrs := graph.Attrs{"K": int64(width), "N": int64(columns), "block_size": int64(block)}
		return microsoft("MatMulNBits", attrs, 1, x, b.Const(d.levels(tensor.Uint8, columns, 1, block/2)), uniform(-0.08, 0.08, columns))[0]
	}
	ids, mask, positions := b.Input("input_ids", tensor.Int64, -1, -1), b.Input("attention_mask", tensor.Int64, -1, -1), b.Input("position_ids", tensor.Int64, -1, -1)
	one, toInt32 := b.Const(tensor.Scalar[int64](1)), graph.Attrs{"to": int64(tensor.Int32)}
	last := b.Op("Cast", toInt32, b.Op("Sub", nil, b.Op("ReduceSum", graph.Attrs{"keepdims": int64(0)}, mask, b.Ints(1)), one))
	total := b.Op("Cast", toInt32, b.Op("Gather", nil, b.Op("Shape", nil, mask), one))
	cosines, sines := uniform(-1, 1, 512, size/2), uniform(-1, 1, 512, size/2)
	rotated := func(x *graph.Value) *graph.Value {
		return microsoft("RotaryEmbedding", nil, 1, x, positions, cosines, sines)[0]
	}

	skip := microsoft("GatherBlockQuantized", graph.Attrs{"block_size": int64(block)}, 1, b.Const(d.levels(tensor.Int4, vocabulary, width)), ids, uniform(0.1, 0.2, vocabulary, 1))[0]
	x := b.Op("RMSNormalization", nil, skip, uniform(0.5, 1.5, width))
	addAndNormalise := func(y *graph.Value) {
		out := microsoft("SkipSimplifiedLayerNormalization", nil, 4, skip, y, uniform(0.5, 1.5, width))
		x, skip = out[0], out[3]
	}
	var cache []*graph.Value
	for layer := range layers {
		none := b.Const(ops.Must(tensor.New(tensor.Float32, sequences, 0, keyHeads*size)))
		in := []*graph.Value{rotated(linear(x, width)), none, none}
		if layer < layers-1 {
			in[1], in[2], cache = rotated(linear(x, keyHeads*size)), linear(x, keyHeads*size), nil
			for _, part := range []string{"key", "value"} {
				cache = append(cache, b.Input(fmt.Sprintf("past_key_values.%d.%s", layer, part), tensor.Float32, -1, keyHeads, -1, size))
			}
		}
		out := microsoft("GroupQueryAttention", graph.Attrs{"num_heads": int64(heads), "kv_num_heads": int64(keyHeads)}, 3, append(in, cache[0], cache[1], last, total)...)
		if cache = out[1:]; layer < layers-1 {
			b.Output(fmt.Sprintf("present.%d.key", layer), out[1])
			b.Output(fmt.Sprintf("present.%d.value", layer), out[2])
		}
		addAndNormalise(linear(out[0], width))
		gate := linear(x, width)
		addAndNormalise(linear(b.Op("Mul", nil, b.Op("Mul", nil, gate, b.Op("Sigmoid", nil, gate)), linear(x, width)), width))
	}
	b.Output("logits", linear(x, vocabulary))
	return &graph.Model{Graph: ops.Must(b.Finish())}
}

const sequences = 2 // in a batch of smallLlama

// generation decodes greedily on a card and on the CPU, and holds the one to the other.
type generation struct {
	*testing.T
	counts     *gputest.Counts // of the latest step
	card, host *engine.State
	empty      map[string]tensor.Value // the caches of a new sequence
	next       [][]int64               // the tokens that each sequence is fed next
	lengths    []int                   // of the sequences
	total      int                     // of the caches
}

func newGeneration(t *testing.T, load func(engine.Config) (*engine.Engine, error), prompts ...[]int64) *generation {
	card, counts := gputest.Counted(t)
	g := &generation{T: t, counts: counts, empty: map[string]tensor.Value{}, next: prompts, lengths: make([]int, len(prompts))}
	open := func(cfg engine.Config) *engine.State {
		e, from := ops.Must(load(cfg)), map[string]string{}
		for _, in := range e.Model.Graph.Inputs {
			if name, isCache := strings.CutPrefix(in.Value.Name, "past_key_values"); isCache {
				heads, _ := in.Value.Type.Shape[1].Int()
				size, _ := in.Value.Type.Shape[3].Int()
				from[in.Value.Name], g.empty[in.Value.Name] = "present"+name, ops.Must(tensor.New(tensor.Float32, len(prompts), heads, 0, size))
			}
		}
		for _, p := range e.Plan.Report().Nodes {
			if cfg.Device != nil && p.Device != card.Label() && p.Kernel != exec.ShapeKernel {
				t.Errorf("%s runs on %s: %s", p.Node, p.Device, p.Fallback)
			}
		}
		state := ops.Must(e.NewState(from))
		t.Cleanup(func() {
			ops.Must0(state.Close())
			ops.Must0(e.Close())
		})
		return state
	}
	g.card, g.host = open(engine.Config{Device: kernels.Device{Card: card}}), open(engine.Config{})
	return g
}

// inputs puts the next tokens after so many of each sequence.
func (g *generation) inputs(lengths []int) map[string]tensor.Value {
	batch, count := len(g.next), len(g.next[0])
	positions, mask := []int64{}, make([]int64, batch*(g.total+count))
	for b, length := range lengths {
		for i := range length + count {
			if mask[b*(g.total+count)+i] = 1; i >= length {
				positions = append(positions, int64(i))
			}
		}
	}
	in := map[string]tensor.Value{
		"input_ids":      ops.Make(tensor.Int64, slices.Concat(g.next...), batch, count),
		"position_ids":   ops.Make(tensor.Int64, positions, batch, count),
		"attention_mask": ops.Make(tensor.Int64, mask, batch, g.total+count),
	}
	if g.total == 0 {
		maps.Copy(in, g.empty)
	}
	return in
}

func (g *generation) step() {
	g.Helper()
	got, want, count := map[string]tensor.Value{}, map[string]tensor.Value{}, len(g.next[0])
	ops.Must0(g.host.Run(g.Context(), g.inputs(g.lengths), want, engine.RunOptions{}))
	*g.counts = gputest.Counts{}
	if err := g.card.Run(g.Context(), g.inputs(g.lengths), got, engine.RunOptions{}); err != nil {
		g.Fatal(err)
	}
	if err := compare.Values(got["logits"], want["logits"], compare.Tolerance{Relative: 1e-3, Absolute: 1e-3}); err != nil {
		g.Fatalf("after %d tokens: %v", g.total, err)
	}
	if g.next = likeliest(got["logits"]); !slices.EqualFunc(g.next, likeliest(want["logits"]), slices.Equal) {
		g.Fatalf("after %d tokens the card chose %v, and the CPU %v", g.total, g.next, likeliest(want["logits"]))
	}
	g.total += count
	for b := range g.lengths {
		g.lengths[b] += count
	}
}

func likeliest(v tensor.Value) (tokens [][]int64) {
	logits := v.(*tensor.Tensor)
	for all := range slices.Chunk(ops.Floats(logits), logits.Len()/logits.Dim(0)) {
		last := all[len(all)-logits.Dim(2):]
		tokens = append(tokens, []int64{int64(slices.Index(last, slices.Max(last)))})
	}
	return tokens
}

// settle takes the steps after which a graph has been recorded, and then some that must replay it.
func (g *generation) settle(replayed int) {
	g.Helper()
	g.step()
	g.step()
	for range replayed {
		g.step()
		// The sum of the mask is the one launch that has a length among its arguments.
		if c := *g.counts; c.Launches != 1 || c.Captures != 0 || c.Replays != 1 || c.Copies != 0 {
			g.Errorf("token %d took %+v, want one launch and one replay", g.total, c)
		}
	}
}

func newSmallGeneration(t *testing.T) *generation {
	load := func(cfg engine.Config) (*engine.Engine, error) { return engine.Prepare(smallLlama(), cfg) }
	return newGeneration(t, load, []int64{1, 7, 30, 4, 4, 19, 2, 40, 11}, []int64{9, 0, 47, 3, 21, 5, 5, 8, 33})
}

func TestDecodingReplaysOneGraphOnACacheInPlace(t *testing.T) {
	t.Parallel()
	g := newSmallGeneration(t)
	g.step()
	g.settle(gputest.Scaled(100, 3))
	const cacheBytes = 2 * 2 * sequences * 2 * 8 * 4 // for each token
	if g.counts.BytesMoved >= g.total*cacheBytes/4 {
		t.Errorf("a step moved %d bytes to and from the host", g.counts.BytesMoved)
	}

	g.next = [][]int64{slices.Repeat([]int64{3, 14, 15, 9}, 64), slices.Repeat([]int64{2, 7, 18, 28}, 64)} // these outgrow the room
	g.step()
	g.settle(1)

	g.card.Reset()
	g.host.Reset()
	g.total, g.lengths = 0, make([]int, sequences)
	g.step()
	g.settle(1)
}

func TestAFailedStepLosesNothingOfTheCache(t *testing.T) {
	t.Parallel()
	g := newSmallGeneration(t)
	g.step()
	g.lengths[1] -= 2 // as in a padded batch, it writes inside the cache
	for range 2 {     // the second failure is of a replay
		rewound := g.inputs([]int{2, 5})
		ops.Must(tensor.Data[int64](rewound["position_ids"].(*tensor.Tensor)))[1] = 512
		if err := g.card.Run(t.Context(), rewound, map[string]tensor.Value{}, engine.RunOptions{}); err == nil || !strings.Contains(err.Error(), "position 512") {
			t.Fatalf("got error %v for a position beyond the tables", err)
		}
		g.settle(1)
	}
}

func TestDecodingARealModel(t *testing.T) {
	path := os.Getenv("KILN_DECODER")
	if path == "" {
		t.Skip("skipped, needs KILN_DECODER to name a model of the form of the zoo's smollm2-q4")
	}
	g := newGeneration(t, func(cfg engine.Config) (*engine.Engine, error) { return engine.Load(path, cfg) }, []int64{504, 3575, 282, 4649})
	g.step()
	g.settle(gputest.Scaled(60, 2))
	t.Logf("the last token is %v, and took %+v", g.next, *g.counts)
}
