package exec

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

// RunOptions are the settings of one run.
type RunOptions struct {
	Seed      uint64
	Number    uint64 // counts the runs of a model, so that each draws other random numbers
	Observer  Observer
	Carries   []*Carry // the outputs to keep instead of returning them
	Rebind    bool     // bind every shape as if it were new, so that the Observer sees what that takes
	Footprint *int     // if not nil, receives about how many bytes the run used on the host; at least 1
}

// Run runs the plan on in, which has a value of the declared type for each input. Tensors are
// contiguous, and on the host or the plan's remote device.
//
// out has a place for each output. One that holds a tensor, which overlaps no input, is written
// into; the others receive new host values that nothing else refers to.
func (p *Plan) Run(ctx context.Context, in, out []tensor.Value, opts RunOptions) error {
	w, err := p.borrow(ctx)
	defer func() {
		if w != nil {
			p.pool.giveBack(w)
		}
	}()
	for err == nil {
		if err = w.attempt(ctx, in, out, &opts); !w.account.yielded {
			break
		}
		w, err = p.replace(ctx, w)
	}
	return err
}

func (w *workspace) attempt(ctx context.Context, in, out []tensor.Value, opts *RunOptions) (err error) {
	w.env = ops.Env{Context: ctx, Seed: opts.Seed, Nonce: opts.Number, Graphs: w, Limits: w.plan.limits}
	w.observer = opts.Observer
	if w.remote == nil {
		err = w.runMain(in, out, opts)
	} else {
		err = w.runRemotely(in, out, opts)
	}
	if b := w.plan.pool.budget; b == nil || b.elastic {
		w.headroom.Cover(w.fresh)
	}
	if opts.Footprint != nil {
		*opts.Footprint = max(int(w.charged), 1)
	}
	for _, carry := range opts.Carries {
		carry.finish(err == nil)
		w.settleAccount(carry)
	}
	return err
}

func (w *workspace) runRemotely(in, out []tensor.Value, opts *RunOptions) (err error) {
	if err := w.remote.Enter(); err != nil {
		return err
	}
	defer w.remote.Leave()
	if err = w.runMain(in, out, opts); w.starved {
		// What this run did get could be just what a smaller one lacks.
		w.freeRemote()
		w.starved = false
	}
	// Queued work must end even after an error, since it uses the caller's memory.
	if err = cmp.Or(w.remote.Wait(), err); err != nil {
		for _, carry := range opts.Carries {
			if failure := carry.now.room.Undo(); failure != nil {
				carry.Reset() // the next run then lacks an input, where it would have read a spoilt one
				err = errors.Join(err, failure)
			}
		}
	}
	return err
}

func (w *workspace) runMain(in, out []tensor.Value, opts *RunOptions) (err error) {
	defer w.endRun(&err)
	if opts.Rebind {
		w.forgetBindings()
	}
	main := w.plan.main
	for i, from := range main.outputs {
		if t, ok := out[i].(*tensor.Tensor); ok && from.cell != none {
			w.cells[from.cell].target = t
		}
	}
	w.charged, w.fresh = 0, 0
	w.setInputs(main, in)
	w.resume(opts.Carries)
	if err := w.runProgram(main); err != nil {
		return err
	}
	if err := w.checkOutputs(); err != nil {
		return err
	}
	for _, carry := range opts.Carries {
		if err := w.keep(carry); err != nil {
			return &OutputError{Index: carry.Output, Err: err}
		}
	}
	for i, from := range main.outputs {
		if t, ok := out[i].(*tensor.Tensor); ok {
			err = w.deliverInto(t, from)
		} else if !isCarried(opts.Carries, i) {
			out[i], err = w.deliver(from)
		}
		if err != nil {
			return &OutputError{Index: i, Err: err}
		}
	}
	return nil
}

func (w *workspace) endRun(err *error) {
	if cause := recover(); cause != nil {
		*err = ops.Recovered(cause)
		if w.running != nil {
			*err = ops.Blame(w.running.step.node, w.running.types, *err)
		}
	}
	for i := range w.cells {
		w.cells[i].target, w.cells[i].carry = nil, nil
		w.drop(&w.cells[i])
	}
	w.env, w.observer, w.running, w.downloading = ops.Env{}, nil, nil, false
}

func (w *workspace) setInputs(prog *program, in []tensor.Value) {
	for i, cell := range prog.inputs {
		w.cells[cell].set(in[i])
	}
}

func (w *workspace) runProgram(prog *program) error {
	for i := range prog.stages {
		st := &prog.stages[i]
		err := w.env.Context.Err()
		switch {
		case err != nil:
		case st.segment != nil:
			err = w.runSegment(st.segment)
		default:
			err = w.runCall(st.call)
		}
		if err != nil {
			return err
		}
		for _, cell := range st.release {
			w.drop(&w.cells[cell])
		}
	}
	return w.env.Context.Err()
}

func (w *workspace) runCall(c *call) error {
	if c.kernel != nil {
		return w.runTuned(c)
	}
	if branch := w.takenBranch(c); branch != nil {
		return w.runBranch(c, branch)
	}
	in, err := w.hostValues(c.in)
	if err != nil {
		return err
	}
	start := w.startTimer()
	out, err := ops.Run(&w.env, c.node, in)
	if err != nil {
		return err
	}
	for i, cell := range c.out {
		if cell != none {
			if err := w.charge(ops.ValueBytes(out[i])); err != nil {
				return ops.Blame(c.node, nil, err)
			}
			w.cells[cell].set(out[i])
			w.fresh += int(ops.ValueBytes(out[i]))
			if err := w.countResult(&w.cells[cell]); err != nil {
				return ops.Blame(c.node, c.node.InputTypes(), err)
			}
		}
	}
	return w.stopTimer(Event{Node: c.placement, Start: start})
}

func (w *workspace) hostValues(sources []source) ([]tensor.Value, error) {
	values := make([]tensor.Value, len(sources))
	for i, from := range sources {
		var err error
		if values[i], err = w.hostValue(from); err != nil {
			return nil, err
		}
	}
	return values, w.settle()
}

// RunGraph implements ops.GraphRunner.
func (w *workspace) RunGraph(g *graph.Graph, iteration int, in []tensor.Value) ([]tensor.Value, error) {
	prog, err := w.runSubgraph(g, iteration, in)
	if err != nil {
		return nil, err
	}
	return w.hostValues(prog.outputs)
}

func (w *workspace) runSubgraph(g *graph.Graph, iteration int, in []tensor.Value) (*program, error) {
	prog := w.plan.programs[g]
	if len(in) != len(prog.inputs) {
		return nil, fmt.Errorf("graph %q takes %d inputs, got %d", g.Name, len(prog.inputs), len(in))
	}
	outer := w.env.Nonce
	defer func() { w.env.Nonce = outer }()
	w.env.Nonce = ops.IterationNonce(outer, g, iteration)
	w.setInputs(prog, in)
	return prog, w.runProgram(prog)
}
