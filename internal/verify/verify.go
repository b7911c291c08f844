// Package verify compares a model's optimised run on a device with its file's graph on the
// reference kernels, and finds the rewrite or the kernel that makes them differ.
package verify

import (
	"context"
	"errors"
	"fmt"
	"sort"

	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/compare"
	"github.com/kiln/kiln/internal/engine"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/passes/rewrite"
	"github.com/kiln/kiln/tensor"
)

// DefaultTolerance allows for the rounding of a deep model at a precision.
func DefaultTolerance(p device.Precision) compare.Tolerance {
	if p == device.FP32 {
		return compare.Tolerance{Relative: 1e-3, Absolute: 1e-4}
	}
	return compare.Tolerance{Relative: 2e-2, Absolute: 2e-2}
}

// allowForNarrowFloats widens a tolerance for a graph that has 16-bit results. The reference
// rounds each of them, and a device need not.
func allowForNarrowFloats(tol compare.Tolerance, g *graph.Graph) compare.Tolerance {
	allowances := map[tensor.DType]float64{tensor.Float16: 2e-2, tensor.BFloat16: 8 * 2e-2} // it has 3 bits fewer
	for n := range g.AllNodes() {
		for _, v := range n.Outputs {
			if v != nil && n.Kind() != "Constant" && n.Kind() != "Cast" {
				tol.Relative, tol.Absolute = max(tol.Relative, allowances[v.Type.DType]), max(tol.Absolute, allowances[v.Type.DType])
			}
		}
	}
	return tol
}

// The values of engine.Config.StopAfter that mean something special.
const (
	noRewrites  = -1
	allRewrites = 0
)

// Check is one model with one set of inputs.
type Check struct {
	Path      string // read again for each trial, since passes change a graph for good
	Config    engine.Config
	Inputs    map[string]tensor.Value
	Tolerance compare.Tolerance
	Strict    bool // keeps the tolerance as it is, even for a model that computes in 16 bits
}

// search is a Check under way.
type search struct {
	Check
	env  ops.Env
	in   []tensor.Value
	want []tensor.Value

	quantized *graph.Graph // the file's, if it has more than one right result
	choices   choices      // the device's, once they are needed
}

// Run compares the two runs, and looks for the cause of any difference. An error means that there
// is nothing to compare with: the model does not load, or the reference fails on these inputs.
func (c Check) Run(ctx context.Context) (*Report, error) {
	s, report, err := c.compare(ctx)
	if err != nil || report.Passed {
		return report, err
	}
	if err := errors.Join(s.explain(report), ctx.Err()); err != nil {
		return nil, err
	}
	return report, nil
}

// compare makes the report without looking for a cause.
func (c Check) compare(ctx context.Context) (*search, *Report, error) {
	if c.Config.Seed == nil {
		c.Config.Seed = new(uint64)
	}
	s := &search{Check: c, env: ops.Env{Context: ctx, Seed: *c.Config.Seed}}
	original, err := s.rewritten(noRewrites)
	if err != nil {
		return nil, nil, err
	}
	if s.in, err = original.Accept(c.Inputs); err != nil {
		return nil, nil, err
	}
	g, report := original.Model.Graph, &Report{Outputs: []Output{}}
	if !c.Strict {
		s.Tolerance = allowForNarrowFloats(c.Tolerance, g)
	}
	if quantizes(g) && s.Tolerance.Relative > 0 {
		s.quantized = g
	}
	if s.want, report.ReferenceNaN, err = s.interpret(g); err != nil {
		return nil, nil, fmt.Errorf("on the reference kernels: %w", err)
	}
	model, err := engine.ReadFile(c.Path, c.Config)
	if err != nil {
		return nil, nil, err
	}
	result := s.onDevice(model, c.Config, c.Inputs, 0)
	if result.err != nil {
		report.Error = result.err.Error()
		return s, report, ctx.Err()
	}
	judgeBy := func(want []tensor.Value) {
		report.Passed, report.Outputs = true, report.Outputs[:0]
		for i, out := range g.Outputs {
			report.addOutput(out.Name, result.values[out.Name], want[i], s.Tolerance)
		}
	}
	if judgeBy(s.want); !report.Passed && s.quantized != nil {
		if want, err := s.followDevice(); err == nil { // otherwise the search for a cause meets that error too
			judgeBy(want)
		}
	}
	return s, report, ctx.Err()
}

