"""The graph that llama.py writes, in float64, as a judge of engines that round differently."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx

from models.zoo.folder import Array, Feeds


def scaled(levels: Array, scales: Array) -> Array:
    """Multiply each block of a row of whole numbers by its scale."""
    blocks = levels.astype(np.float64).reshape(scales.size, -1)
    return np.reshape(blocks * scales.reshape(-1, 1), (len(levels), -1))


def matmul_nbits(x: Array, packed: Array, scales: Array, **_: Any) -> list[Array]:
    """Multiply by symmetric 4-bit weights."""
    levels = np.stack([packed & 15, packed >> 4], axis=-1).astype(np.int8) - 8
    return [x @ scaled(levels, scales).T]


def rms_norm(x: Array, scale: Array, epsilon: float) -> Array:
    """Normalise the last axis."""
    return np.asarray(x / np.sqrt(np.mean(x * x, -1, keepdims=True) + epsilon) * scale)


def rotate(x: Array, positions: Array, cos: Array, sin: Array) -> list[Array]:
    """Rotate the halves of each head against each other."""
    a, b = np.split(x.reshape(*positions.shape, -1, 2 * cos.shape[1]), 2, axis=-1)
    cos, sin = cos[positions][:, :, None], sin[positions][:, :, None]
    return [np.concatenate([a * cos - b * sin, a * sin + b * cos], -1).reshape(x.shape)]


def attend(*operands: Array, num_heads: int, kv_num_heads: int) -> list[Array]:
    """Compute causal attention over sequences without padding."""
    past_key, past_value, last, total = operands[3:]
    if np.any(last + 1 != total):
        raise ValueError("the sequences are padded")
    batch, length, depth = *operands[0].shape[:2], past_key.shape[3]
    q, k, v = (x.reshape(batch, length, -1, depth).swapaxes(1, 2) for x in operands[:3])
    k, v = np.concatenate([past_key, k], 2), np.concatenate([past_value, v], 2)
    group = num_heads // kv_num_heads
    scores = q @ k.repeat(group, 1).swapaxes(2, 3) / np.sqrt(depth)
    weights = np.tril(np.exp(scores - scores.max(-1, keepdims=True)), past_key.shape[2])
    y = weights / weights.sum(-1, keepdims=True) @ v.repeat(group, 1)
    return [y.swapaxes(1, 2).reshape(batch, length, -1), k, v]


OPERATORS: dict[str, Any] = {
    "Cast": lambda x, to: [x],
    "Gather": lambda x, i: [x[i]],
    "GatherBlockQuantized": lambda x, i, scales, **_: [scaled(x, scales)[i]],
    "GroupQueryAttention": attend,
    "MatMulNBits": matmul_nbits,
    "Mul": lambda a, b: [a * b],
    "ReduceSum": lambda x, axes, keepdims: [x.sum(tuple(axes))],
    "RotaryEmbedding": rotate,
    "Shape": lambda x: [np.array(x.shape)],
    "Sigmoid": lambda x: [1 / (1 + np.exp(-x))],
    "SimplifiedLayerNormalization": lambda x, scale, epsilon: [rms_norm(x, scale, epsilon)],
    "SkipSimplifiedLayerNormalization": lambda a, b, scale, epsilon: [
        rms_norm(a + b, scale, epsilon),
        None,
        None,
        a + b,
    ],
    "Sub": lambda a, b: [a - b],
}


def run(model: onnx.ModelProto, feeds: Feeds) -> Sequence[Array]:
    """Return the outputs, rounded to float32 at the very end."""
    values = {t.name: onnx.numpy_helper.to_array(t) for t in model.graph.initializer} | feeds
    values = {k: v.astype(np.float64) if v.dtype == np.float32 else v for k, v in values.items()}
    for node in model.graph.node:
        attributes = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
        results = OPERATORS[node.op_type](*(values[name] for name in node.input), **attributes)
        values |= zip(node.output, results, strict=True)
    return [values[output.name].astype(np.float32) for output in model.graph.output]
