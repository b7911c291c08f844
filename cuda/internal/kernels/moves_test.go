package kernels_test

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/kiln/kiln/cuda/internal/gpu"
	"github.com/kiln/kiln/cuda/internal/gputest"
	"github.com/kiln/kiln/cuda/internal/kernels"
	"github.com/kiln/kiln/cuda/internal/offline"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/compare"
	"github.com/kiln/kiln/internal/engine"
	"github.com/kiln/kiln/internal/sample"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/attention"
	"github.com/kiln/kiln/ops/opkit"
	"github.com/kiln/kiln/ops/sampling"
	"github.com/kiln/kiln/tensor"
)

// corner is one node, with operands that the generated families do not reach.
type corner struct {
	domain    string
	opType    string
	attrs     graph.Attrs
	in        []*tensor.Tensor // nil where omitted
	constants []int            // the operands that are not fed at run time
	outputs   int              // 0 for 1
	within    float64
	plain     bool // without passes, and so with channels first
}

func (c corner) String() string { return fmt.Sprintf("%s of %s", c.opType, graph.TypeOf(c.in[0])) }

func (c corner) graph() *graph.Graph {
	b, n := ops.NewBuilder(), &graph.Node{Domain: c.domain, OpType: c.opType, Attrs: c.attrs}
	if c.attrs["replacement"] != nil || c.opType == "FusedAttention" {
		n.Domain = ops.KilnDomain
	}
	for i, t := range c.in {
		if n.Inputs = append(n.Inputs, nil); t != nil && slices.Contains(c.constants, i) {
			n.Inputs[i] = b.Const(t)
		} else if t != nil {
			n.Inputs[i] = b.Input(fmt.Sprint("x", i), t.DType(), t.Shape()...)
		}
	}
	return ops.Must(b.Finish(b.Add(n, cmp.Or(c.outputs, 1))...))
}

const seed = 7

// prepare loads the node, which must stay on the card, until the test ends.
func (c corner) prepare(t *testing.T, card *gpu.Card) *engine.Engine {
	t.Helper()
	e, err := engine.Prepare(&graph.Model{Graph: c.graph()}, engine.Config{
		Device: kernels.Device{Card: card}, Seed: new(uint64(seed)), NoOptimize: c.plain, Verify: true,
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = e.Close() })
	for _, p := range e.Plan.Report().Nodes {
		if p.Fallback != "" {
			t.Fatalf("%s fell back: %s", p.Node, p.Fallback)
		}
	}
	return e
}

// load returns a function that runs the node on a card, and the reference kernel, with some operands.
func (c corner) load(t *testing.T, card *gpu.Card) func(in ...*tensor.Tensor) (got, want []tensor.Value, err error) {
	t.Helper()
	e := c.prepare(t, card)
	return func(in ...*tensor.Tensor) (got, want []tensor.Value, err error) {
		var listed []tensor.Value
		named, out := map[string]tensor.Value{}, map[string]tensor.Value{}
		for i, t := range in {
			if t != nil && !slices.Contains(c.constants, i) {
				named[fmt.Sprint("x", i)], listed = t, append(listed, t)
			}
		}
		if err := e.Run(t.Context(), named, out, engine.RunOptions{}); err != nil {
			return nil, nil, err
		}
		for _, output := range e.Model.Graph.Outputs {
			got = append(got, out[output.Name])
		}
		want, err = ops.Interpret(ops.Env{Context: t.Context(), Seed: seed}, c.graph(), listed)
		return got, want, err
	}
}

func (c corner) check(t *testing.T, card *gpu.Card) {
	t.Helper()
	got, want, err := c.load(t, card)(c.in...)
	for i := 0; err == nil && i < len(want); i++ {
		err = compare.Values(got[i], want[i], compare.Tolerance{Relative: c.within, Absolute: c.within})
	}
	if err != nil {
		t.Error(err)
	}
}

func operandList(in ...*tensor.Tensor) []*tensor.Tensor { return in }

func int64List(values ...int64) *tensor.Tensor { return ops.Make(tensor.Int64, values, len(values)) }

func int32List(values ...int64) *tensor.Tensor { return ops.Make(tensor.Int32, values, len(values)) }

// spiked replaces some elements of t by special values.
func spiked(s sample.Source, t *tensor.Tensor, special ...float64) *tensor.Tensor {
	values := ops.Floats(t)
	for i := range values {
		if s.Chance(10) {
			values[i] = sample.Pick(s, special...)
		}
	}
	return ops.Make(t.DType(), values, t.Shape()...)
}

