package cpu

import (
	"github.com/kiln/kiln/cpu/internal/attend"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/attention"
	"github.com/kiln/kiln/ops/rearrange"
	"github.com/kiln/kiln/tensor"
)

func init() { device.Register(registry, nil, compileGroupQuery) }

const cacheLengthAxis = 2

func compileGroupQuery(s *session, n *graph.Node, op *attention.GroupQuery) (*device.Kernel, error) {
	if err := needFloat32(n.Inputs[attention.GQAQuery]); err != nil {
		return nil, err
	}
	if len(n.Outputs) > 3 && n.Outputs[3] != nil {
		return nil, device.Refuse("the tuned kernel does not keep the scores")
	}
	if op.Slides && n.Inputs[attention.GQABias] != nil {
		return nil, device.Refuse("the tuned kernel takes no bias with a sliding cache")
	}
	read := [2]bool{ops.IsRead(n, 1), ops.IsRead(n, 2)}
	kernel := s.kernel("group-query", func(args *device.Args) (device.Launch, error) { return s.bindGroupQuery(args, op, read).run, nil })
	for part := 0; part < 2 && !op.Slides; part++ {
		past := attention.GQAPastKey + part
		kernel.Appends = append(kernel.Appends, device.Append{In: past, Out: 1 + part, Axis: cacheLengthAxis})
		if growsInLength(n.Inputs[past]) {
			kernel.Roomy = append(kernel.Roomy, past)
		}
	}
	return kernel, nil
}

// growsInLength reports whether v is another layer's cache, so that any Room it has is along its length.
func growsInLength(v *graph.Value) bool {
	if v == nil || v.Producer == nil {
		return false
	}
	switch op := v.Producer.Op.(type) {
	case *attention.GroupQuery:
		return true
	case *rearrange.Concat:
		return v.Type.Rank() == 4 && op.AxisIn(4) == cacheLengthAxis
	default:
		return false
	}
}

// groupQuery is a GroupQueryAttention of known shapes.
type groupQuery struct {
	*attention.GroupQuery
	attention.Step
	in                []*device.Buffer
	out, scratch      *device.Buffer
	present           [2]*device.Buffer // nil where nothing reads it
	attended          [2]*device.Buffer // the keys and values: the present, a borrowed past, or a copy
	fresh             [3]projected      // the queries, keys and values
	rotated           *device.Buffer
	batch, keys, size int

	kernel  *attend.Kernel
	rotor   *rotor
	staged  *stagedCache // nil if the attention can read the cache as it is stored
	extents []attention.Extent
	seen    []attend.Extent // the same, counted in the attended rows
	zeros   []float32       // the sinks of a smooth softmax
}

// projected is a range of columns in a matrix that has a row for each token.
type projected struct {
	buffer       *device.Buffer
	first, width int
}

func (p projected) row(token int) []float32 {
	return device.Slice[float32](p.buffer)[token*p.width+p.first:]
}

