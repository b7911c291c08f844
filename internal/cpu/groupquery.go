package cpu

import (
	"github.com/kiln/kiln/internal/cpu/attention"
	"github.com/kiln/kiln/internal/device"
	"github.com/kiln/kiln/internal/graph"
	"github.com/kiln/kiln/internal/ops"
	attentionops "github.com/kiln/kiln/internal/ops/attention"
	"github.com/kiln/kiln/tensor"
)

func init() { register(compileGroupQuery) }

const cacheLengthAxis = 2

func compileGroupQuery(s *session, n *graph.Node, op *attentionops.GroupQuery) (*device.Kernel, error) {
	if err := needFloat32(n.Inputs[attentionops.GQAQuery]); err != nil {
		return nil, err
	}
	if len(n.Outputs) > 3 && n.Outputs[3] != nil {
		return nil, device.Refuse("the tuned kernel does not keep the scores")
	}
	kernel := s.kernel("group-query", func(args *device.Args) (device.Launch, error) { return s.bindGroupQuery(args, op).run, nil })
	kernel.Appends = []device.Append{
		{In: attentionops.GQAPastKey, Out: 1, Axis: cacheLengthAxis}, {In: attentionops.GQAPastValue, Out: 2, Axis: cacheLengthAxis},
	}
	return kernel, nil
}

// groupQuery is a GroupQueryAttention of known shapes.
type groupQuery struct {
	*attentionops.GroupQuery
	in                         []*device.Buffer
	out, scratch               *device.Buffer
	present                    [2]*device.Buffer
	fresh                      [3]projected // the queries, keys and values
	rotated                    *device.Buffer
	batch, length, total, size int

	kernel  *attention.Kernel
	rotor   *rotor
	narrow  *narrowCache // nil unless the cache is float16
	extents []attention.Extent
	zeros   []float32 // the sinks of a smooth softmax
}

// projected is a range of columns in a matrix that has a row for each token.
type projected struct {
	buffer       *device.Buffer
	first, width int
}

func (p projected) row(token int) []float32 {
	return device.Slice[float32](p.buffer)[token*p.width+p.first:]
}

func (s *session) bindGroupQuery(args *device.Args, op *attentionops.GroupQuery) *groupQuery {
	in, out := args.In, args.Out[0]
	g := &groupQuery{
		GroupQuery: op, in: in, out: out, batch: out.Shape[0], length: out.Shape[1], size: out.Shape[2] / op.QueryHeads,
		total: int(ops.Ints(args.Types[attentionops.GQATotal].Const)[0]), extents: make([]attention.Extent, out.Shape[0]),
	}
	for i, first := range [3]int{0, op.QueryHeads, op.QueryHeads + op.KeyHeads} {
		if g.fresh[i] = (projected{in[0], first * g.size, in[0].Shape[2]}); in[i] != nil {
			g.fresh[i] = projected{in[i], 0, in[i].Shape[2]}
		}
	}
	if past := in[attentionops.GQAPastKey]; past != nil && past.DType == tensor.Float16 {
		g.narrow = s.bindNarrowCache(args, g)
	}
	for i := range g.present {
		if g.present[i] = args.Out[1+i]; g.present[i] == nil || g.narrow != nil {
			g.present[i] = floatTensor(args, g.batch, op.KeyHeads, g.total, g.size)
		}
	}
	tokens := func(width int) attention.Layout {
		return attention.Layout{Strides: [4]int{g.length * width, g.size, width, 1}}
	}
	cache := attention.Layout{Strides: [4]int{3: 1}, Group: op.QueryHeads / op.KeyHeads}
	shape := attention.Shape{
		Batch: g.batch, Heads: op.QueryHeads, Queries: g.length, Keys: g.total, Depth: g.size, ValueDepth: g.size,
		Q: tokens(g.fresh[0].width), K: cache, V: cache, Out: tokens(out.Shape[2]),
		Scale: float32(op.ScaleFor(g.size)), Softcap: float32(op.Softcap), Causal: op.Causal, Window: op.Window, ZeroBlindRows: true,
	}
	if op.Rotary {
		g.rotor = s.newRotor(in[attentionops.GQACos], in[attentionops.GQASin], g.size, op.Interleaved)
		g.rotated, shape.Q = floatTensor(args, out.Shape...), shape.Out
	}
	if bias := in[attentionops.GQABias]; bias != nil {
		shape.Mask.Strides = [4]int(ops.BroadcastStrides(bias.Shape, []int{g.batch, op.QueryHeads, g.length, g.total}))
	}
	if op.Smooth {
		g.zeros = make([]float32, op.QueryHeads)
	}
	if out.Len() > 0 {
		g.kernel = attention.New(s.level, shape, s.threads)
		g.scratch = floatScratch(args, g.kernel.Scratch())
	}
	return g
}

