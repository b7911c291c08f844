package devicetest

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/kiln/kiln/exec"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/compare"
	"github.com/kiln/kiln/internal/engine"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

const (
	defaultSeeds = 30
	mostPrinted  = 3 // failures of one family
	modelSeed    = 0x6b696c6e
)

// Options choose the cases, and how they run. The zero Options run every family in float32.
type Options struct {
	Families  []string     // nil for all
	Seeds     int          // how many of each family; 0 for 30
	FirstSeed uint64       // with one seed, repeats a failure
	Float     tensor.DType // zero for float32

	Device     device.Options
	NoOptimize bool
	InBFloat16 bool // the device rounds the factors of its sums to bfloat16
	// NoFallback fails a case with a node that left the device or has no tuned kernel, unless
	// the reason contains one of the Excuses.
	NoFallback bool
	Excuses    []string
}

func (o Options) families() []string {
	if o.Families == nil {
		return Families()
	}
	return o.Families
}

// Run checks a device, in a subtest for each family.
func Run(t *testing.T, d device.Device, opts Options) {
	t.Helper()
	eachCase(t, opts, func(c Case) error { return c.Check(t.Context(), d, opts) })
}

func eachCase(t *testing.T, opts Options, check func(Case) error) {
	t.Helper()
	for _, family := range opts.families() {
		t.Run(family, func(t *testing.T) {
			one := opts
			one.Families = []string{family}
			var failed []uint64
			for c := range Cases(one) {
				if err := check(c); err != nil {
					if failed = append(failed, c.Seed); len(failed) <= mostPrinted {
						t.Errorf("%s: %v", c, err)
					}
				}
			}
			if len(failed) > mostPrinted {
				t.Errorf("%d seeds failed: %v", len(failed), failed)
			}
		})
	}
}

// Check loads the case on a device, and compares three runs with the reference kernels. A remote
// device records the second run and replays the third, which has other input values.
func (c Case) Check(ctx context.Context, d device.Device, opts Options) error {
	original, model := c.Model().Graph, c.Model()
	if d.Name() == "cpu" && c.Seed%4 == 1 {
		deferWeights(model)
	}
	e, err := engine.Prepare(model, engine.Config{
		Device: d, Options: opts.Device, Seed: new(uint64(modelSeed)), NoOptimize: opts.NoOptimize, Verify: true,
	})
	if err != nil {
		return fmt.Errorf("loading: %w\n%s", err, original)
	}
	placements := e.Plan.Report().Nodes
	if err := errors.Join(opts.checkPlacements(placements), c.checkRuns(ctx, e, original, opts), e.Close()); err != nil {
		var kernels []string
		for _, p := range placements {
			kernels = append(kernels, p.Device+" "+p.Kernel)
		}
		return fmt.Errorf("%w\n%s\nran as %s\non %q", err, original, e.Model.Graph, kernels)
	}
	return nil
}

// deferWeights treats a model's constants as a load treats large weights, which are out of reach afterwards.
func deferWeights(model *graph.Model) {
	detached := false
	model.Detach = func() error {
		detached = true
		runtime.GC()
		return nil
	}
	for n := range model.Graph.AllNodes() {
		for _, v := range n.Inputs {
			if t := v.Const(); t != nil && t.DType() != tensor.String && !v.Type.IsSmall() {
				content := ops.Must(ops.Must(t.Clone()).Bytes())
				v.Type.Const = ops.Must(tensor.Deferred(t.DType(), t.Shape(), func(data []byte) {
					if detached {
						panic(v.Name + " was read after the load, and had not been settled")
					}
					copy(data, content)
				}))
			}
		}
	}
}

func (o Options) tolerance(c Case) compare.Tolerance {
	if o.InBFloat16 && c.accuracy == summed {
		const limit = 0x1p-5 // eight of its roundings, where float16's limit is twenty
		return compare.Tolerance{Relative: limit, Absolute: limit}
	}
	return c.Tolerance(o.Device.Precision)
}

func (o Options) checkPlacements(placements []*exec.Placement) error {
	for _, p := range placements {
		excused := slices.ContainsFunc(o.Excuses, func(excuse string) bool { return strings.Contains(p.Fallback, excuse) })
		if o.NoFallback && p.Fallback != "" && !excused {
			return fmt.Errorf("%s fell back: %s", p.Node, p.Fallback)
		}
	}
	return nil
}

func (c Case) checkRuns(ctx context.Context, e *engine.Engine, original *graph.Graph, opts Options) (err error) {
	var want []tensor.Value
	for run, set := range []int{0, 0, 1} {
		if repeats := run == 1 && !slices.ContainsFunc(original.Nodes, ops.IsRandom); !repeats {
			env := ops.Env{Context: ctx, Seed: modelSeed, Nonce: uint64(run)}
			if want, err = ops.Interpret(env, original, c.Inputs[set]); err != nil {
				return fmt.Errorf("the reference kernels: %w", err)
			}
		}
		if err := checkRun(ctx, e, c.Inputs[set], want, opts.tolerance(c)); err != nil {
			return fmt.Errorf("run %d: %w", run+1, err)
		}
	}
	return nil
}

func checkRun(ctx context.Context, e *engine.Engine, inputs, want []tensor.Value, tolerance compare.Tolerance) error {
	g, in, out := e.Model.Graph, copiesByName(e, inputs), map[string]tensor.Value{}
	if err := e.Run(ctx, in, out, engine.RunOptions{}); err != nil {
		return err
	}
	for i, output := range g.Outputs {
		if err := compare.Values(out[output.Name], want[i], tolerance); err != nil {
			return fmt.Errorf("output %s: %w", output.Name, err)
		}
	}
	for i, input := range g.Inputs {
		if err := compare.Values(in[input.Value.Name], inputs[i], compare.Tolerance{}); err != nil {
			return fmt.Errorf("input %s was changed: %w", input.Value.Name, err)
		}
	}
	return nil
}

func copiesByName(e *engine.Engine, inputs []tensor.Value) map[string]tensor.Value {
	in := map[string]tensor.Value{}
	for i, input := range e.Model.Graph.Inputs {
		in[input.Value.Name] = ops.Must(inputs[i].(*tensor.Tensor).Clone())
	}
	return in
}