// followDevice returns the results of the file's graph, with the device's choices of levels.
func (s *search) followDevice() ([]tensor.Value, error) {
	whole, err := s.rewritten(allRewrites)
	if err == nil {
		s.choices, err = s.deviceChoices(whole.Model)
	}
	if err != nil {
		return nil, err
	}
	return s.follow(s.choices)
}

func (s *search) follow(c choices) ([]tensor.Value, error) {
	return ops.Steer(s.env, s.quantized, s.in, s.following(c), untilCancelled(s.env.Context))
}

// rewritten returns the model after some of the rewrites.
func (s *search) rewritten(limit int) (*engine.Engine, error) {
	cfg := s.Config
	cfg.StopAfter, cfg.NoPlan = limit, true
	return engine.Load(s.Path, cfg)
}

// interpret runs g on the reference kernels, and notes the node that first makes a NaN.
func (s *search) interpret(g *graph.Graph) (out []tensor.Value, first *NaN, err error) {
	out, err = ops.Trace(s.env, g, s.in, func(_ ops.Env, n *graph.Node, _, results []tensor.Value) error {
		if first == nil {
			first = firstNaN(n, results, nil)
		}
		return s.env.Context.Err()
	})
	return out, first, err
}

// explain blames a rewrite if the optimised graph is wrong on the reference kernels too, and
// otherwise the device.
func (s *search) explain(report *Report) (err error) {
	whole, err := s.rewritten(allRewrites)
	if err != nil {
		report.Fault = &Fault{Kind: RewriteFault, Error: err.Error()} // it names the pass
		return nil
	}
	if fault := s.judge(whole); fault != nil {
		report.Fault = s.bisect(whole.Record, fault)
		return nil
	}
	if report.Fault, err = s.firstWrongKernel(whole.Model); report.Fault == nil && err == nil {
		report.Fault, err = s.firstDrift(whole.Model)
	}
	return err
}

// judge returns how a rewritten model differs on the reference kernels, or nil.
func (s *search) judge(e *engine.Engine) *Fault {
	got, nan, err := s.interpret(e.Model.Graph)
	want := s.want
	if err == nil && s.quantized != nil && compare.Lists(got, want, s.Tolerance) != nil {
		var made choices
		if made, err = s.choicesOf(e.Model.Graph, ops.Run); err == nil {
			want, err = s.follow(made)
		}
	}
	for i := 0; err == nil && i < len(got); i++ {
		if err = compare.Values(got[i], want[i], s.Tolerance); err != nil {
			err = fmt.Errorf("output %q: %w", e.Model.Graph.Outputs[i].Name, err)
		}
	}
	if err == nil {
		return nil
	}
	return &Fault{Kind: RewriteFault, Error: err.Error(), FirstNaN: nan}
}

// bisect finds a rewrite that turns a right graph into a wrong one, given the fault after them all.
func (s *search) bisect(record *rewrite.Record, fault *Fault) *Fault {
	var rewrites []rewrite.Rewrite
	for _, pass := range record.Passes {
		rewrites = append(rewrites, pass.Rewrites...)
	}
	if len(rewrites) == 0 {
		return &Fault{Kind: RunFault, Error: "the reference kernels give other results each time: " + fault.Error}
	}
	culprit := rewrites[sort.Search(len(rewrites)-1, func(i int) bool {
		e, err := s.rewritten(rewrites[i].Number)
		if err != nil {
			fault = &Fault{Kind: RewriteFault, Error: err.Error()}
			return true
		}
		found := s.judge(e)
		if found != nil {
			fault = found // each is earlier than the last
		}
		return found != nil
	})]
	fault.blameRewrite(culprit)
	return fault
}