func (s *session) bindGroupQuery(args *device.Args, op *attention.GroupQuery, read [2]bool) *groupQuery {
	in, out := args.In, args.Out[0]
	g := &groupQuery{
		GroupQuery: op, Step: op.StepFor(args.Types), in: in, out: out, batch: out.Shape[0], size: out.Shape[2] / op.QueryHeads,
		extents: make([]attention.Extent, out.Shape[0]), seen: make([]attend.Extent, out.Shape[0]),
	}
	if g.keys = g.Total; op.Slides || g.Borrows {
		g.keys = min(g.Total, g.Held+g.Length)
	}
	for i, first := range [3]int{0, op.QueryHeads, op.QueryHeads + op.KeyHeads} {
		if g.fresh[i] = (projected{in[0], first * g.size, in[0].Shape[2]}); in[i] != nil {
			g.fresh[i] = projected{in[i], 0, in[i].Shape[2]}
		}
	}
	if past := in[attention.GQAPastKey]; past != nil && (past.DType != tensor.Float32 || op.Slides) {
		g.staged = s.bindStagedCache(g)
	}
	for part := range g.present {
		if read[part] || !g.Borrows { // a borrower would copy the whole cache for nothing
			g.present[part] = args.Out[1+part]
		}
		switch {
		case g.staged != nil || !g.Borrows && g.present[part] == nil:
			g.attended[part] = floatTensor(args, g.batch, op.KeyHeads, g.keys, g.size)
		case g.Borrows:
			g.attended[part] = in[attention.GQAPastKey+part]
		default:
			g.attended[part] = g.present[part]
		}
	}
	tokens := func(width int) attend.Layout {
		return attend.Layout{Strides: [4]int{g.Length * width, g.size, width, 1}}
	}
	cache := attend.Layout{Strides: [4]int{3: 1}, Group: op.QueryHeads / op.KeyHeads}
	shape := attend.Shape{
		Batch: g.batch, Heads: op.QueryHeads, Queries: g.Length, Keys: g.keys, Depth: g.size, ValueDepth: g.size,
		Q: tokens(g.fresh[0].width), K: cache, V: cache, Out: tokens(out.Shape[2]),
		Scale: float32(op.ScaleFor(g.size)), Softcap: float32(op.Softcap), Causal: op.Causal, Window: op.Window, ZeroBlindRows: true,
	}
	if op.Rotary {
		g.rotor = s.newRotor(in[attention.GQACos], in[attention.GQASin], g.size, op.Interleaved)
		g.rotated, shape.Q = floatTensor(args, out.Shape...), shape.Out
	}
	if bias := in[attention.GQABias]; bias != nil {
		shape.Mask.Strides = [4]int(ops.BroadcastStrides(bias.Shape, []int{g.batch, op.QueryHeads, g.Length, g.Total}))
	}
	if op.Smooth {
		g.zeros = make([]float32, op.QueryHeads)
	}
	if out.Len() > 0 {
		shape.Words = s.forms().Rounded()
		g.kernel = attend.New(s.level, shape, s.threads)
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
	for part, present := range g.present {
		if g.staged == nil && !g.Borrows {
			present = g.attended[part]
		}
		if !g.Slides {
			g.carryOver(present, g.in[attention.GQAPastKey+part])
		}
	}
	if g.staged != nil {
		g.staged.loading.run()
	}
	for token := 0; token < g.batch*g.Length && g.size > 0; token++ {
		if err := g.place(token/g.Length, token%g.Length); err != nil {
			return err
		}
	}
	if g.staged != nil {
		g.staged.store()
	}
	if g.kernel == nil {
		return nil
	}
	floats := device.Slice[float32]
	o := attend.Operands{
		Q: g.fresh[0].row(0), K: floats(g.attended[0]), V: floats(g.attended[1]), Out: floats(g.out), Scratch: floats(g.scratch),
		Mask: floats(g.in[attention.GQABias]), Sinks: floats(g.in[attention.GQASinks]), Extents: g.seen, Stop: env.Context,
	}
	if g.Rotary {
		o.Q = floats(g.rotated)
	}
	if o.Sinks == nil {
		o.Sinks = g.zeros
	}
	for axis := range 3 {
		g.kernel.K.Strides[axis], g.kernel.V.Strides[axis] = g.attended[0].Stride(axis), g.attended[1].Stride(axis)
	}
	g.kernel.Run(o)
	return nil
}

func (g *groupQuery) measure() error {
	for b := range g.extents {
		var valid *int64
		if lengths := g.in[attention.GQAQueryLengths]; lengths != nil {
			valid = new(integerAt(lengths, b))
		}
		e, err := g.Extent(b, integerAt(g.in[attention.GQALastKey], b), valid)
		if err != nil {
			return err
		}
		g.extents[b], g.seen[b] = e, attend.Extent{Cached: e.Cached - e.First, End: e.End - e.First}
	}
	return nil
}

// carryOver gives a new cache all but its new rows: the rows that stay, and zeros after the end.
// One that grows in place keeps what it held there, as ONNX Runtime's shared buffer does.
func (g *groupQuery) carryOver(present, past *device.Buffer) {
	if present == nil || present.Len() == 0 {
		return
	}
	to, length := device.Slice[byte](present), present.Shape[cacheLengthAxis]
	width := present.DType.Size()
	row := present.Shape[3] * width
	for head := range g.batch * g.KeyHeads {
		e, rows, held := g.extents[head/g.KeyHeads], to[head*present.Stride(1)*width:], 0
		switch {
		case past != nil && past.Host == present.Host:
			held = past.Shape[cacheLengthAxis]
			if lost := rows[e.Kept*row : min(e.End, held)*row]; len(lost) > 0 {
				present.Room.Save(lost)
			}
		case e.Kept > 0:
			copy(rows[:e.Kept*row], device.Slice[byte](past)[head*past.Stride(1)*width:])
		}
		clear(rows[max(e.End, held)*row : length*row])
	}
}

// place rotates a token's queries and keys, and puts its keys and values into the cache unless it is padding.
func (g *groupQuery) place(b, i int) error {
	e, token := g.extents[b], b*g.Length+i
	if g.Rotary {
		position := e.Position(i)
		if given := g.in[attention.GQAPositions]; given != nil {
			position = integerAt(given, token)
		}
		if err := g.rotor.seek(position); err != nil {
			return err
		}
		g.rotor.turn(device.Slice[float32](g.rotated)[token*g.QueryHeads*g.size:], g.size, g.fresh[0].row(token), g.size, g.QueryHeads)
	}
	if e.Cached+i >= e.End || g.Borrows {
		return nil
	}
	for part, rows := range g.attended {
		from, stride := g.fresh[1+part].row(token), rows.Stride(1)
		to := device.Slice[float32](rows)[b*g.KeyHeads*stride+(e.Kept+i)*g.size:]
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
