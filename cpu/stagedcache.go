package cpu

import (
	"github.com/x448/float16"

	"github.com/kiln/kiln/cpu/internal/vec"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/internal/host/isa"
	"github.com/kiln/kiln/ops/attention"
	"github.com/kiln/kiln/tensor"
)

// stagedCache lets a float32 GroupQueryAttention keep a cache that is float16, quantised or sliding.
// The attention works on a float32 copy. Unless the cache slides, only the new rows are converted
// back, so it can grow in place.
type stagedCache struct {
	*groupQuery
	level   isa.Level
	loading *loop
}

func (s *session) bindStagedCache(g *groupQuery) *stagedCache {
	c := &stagedCache{groupQuery: g, level: s.level, loading: s.newLoop(2*g.batch*g.KeyHeads, g.keys*g.size)}
	c.loading.body = func(_, from, to int) {
		for item := from; item < to; item++ {
			c.load(item%2, item/2)
		}
	}
	return c
}

func (c *stagedCache) rows(part, head int) []float32 {
	return device.Slice[float32](c.attended[part])[head*c.keys*c.size:][:c.keys*c.size]
}

func (c *stagedCache) quantiser(part, head int) attention.Quantiser {
	return c.QuantiserFor(device.Slice[float32](c.in[attention.GQAKeyScale+part]), head%c.KeyHeads, c.size)
}

func (c *stagedCache) load(part, head int) {
	rows, past, e := c.rows(part, head), c.in[attention.GQAPastKey+part], c.extents[head/c.KeyHeads]
	clear(rows[(e.End-e.First)*c.size:])
	switch kept, at := rows[:e.Kept*c.size], head*past.Stride(1); {
	case len(kept) == 0:
	case past.DType == tensor.Float32:
		copy(kept, device.Slice[float32](past)[at:])
	case past.DType == tensor.Float16:
		vec.WidenHalves(c.level, kept, device.Slice[float16.Float16](past)[at:][:len(kept)])
	default:
		c.quantiser(part, head).Decode(kept, device.Slice[byte](past)[at:])
	}
}

// store writes the results, once the new rows are in the float32 copy.
func (c *stagedCache) store() {
	for part, present := range c.present {
		if c.Slides && present != nil {
			clear(device.Slice[byte](present))
		}
		for head := 0; head < c.batch*c.KeyHeads && c.size > 0; head++ {
			e := c.extents[head/c.KeyHeads]
			rows := c.rows(part, head)[:(e.End-e.First)*c.size]
			if c.Bits > 0 {
				c.quantiser(part, head).Round(rows[e.Kept*c.size:])
			}
			if c.Slides {
				c.write(part, head, 0, rows[(e.Resident-e.First)*c.size:])
			} else {
				c.write(part, head, e.Kept, rows[e.Kept*c.size:])
			}
		}
	}
}

func (c *stagedCache) write(part, head, position int, rows []float32) {
	present := c.present[part]
	if present == nil || len(rows) == 0 {
		return
	}
	switch at := head*present.Stride(1) + position*present.Shape[3]; present.DType {
	case tensor.Float32:
		copy(device.Slice[float32](present)[at:], rows)
	case tensor.Float16:
		vec.NarrowToHalves(c.level, device.Slice[float16.Float16](present)[at:], rows)
	default:
		c.quantiser(part, head).Encode(device.Slice[byte](present)[at:], rows)
	}
}