func movingCorners(s sample.Source) []corner {
	parts := make([]*tensor.Tensor, 70)
	for i := range parts {
		parts[i] = s.Tensor(tensor.Float32, 3, 4*s.IntN(3))
	}
	wide := ops.Must(tensor.FromBytes(tensor.Complex128, ops.Must(s.Tensor(tensor.Float64, 24).Bytes()), 3, 4))
	corners := []corner{
		{opType: "Concat", attrs: graph.Attrs{"axis": int64(1)}, in: parts},
		{opType: "Gather", in: operandList(wide, int64List(2, -3))},
		{opType: "GatherElements", in: operandList(wide, s.Integers(tensor.Int32, -3, 2, 5, 3))},
		{opType: "GatherND", in: operandList(wide, s.Integers(tensor.Int64, 0, 1, 2, 0))},
		{opType: "Trilu", in: operandList(wide)},
		{opType: "Pad", in: operandList(wide, int64List(1, 2, -1, 1))},
		{opType: "Pad", in: operandList(s.Tensor(tensor.Float16, 0, 8), int64List(1, 0, 2, 0), s.Tensor(tensor.Float16))},
		{opType: "Dropout", in: operandList(s.Tensor(tensor.Float32, 9, 8)), outputs: 2, plain: true},
	}
	for _, mode := range []string{"reflect", "wrap", "edge"} {
		corners = append(corners, corner{
			opType: "Pad", attrs: graph.Attrs{"mode": mode}, in: operandList(s.Tensor(tensor.Int16, 4, 3, 8), int64List(-1, 9, 0, 7, 8, 0)),
		})
	}
	for i, shape := range [][]int{{2, 9000, 1}, {3, 300, 5}, {2, 7, 3}, {1, 21, 300}} {
		attrs, axis := graph.Attrs{"exclusive": int64(i % 2), "reverse": int64(i % 3 % 2)}, tensor.Scalar[int64](1)
		corners = append(corners,
			corner{opType: "CumSum", attrs: attrs, in: operandList(s.Tensor(tensor.Int32, shape...), axis)},
			corner{opType: "CumProd", attrs: attrs, in: operandList(s.Uniform(tensor.Float32, 0.99, 1.01, shape...), axis), within: 1e-6})
	}
	return corners
}

func poolCorners(s sample.Source) (corners []corner) {
	window := graph.Attrs{"kernel_shape": []int64{2, 3, 2}, "strides": []int64{1, 2, 2}, "pads": []int64{2, 1, 0, 0, 2, 1}, "ceil_mode": int64(1)}
	with := func(name string, value int64) graph.Attrs {
		attrs := maps.Clone(window)
		attrs[name] = value
		return attrs
	}
	volume := func(dtype tensor.DType) *tensor.Tensor { return s.Tensor(dtype, 2, 8, 4, 7, 6) }
	odd := spiked(s, volume(tensor.Float32), math.NaN(), math.Inf(-1), 2, 2)
	for _, plain := range []bool{false, true} {
		for _, c := range []corner{
			{opType: "MaxPool", attrs: with("storage_order", map[bool]int64{true: 1}[plain]), in: operandList(odd), outputs: 2},
			{opType: "MaxPool", attrs: window, in: operandList(volume(tensor.Int8))},
			{opType: "AveragePool", attrs: with("count_include_pad", 1), in: operandList(volume(tensor.Float64)), within: 1e-12},
			{opType: "LpPool", attrs: with("p", 3), in: operandList(volume(tensor.BFloat16)), within: 1e-2},
			{opType: "GlobalAveragePool", in: operandList(s.Tensor(tensor.Float16, 1, 2048, 7, 7)), within: 1e-3},
			{opType: "GlobalAveragePool", in: operandList(s.Tensor(tensor.Float32, 2, 12, 130, 131)), within: 1e-6},
			{opType: "GlobalLpPool", in: operandList(s.Tensor(tensor.Float32, 1, 3, 20000)), within: 1e-6},
			{opType: "GlobalMaxPool", in: operandList(s.Tensor(tensor.Float32, 70, 71, 3))},
			{opType: "GlobalMaxPool", in: operandList(odd)},
		} {
			c.plain = plain
			corners = append(corners, c)
		}
	}
	return corners
}

func resizeCorners(s sample.Source) (corners []corner) {
	roi := ops.Make(tensor.Float32, []float64{0, -0.2, 0.1, 0, 1, 0.9, 1.3, 1}, 8)
	for _, mode := range []string{"nearest", "linear", "cubic"} {
		crop := graph.Attrs{"mode": mode, "coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": float32(9)}
		infinite := spiked(s, s.Tensor(tensor.Float32, 3, 4, 5), math.Inf(1))
		corners = append(corners,
			corner{opType: "Resize", attrs: crop, in: operandList(s.Integers(tensor.Uint8, 0, 255, 2, 5, 6, 4), roi, nil, int64List(2, 9, 7, 4))},
			corner{opType: "Resize", attrs: graph.Attrs{"mode": mode}, in: operandList(infinite, nil, nil, int64List(9, 3, 15)), within: 1e-5})
	}
	return corners
}

func samplingCorners(s sample.Source) (corners []corner) {
	for _, c := range []struct{ rows, classes, samples int }{{2, 150000, 50}, {2, 17000, 17000}, {3, 1024, 300}, {3, 257, 257}} {
		logits := s.Uniform(tensor.Float32, -40, 40, c.rows, c.classes)
		if c.classes == 257 {
			logits = spiked(s, logits, math.Inf(1))
		}
		for replacement := range int64(2) {
			corners = append(corners, corner{
				opType: "Multinomial", attrs: graph.Attrs{"sample_size": int64(c.samples), "replacement": replacement},
				in: operandList(spiked(s, logits, math.Inf(-1))),
			})
		}
	}
	return append(corners, corner{opType: "RandomUniformLike", attrs: graph.Attrs{"high": float32(1e5)}, in: operandList(s.Tensor(tensor.Float16, 99))})
}