func (g *groupQuery) run(env *ops.Env) error {
	if err := g.measure(); err != nil {
		return err
	}
	if g.Rotary {
		defer g.rotor.forget()
	}
	if g.narrow != nil {
		g.narrow.widening.run()
	} else {
		for i, present := range g.present {
			g.carryOver(present, g.in[attentionops.GQAPastKey+i])
		}
	}
	for token := 0; token < g.batch*g.length && g.size > 0; token++ {
		if err := g.place(token/g.length, token%g.length); err != nil {
			return err
		}
	}
	if g.narrow != nil {
		g.narrow.store()
	}
	if g.kernel == nil {
		return nil
	}
	floats := device.Slice[float32]
	o := attention.Operands{
		Q: g.fresh[0].row(0), K: floats(g.present[0]), V: floats(g.present[1]), Out: floats(g.out), Scratch: floats(g.scratch),
		Mask: floats(g.in[attentionops.GQABias]), Sinks: floats(g.in[attentionops.GQASinks]), Extents: g.extents, Stop: env.Context,
	}
	if g.Rotary {
		o.Q = floats(g.rotated)
	}
	if o.Sinks == nil {
		o.Sinks = g.zeros
	}
	for axis := range 3 {
		g.kernel.K.Strides[axis], g.kernel.V.Strides[axis] = g.present[0].Stride(axis), g.present[1].Stride(axis)
	}
	g.kernel.Run(o)
	return nil
}

func (g *groupQuery) measure() error {
	held := 0
	if past := g.in[attentionops.GQAPastKey]; past != nil {
		held = past.Shape[cacheLengthAxis]
	}
	for b := range g.extents {
		var valid *int64
		if lengths := g.in[attentionops.GQAQueryLengths]; lengths != nil {
			valid = new(integerAt(lengths, b))
		}
		e, err := attentionops.ExtentOf(b, integerAt(g.in[attentionops.GQALastKey], b), valid, g.length, held, g.total)
		if err != nil {
			return err
		}
		g.extents[b] = attention.Extent(e)
	}
	return nil
}

// carryOver gives a new cache all but its new rows: the rows that stay, and zeros after the end.
// One that grows in place keeps what it held there, as ONNX Runtime's shared buffer does.
func (g *groupQuery) carryOver(present, past *device.Buffer) {
	if present.Len() == 0 {
		return
	}
	to, length := device.Slice[byte](present), present.Shape[cacheLengthAxis]
	width := present.DType.Size()
	row := g.size * width
	for head := range g.batch * g.KeyHeads {
		e, rows, held := g.extents[head/g.KeyHeads], to[head*present.Stride(1)*width:], 0
		switch {
		case past != nil && past.Host == present.Host:
			held = past.Shape[cacheLengthAxis]
			if lost := rows[e.Cached*row : min(e.End, held)*row]; len(lost) > 0 {
				present.Room.Save(lost)
			}
		case e.Cached > 0:
			copy(rows[:e.Cached*row], device.Slice[byte](past)[head*past.Stride(1)*width:])
		}
		clear(rows[max(e.End, held)*row : length*row])
	}
}

// place rotates a token's queries and keys, and puts its keys and values into the cache unless it is padding.
func (g *groupQuery) place(b, i int) error {
	e, token := g.extents[b], b*g.length+i
	if g.Rotary {
		position := int64(min(e.Cached+i, e.End-1))
		if given := g.in[attentionops.GQAPositions]; given != nil {
			position = integerAt(given, token)
		}
		if err := g.rotor.seek(position); err != nil {
			return err
		}
		g.rotor.turn(device.Slice[float32](g.rotated)[token*g.QueryHeads*g.size:], g.size, g.fresh[0].row(token), g.size, g.QueryHeads)
	}
	if e.Cached+i >= e.End {
		return nil
	}
	for part, present := range g.present {
		from, stride := g.fresh[1+part].row(token), present.Stride(1)
		to := device.Slice[float32](present)[b*g.KeyHeads*stride+(e.Cached+i)*g.size:]
		if g.Rotary && part == 0 {
			g.rotor.turn(to, stride, from, g.size, g.KeyHeads)
			continue
		}
		for h := range g.KeyHeads {
			copy(to[h*stride:][:g.size], from[h*g.size:])
		}
	}
	return nil
}
