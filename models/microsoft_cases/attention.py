"""Attention on caches of every form, and rotary embeddings."""

from typing import Any

import numpy as np

from models.microsoft_cases.case import Array, Case, between, floats, ints, maybe, pick, random


def borrowed() -> Case:
    """Draw a GroupQueryAttention with no keys of its own."""
    batch, total = between(1, 2), between(2, 4)
    length, size = pick(1, total) if batch > 1 else between(1, total), pick(8, 16)
    empty, held = floats(batch, 0, size), total + between(0, 1)
    last = ints([total - 1, between(0, total - 1)][:batch])
    past = [floats(batch, 1, held, size) for _ in range(2)]
    operands = [floats(batch, length, 2 * size), empty, empty, *past, last, ints(total)]
    attributes: dict[str, Any] = {"num_heads": 2, "kv_num_heads": 1}
    attributes |= pick({}, {"local_window_size": 2}, {"causal": 0}, {"softcap": 0.5})
    if size == 16:
        last[:] = total - 1 if length > 1 else last
        operands += [floats(total, 8), floats(total, 8)]
        attributes |= {"do_rotary": 1, "rotary_interleaved": pick(0, 1)}
    if length > 1 and "local_window_size" in attributes:
        last[:] = total - 1  # the results of padding are unspecified
    return Case("GroupQueryAttention", operands, attributes, pick(1, 3))


def stored() -> Case:
    """Draw a GroupQueryAttention on a cache that is quantised, slides, or both."""
    bits, slides = pick((0, True), (0, True), (8, False), (4, False), (8, True), (4, True))
    heads, size = (1, 128 // bits) if bits and slides else pick((2, 8), (1, 16))
    length, window = between(1, 3), between(1, 3)
    held = window + between(0, 2)
    total = length + (between(0, 7) if slides else held)
    attributes: dict[str, Any] = {"num_heads": heads, "kv_num_heads": heads}
    operands: list[Array | None] = [floats(1, length, heads * size) for _ in range(3)]
    operands += [floats(1, heads, held, size), floats(1, heads, held, size)]
    operands += [ints([total - 1]), ints(total), *[None] * 7]
    if size == 16:
        operands[7:9], attributes["do_rotary"] = [floats(total, 8), floats(total, 8)], 1
    operands[10] = pick(None, None, floats(1, 1, length, total))
    if bits:
        mode, shape = pick(("PER_TENSOR", [1]), ("PER_CHANNEL", [1, heads, 1, size]))
        attributes |= {"k_quant_type": mode, "v_quant_type": mode, "kv_cache_bit_width": bits}
        for part in (0, 1):
            levels = random.integers(0, 256, (1, heads, held, size * bits // 8), np.uint8)
            operands[3 + part] = levels.view(np.int8) if bits == 8 else levels
            operands[12 + part] = (floats(*shape) + np.float32(np.e)) / (1 << bits)
    if not slides:
        return Case("GroupQueryAttention", operands, attributes, 3)
    gap = held - window + 1
    resident = total - gap * max(-((held - total) // gap), 0)

    def settle(results: list[Array]) -> None:
        for cache in results[1:]:
            cache[:, :, resident:] = 0

    attributes |= {"sliding_window_cache": 1, "local_window_size": window}
    return Case("GroupQueryAttention", operands, attributes, 3, settle=settle)


def buffered() -> Case:
    """Draw a MultiHeadAttention on buffers of a fixed length."""
    length, past, beams = pick(1, 1, 2), between(0, 3), pick(None, None, 1, 2)
    total, held = past + length, past + length + between(0, 2)
    flags = np.maximum(random.integers(0, 2, (2, total)), np.arange(total) == 0)
    masks = [None, ints(flags), ints([total, 1]), ints([1, total, 0, 1, 2, 0, 1, 2])]
    operands: list[Array | None] = [floats(2, length, 4) for _ in range(3)]
    operands += [maybe(floats(12)), pick(*masks[: 2 if beams else 4])]
    operands += [maybe(floats(1, 2, length, total)), floats(2, 2, held, 2), floats(2, 2, held, 2)]
    operands.append(ints(pick(past, [past])))
    if beams:
        operands.append(ints(random.integers(0, beams, (2 // beams, beams, held))))
    attributes = {"num_heads": 2, "unidirectional": pick(0, 1)}
    return Case("MultiHeadAttention", operands, attributes, pick(3, 3, 4))


def sparse() -> Case:
    """Draw a SparseAttention, on a prompt or on one more token."""
    block, blocks, size, total = 2, 3, pick(8, 16), between(2, 6)
    length, layouts = pick(1, total), between(1, 2)
    masks = np.tril(random.integers(0, 2, (layouts, blocks, blocks))) | np.eye(blocks, dtype=int)
    rows = [[0, *np.cumsum(mask.sum(1))] for mask in masks]
    columns = [[*np.nonzero(mask)[1], *[-1] * 6][:6] for mask in masks]
    fresh: list[Array | None] = [floats(1, length, count * size) for count in (2, 1, 1)]
    operands = pick(fresh, [floats(1, length, 4 * size), None, None])
    operands += [floats(1, 1, 6, size), floats(1, 1, 6, size), ints(rows), ints(columns)]
    operands += [ints(total), ints([total])]
    attributes = {"num_heads": 2, "kv_num_heads": 1, "sparse_block_size": block}
    if size == 16:
        operands += [floats(6, 8), floats(6, 8)]
        attributes |= {"do_rotary": 1, "rotary_interleaved": pick(0, 1)}
    return Case("SparseAttention", operands, attributes, 3)


def rotary() -> Case:
    """Draw a RotaryEmbedding or an MRotaryEmbedding."""
    x, tables = floats(*pick([1, 2, 24], [1, 2, 2, 12])), [floats(4, 5), floats(4, 5)]
    attributes: dict[str, Any] = {"num_heads": 2, "rotary_embedding_dim": 10}
    attributes |= {"scale": pick(1.0, 0.5, 2.0), "interleaved": pick(0, 1)}
    positions = random.integers(0, 4, (3, 1, 2))
    if pick(True, False, False):
        return Case("RotaryEmbedding", [x, positions[0], *tables], attributes)
    sections = pick([2, 2, 1], [3, 1, 1], [1, 1, 3], [5, 0, 0])
    attributes |= {"mrope_section": sections, "mrope_layout": pick(0, 1)}
    return Case("MRotaryEmbedding", [x, positions, *tables], attributes)


DRAWS = {borrowed: 6, stored: 8, buffered: 10, sparse: 3, rotary: 8}
