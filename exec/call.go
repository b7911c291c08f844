package exec

import (
	"fmt"
	"slices"
	"unsafe"

	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/host/limit"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

// boundCall is the tuned kernel of a call, bound to the shapes that it last met in a workspace.
// It reads its operands where they lie, and takes its scratch memory from the arena.
type boundCall struct {
	binding
	w    *workspace
	call *call
	args device.Args
}

// runTuned runs a call that has a kernel.
func (w *workspace) runTuned(c *call) (err error) {
	b := w.calls[c.id]
	for i, from := range c.in {
		if from.cell == none {
			continue
		}
		operand := &w.cells[from.cell]
		if operand.dtype.Valid() {
			if err := w.fetch(operand, onHost); err != nil {
				return err
			}
		}
		if b != nil && !operand.matches(b.args.In[i]) {
			b = nil
		}
	}
	if err := w.settle(); err != nil {
		return err
	}
	if b == nil {
		if b, err = w.bindCall(c); err != nil {
			return err
		}
		w.calls[c.id] = b
	}
	defer b.detach()
	if err := b.attach(); err != nil {
		return ops.Blame(c.node, b.args.Types, err)
	}
	return w.launchAll(b.launches)
}

// matches reports whether a cell holds a tensor of a buffer's type and shape.
func (c *cell) matches(b *device.Buffer) bool {
	if t, ok := c.value.(*tensor.Tensor); ok {
		return (&cell{dtype: b.DType, shape: b.Shape}).fits(t)
	}
	return c.dtype == b.DType && slices.Equal(c.shape, b.Shape)
}

func (w *workspace) typeOf(from source) graph.Type {
	switch {
	case from.constant != nil:
		return graph.TypeOf(from.constant)
	case from.cell == none:
		return graph.Type{}
	case w.cells[from.cell].dtype.Valid():
		return graph.TensorOf(w.cells[from.cell].dtype, graph.KnownShape(w.cells[from.cell].shape...))
	default:
		return graph.TypeOf(w.cells[from.cell].value).Bare()
	}
}

func (w *workspace) bindCall(c *call) (*boundCall, error) {
	b := &boundCall{w: w, call: c}
	args := &b.args
	*args = device.Args{Stream: w.streams[onHost], Results: b, Types: make([]graph.Type, len(c.in)), In: make([]*device.Buffer, len(c.in))}
	for i, v := range c.node.Inputs {
		if v == nil {
			continue
		}
		t := w.typeOf(c.in[i])
		if t.Kind != graph.TensorKind || t.DType != v.Type.DType {
			return nil, fmt.Errorf("value %q is %s, but the model says %s", v.Name, t, v.Type)
		}
		args.Types[i], args.In[i] = t, newBuffer(t)
	}
	results, err := ops.Infer(c.node, args.Types)
	if err != nil {
		return nil, err
	}
	args.Out = make([]*device.Buffer, len(results))
	hasWork := !ops.IsStatic(c.node.Op)
	for i, t := range results {
		if t.Kind != graph.TensorKind || i > 0 && (i >= len(c.out) || c.out[i] == none) {
			continue
		}
		args.Out[i] = &device.Buffer{DType: t.DType, Shape: make([]int, t.Rank())}
		for axis, d := range t.Shape {
			args.Out[i].Shape[axis], _ = d.Int()
		}
		hasWork = hasWork || args.Out[i].Len() > 0
	}
	if !hasWork {
		return b, nil
	}
	run, err := c.kernel.Bind(args)
	if err != nil {
		return nil, ops.Blame(c.node, args.Types, err)
	}
	b.launches = []launch{{run: run, step: &c.step, types: args.Types}}
	for _, scratch := range args.Scratches {
		b.refs, b.arena = append(b.refs, ref{buffer: scratch, offset: b.arena}), aligned(b.arena+scratch.Size())
	}
	return b, nil
}

func hostPointer(t *tensor.Tensor) device.Pointer {
	if t.DType() == tensor.String {
		return device.Pointer{Host: unsafe.Pointer(unsafe.SliceData(ops.Must(tensor.Data[string](t))))}
	}
	return device.HostPointer(ops.Must(t.Bytes()))
}

func (b *boundCall) attach() error {
	w := b.w
	for i, from := range b.call.in {
		switch in := b.args.In[i]; {
		case in == nil:
		case from.constant != nil:
			in.Pointer = hostPointer(from.constant)
		case in.DType == tensor.String:
			in.Pointer = hostPointer(w.cells[from.cell].value.(*tensor.Tensor))
		default:
			in.Pointer = w.cells[from.cell].at[onHost]
		}
	}
	if err := w.charge(float64(b.arena)); err != nil {
		return err
	}
	arena, err := w.reserve(&w.arenas[onHost], onHost, b.arena)
	for _, r := range b.refs {
		if err == nil && r.buffer.Size() > 0 {
			r.buffer.Pointer = arena.Add(r.offset)
		}
	}
	for i := 0; err == nil && i < len(b.args.Out) && ops.IsStatic(b.call.node.Op); i++ {
		err = b.Make(i)
	}
	return err
}

// detach lets go of the run's memory.
func (b *boundCall) detach() {
	for _, buffers := range [...][]*device.Buffer{b.args.In, b.args.Out, b.args.Scratches} {
		for _, buffer := range buffers {
			if buffer != nil {
				buffer.Host = nil
			}
		}
	}
}

// Make implements device.Results.
func (b *boundCall) Make(i int) error {
	w, out := b.w, b.args.Out[i]
	if out == nil {
		return nil
	}
	if err := w.charge(limit.Product(out.Shape...) * float64(graph.ElementBytes(out.DType))); err != nil {
		return err
	}
	if at := b.call.out[i]; out.DType != tensor.String {
		err := w.prepare(&w.cells[at], &export{dtype: out.DType, shape: out.Shape}, onHost, &b.call.results[i])
		out.Pointer = w.cells[at].at[onHost]
		return err
	}
	t, err := tensor.New(out.DType, out.Shape...)
	if err != nil {
		return err
	}
	out.Pointer = hostPointer(t)
	return b.keep(i, t)
}

// Set implements device.Results.
func (b *boundCall) Set(v tensor.Value) error {
	if err := b.w.charge(ops.ValueBytes(v)); err != nil {
		return err
	}
	return b.keep(0, v)
}

func (b *boundCall) keep(i int, v tensor.Value) error {
	c := &b.w.cells[b.call.out[i]]
	c.set(v)
	c.owned = true
	return b.w.countResult(c)
}