func allCorners() []corner {
	s := sample.New(1)
	return slices.Concat(movingCorners(s), poolCorners(s), resizeCorners(s), samplingCorners(s))
}

func TestCornersMatchTheReference(t *testing.T) {
	card := gputest.Card(t)
	for _, c := range allCorners() {
		t.Run(c.String(), func(t *testing.T) {
			t.Parallel()
			c.check(t, card)
		})
	}
}

func TestCornersCompile(t *testing.T) {
	card := gputest.Offline(t, offline.Turing())
	for _, c := range allCorners() {
		t.Run(c.String(), func(t *testing.T) {
			t.Parallel()
			if _, _, err := c.load(t, card)(c.in...); err != nil {
				t.Error(err)
			}
		})
	}
}

func TestBadDataIsAnErrorAndTheNextRunWorks(t *testing.T) {
	card, table := gputest.Card(t), sample.New(1).Tensor(tensor.Float32, 3, 2)
	pairs := func(values ...int64) *tensor.Tensor { return ops.Make(tensor.Int64, values, 2, 2) }
	logits := func(values ...float64) *tensor.Tensor { return ops.Make(tensor.Float32, values, 3, 2) }
	indexed, none := operandList(table, pairs(0, 1, -1, 0)), math.Inf(-1)
	x := func(shape ...int) *tensor.Tensor { return sample.New(2).Tensor(tensor.Float32, shape...) }
	step := corner{domain: ops.MicrosoftDomain, opType: "GroupQueryAttention", attrs: graph.Attrs{"num_heads": int64(1), "kv_num_heads": int64(1), "do_rotary": int64(1)}, in: operandList(
		x(1, 2, 12), nil, nil, x(1, 1, 2, 4), x(1, 1, 2, 4), int32List(3), int32List(5), table, table, ops.Make(tensor.Int64, []int64{0, 1}, 1, 2), nil, nil, nil, nil, nil, nil, int32List(2))}
	for _, c := range []struct {
		corner
		operand int
		bad     *tensor.Tensor
		want    error
	}{
		{corner{opType: "Gather", in: indexed}, 1, pairs(0, 1<<40, 1, 1), opkit.IndexError(1<<40, 3)},
		{corner{opType: "GatherElements", in: indexed}, 1, pairs(0, 0, -4, 1), opkit.IndexError(-4, 3)},
		{corner{opType: "GatherND", in: indexed}, 1, pairs(2, 1, 2, 2), opkit.IndexError(2, 2)},
		{corner{opType: "ScatterND", in: operandList(table, pairs(0, 1, -1, 0), ops.Make(tensor.Float32, []float64{1, 2}, 2))}, 1, pairs(2, 1, 2, 2), opkit.IndexError(2, 2)},
		{corner{opType: "RotaryEmbedding", in: operandList(x(2, 1, 2, 4), table, table, pairs(0, 1, 2, 0))}, 3, pairs(0, 3, 1, 1), attention.CheckPosition(3, 3)},
		{corner{opType: "RoiAlign", in: operandList(x(1, 1, 2, 2), x(1, 4), int64List(0))}, 2, int64List(1), errors.New("names image 1 of 1")},
		{corner{opType: "RoiAlign", in: operandList(x(1, 1, 2, 2), x(1, 4), int64List(0))}, 1, ops.Make(tensor.Float32, []float64{0, 0, 1, 1e9}, 1, 4), errors.New("region 0: its size")},
		{step, attention.GQALastKey, int32List(9), errors.New("seqlens_k")},
		{step, attention.GQALastKey, int32List(4), errors.New("would have 3 cached keys, but past_key holds 2")},
		{step, attention.GQAQueryLengths, int32List(3), errors.New("query_seqlens")},
		{step, attention.GQAPositions, ops.Make(tensor.Int64, []int64{0, -1}, 1, 2), attention.CheckPosition(-1, 3)},
		{corner{opType: "Multinomial", in: operandList(table)}, 0, logits(0, 0, 1, math.NaN(), none, none), sampling.MultinomialRowError(1)},
		{
			corner{opType: "Multinomial", attrs: graph.Attrs{"replacement": int64(0)}, in: operandList(table)},
			0, logits(0, 0, 1, none, none, none), sampling.MultinomialRowError(2),
		},
	} {
		t.Run(c.String(), func(t *testing.T) {
			run, bad := c.load(t, card), slices.Clone(c.in)
			bad[c.operand] = c.bad
			for range 3 { // the third is replayed
				if _, _, err := run(bad...); err == nil || !strings.Contains(err.Error(), c.want.Error()) {
					t.Errorf("got error %v, want %v", err, c.want)
				}
				if _, _, err := run(c.in...); err != nil {
					t.Errorf("the next run: %v", err)
				}
			}
		})
	}
}
