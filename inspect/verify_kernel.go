package inspect

import (
	"errors"
	"fmt"
	"slices"

	"github.com/kiln/kiln/exec"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/compare"
	"github.com/kiln/kiln/internal/engine"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

// outcome is what a model did on the device.
type outcome struct {
	values     map[string]tensor.Value
	placements []*exec.Placement
	err        error
}

// onDevice takes a model over, and runs it once.
func (s *search) onDevice(model *graph.Model, cfg engine.Config, in map[string]tensor.Value, number uint64) outcome {
	e, err := engine.Prepare(model, cfg)
	if err != nil {
		return outcome{err: err}
	}
	o := outcome{values: map[string]tensor.Value{}, placements: e.Plan.Report().Nodes}
	o.err = errors.Join(e.Run(s.env.Context, in, o.values, engine.RunOptions{FixedNumber: true, Number: number}), e.Close())
	return o
}

// asItIs is onDevice for a graph that has been through the passes.
func (s *search) asItIs(model graph.Model, g *graph.Graph, in map[string]tensor.Value, number uint64) outcome {
	cfg := s.config
	cfg.StopAfter, model.Graph = noRewrites, g
	return s.onDevice(&model, cfg, in, number)
}

// maxVisits is how many runs of a node inside a loop are checked.
const maxVisits = 4

var errFound = errors.New("found")

// firstWrongKernel runs each node alone on the reference's operands, so that no error carries over.
func (s *search) firstWrongKernel(model *graph.Model) (fault *Fault, err error) {
	visits := map[*graph.Node]int{}
	_, err = ops.Trace(s.env, model.Graph, s.in, func(env ops.Env, n *graph.Node, in, want []tensor.Value) error {
		if visits[n]++; visits[n] > maxVisits || !ops.IsStatic(n.Op) && !device.Tables["cpu"](n.Op) || ops.ChecksShapes(n) {
			return env.Context.Err()
		}
		g, feeds := alone(n, in)
		if fault = s.asItIs(*model, g, feeds, env.Nonce).faultOf(n, resultName, want, s.Tolerance); fault != nil {
			fault.Kind = KernelFault
			return errFound
		}
		return nil
	})
	if fault != nil {
		return fault, nil
	}
	return nil, err
}

func resultName(_ *graph.Node, index int) string { return fmt.Sprint("result ", index) }

// alone returns a graph of a copy of n, and its inputs. The operands keep what is known of them at
// load, since a device chooses its kernel by that.
func alone(n *graph.Node, in []tensor.Value) (*graph.Graph, map[string]tensor.Value) {
	g, feeds := &graph.Graph{}, map[string]tensor.Value{}
	twin := *n
	twin.Inputs, twin.Outputs = make([]*graph.Value, len(n.Inputs)), make([]*graph.Value, len(n.Outputs))
	for i, v := range n.Inputs {
		name := fmt.Sprint("operand ", i)
		switch first := slices.Index(n.Inputs, v); {
		case v == nil:
		case first < i:
			twin.Inputs[i] = twin.Inputs[first]
		case v.Const() != nil:
			twin.Inputs[i] = graph.Constant(name, v.Const())
		default:
			twin.Inputs[i], feeds[name] = g.AddInput(name, v.Type.Bare()), in[i]
			twin.Inputs[i].Type = v.Type
		}
	}
	for i, v := range n.Outputs {
		if v != nil {
			twin.Outputs[i] = &graph.Value{Name: v.Name, Type: v.Type}
			g.AddOutput(resultName(n, i), twin.Outputs[i])
		}
	}
	g.Add(&twin)
	return g, feeds
}

// faultOf compares the results of n, which are outputs of the given names, with the reference's.
func (o outcome) faultOf(n *graph.Node, name func(*graph.Node, int) string, want []tensor.Value, tol compare.Tolerance) *Fault {
	err, got := o.err, make([]tensor.Value, len(n.Outputs))
	for i, v := range n.Outputs {
		if got[i] = o.values[name(n, i)]; v != nil && err == nil {
			if err = compare.Values(got[i], want[i], tol); err != nil {
				err = fmt.Errorf("value %q: %w", v.Name, err)
			}
		}
	}
	if err == nil {
		return nil
	}
	fault := &Fault{
		Node: n.Name, Op: n.Kind(), Origins: originsOf(n.Name, n.Origins), After: []string{n.String()},
		Error: err.Error(), FirstNaN: firstNaN(n, got, want),
	}
	if at := slices.IndexFunc(o.placements, func(p *exec.Placement) bool { return p.Node == n.Name }); at >= 0 {
		fault.Device, fault.Kernel = o.placements[at].Device, o.placements[at].Kernel
	}
	return fault
}

// firstDrift is for when each kernel is right alone. It makes every value an output, and finds the
// first that small errors have added up in.
func (s *search) firstDrift(model *graph.Model) (*Fault, error) {
	g, want := model.Graph, map[*graph.Node][]tensor.Value{}
	if _, err := ops.Steer(s.env, g, s.in, s.following(s.choices), func(_ ops.Env, n *graph.Node, _, out []tensor.Value) error {
		want[n] = out
		return s.env.Context.Err()
	}); err != nil {
		return nil, err
	}
	name := func(n *graph.Node, index int) string { return fmt.Sprintf("%p %d", n, index) }
	g.ClearOutputs()
	for _, n := range g.Nodes {
		for i, v := range n.Outputs {
			if v != nil {
				g.AddOutput(name(n, i), v)
			}
		}
	}
	result := s.asItIs(*model, g, s.Inputs, 0)
	if result.err != nil {
		return &Fault{Kind: RunFault, Error: result.err.Error()}, nil
	}
	for _, n := range g.Nodes {
		if fault := result.faultOf(n, name, want[n], s.Tolerance); fault != nil {
			fault.Kind = DriftFault
			return fault, nil
		}
	}
	return &Fault{Kind: RunFault, Error: "every value is right when all are kept, which points to the reuse of memory or to a race"}, nil
}
