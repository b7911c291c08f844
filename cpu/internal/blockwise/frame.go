package blockwise

import (
	"unsafe"

	"github.com/kiln/kiln/cpu/internal/strided"
	"github.com/kiln/kiln/cpu/internal/vec"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/internal/num/nest"
)

const (
	blockBytes = 8 << 10 // a few buffers of this size stay in the L1 cache
	vectorCols = 16      // shorter rows fill no vector
	typedCols  = 64      // nor do they pay for the call of a typed kernel
	cacheLine  = 64
)

// bound is code for known shapes. It serves one run at a time.
type bound struct {
	*Code
	memory                  []*device.Buffer // of each view
	down, along             []int            // each view's bytes from row to row, and from column to column
	area                    int              // the most elements in a block
	spreads                 bool             // rows are so short that broadcast inputs are first made dense
	chains                  bool
	ahead                   int // see vec.Args
	bufferBytes, frameBytes int
	scratch                 *device.Buffer
	frames                  []frame
}

// frame is one worker's state.
type frame struct {
	args    vec.Args
	chain   vec.Chain
	links   []vec.Link
	values  []vec.Operand
	offsets []int // of the block in each view, in bytes
	_       [cacheLine]byte
}

// byteStrides returns how each view steps through the shape of the result.
func (c *Code) byteStrides(shape []int, memory []*device.Buffer) [][]int {
	strides := make([][]int, len(memory))
	for v, buffer := range memory {
		strides[v] = append(make([]int, len(shape)-len(buffer.Shape)), buffer.Steps()...)
		for i := range shape {
			strides[v][i] *= c.values[v].size
		}
	}
	return strides
}

func (c *Code) bind(args *device.Args, memory []*device.Buffer, rows, cols nest.Axis, area, workers int) bound {
	b := bound{Code: c, memory: memory, down: rows.Strides, along: cols.Strides, area: area, frames: make([]frame, workers)}
	b.spreads = cols.Len > 1 && cols.Len < c.narrowCols && rows.Len >= vectorCols
	b.bufferBytes = (area*c.widest + cacheLine - 1) / cacheLine * cacheLine
	b.chains, b.frameBytes = b.suitsChain(rows.Len, min(cols.Len, area)), b.buffers*b.bufferBytes
	if b.spreads {
		b.frameBytes += b.inputs * b.bufferBytes
	} else if b.chains {
		b.frameBytes += (b.buffers + 1) * slotBytes
	}
	if b.frameBytes > 0 {
		b.frameBytes += vec.Streaming // or prefetching would take another worker's lines
		b.scratch = args.Scratch(workers * b.frameBytes)
	}
	for w := range b.frames {
		f := &b.frames[w]
		// The spare capacity keeps workers off each other's cache lines.
		f.values, f.offsets = make([]vec.Operand, len(c.values), len(c.values)+3), make([]int, c.views, c.views+8)
		for v, value := range c.values {
			f.values[v].Ptr = value.constant
		}
		if b.chains {
			f.links = b.bindChain()
		}
	}
	return b
}

// buffer returns one of a worker's buffers. Spread inputs, or else the chain's slots, follow the intermediates.
func (b *bound) buffer(worker, i int) unsafe.Pointer {
	return unsafe.Add(b.scratch.Host, worker*b.frameBytes+i*b.bufferBytes)
}

// block runs every step on the rectangle at the worker's offsets.
func (b *bound) block(worker, rows, cols int) {
	f := &b.frames[worker]
	f.args.Ahead, f.chain.Ahead = b.ahead, b.ahead
	for v, offset := range f.offsets {
		o := vec.Operand{Ptr: unsafe.Add(b.memory[v].Host, offset), Row: b.down[v], Step: b.along[v]}
		if b.spreads && v < b.inputs && o.Row != cols*o.Step {
			o = f.spread(b.buffer(worker, b.buffers+v), o, rows, cols, b.values[v].size)
		}
		f.values[v] = o
	}
	if b.chains {
		if cols = b.runChain(f, b.buffer(worker, b.buffers), rows, cols); cols == 0 {
			return
		}
	}
	for i := range b.steps {
		s := &b.steps[i]
		if s.buffer >= 0 {
			f.values[s.out].Ptr = b.buffer(worker, s.buffer)
		}
		b.run(f, s, rows, cols)
	}
}

// forget drops a worker's pointers into the run's memory, which a cached launch must not keep alive.
func (b *bound) forget(worker int) {
	f := &b.frames[worker]
	f.args = vec.Args{}
	for v := range f.values {
		f.values[v].Ptr = b.values[v].constant
	}
	for i := range f.links {
		if k := &b.links[i]; k.slot >= 0 || k.value < b.views {
			f.links[i].Ptr = nil
		}
	}
}

// spread returns a dense copy of an operand.
func (f *frame) spread(to unsafe.Pointer, o vec.Operand, rows, cols, size int) vec.Operand {
	dense := vec.Operand{Ptr: to, Row: cols * size, Step: size}
	if o.Row == 0 {
		strided.Repeat(unsafe.Slice((*byte)(to), rows*dense.Row), unsafe.Slice((*byte)(o.Ptr), dense.Row))
		return dense
	}
	f.args.Dst, f.args.In[0], f.args.Rows, f.args.Cols = dense, o, rows, cols
	movers[size](&f.args)
	return dense
}

func (b *bound) run(f *frame, s *step, rows, cols int) {
	args, dst := &f.args, &f.values[s.out]
	in := args.In[:len(s.in)]
	down, along := 0, 0
	for i, v := range s.in {
		o := &f.values[v]
		in[i].Ptr, in[i].Row, in[i].Step = o.Ptr, o.Row, o.Step
		down, along = down|o.Row, along|o.Step
	}
	if s.buffer >= 0 { // what repeats in every operand is computed once
		if dst.Step = s.size; along == 0 {
			cols, dst.Step = 1, 0
		}
		if dst.Row = cols * s.size; down == 0 {
			rows, dst.Row = 1, 0
		}
	}
	args.Dst.Ptr, args.Dst.Row, args.Rows, args.Cols = dst.Ptr, dst.Row, rows, cols
	if rows > 1 && dst.Row == cols*s.size {
		b.joinRows(args, s)
	}
	s.kernel(args)
}

// joinRows makes a rectangle one long row, if every operand is dense or a scalar.
func (b *bound) joinRows(args *vec.Args, s *step) {
	for i, v := range s.in {
		if row := args.In[i].Row; row != args.Cols*args.In[i].Step && (args.Cols > 1 || row != b.values[v].size) {
			return
		}
	}
	for i := range s.in {
		if args.Cols == 1 {
			args.In[i].Step = args.In[i].Row
		}
	}
	args.Rows, args.Cols = 1, args.Rows*args.Cols
}
