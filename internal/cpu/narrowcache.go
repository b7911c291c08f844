package cpu

import (
	"github.com/x448/float16"

	"github.com/kiln/kiln/internal/cpu/isa"
	"github.com/kiln/kiln/internal/cpu/vec"
	"github.com/kiln/kiln/internal/device"
	attentionops "github.com/kiln/kiln/internal/ops/attention"
)

// narrowCache lets a float32 GroupQueryAttention keep its cache in float16, where it can grow in
// place. The attention works on a float32 copy, and only the new rows are converted back.
type narrowCache struct {
	*groupQuery
	level    isa.Level
	stored   [2]*device.Buffer // the node's results, or nil where omitted
	widening *loop
}

func (s *session) bindNarrowCache(args *device.Args, g *groupQuery) *narrowCache {
	c := &narrowCache{groupQuery: g, level: s.level, stored: [2]*device.Buffer(args.Out[1:])}
	c.widening = s.newLoop(2*g.batch*g.KeyHeads, g.total*g.size)
	c.widening.body = func(_, from, to int) {
		for item := from; item < to; item++ {
			part, head := item%2, item/2
			wide, past, e := c.wideRows(part, head), c.in[attentionops.GQAPastKey+part], c.extents[head/c.KeyHeads]
			if e.Cached*c.size > 0 {
				vec.WidenHalves(c.level, wide, device.Slice[float16.Float16](past)[head*past.Stride(1):][:e.Cached*c.size])
			}
			clear(wide[e.End*c.size:])
		}
	}
	return c
}

func (c *narrowCache) wideRows(part, head int) []float32 {
	return device.Slice[float32](c.present[part])[head*c.total*c.size:][:c.total*c.size]
}

// store writes the results, once the new rows are in the float32 copy.
func (c *narrowCache) store() {
	for part, stored := range c.stored {
		if stored == nil || stored.Len() == 0 {
			continue
		}
		c.carryOver(stored, c.in[attentionops.GQAPastKey+part])
		for head := range c.batch * c.KeyHeads {
			e, rows := c.extents[head/c.KeyHeads], device.Slice[float16.Float16](stored)[head*stored.Stride(1):]
			vec.NarrowToHalves(c.level, rows[e.Cached*c.size:], c.wideRows(part, head)[e.Cached*c.size:e.End*c.size])
		}
	}
}
