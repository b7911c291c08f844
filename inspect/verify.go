package inspect

import (
	"context"
	"errors"
	"fmt"
	"sort"
	"strings"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/compare"
	"github.com/kiln/kiln/internal/engine"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/passes/rewrite"
	"github.com/kiln/kiln/tensor"
)

// ErrMismatch is in the chain of the error that [Verify] returns when the two runs differ.
var ErrMismatch = errors.New("the optimised run differs from the reference")

// Verify runs the ONNX file at a path on host inputs, once as [kiln.Load] would with the same options
// and once unchanged on the reference kernels, as `kiln verify` does. If they differ, the error
// is an [ErrMismatch] whose text names the first wrong rewrite or kernel.
func Verify(ctx context.Context, path string, inputs kiln.Values, options ...kiln.Option) error {
	if ctx == nil {
		return errors.New("verifying needs a context")
	}
	precision := kiln.Precision(engine.Configure(options).Options.Precision)
	verdict, err := Check{Path: path, Options: options, Inputs: inputs, Tolerance: DefaultTolerance(precision)}.Run(ctx)
	if err != nil || verdict.Passed {
		return err
	}
	var text strings.Builder
	err = verdict.WriteText(&text)
	return errors.Join(ErrMismatch, errors.New(strings.TrimSpace(text.String())), err)
}

// DefaultTolerance allows for the rounding of a deep model at a precision.
func DefaultTolerance(p kiln.Precision) compare.Tolerance {
	if p == kiln.FP32 {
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

// Check is [Verify] with more settings: one model with one set of inputs.
type Check struct {
	Path      string // read again for each trial, since passes change a graph for good
	Options   []kiln.Option
	Inputs    kiln.Values
	Tolerance compare.Tolerance
	Strict    bool // keeps the tolerance as it is, even for a model that computes in 16 bits
}

// search is a Check under way.
type search struct {
	Check
	config engine.Config
	env    ops.Env
	in     []tensor.Value
	want   []tensor.Value

	quantized *graph.Graph // the file's, if it has more than one right result
	choices   choices      // the device's, once they are needed
}

// start fixes the seed, since all the trials must draw the same numbers.
func (c Check) start(ctx context.Context) *search {
	cfg := engine.Configure(c.Options)
	if cfg.Seed == nil {
		cfg.Seed = new(uint64)
	}
	return &search{Check: c, config: cfg, env: ops.Env{Context: ctx, Seed: *cfg.Seed}}
}

// Run compares the two runs, and looks for the cause of any difference. An error means that there
// is nothing to compare with: the model does not load, or the reference fails on these inputs.
func (c Check) Run(ctx context.Context) (*Verdict, error) {
	s, verdict, err := c.compare(ctx)
	if err != nil || verdict.Passed {
		return verdict, err
	}
	if err := errors.Join(s.explain(verdict), ctx.Err()); err != nil {
		return nil, err
	}
	return verdict, nil
}

// compare makes the verdict without looking for a cause.
func (c Check) compare(ctx context.Context) (*search, *Verdict, error) {
	s := c.start(ctx)
	original, err := s.rewritten(noRewrites)
	if err != nil {
		return nil, nil, err
	}
	if s.in, err = original.Accept(c.Inputs); err != nil {
		return nil, nil, err
	}
	g, verdict := original.Model.Graph, &Verdict{Outputs: []OutputCheck{}}
	if !c.Strict {
		s.Tolerance = allowForNarrowFloats(c.Tolerance, g)
	}
	if quantizes(g) && s.Tolerance.Relative > 0 {
		s.quantized = g
	}
	if s.want, verdict.ReferenceNaN, err = s.interpret(g); err != nil {
		return nil, nil, fmt.Errorf("on the reference kernels: %w", err)
	}
	model, err := engine.ReadFile(c.Path, s.config)
	if err != nil {
		return nil, nil, err
	}
	result := s.onDevice(model, s.config, c.Inputs, 0)
	if result.err != nil {
		verdict.Error = result.err.Error()
		return s, verdict, ctx.Err()
	}
	judgeBy := func(want []tensor.Value) {
		verdict.Passed, verdict.Outputs = true, verdict.Outputs[:0]
		for i, out := range g.Outputs {
			verdict.addOutput(out.Name, result.values[out.Name], want[i], s.Tolerance)
		}
	}
	if judgeBy(s.want); !verdict.Passed && s.quantized != nil {
		if want, err := s.followDevice(); err == nil { // otherwise the search for a cause meets that error too
			judgeBy(want)
		}
	}
	return s, verdict, ctx.Err()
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
	cfg := s.config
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
func (s *search) explain(verdict *Verdict) (err error) {
	whole, err := s.rewritten(allRewrites)
	if err != nil {
		verdict.Fault = &Fault{Kind: RewriteFault, Error: err.Error()} // it names the pass
		return nil
	}
	if fault := s.judge(whole); fault != nil {
		verdict.Fault = s.bisect(whole.Record, fault)
		return nil
	}
	if verdict.Fault, err = s.firstWrongKernel(whole.Model); verdict.Fault == nil && err == nil {
		verdict.Fault, err = s.firstDrift(whole.Model)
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
