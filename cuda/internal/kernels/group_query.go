package kernels

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/kiln/kiln/cuda/internal/gpu"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/attention"
	"github.com/kiln/kiln/tensor"
)

func init() { device.Register(registry, checkGroupQuery, compileGroupQuery) }

const cacheLengthAxis = 2

// headSize returns the size of the heads of a GroupQueryAttention, if the graph fixes it.
func headSize(n *graph.Node, op *attention.GroupQuery) (size int, known bool) {
	if past := n.Inputs[attention.GQAPastKey]; past != nil && past.Type.Rank() == 4 {
		if size, known = past.Type.Shape[3].Int(); known {
			return size, true
		}
	}
	query, heads := n.Inputs[attention.GQAQuery].Type, op.QueryHeads
	if n.Inputs[attention.GQAKey] == nil {
		heads += 2 * op.KeyHeads
	}
	if query.Rank() != 3 {
		return 0, false
	}
	width, known := query.Shape[2].Int()
	return width / heads, known
}

func checkGroupQuery(_ *session, n *graph.Node, op *attention.GroupQuery) error {
	const largestHead = 512
	switch size, known := headSize(n, op); {
	case op.Slides || op.Bits > 0:
		return device.Refuse("the kernel takes no sliding or quantised cache")
	case len(n.Outputs) > 3 && n.Outputs[3] != nil:
		return device.Refuse("the kernel does not keep the scores")
	case !known || size > largestHead:
		return device.Refuse("the kernel takes heads of a fixed size, up to %d", largestHead)
	default:
		return needSingleOrHalf(n.Inputs[attention.GQAQuery])
	}
}

// groupQuery is a compiled GroupQueryAttention.
type groupQuery struct {
	*attention.GroupQuery
	card                                             *gpu.Card
	lastFault, lengthFault, keptFault, positionFault gpu.Fault
}

func compileGroupQuery(s *session, n *graph.Node, op *attention.GroupQuery) (*device.Kernel, error) {
	g := &groupQuery{
		GroupQuery: op, card: s.card, positionFault: s.positionFault(n),
		lastFault: s.fault(n, func(last, total int64) error {
			_, err := attention.Step{Total: int(total)}.Extent(0, last, nil)
			return err
		}),
		lengthFault: s.fault(n, func(valid, length int64) error {
			_, err := attention.Step{Length: int(length), Total: 1}.Extent(0, 0, &valid)
			return err
		}),
		keptFault: s.fault(n, func(kept, held int64) error {
			return fmt.Errorf("a sequence would have %d cached keys, but past_key holds %d", kept, held)
		}),
	}
	kernel := &device.Kernel{Name: "group-query", Absorbed: op.ValueInputs(), Bind: g.bind}
	for part := range 2 {
		past := attention.GQAPastKey + part
		kernel.Appends = append(kernel.Appends, device.Append{In: past, Out: 1 + part, Axis: cacheLengthAxis})
		if v := n.Inputs[past]; v != nil && v.Producer != nil && v.Producer.Kind() == n.Kind() { // another layer's cache
			kernel.Roomy = append(kernel.Roomy, past)
		}
	}
	return kernel, nil
}

// groupQueryForm is all that the launches of a groupQuery depend on. It has no length of a cache.
type groupQueryForm struct {
	batch, length, size int
	tableRows, pairs    int
	borrows             bool
}

// The buffers of a groupQuery that follow its operands.
const (
	gqaResult = attention.GQAQueryLengths + 1 + iota
	gqaKeys
	gqaValues
	gqaSizes // as group_query_extent.cuh lists them
	gqaRotated
	gqaSums
	gqaMeasures
	gqaBuffers
)

