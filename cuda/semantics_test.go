package cuda_test

import (
	"bytes"
	"fmt"
	"math"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/cuda/internal/gputest"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/compare"
	"github.com/kiln/kiln/internal/engine"
	"github.com/kiln/kiln/internal/sample"
	"github.com/kiln/kiln/internal/testkit/graphgen"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/region"
	"github.com/kiln/kiln/tensor"
)

func TestDropoutInEvaluationIsExactAndFree(t *testing.T) {
	gpu, s := openGPU(t), sample.New(1)
	in := values{"x": s.Tensor(tensor.Float32, 37, 129), "y": s.Tensor(tensor.Float32, 37, 129)}
	bits := func(e *engine.Engine) []byte { return ops.Must(run(t, e, in)["y0"].(*tensor.Tensor).Bytes()) }
	want := bits(prepare(t, on(gpu), chain(false, 37, 129)))

	fused := prepare(t, on(gpu), chain(true, 37, 129))
	if nodes := fused.Plan.Report().Nodes; len(nodes) != 1 || nodes[0].Kernel != "elementwise" || nodes[0].Device != gpu.String() {
		t.Errorf("the chain is not one kernel on the GPU:\n%s", fused.Model.Graph)
	}
	if !bytes.Equal(bits(fused), want) {
		t.Error("Dropout changed bits in a fused chain")
	}
	if !bytes.Equal(bits(prepare(t, engine.Config{Device: device.From(gpu), NoOptimize: true}, chain(true, 37, 129))), want) {
		t.Error("the nodes one by one give other bits than the fused chain")
	}
}

// sameOnBothDevices compares several runs exactly, and checks that they differ from each other.
func sameOnBothDevices(t *testing.T, in values, build func(b *ops.Builder) []*graph.Value) {
	t.Helper()
	onGPU, onCPU := prepare(t, on(openGPU(t)), build), prepare(t, engine.Config{}, build)
	for _, node := range onGPU.Plan.Report().Nodes {
		if node.Fallback != "" {
			t.Errorf("%s left the GPU: %s", node.Node, node.Fallback)
		}
	}
	var previous tensor.Value
	for range 4 {
		got := run(t, onGPU, in)
		expect(t, got, run(t, onCPU, in), compare.Tolerance{})
		if compare.Values(got["y0"], previous, compare.Tolerance{}) == nil {
			t.Error("two runs drew the same numbers")
		}
		previous = got["y0"]
	}
}

func TestOneSeedGivesTheCPUsDropoutMasks(t *testing.T) {
	sameOnBothDevices(t, values{"x": sample.New(2).Tensor(tensor.Float32, 301, 1003)}, func(b *ops.Builder) []*graph.Value {
		x := b.Op("Neg", nil, b.Input("x", tensor.Float32, -1, -1))
		operands := []*graph.Value{x, b.Const(tensor.Scalar[float32](0.25)), b.Const(tensor.Scalar(true))}
		return b.Add(&graph.Node{OpType: "Dropout", Inputs: operands}, 2)
	})
}

func multinomial(replacement, samples int) func(b *ops.Builder) []*graph.Value {
	return func(b *ops.Builder) []*graph.Value {
		return b.Add(&graph.Node{
			Domain: ops.KilnDomain, OpType: "Multinomial", Inputs: []*graph.Value{b.Input("logits", tensor.Float32, -1, -1)},
			Attrs: graph.Attrs{"replacement": int64(replacement), "sample_size": int64(samples)},
		}, 1)
	}
}

func TestOneSeedGivesTheCPUsMultinomialIndices(t *testing.T) {
	const classes = 50257
	logits := sample.New(3).Uniform(tensor.Float32, -12, 12, 3, classes)
	data := ops.Must(tensor.Data[float32](logits))
	for c := range classes {
		if c%10000 != 17 { // the first row has only six classes with weight
			data[c] = float32(math.Inf(-1))
		}
	}
	for replacement := range 2 {
		for _, samples := range []int{1, 40, 3000} {
			t.Run(fmt.Sprintf("replacement=%d,samples=%d", replacement, samples), func(t *testing.T) {
				sameOnBothDevices(t, values{"logits": logits}, multinomial(replacement, samples))
			})
		}
	}
}

