package engine

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/kiln/kiln/exec"
	"github.com/kiln/kiln/tensor"
)

// RunOptions are the settings of one run.
type RunOptions struct {
	FixedNumber bool // use Number instead of counting this run
	Number      uint64
	Observer    exec.Observer
	Rebind      bool // as in exec.RunOptions
	Footprint   *int // likewise

	carries []*exec.Carry // a State's
	carried []bool        // by output
}

func (o *RunOptions) keeps(output int) bool { return o.carried != nil && o.carried[output] }

// ValueError is an input or output of a run that does not suit the model.
type ValueError struct {
	// Name is the input's or output's name as the caller or the model gave it.
	Name string
	Err  error

	role string
}

func (e *ValueError) Error() string { return fmt.Sprintf("%s %q: %v", e.role, e.Name, e.Err) }

func (e *ValueError) Unwrap() error { return e.Err }

// frame holds a run's values by position. It is pooled so that a warm run allocates nothing.
type frame struct{ in, out []tensor.Value }

func (e *Engine) indexNames() {
	g := e.Model.Graph
	e.inputs, e.outputs = map[string]int{}, map[string]int{}
	for i, in := range g.Inputs {
		e.inputs[in.Value.Name] = i
	}
	for i, out := range g.Outputs {
		e.outputs[out.Name] = i
	}
	e.frames.New = func() any {
		return &frame{make([]tensor.Value, len(g.Inputs)), make([]tensor.Value, len(g.Outputs))}
	}
}

// Run runs the model. It writes into the tensors that out holds, and adds the other outputs to it.
func (e *Engine) Run(ctx context.Context, in, out map[string]tensor.Value, opts RunOptions) error {
	if ctx == nil || out == nil {
		return errors.New("a run needs a context, and a map for its outputs")
	}
	f := e.frames.Get().(*frame)
	defer func() {
		clear(f.in)
		clear(f.out)
		e.frames.Put(f)
	}()
	if err := e.bindInputs(f, in); err != nil {
		return err
	}
	if err := e.bindOutputs(f, in, out, &opts); err != nil {
		return err
	}
	if !opts.FixedNumber {
		opts.Number = e.runs.Add(1) - 1
	}
	var settings exec.RunOptions
	settings.Seed, settings.Number, settings.Carries = e.seed, opts.Number, opts.carries
	settings.Observer, settings.Rebind, settings.Footprint = opts.Observer, opts.Rebind, opts.Footprint
	if err := e.Plan.Run(ctx, f.in, f.out, settings); err != nil {
		return e.explain(err, f)
	}
	for i := range f.out {
		if !opts.keeps(i) {
			out[e.Model.Graph.Outputs[i].Name] = f.out[i]
		}
	}
	return nil
}

func (e *Engine) bindInputs(f *frame, in map[string]tensor.Value) error {
	inputs, known := e.Model.Graph.Inputs, 0
	for i := range inputs {
		var given bool
		if f.in[i], given = in[inputs[i].Value.Name]; given {
			known++
		}
	}
	if name, found := stranger(in, known, e.inputs); found {
		return e.noSuchInput(name)
	}
	for i := range inputs {
		input := &inputs[i]
		var err error
		if f.in[i], err = e.acceptInput(input, f.in[i]); err != nil {
			return &ValueError{input.Value.Name, err, "input"}
		}
	}
	return nil
}

func (e *Engine) bindOutputs(f *frame, in, out map[string]tensor.Value, opts *RunOptions) error {
	known := 0
	for i := range f.out {
		name := e.Model.Graph.Outputs[i].Name
		v, given := out[name]
		if !given || len(e.outputs) < len(f.out) && e.outputs[name] != i {
			continue // of outputs with one name, the last counts
		}
		known++
		if opts.keeps(i) {
			return &ValueError{name, errors.New("the state carries it, and does not return it"), "output"}
		}
		if t, ok := v.(*tensor.Tensor); ok {
			if err := e.acceptTarget(t, f, in); err != nil {
				return &ValueError{name, err, "output"}
			}
			f.out[i] = t
		}
	}
	if name, found := stranger(out, known, e.outputs); found {
		return e.noSuchOutput(name)
	}
	return nil
}

// stranger returns a name that the model lacks, given how many of the values' names it has.
// That count spares a range over the map, which takes as long as a small model's layer.
func stranger(values map[string]tensor.Value, known int, names map[string]int) (name string, found bool) {
	if known < len(values) {
		for name := range values {
			if _, ok := names[name]; !ok {
				return name, true
			}
		}
	}
	return "", false
}

func (e *Engine) noSuchInput(name string) error {
	return &ValueError{name, fmt.Errorf("the model has no such input; it takes %q", inOrder(e.inputs)), "input"}
}

func (e *Engine) noSuchOutput(name string) error {
	return &ValueError{name, fmt.Errorf("the model has no such output; it gives %q", inOrder(e.outputs)), "output"}
}

func inOrder(positions map[string]int) []string {
	return slices.SortedFunc(maps.Keys(positions), func(a, b string) int { return positions[a] - positions[b] })
}

// explain adds what the executor does not know: output names, and a likely cause among the inputs.
func (e *Engine) explain(err error, f *frame) error {
	if tooLarge, ok := errors.AsType[*exec.BudgetError](err); ok {
		return tooLarge // it is about the whole run, whichever node came last
	}
	if errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) {
		return err
	}
	if failed := (*exec.OutputError)(nil); errors.As(err, &failed) {
		return &ValueError{e.Model.Graph.Outputs[failed.Index].Name, failed.Err, "output"}
	}
	type sighting struct {
		input string
		size  int
	}
	seen := map[string]sighting{}
	for i, input := range e.Model.Graph.Inputs {
		t, ok := f.in[i].(*tensor.Tensor)
		for axis, d := range input.Declared.Shape {
			if _, known := d.Int(); known || !ok || d.String() == "?" {
				continue
			}
			if first, ok := seen[d.String()]; ok && first.size != t.Dim(axis) {
				return fmt.Errorf("%w (dimension %s is %d in input %q, but %d in input %q)",
					err, d, first.size, first.input, t.Dim(axis), input.Value.Name)
			}
			seen[d.String()] = sighting{input.Value.Name, t.Dim(axis)}
		}
	}
	return err
}