// bind is called at each step of decoding, so it reuses the launches of the step before.
func (g *groupQuery) bind(args *device.Args) (device.Launch, error) {
	step, y, in := g.StepFor(args.Types), args.Out[0], args.In
	form := groupQueryForm{batch: y.Shape[0], length: step.Length, size: y.Shape[2] / g.QueryHeads, borrows: step.Borrows}
	buffers := make([]*device.Buffer, gqaBuffers)
	copy(buffers, in)
	if buffers[gqaResult] = y; g.Rotary {
		form.tableRows, form.pairs = angleTables(in[attention.GQACos])
		buffers[gqaRotated] = gpu.Scratch(args, tensor.Float32, y.Shape...)
	}
	sizes := []int{step.Held, step.Total, max(step.Held, step.Total)}
	if bias := in[attention.GQABias]; bias != nil {
		sizes = append(sizes, ops.BroadcastStrides(bias.Shape, []int{form.batch, g.QueryHeads, form.length, step.Total})...)
	}
	buffers[gqaSizes] = args.Literal(int64Table(sizes))
	for part, present := range args.Out[1:3] {
		switch {
		case present != nil:
			buffers[gqaKeys+part] = present
		case !form.borrows:
			dtype := cmp.Or(in[attention.GQAPastKey], y).DType
			buffers[gqaKeys+part] = gpu.Scratch(args, dtype, form.batch, g.KeyHeads, max(step.Held, step.Total), form.size)
		}
	}
	layout := g.layoutFor(form, y.DType)
	if layout.splits > 1 {
		buffers[gqaSums] = gpu.Scratch(args, tensor.Float32, layout.splits, y.Len())
		buffers[gqaMeasures] = gpu.Scratch(args, tensor.Float32, layout.splits, y.Len()/form.size, 2)
	}
	l := streamOf(args).groupQueryLaunch(g, form, layout, buffers)
	return func(env *ops.Env) error { return l.run(env, buffers) }, nil
}

func int64Table(values []int) *tensor.Tensor {
	wide := make([]int64, len(values))
	for i, v := range values {
		wide[i] = int64(v)
	}
	return ops.Must(tensor.FromSlice(wide, len(wide)))
}

// groupQueryLayout is the arrangement of group_query_attend.cu.
type groupQueryLayout struct{ width, lanes, held, rows, tiles, splits int }

const groupQueryThreads = 128

func (g *groupQuery) layoutFor(f groupQueryForm, dtype tensor.DType) (l groupQueryLayout) {
	const mostSums, mostRows, mostSplits = 32, 8, 32 // the first for each thread
	l.width = vectorWidth(16/dtype.Size(), f.size)
	l.lanes = min(max(powerOfTwoFrom(f.size/l.width), 4), warpLanes)
	l.held = ceilDiv(f.size, l.width*l.lanes)
	queries := max(f.length*g.QueryHeads/g.KeyHeads, 1)
	l.rows = min(queries, mostSums/(l.held*l.width), mostRows)
	l.tiles = ceilDiv(queries, l.rows)
	// The keys are split so as to fill the card at any length. Blocks that get none return at once.
	l.splits = min(max(2*g.card.Multiprocessors/(f.batch*g.KeyHeads*l.tiles), 1), mostSplits)
	return l
}

// groupQueryLaunch has the launches of one form on one stream. They are built on stand-ins, which
// take on the buffers of the binding that runs.
type groupQueryLaunch struct {
	*groupQuery
	groupQueryForm
	stream   stream
	standIns []*device.Buffer
	journal  *journal

	extend, attend device.Launch
}

func (st stream) groupQueryLaunch(g *groupQuery, form groupQueryForm, layout groupQueryLayout, buffers []*device.Buffer) *groupQueryLaunch {
	last := st.groupQueries[g]
	if last != nil && last.groupQueryForm == form {
		return last
	}
	l := &groupQueryLaunch{groupQuery: g, groupQueryForm: form, stream: st, standIns: slices.Clone(buffers)}
	for i, b := range buffers {
		if b != nil {
			l.standIns[i] = new(*b)
		}
	}
	if last != nil {
		l.journal = last.journal
	} else {
		l.journal = newJournal(st, cmp.Or(buffers[attention.GQAPastKey], buffers[gqaResult]).DType)
	}
	if l.extend, l.attend = l.extendLaunch(), inOrder(); form.length > 0 {
		l.attend = l.attendLaunch(layout)
	}
	st.groupQueries[g] = l
	return l
}

func (l *groupQueryLaunch) run(env *ops.Env, buffers []*device.Buffer) error {
	for i, b := range buffers {
		if b != nil {
			*l.standIns[i] = *b
		}
	}
	var inPlace [2]*device.Buffer
	for part, present := range l.standIns[gqaKeys : gqaValues+1] {
		if growsInPlace(l.standIns[attention.GQAPastKey+part], present) {
			inPlace[part] = present
		}
	}
	if err := l.journal.open(inPlace, l.length); err != nil {
		return err
	}
	if err := l.extend(env); err != nil {
		return err
	}
	l.journal.offerUndo()
	return l.attend(env)
}

