package devicetest

import (
	"strings"
	"testing"

	"github.com/kiln/kiln/cpu"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/compare"
	"github.com/kiln/kiln/internal/testkit/mockdevice"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/region"
	"github.com/kiln/kiln/tensor"
)

func TestASeedGivesOneCase(t *testing.T) {
	for c := range Cases(Options{Seeds: 5}) {
		again := Generate(c.Family, c.Seed, c.Float)
		if err := compare.Lists(again.Inputs[1], c.Inputs[1], compare.Tolerance{}); err != nil || again.Model().Graph.String() != c.Model().Graph.String() {
			t.Errorf("%s differs when it is generated again: %v", c, err)
		}
	}
}

func TestTheDefaultSeedsReachEveryFunction(t *testing.T) {
	seen := map[region.Func]bool{}
	for c := range Cases(Options{Families: []string{"functions", "types"}}) {
		for _, n := range c.Model().Graph.Nodes {
			if fused, ok := n.Op.(*ops.Fused); ok {
				for _, in := range fused.Body.Instrs {
					seen[in.Func] = true
				}
			}
		}
	}
	for f := region.Cast + 1; f < region.FuncCount; f++ {
		if !seen[f] {
			t.Errorf("no case applies %s", f)
		}
	}
}

// careless is the CPU, but gets the last element of every result wrong.
type careless struct{ device.Session }

func (careless) Name() string { return "careless" }

func (careless) Open(options device.Options) (device.Session, error) {
	s, err := ops.Must(cpu.New()).Open(options)
	return careless{s}, err
}

func (careless) Compile(n *graph.Node) (*device.Kernel, error) {
	return &device.Kernel{Bind: func(args *device.Args) (device.Launch, error) {
		return func(env *ops.Env) error {
			in := make([]tensor.Value, len(args.In))
			for i, b := range args.In {
				if b != nil {
					in[i] = b.Tensor()
				}
			}
			results := ops.Must(ops.Run(env, n, in))
			values := ops.Floats(results[0].(*tensor.Tensor))
			values[len(values)-1] += 0.002
			ops.Store(args.Out[0].Tensor(), values)
			return nil
		}, nil
	}}, nil
}

func TestASmallErrorIsFound(t *testing.T) {
	for c := range Cases(Options{Families: []string{"matmul", "conv", "batch-norm"}, Seeds: 5}) {
		empty := c.Model().Graph.Outputs[0].Value.Type.Shape.Size().Is(0)
		if err := c.Check(t.Context(), careless{}, Options{}); !empty && (err == nil || !strings.Contains(err.Error(), "1 of ")) {
			t.Errorf("%s: got %v, want one element to differ", c, err)
		}
	}
}

func TestAFallbackFailsUnlessExcused(t *testing.T) {
	c, mock := Generate("softmax", 0, tensor.Float32), &mockdevice.Device{Refused: []string{"Softmax"}}
	if err := c.Check(t.Context(), mock, Options{NoFallback: true}); err == nil || !strings.Contains(err.Error(), "fell back") {
		t.Errorf("got %v, want a fallback", err)
	}
	if err := c.Check(t.Context(), mock, Options{NoFallback: true, Excuses: []string{"is refused"}}); err != nil {
		t.Error(err)
	}
}
