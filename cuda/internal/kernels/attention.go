package kernels

import (
	"math"
	"slices"
	"strings"

	"github.com/kiln/kiln/cuda/internal/gpu"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops/attention"
	"github.com/kiln/kiln/tensor"
)

func init() {
	device.Register(registry, func(_ *session, n *graph.Node, _ *attention.FusedAttention) error { return needFloats(n.Inputs...) }, compileAttention)
}

// attentionPlan is a FusedAttention of known shapes.
type attentionPlan struct {
	*attention.FusedAttention
	attention.AttentionGeometry
	args  *device.Args
	card  *gpu.Card
	roomy []int
	size  int // of an element of Q, K and V
}

func compileAttention(s *session, n *graph.Node, op *attention.FusedAttention) (*device.Kernel, error) {
	dtype := n.Inputs[0].Type.DType
	tensorCores := dtype.Size() == 2 && s.card.Capability >= 80 || dtype == tensor.Float32 && s.useTF32()
	// A Room must leave rows whole, or it would change how they are aligned.
	var roomy []int
	for i, operand := range []attention.AttentionOperand{op.K, op.V} {
		if from := n.Inputs[1+i].Producer; from != nil && operand.Perm[3] == 3 {
			if _, isCache := cacheAxis(from); isCache {
				roomy = append(roomy, 1+i)
			}
		}
	}
	return &device.Kernel{Name: "attention", Roomy: roomy, Bind: func(args *device.Args) (device.Launch, error) {
		p := attentionPlan{op, op.Geometry(args.Types), args, s.card, roomy, dtype.Size()}
		if p.Sk == 0 {
			return streamOf(args).fill(args.Out[0], tensor.Scalar(0.0)), nil
		}
		if tensorCores && p.suitsTensorCores() {
			if tile := p.chooseTile(); p.sharedBytes(tile) <= s.card.SharedPerBlock {
				return p.onTensorCores(tile), nil
			}
		}
		return p.exactly(), nil
	}}, nil
}

// call declares what attention.cuh needs, for blocks that take so many queries of one head.
func (p *attentionPlan) call(kernel string, queries int) (c *gpu.Call, blocks int) {
	g, tiles := &p.AttentionGeometry, ceilDiv(p.Sq, queries)
	c = streamOf(p.args).call(kernel, "attention")
	for i, name := range []string{"q", "k", "v", "mask", "seen"} {
		layout := []attention.AttentionLayout{g.Q, g.K, g.V, g.Mask, g.Seen}[i]
		if c.In(name, p.args.In[i]).Define(strings.ToUpper(name)+"_GROUP", max(layout.Group, 1)); slices.Contains(p.roomy, i) {
			declareCache(c, name, []attention.AttentionOperand{p.FusedAttention.K, p.FusedAttention.V}[i-1], p.args.In[i])
		} else {
			c.Int(name+"_first", layout.Offset).Ints(name+"_strides", layout.Strides[:])
		}
	}
	c.Out("y", p.args.Out[0]).Ints("y_strides", g.Out.Strides[:]).
		Divisor("query_tiles", tiles).Divisor("heads", p.H).Int("queries", p.Sq).Int("keys", p.Sk).Counts(p.Sk).
		Define("QUERIES", queries).Define("ZERO_MASKED_ROWS", p.ZeroMaskedRows).Double("scale", p.Scale).WaitsItself()
	if c.Float("fill", p.Fill); p.ScoreType != 0 {
		c.Define("SCORE_TYPE", gpu.TypeName(p.ScoreType))
	}
	return c, p.blocks(queries)
}

// declareCache lays out keys or values when the launch runs, since they may have a Room of any size.
func declareCache(c *gpu.Call, name string, operand attention.AttentionOperand, cache *device.Buffer) {
	var layout attention.AttentionLayout
	c.Counts(math.MaxInt).Varying(name+"_first", func() int { return operand.Layout(cache.Shape, cache.Stride).Offset }).
		VaryingInts(name+"_strides", len(layout.Strides), func() []int {
			layout = operand.Layout(cache.Shape, cache.Stride)
			return layout.Strides[:]
		})
}

func (p *attentionPlan) blocks(queries int) int { return p.B * p.H * ceilDiv(p.Sq, queries) }

// rowsMoveBy reports whether every row of an operand is made of aligned runs of so many elements.
func rowsMoveBy(width int, l attention.AttentionLayout, columns int) bool {
	return l.Strides[3] == 1 && vectorWidth(width, columns, l.Offset, l.Strides[0], l.Strides[1], l.Strides[2]) == width
}