// call declares what group_query_extent.cuh needs, and the heads.
func (l *groupQueryLaunch) call(name string, headers ...string) *gpu.Call {
	b := l.standIns
	return l.stream.call(name, headers...).In("sizes", b[gqaSizes]).In("last_keys", b[attention.GQALastKey]).In("query_lengths", b[attention.GQAQueryLengths]).
		NamedFault("last_fault", l.lastFault).NamedFault("length_fault", l.lengthFault).NamedFault("kept_fault", l.keptFault).
		Define("BORROWS", l.borrows).Define("SIZE", l.size).Define("GROUP", l.QueryHeads/l.KeyHeads).Int("length", l.length).Divisor("key_heads", l.KeyHeads)
}

var cacheNames = [2]string{"keys", "values"}

// declareRoom declares name_room, the positions from one head of a cache to the next.
func declareRoom(c *gpu.Call, name string, cache *device.Buffer) {
	if cache != nil {
		c.Varying(name+"_room", func() int { return cache.Extent(cacheLengthAxis) })
	}
}

func (l *groupQueryLaunch) extendLaunch() device.Launch {
	const copyingParts, vectorsPerThread = 8, 4
	b, c := l.standIns, l.call("group_query_append", "group_query_extent", "rotary")
	q, width := b[attention.GQAQuery], vectorWidth(16/b[gqaResult].DType.Size(), l.size, l.pairs)
	var positions *device.Buffer
	if l.Rotary {
		positions = b[attention.GQAPositions]
		declareAngles(c, b[attention.GQACos], b[attention.GQASin], l.positionFault)
	}
	c.Define("INTERLEAVED", l.Interleaved).In("positions", positions).In("q", q).Int("q_pitch", q.Shape[2]).Out("rotated", b[gqaRotated])
	for part, name := range cacheNames {
		fresh, first := b[attention.GQAKey+part], 0
		if fresh == nil {
			fresh, first = q, (l.QueryHeads+part*l.KeyHeads)*l.size
		}
		c.In(name[:1], fresh).Int(name[:1]+"_first", first).Int(name[:1]+"_pitch", fresh.Shape[2])
		declareRoom(c.In("past_"+name, b[attention.GQAPastKey+part]), "past_"+name, b[attention.GQAPastKey+part])
		declareRoom(c.Out(name, b[gqaKeys+part]), name, b[gqaKeys+part])
	}
	l.journal.declare(c)
	vectors := l.length * l.QueryHeads / l.KeyHeads * l.size / width
	parts := max(ceilDiv(vectors, groupQueryThreads*vectorsPerThread), copyingParts)
	return c.Define("WIDTH", width).Divisor("parts", parts).
		Launch(gpu.Geometry{Grid: [3]int{l.batch * l.KeyHeads * parts}, Threads: groupQueryThreads})
}

func (l *groupQueryLaunch) attendLaunch(layout groupQueryLayout) device.Launch {
	b, c := l.standIns, l.call("group_query_attend", "group_query_extent", "group_query_join")
	finishing := func(c *gpu.Call) *gpu.Call {
		return c.Out("y", b[gqaResult]).In("sinks", b[attention.GQASinks]).Define("SMOOTH", l.Smooth)
	}
	for part, name := range cacheNames {
		cache := b[gqaKeys+part]
		if l.borrows {
			cache = b[attention.GQAPastKey+part]
		}
		declareRoom(c.In(name, cache), name, cache)
	}
	q := cmp.Or(b[gqaRotated], b[attention.GQAQuery])
	attend := finishing(c).In("q", q).Int("q_pitch", q.Shape[2]).In("bias", b[attention.GQABias]).Out("sums", b[gqaSums]).Out("measures", b[gqaMeasures]).
		Define("WIDTH", layout.width).Define("LANES", layout.lanes).Define("HELD", layout.held).Define("ROWS", layout.rows).
		Define("CAUSAL", l.Causal).Define("SOFTCAP", l.Softcap > 0).Float("softcap", l.Softcap).Float("scale", l.ScaleFor(l.size)).Int("window", l.Window).
		Divisor("splits", layout.splits).Divisor("tiles", layout.tiles).
		Launch(gpu.Geometry{Grid: [3]int{l.batch * l.KeyHeads * layout.tiles * layout.splits}, Threads: groupQueryThreads})
	if layout.splits == 1 {
		return attend
	}
	count := b[gqaResult].Len()
	return inOrder(attend, finishing(l.stream.call("group_query_join", "group_query_join")).In("sums", b[gqaSums]).In("measures", b[gqaMeasures]).
		Define("SIZE", l.size).Divisor("heads", l.QueryHeads).Int("splits", layout.splits).Int("count", count).Over(count))
}
