package attention

import (
	"cmp"
	"fmt"
	"math"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/opkit"
	"github.com/kiln/kiln/tensor"
)

// CacheForm is how a GroupQuery stores its keys and values.
type CacheForm struct {
	Slides     bool // it has a fixed length, and drops positions that the window has left
	Bits       int  // 8 or 4 if it is quantised, and else 0
	perChannel bool
}

func buildCacheForm(a *ops.Attrs) CacheForm {
	mode := func(name string) string { return a.Choice(name, "NONE", "PER_TENSOR", "PER_CHANNEL") }
	keys, bits := mode("k_quant_type"), a.Int("kv_cache_bit_width", 0)
	form := CacheForm{Slides: a.Bool("sliding_window_cache", false), perChannel: keys == "PER_CHANNEL"}
	if mode("v_quant_type") != keys {
		a.Failf("k_quant_type and v_quant_type must be the same")
	}
	if keys != "NONE" {
		if form.Bits = bits; bits != 4 && bits != 8 {
			a.Failf("kv_cache_bit_width is %d, want 4 or 8", bits)
		}
	}
	return form
}

// checkStorage checks the operands of a quantised cache, and returns the shape in which keys are stored.
func (f CacheForm) checkStorage(c *opkit.OperandCheck, in []graph.Type, keys graph.Shape) graph.Shape {
	scales := in[GQAKeyScale : GQAValueScale+1]
	if f.Bits == 0 {
		refuseOperands(c, "k_scale or v_scale without k_quant_type", scales...)
		return keys
	}
	dtype, size, count := tensor.Int8, keys[3], graph.Known(1)
	if f.Bits == 4 {
		dtype, size = tensor.Uint8, c.Divide("the size of a head", size, graph.Known(2))
	}
	if f.perChannel {
		count = keys[1].Mul(keys[3])
	}
	c.That(in[GQAPastKey].DType == dtype, "a cache of %d bits needs a past_key of %s", f.Bits, dtype)
	for _, scale := range scales {
		c.That(scale.DType == tensor.Float32 && !scale.Shape.Size().Differs(count), "k_scale and v_scale must each hold %s of float32", count)
	}
	return graph.Shape{keys[0], keys[1], keys[2], size}
}

// Step is the sizes of one run of a GroupQuery.
type Step struct {
	Length, Held, Total int  // the queries, the positions of the past, and total_sequence_length
	Borrows             bool // there are no new keys

	window int // if the cache slides
}

// Extent places one sequence in a Step, by the positions of its tokens.
type Extent struct {
	Cached, End int // that of the first query, and the number of tokens after the run
	First, Kept int // that of the past's first row, and how many of its rows count
	Resident    int // that of the present's first row
}

// Position returns the position of a query. Padding, which may lie beyond the rotary tables, gets the last token's.
func (e Extent) Position(query int) int64 { return int64(min(e.Cached+query, e.End-1)) }

// Extent checks sequence b's values of seqlens_k and, if given, query_seqlens.
func (s Step) Extent(b int, lastKey int64, valid *int64) (Extent, error) {
	e := Extent{Cached: max(int(lastKey)+1-s.Length, 0), End: int(lastKey) + 1}
	err := checkRange("seqlens_k", []int64{lastKey}, 0, s.Total-1)
	if valid != nil {
		e.Cached, err = e.End-int(*valid), cmp.Or(err, checkRange("query_seqlens", []int64{*valid}, 0, s.Length))
	}
	e.First, e.Resident = s.dropped(e.Cached), s.dropped(e.End)
	if e.Kept = e.Cached - e.First; s.Borrows {
		e.Kept = e.End
	}
	if err == nil && (e.Kept < 0 || e.Kept > s.Held) {
		err = fmt.Errorf("sequence %d would have %d cached keys, but past_key holds %d", b, e.Kept, s.Held)
	}
	return e, err
}

// dropped returns how many of so many tokens have left the cache. When a sliding one is full, it
// drops all that the next token cannot see.
func (s Step) dropped(tokens int) int {
	if s.window == 0 || tokens <= s.Held {
		return 0
	}
	gap := s.Held - s.window + 1
	return (tokens - s.Held + gap - 1) / gap * gap
}

// Quantiser converts rows of one head of a cache. Numbers of 4 bits are raised by 8, and the first
// of each two is in the low bits.
type Quantiser struct {
	bits   int
	scales []float32 // repeated along the rows
}