func (p *attentionPlan) suitsTensorCores() bool {
	const deepest = 128
	g, width := &p.AttentionGeometry, 16/p.size
	return p.D > 0 && max(p.D, p.Dv) <= deepest && rowsMoveBy(width, g.Q, p.D) && rowsMoveBy(width, g.K, p.D) &&
		rowsMoveBy(width, g.V, p.Dv) && rowsMoveBy(width, g.Out, p.Dv)
}

// attentionTile arranges the warps of a block. Each takes 16 queries, and warpKeys keys at a time.
type attentionTile struct{ queryWarps, keyWarps, warpKeys int }

// chooseTile splits the keys among warps while that gives idle multiprocessors something to do.
func (p *attentionPlan) chooseTile() attentionTile {
	for _, tile := range []attentionTile{{1, 4, 32}, {2, 4, 32}, {4, 2, 32}} {
		spreads := p.blocks(16*tile.queryWarps) <= p.card.Multiprocessors || p.Sq <= 16
		if spreads && p.sharedBytes(tile) <= p.card.SharedPerBlock {
			return tile
		}
	}
	if (p.D+p.Dv)*p.size > 256 { // longer tiles would leave room for too few blocks
		return attentionTile{4, 1, 32}
	}
	return attentionTile{4, 1, 64}
}

// sharedBytes follows the layout in attention_mma.cu.
func (p *attentionPlan) sharedBytes(tile attentionTile) int {
	padded := func(depth int) int { return ceilDiv(depth, 16) * 16 }
	pitch := func(depth int) int { return padded(depth)*p.size + 16 }
	queries, keys := 16*tile.queryWarps, tile.keyWarps*tile.warpKeys
	stages := min(ceilDiv(p.Sk, keys), 2)
	return max(queries*pitch(p.D)+stages*keys*(pitch(p.D)+pitch(p.Dv)), tile.keyWarps*queries*(padded(p.Dv)+8)*4)
}

func (p *attentionPlan) onTensorCores(tile attentionTile) device.Launch {
	c, blocks := p.call("attention_mma", 16*tile.queryWarps)
	maskWidth := 1
	if rowsMoveBy(2, p.Mask, p.Sk) {
		maskWidth = 2
	}
	geometry := gpu.Geometry{Grid: [3]int{blocks}, Threads: 32 * tile.queryWarps * tile.keyWarps, Shared: p.sharedBytes(tile)}
	if tile.keyWarps == 1 && p.Dv <= 64 {
		geometry.MinBlocks = 4
		if p.HasMask {
			geometry.MinBlocks = 3
		}
	}
	return c.Define("DEPTH", p.D).Define("VALUE_DEPTH", p.Dv).Define("KEY_WARPS", tile.keyWarps).Define("WARP_KEYS", tile.warpKeys).
		Int32("mask_width", maskWidth).Launch(geometry)
}

// exactly launches attention_exact.cu, whose layout it follows.
func (p *attentionPlan) exactly() device.Launch {
	const keys = 64
	queries, chunk, columns, size := 16, 64, 64, max(p.size, 4)
	if size == 4 && p.Sq > 32 && p.blocks(64) >= p.card.Multiprocessors {
		queries = 64
	}
	if p.D <= 32 || size == 8 {
		chunk = 32
	}
	if p.Dv <= 32 {
		columns = 32
	}
	c, blocks := p.call("attention_exact", queries)
	g := &p.AttentionGeometry
	for i, l := range []attention.AttentionLayout{g.Q, g.K, g.V} {
		walk := "ALONG_ROWS"
		if rowsMoveBy(4, l, []int{p.D, p.D, p.Dv}[i]) {
			walk = "BY_VECTORS"
		} else if slices.Index(l.Strides[:], 1) == 2 {
			walk = "DOWN_COLUMNS"
		}
		c.Define("QKV"[i:i+1]+"_WALK", walk)
	}
	columnTiles := ceilDiv(p.Dv, columns)
	shared := queries*(chunk+4) + max(keys*(chunk+4), queries*(keys+4)) + keys*columns
	return c.Define("CHUNK", chunk).Define("COLUMNS", columns).Int("depth", p.D).Int("value_depth", p.Dv).Divisor("column_tiles", columnTiles).
		Launch(gpu.Geometry{Grid: [3]int{blocks * columnTiles}, Threads: 256, MinBlocks: 2, Shared: shared * size})
}
