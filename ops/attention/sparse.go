package attention

import (
	"cmp"
	"errors"
	"math"
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/opkit"
	"github.com/kiln/kiln/tensor"
)

func init() {
	ops.Register(ops.Def{
		Domain: ops.MicrosoftDomain, Name: "SparseAttention", Since: 1, Inputs: ops.Range{Min: 1, Max: sparseOperands}, Outputs: ops.Range{Min: 1, Max: 3},
		Build: func(a *ops.Attrs) graph.Op {
			op := &blockSparse{block: a.Int("sparse_block_size", 0), grouped: GroupQuery{
				QueryHeads: headCount(a, "num_heads", true), KeyHeads: headCount(a, "kv_num_heads", true), scale: a.Float("scale", 0),
				Rotary: a.Bool("do_rotary", false), Interleaved: a.Bool("rotary_interleaved", false),
			}}
			if op.block < 1 || op.block > math.MaxInt32 {
				a.Failf("sparse_block_size must be a positive number of tokens")
			}
			return op
		},
	})
}

// The operands of SparseAttention after those that GroupQueryAttention starts with.
const (
	sparseRows = GQAPastValue + 1 + iota
	sparseColumns
	sparseTotal
	sparseLengths
	sparseCos
	sparseSin
	sparseOperands
)

// blockSparse is a causal GroupQuery on buffers of a fixed length, in which a block of queries sees
// only the blocks of keys that its head's layout lists. The layouts are compressed sparse rows.
type blockSparse struct {
	grouped GroupQuery
	block   int
}

func (op *blockSparse) Infer(in []graph.Type) ([]graph.Type, error) {
	var c opkit.OperandCheck
	c.Keep(ops.SameFloat(slices.Concat(in[:sparseRows], in[sparseCos:])...))
	c.That(!slices.ContainsFunc(in[GQAPastKey:sparseCos], func(t graph.Type) bool { return !t.Present() }), "the cache, the layout and the lengths must be given")
	asGrouped := make([]graph.Type, gqaOperands)
	copy(asGrouped, in[:sparseRows])
	q, k := op.grouped.shapes(&c, asGrouped)
	c.Shape("key", in[GQAKey], joinedShape(k)...)
	y := joinedShape(checkHeads(&c, q, k, k))
	checkCache(&c, in[GQAPastKey], in[GQAPastValue], k, k)
	layouts := c.Dims("block_row_indices", in[sparseRows], 2)[0]
	c.Divide("the number of query heads", q[1], layouts)
	c.Shape("block_col_indices", in[sparseColumns], layouts, c.Dims("block_col_indices", in[sparseColumns], 2)[1])
	c.Keep(opkit.CheckOneElement("total_sequence_length", in[sparseTotal]))
	c.Shape("key_total_sequence_lengths", in[sparseLengths], q[0])
	for _, t := range in[sparseRows:sparseCos] {
		c.Integer("a layout or a length", t)
	}
	if op.grouped.Rotary {
		c.That(in[sparseCos].Present() && in[sparseSin].Present(), "do_rotary needs cos_cache and sin_cache")
		checkAngles(&c, in[sparseCos], in[sparseSin], 2, q[3])
	}
	return c.Types(graph.TensorOf(in[0].DType, y), in[GQAPastKey].Bare(), in[GQAPastValue].Bare())
}

func (op *blockSparse) Eval(env *ops.Env, in, out []*tensor.Tensor) error {
	q, k, v := op.grouped.project(in)
	total, lengths, held := ops.Ints(in[sparseTotal]), ops.Ints(in[sparseLengths]), in[GQAPastKey].Dim(2)
	starts, columns := ops.Ints(in[sparseRows]), ops.Ints(in[sparseColumns])
	layouts, rows, listed := in[sparseRows].Dim(0), in[sparseRows].Dim(1), in[sparseColumns].Dim(1)
	err := cmp.Or(checkRange("total_sequence_length", total, 1, min(held, (rows-1)*op.block)),
		checkRange("key_total_sequence_lengths", lengths, 1, int(total[0])), checkRange("block_row_indices", starts, 0, listed))
	for layout := 0; layout < layouts && err == nil; layout++ {
		if !slices.IsSorted(starts[layout*rows:][:rows]) {
			err = errors.New("block_row_indices must not fall")
		}
	}
	extents := make([]Extent, len(lengths))
	for b, length := range lengths {
		cached := max(int(length)-q.length, 0)
		extents[b] = Extent{Cached: cached, Kept: cached, End: int(length)}
	}
	if err == nil && op.grouped.Rotary {
		err = op.grouped.rotate(in[sparseCos], in[sparseSin], nil, extents, q, k)
	}
	if err != nil {
		return err
	}
	for part, x := range []*heads{&k, &v} {
		buffer := load(in[GQAPastKey+part], 0)
		*x = x.place(buffer, extents, int(total[0]))
		for head := range x.batch * x.count {
			copy(buffer.matrix(0, head), x.matrix(0, head)[:extents[head/x.count].End*x.size])
		}
		buffer.store(out[1+part])
	}
	s := score(env, q, k, op.grouped.scale)
	s.eachRow(func(b, h, i int, row []float64) {
		position, layout := int(extents[b].Position(i)), h%layouts
		span := starts[layout*rows+position/op.block:]
		blocks := columns[layout*listed:][span[0]:span[1]]
		for j := range row {
			if j > position || !slices.Contains(blocks, int64(j/op.block)) {
				row[j] = unseen
			}
		}
	})
	s.softmax(nil)
	s.times(env, v).store(out[0])
	return nil
}
