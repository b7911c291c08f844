package kernels_test

import (
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/attention"
	"github.com/kiln/kiln/tensor"
)

func blockProduct(d draw) corner {
	dtype, within := d.float()
	rows, columns, bits, block := inTurn(d, 1, 19, 6, 2), pick(d, 1, 21, 48), pick(d, 4, 4, 2, 8), pick(d, 16, 32, 32, 128)
	depth := pick(d, 64, 72, 45, 576)
	blocks := (depth + block - 1) / block
	attrs := graph.Attrs{"K": int64(depth), "N": int64(columns), "bits": int64(bits), "block_size": int64(block), "accuracy_level": inTurn[int64](d, 0, 0, 4, 0, 4)}
	zeros := pick(d, nil, d.levels(tensor.Uint8, columns, (blocks*bits+7)/8), d.Uniform(dtype, 0, float64(int(1)<<bits), columns, blocks))
	step := 0.1 / float64(int(1)<<bits)
	return corner{domain: ops.MicrosoftDomain, opType: "MatMulNBits", attrs: attrs, constants: pick(d, nil, []int{1, 2, 3}), within: within, in: operandList(
		d.Tensor(dtype, 1, rows, depth), d.levels(tensor.Uint8, columns, blocks, block*bits/8), d.Uniform(dtype, -step, step, columns*blocks),
		zeros, nil, d.maybe(d.Tensor(dtype, columns)))}
}

// blockGather has some indices out of range, which give zeros.
func blockGather(d draw) corner {
	dtype, _ := d.float()
	c := corner{domain: ops.MicrosoftDomain, opType: "GatherBlockQuantized", attrs: graph.Attrs{"block_size": int64(16)}}
	levels, indices := inTurn(d, tensor.Int4, tensor.Uint8, tensor.Uint4), d.Integers(pick(d, tensor.Int32, tensor.Int64), -24, 24, 2, 5)
	if levels == tensor.Uint8 {
		bits := pick(d, 2, 4, 8)
		c.attrs["bits"], c.attrs["quantize_axis"] = int64(bits), int64(2)
		c.in = operandList(d.levels(levels, 20, 2, 40*bits/8), indices, d.Tensor(dtype, 20, 2, 3), d.maybe(d.levels(levels, 20, 2, (3*bits+7)/8)))
		return c
	}
	scales, blockAxis := []int{20, 18, 21}, d.IntN(3)
	c.attrs["gather_axis"], c.attrs["quantize_axis"], scales[blockAxis] = d.Int64N(3), int64(blockAxis), 2
	c.in = operandList(d.levels(levels, 20, 18, 21), indices, d.Tensor(dtype, scales...), d.maybe(d.levels(levels, scales...)))
	return c
}

func rotary(d draw) corner {
	const batch, heads, length, rows = 2, 3, 5, 30
	dtype, within := d.float()
	size := pick(d, 16, 64, 10)
	pairs := pick(d, size/2, 4, 3)
	attrs := graph.Attrs{"num_heads": int64(heads), "interleaved": d.flag(), "rotary_embedding_dim": int64(2 * pairs)}
	x := d.Tensor(dtype, pick(d, []int{batch, length, heads * size}, []int{batch, heads, length, size})...)
	c, positions := corner{opType: "RotaryEmbedding", attrs: attrs, within: within}, d.Integers(tensor.Int64, 0, rows-1, d.Between(1, batch), length)
	angles := func(shape ...int) *tensor.Tensor { return d.Uniform(dtype, -1, 1, append(shape, pairs)...) }
	switch d.seed % 3 {
	case 0:
		c.in = operandList(x, angles(rows), angles(rows), positions)
	case 1:
		c.domain, c.in = ops.MicrosoftDomain, operandList(x, pick(d, int64List(rows-length), positions), angles(rows), angles(rows))
	default:
		sequences := d.Between(1, batch)
		c.in = operandList(x, angles(sequences, length), angles(sequences, length))
	}
	return c
}

// groupQuery is a step of decoding, a padded prompt, a chunk in a buffer of fixed length, or a layer that borrows.
func groupQuery(d draw) corner {
	const batch = 2
	dtype, within := d.float()
	keyHeads, group, size := d.Between(1, 2), pick(d, 1, 3, 4), pick(d, 64, 8, 6, 80, 256)
	heads, form := keyHeads*group, inTurn(d, "step", "prompt", "chunk", "borrows")
	length, held, total := 1, 150, 151
	switch form {
	case "prompt":
		length, held, total = pick(d, 5, 19), 0, 19
	case "chunk":
		length, held, total = 3, 48, 40
	case "borrows":
		length, total = 2, held
	}
	fresh, last := length, []int64{int64(total - 1), int64(d.IntN(total))}
	switch form {
	case "prompt":
		last[0], last[1] = int64(length-1), int64(d.IntN(length))
	case "borrows":
		fresh = 0
	}
	attrs := graph.Attrs{"num_heads": int64(heads), "kv_num_heads": int64(keyHeads), "softcap": pick[float32](d, 0, 0, 2), "smooth_softmax": d.flag()}
	if d.Chance(4) {
		attrs["causal"] = int64(0)
	} else if d.Chance(3) {
		attrs["local_window_size"] = pick[int64](d, 2, 37)
	}
	in := make([]*tensor.Tensor, attention.GQAQueryLengths+1)
	x := func(shape ...int) *tensor.Tensor { return d.Uniform(dtype, -1, 1, shape...) }
	if in[attention.GQAQuery] = x(batch, length, (heads+2*keyHeads)*size); form == "borrows" || d.Chance(2) {
		copy(in, operandList(x(batch, length, heads*size), x(batch, fresh, keyHeads*size), x(batch, fresh, keyHeads*size)))
	}
	if held > 0 || d.Chance(2) {
		in[attention.GQAPastKey], in[attention.GQAPastValue] = x(batch, keyHeads, held, size), x(batch, keyHeads, held, size)
	}
	in[attention.GQALastKey], in[attention.GQATotal] = ops.Make(tensor.Int32, last, batch), tensor.Scalar(int32(total))
	if d.Chance(2) {
		pairs := pick(d, size/2, 2)
		attrs["do_rotary"], attrs["rotary_interleaved"] = int64(1), d.flag()
		in[attention.GQACos], in[attention.GQASin] = x(total, pairs), x(total, pairs)
		in[attention.GQAPositions] = d.maybe(d.Integers(tensor.Int64, 0, total-1, batch, length))
	}
	if d.Chance(3) {
		in[attention.GQABias] = x(d.Between(1, batch), pick(d, 1, heads), length, total)
	}
	if in[attention.GQASinks] = d.maybe(x(heads)); form == "chunk" && d.Chance(2) {
		in[attention.GQAQueryLengths] = ops.Make(tensor.Int32, []int64{2, d.flag()}, batch)
	}
	return corner{domain: ops.MicrosoftDomain, opType: "GroupQueryAttention", attrs: attrs, in: in, outputs: pick(d, 3, 3, 1), within: within}
}
