package attend

import (
	"github.com/kiln/kiln/cpu/internal/gemm"
	"github.com/kiln/kiln/cpu/internal/vec"
	"github.com/kiln/kiln/internal/host/pool"
)

// A few queries of several heads may share a long cache. Each span of it is then read once for all
// of them, and threads split the spans. A span fits the L1 cache.
const spanKeys, leastSpans = 96, 3

func (s *Shape) suitsSpans() bool {
	return s.K.Group > 1 && s.K.Group == s.V.Group && s.Keys >= leastSpans*spanKeys
}

func (k *Kernel) spans() int { return gemm.CeilDiv(k.Keys, spanKeys) }

// spanScores returns the scores of a query. They are followed by a sum of values for each span, and last by their total.
func (k *Kernel) spanScores(head, row int) []float32 {
	return k.operands.Scratch[k.threads*k.workerScratch()+(head*k.Queries+row)*k.querySize:][:k.querySize]
}

func (k *Kernel) spanSum(head, row, span int) []float32 {
	return k.spanScores(head, row)[k.scoreStride+span*k.ValueDepth:][:k.ValueDepth]
}

func (k *Kernel) attendInSpans() {
	heads, stop := k.Batch*k.Heads, k.operands.Stop
	pool.Until(stop, k.threads, heads/k.K.Group*k.spans(), (*scoring)(k))
	pool.Until(stop, k.threads, heads*k.Queries, (*weighing)(k))
	pool.Until(stop, k.threads, heads/k.K.Group*k.spans(), (*mixing)(k))
	w := k.worker(0)
	for i := range heads * k.Queries {
		head, row := i/k.Queries, i%k.Queries
		first, end := k.visible(head, row)
		out := k.from(k.operands.Out, &k.Out, head, row)[:k.ValueDepth]
		clear(out)
		sum := vec.Matrix(out, 0)
		w.Size(gemm.CeilDiv(end, spanKeys)-first/spanKeys, k.ValueDepth).Map(vec.Add, sum, sum,
			vec.Matrix(k.spanScores(head, row)[k.scoreStride+first/spanKeys*k.ValueDepth:], k.ValueDepth))
		w.Size(1, k.ValueDepth).Map(vec.Div, sum, sum, vec.Scalar(&k.spanScores(head, row)[k.querySize-1]))
	}
	w.Forget()
}

// inSpan returns query i of those that share a chunk, with the keys that it sees there, which may be none.
func (k *Kernel) inSpan(chunk, i int) block {
	b, top := block{head: chunk/k.spans()*k.K.Group + i/k.Queries, row: i % k.Queries, rows: 1}, chunk%k.spans()*spanKeys
	first, end := k.visible(b.head, b.row)
	b.first, b.end = max(first, top), min(end, top+spanKeys)
	return b
}

type (
	scoring  Kernel
	weighing Kernel
	mixing   Kernel
)

func (t *scoring) Chunk(number, chunk int) {
	k := (*Kernel)(t)
	w := k.worker(number)
	for i := range k.K.Group * k.Queries {
		if b := k.inSpan(chunk, i); b.first < b.end {
			if i == 0 {
				k.fetch(k.operands.K, &k.K, b, k.Depth)
			}
			k.score(&w, b, w.scores) // which writes a little past its end
			copy(k.spanScores(b.head, b.row)[b.first:b.end], w.scores)
		}
	}
	w.Forget()
}

func (t *weighing) Chunk(number, query int) {
	k := (*Kernel)(t)
	w, b := k.worker(number), block{head: query / k.Queries, row: query % k.Queries, rows: 1}
	b.first, b.end = k.visible(b.head, b.row)
	w.scores = k.spanScores(b.head, b.row)
	k.adjust(&w, b, k.operands.Mask != nil)
	k.weigh(&w, b)
	w.scores[k.querySize-1] = w.totals[0]
	w.Forget()
}

func (t *mixing) Chunk(_, chunk int) {
	k := (*Kernel)(t)
	for i := range k.K.Group * k.Queries {
		if b := k.inSpan(chunk, i); b.first < b.end {
			if i == 0 {
				k.fetch(k.operands.V, &k.V, b, k.ValueDepth)
			}
			mix(k.level, k.spanSum(b.head, b.row, b.first/spanKeys), k.spanScores(b.head, b.row)[b.first:b.end],
				k.from(k.operands.V, &k.V, b.head, b.first), k.V.Strides[2])
		}
	}
}
