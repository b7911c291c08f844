package cpu

import (
	"github.com/kiln/kiln/cpu/internal/vec"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/attention"
	"github.com/kiln/kiln/tensor"
)

func init() { device.Register(registry, nil, compileRotary) }

// mostTokens bounds a run of positions.
const mostTokens = 32

func compileRotary(s *session, n *graph.Node, op *attention.Rotary) (*device.Kernel, error) {
	if err := needFloat32(n.Inputs[0]); err != nil {
		return nil, err
	}
	return s.kernel("rotary", func(args *device.Args) (device.Launch, error) {
		g, x, y := op.Geometry(args.Types), args.In[0], args.Out[0]
		loop := s.newLoop(g.Batch*g.Length, g.Heads*g.Size)
		rotors, failures := make([]*rotor, loop.workers), make([]error, loop.chunks)
		for i := range rotors {
			rotors[i] = s.newRotor(args.In[op.CosAt], args.In[op.CosAt+1], g.Size, op.Interleaved)
			rotors[i].negated = make([]float32, min(g.Length, mostTokens)*rotors[i].pairs)
		}
		given := func(i int) int64 { return integerAt(args.In[op.PositionsAt], i) }
		loop.body = func(worker, from, to int) {
			var err error
			for token, count := from, 0; token < to && err == nil; token += count {
				b, i, r := token/g.Length, token%g.Length, rotors[worker]
				position, at := g.Position(b, i, given), b*g.Heads*g.Length*g.Size+i*g.TokenStride
				// Where a head's tokens are neighbours, it takes a run of positions at once.
				most := min(to-token, g.Length-i, mostTokens)
				for count = 1; g.TokenStride < g.HeadStride && count < most && position+int64(count) < int64(r.rows) && g.Position(b, i+count, given) == position+int64(count); {
					count++
				}
				out, in := device.Slice[float32](y)[at:], device.Slice[float32](x)[at:]
				if err = r.seekRun(position, count); err == nil && count == 1 {
					r.turn(out, g.HeadStride, in, g.HeadStride, g.Heads)
				}
				for h := 0; err == nil && count > 1 && h < g.Heads; h++ {
					r.turnRows(out[h*g.HeadStride:], g.Size, in[h*g.HeadStride:], g.Size, count, r.pairs)
				}
			}
			rotors[worker].forget()
			failures[from/loop.perChunk] = err
		}
		return func(*ops.Env) error {
			loop.run()
			for _, err := range failures {
				if err != nil {
					return err
				}
			}
			return nil
		}, nil
	}), nil
}

// integerAt returns an element of a buffer of int32 or int64.
func integerAt(b *device.Buffer, i int) int64 {
	if b.DType == tensor.Int32 {
		return int64(device.Slice[int32](b)[i])
	}
	return device.Slice[int64](b)[i]
}

// rotor turns the heads of one token at a time.
type rotor struct {
	cosines, sines    *device.Buffer
	rows, pairs, size int
	interleaved       bool
	run               *vec.Runner
	cos, sin, negated []float32 // of the tokens at hand
}

func (s *session) newRotor(cosines, sines *device.Buffer, size int, interleaved bool) *rotor {
	last := len(cosines.Shape) - 1
	return &rotor{
		cosines: cosines, sines: sines, rows: ops.Product(cosines.Shape[:last]), pairs: cosines.Shape[last], size: size,
		interleaved: interleaved, run: &vec.NewRunners(s.level, 1)[0], negated: make([]float32, cosines.Shape[last]),
	}
}

// seek takes the angles of a position.
func (r *rotor) seek(position int64) error { return r.seekRun(position, 1) }

// seekRun also takes those of the positions after it, which the tables have.
func (r *rotor) seekRun(position int64, count int) error {
	if err := attention.CheckPosition(position, r.rows); err != nil || r.pairs == 0 {
		return err
	}
	at := int(position) * r.pairs
	r.cos, r.sin = device.Slice[float32](r.cosines)[at:][:count*r.pairs], device.Slice[float32](r.sines)[at:][:count*r.pairs]
	r.run.Size(1, count*r.pairs).Map(vec.Neg, vec.Matrix(r.negated, 0), vec.Matrix(r.sin, 0))
	return nil
}

// forget drops the pointers into the run's memory.
func (r *rotor) forget() {
	r.cos, r.sin = nil, nil
	r.run.Forget()
}

// turn rotates heads that lie a stride apart.
func (r *rotor) turn(y []float32, yStride int, x []float32, xStride, heads int) {
	r.turnRows(y, yStride, x, xStride, heads, 0)
}

// turnRows rotates rows whose angles lie angleStride apart.
func (r *rotor) turnRows(y []float32, yStride int, x []float32, xStride, rows, angleStride int) {
	for row := 0; row < rows && (r.interleaved || 2*r.pairs < r.size); row++ {
		to, from := y[row*yStride:][:r.size], x[row*xStride:][:r.size]
		copy(to[2*r.pairs:], from[2*r.pairs:])
		for p := 0; r.interleaved && p < r.pairs; p++ {
			a, b, cos, sin := from[2*p], from[2*p+1], r.cos[row*angleStride+p], r.sin[row*angleStride+p]
			to[2*p], to[2*p+1] = a*cos-b*sin, a*sin+b*cos
		}
	}
	if r.interleaved || r.pairs == 0 {
		return
	}
	a, b, cos := vec.Matrix(x, xStride), vec.Matrix(x[r.pairs:], xStride), vec.Matrix(r.cos, angleStride)
	r.run.Size(rows, r.pairs).Map(vec.Lerp, vec.Matrix(y, yStride), a, cos, b, vec.Matrix(r.negated, angleStride))
	r.run.Map(vec.Lerp, vec.Matrix(y[r.pairs:], yStride), a, vec.Matrix(r.sin, angleStride), b, cos)
}