// QuantiserFor takes the contents of k_scale or v_scale.
func (f CacheForm) QuantiserFor(scales []float32, head, size int) Quantiser {
	if f.perChannel {
		scales = scales[head*size:][:size]
	}
	return Quantiser{f.Bits, scales}
}

// level rounds in float32, so that every kernel chooses the same one. NaN becomes 0.
func (q Quantiser) level(x, scale float32) int8 {
	top, level := float64(int(1)<<(q.bits-1)), math.RoundToEven(float64(x*(1/scale)))
	if math.IsNaN(level) {
		return 0
	}
	return int8(min(max(level, -top), top-1))
}

// Round moves each value to the one that the cache would give back.
func (q Quantiser) Round(values []float32) {
	for i, x := range values {
		scale := q.scales[i%len(q.scales)]
		values[i] = float32(q.level(x, scale)) * scale
	}
}

// Encode stores values at the start of dst.
func (q Quantiser) Encode(dst []byte, values []float32) {
	for i, x := range values {
		switch level := byte(q.level(x, q.scales[i%len(q.scales)])); {
		case q.bits == 8:
			dst[i] = level
		case i%2 == 0:
			dst[i/2] = level + 8
		default:
			dst[i/2] |= (level + 8) << 4
		}
	}
}

// Decode fills values from the start of src.
func (q Quantiser) Decode(values []float32, src []byte) {
	channel := 0
	for i := range values {
		level := int8(src[i*q.bits>>3])
		if q.bits == 4 {
			level = level>>(i&1*4)&15 - 8
		}
		values[i] = float32(level) * q.scales[channel]
		if channel++; channel == len(q.scales) {
			channel = 0
		}
	}
}

// storage moves keys, or values, between the reference kernel and a cache of some form.
type storage struct {
	CacheForm
	scales []float32
}

func (f CacheForm) storedIn(scales *tensor.Tensor) storage {
	if scales == nil {
		return storage{CacheForm: f}
	}
	return storage{f, ops.Must(tensor.Data[float32](scales))}
}

// eachHead lets visit change the rows of each head, as float32.
func (s storage) eachHead(x heads, visit func(q Quantiser, head int, rows []float32)) {
	rows := make([]float32, x.length*x.size)
	for head := 0; head < x.batch*x.count && len(rows) > 0; head++ {
		wide := x.matrix(0, head)
		for i, v := range wide {
			rows[i] = float32(v)
		}
		visit(s.QuantiserFor(s.scales, head%x.count, x.size), head, rows)
		for i, v := range rows {
			wide[i] = float64(v)
		}
	}
}

func (s storage) round(x heads) {
	if s.Bits > 0 {
		s.eachHead(x, func(q Quantiser, _ int, rows []float32) { q.Round(rows) })
	}
}

func (s storage) load(past *tensor.Tensor) heads {
	switch {
	case past == nil:
		return heads{}
	case s.Bits == 0:
		return load(past, 0)
	}
	x, data := newHeads(past.Dim(0), past.Dim(1), past.Dim(2), past.Dim(3)*8/s.Bits), ops.Must(past.Bytes())
	s.eachHead(x, func(q Quantiser, head int, rows []float32) { q.Decode(rows, data[head*past.Dim(2)*past.Dim(3):]) })
	return x
}

// store writes the resident rows of x to the start of a zeroed cache, unless that is omitted.
func (s storage) store(present, past *tensor.Tensor, x heads, extents []Extent) {
	if present == nil {
		return
	}
	resident := newHeads(x.batch, x.count, present.Dim(2), x.size)
	for head := range x.batch * x.count {
		e := extents[head/x.count]
		copy(resident.matrix(0, head), x.matrix(0, head)[e.Resident*x.size:e.End*x.size])
	}
	if s.Bits == 0 {
		resident.store(present)
		return
	}
	data := ops.Must(present.Bytes())
	s.eachHead(resident, func(q Quantiser, head int, rows []float32) {
		e, width := extents[head/x.count], present.Dim(3)
		stored := data[head*present.Dim(2)*width:]
		if q.Encode(stored, rows[:(e.End-e.Resident)*x.size]); !s.Slides { // a scale of 0 would not give the old levels back
			copy(stored[:e.Kept*width], ops.Must(past.Bytes())[head*past.Dim(2)*width:])
		}
	})
}