func TestRandomGraphsMatchTheReference(t *testing.T) {
	gpu := openGPU(t)
	const seed = 5
	for n := range uint64(gputest.Scaled(200, 30)) {
		t.Run(fmt.Sprint(n), func(t *testing.T) {
			t.Parallel()
			c, cfg := graphgen.Generate(n), on(gpu)
			want := ops.Must(c.Expected(ops.Env{Context: t.Context(), Seed: seed}))
			cfg.Seed = new(uint64(seed))
			e := ops.Must(engine.Prepare(&graph.Model{Graph: c.Graph}, cfg))
			defer e.Close()
			for set, inputs := range c.Inputs {
				in, out := values{}, values{}
				for i, input := range c.Graph.Inputs {
					in[input.Value.Name] = inputs[i]
				}
				for range 3 { // the last is a replay
					clear(out)
					if err := e.Run(t.Context(), in, out, engine.RunOptions{FixedNumber: true}); err != nil {
						t.Fatal(err)
					}
				}
				for i, output := range c.Graph.Outputs {
					if err := compare.Values(out[output.Name], want[set][i], graphgen.Tolerance); err != nil {
						t.Fatalf("data set %d, %s: %v", set, output.Name, err)
					}
				}
			}
		})
	}
}

func TestARandomFillOfAViewChangesThatViewAlone(t *testing.T) {
	gpu, before := openGPU(t), sample.New(3).Tensor(tensor.Float32, 40, 37)
	for _, rows := range [][2]int{{0, 1}, {4, 8}, {5, 38}, {39, 40}, {7, 7}} {
		fill := func(b *ops.Builder) []*graph.Value {
			return []*graph.Value{b.Op("RandomUniform", graph.Attrs{"shape": []int64{int64(rows[1] - rows[0]), 37}})}
		}
		onGPU, want := ops.Must(gpu.Upload(before)), ops.Must(before.Clone())
		for whole, cfg := range map[*tensor.Tensor]engine.Config{onGPU: on(gpu), want: {}} {
			view := values{"y0": ops.Must(whole.Slice(0, rows[0], rows[1]))}
			ops.Must0(prepare(t, cfg, fill).Run(t.Context(), nil, view, engine.RunOptions{}))
		}
		if unchanged := compare.Values(want, before, compare.Tolerance{}) == nil; unchanged != (rows[0] == rows[1]) {
			t.Errorf("rows %v were not filled", rows)
		}
		expect(t, values{"x": ops.Must(gpu.Download(onGPU))}, values{"x": want}, compare.Tolerance{})
		if err := onGPU.FillUniform(1, 0, 1); err == nil {
			t.Error("a fill by the host took a tensor on the GPU")
		}
		ops.Must0(onGPU.Close())
	}
}

func TestAUsersFormulaFusesOnTheGPU(t *testing.T) {
	gpu := openGPU(t)
	model := graph.NewModel(21)
	b := ops.Edit(model)
	b.Output("y", b.Op("Neg", nil, b.Op("com.example.Square", nil, b.Op("Relu", nil, b.Input("x", tensor.Float32, 3)))))
	compiled := ops.Must(kiln.Compile(model, kiln.WithDevice(gpu), kiln.WithOperator(kiln.Operator{
		Domain: "com.example", Name: "Square",
		Elementwise: func(b *region.Builder, _ map[string]any, in []region.Ref) ([]region.Ref, error) {
			return []region.Ref{b.Apply(region.Mul, in[0], in[0])}, nil
		},
	})))
	defer compiled.Close()
	if nodes := compiled.Plan().Report().Nodes; len(nodes) != 1 || nodes[0].Device != gpu.String() {
		t.Errorf("this is not one kernel on the GPU:\n%s", compiled.Graph())
	}
	got := ops.Must(compiled.Run(t.Context(), kiln.Values{"x": ops.Make(tensor.Float32, []float32{-1, 2, 3}, 3)}))
	expect(t, got, values{"y": ops.Make(tensor.Float32, []float32{0, -4, -9}, 3)}, compare.Tolerance{})
}
