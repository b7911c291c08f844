"""Linear attention, and the convolutions and gates around it."""

from typing import Any

import numpy as np

from models.microsoft_cases.case import Array, Case, between, floats, ints, maybe, pick

RULES = ("linear", "gated", "delta", "gated_delta", "gated_delta")


def linear() -> Case:
    """Draw a LinearAttention, with any grouping of heads."""
    queries, keys, states = pick((2, 2, 2), (4, 2, 2), (2, 2, 4), (2, 4, 4), (4, 1, 2), (2, 1, 4))
    rule, batch, length, depth, size = pick(*RULES), between(1, 2), between(1, 3), 2, pick(1, 3)
    widths = (queries * depth, keys * depth, states * size)
    decay = -abs(floats(batch, length, states * pick(1, depth)))
    beta = abs(floats(batch, length, pick(1, states)))
    operands: list[Array | None] = [floats(batch, length, width) for width in widths]
    operands.append(maybe(floats(batch, states, depth, size)))
    operands += [decay if "gated" in rule else None, beta if "delta" in rule else None]
    attributes = {"q_num_heads": queries, "kv_num_heads": states, "update_rule": rule}
    return Case("LinearAttention", operands, attributes | pick({}, {"scale": 0.5}), 2)


def delta_net() -> Case:
    """Draw a GatedDeltaNet."""
    rule, keys, depth, size = pick(*RULES), between(1, 2), 2, pick(1, 3)
    heads, tokens = keys * between(1, 2), pick([4], [4], [2, 2])
    starts = maybe(ints([0, between(1, 3), 4])) if len(tokens) == 1 else None
    tiny = np.float32(pick(1, 1, 2**-10))  # so that the epsilon of the norm shows
    operands: list[Array | None] = [floats(*tokens, keys, depth) * by for by in (1, tiny)]
    operands.append(floats(*tokens, heads, size))
    operands = pick(operands, [floats(*tokens, 2 * keys * depth + heads * size), None, None])
    per_head, state = pick([heads], [heads, depth]), floats(2, heads, size, depth)
    operands += [starts, -abs(floats(*tokens, *per_head)) if "gated" in rule else None]
    operands += [abs(floats(*tokens, heads)) if "delta" in rule else None]
    operands += [state if starts is None or operands[1] is None else maybe(state), None, None]
    attributes: dict[str, Any] = {"update_rule": rule, "qk_l2_norm": pick(0, 1)}
    if "gated" in rule and (gate := pick(None, "softplus", "qwen", "sigmoid", "kda")):
        attributes |= {"gate_activation": gate} | pick({}, {"gate_lower_bound": -2.0})
        operands[7:] = [floats(heads), floats(*pick([heads], per_head, [int(np.prod(per_head))]))]
    if "delta" in rule:
        attributes["beta_activation"] = pick("none", "sigmoid")
    if capacity := pick(0, 0, 2):
        attributes["state_update_capacity"] = capacity
        operands += [ints([between(0, 3), between(0, 3)]), pick(None, ints([0]), ints([1]))]
    return Case("GatedDeltaNet", operands, attributes, 3 if capacity else 2)


def convolution() -> Case:
    """Draw a CausalConvWithState."""
    taps, dilation, length, last = between(1, 3), between(1, 2), between(1, 3), pick(0, 1)
    kept, channels = (taps - 1) * dilation, pick([2], [2, 1])
    x, state = (floats(2, n, *channels) if last else floats(2, 2, n) for n in (length, kept))
    attributes = {"dilation": dilation, "channels_last": last, "activation": pick("none", "silu")}
    operands = [x, floats(2, 1, taps), maybe(floats(2)), maybe(state)]
    return Case("CausalConvWithState", operands, attributes, 2)


def packed_convolution() -> Case:
    """Draw a VarlenCausalConvWithState."""
    taps, dilation, capacity = between(2, 3), between(1, 2), pick(0, 2)
    operands = [floats(4, 2), floats(2, 1, taps), ints([0, between(1, 3), 4]), maybe(floats(2))]
    operands.append(floats(2, 2, (taps - 1) * dilation))
    operands.append(ints([between(-1, 3), between(0, 3)]) if capacity else None)
    attributes = {"dilation": dilation, "activation": pick("none", "swish")}
    attributes["state_update_capacity"] = capacity
    return Case("VarlenCausalConvWithState", operands, attributes, 3)


def gated_add() -> Case:
    """Draw a GatedAdd."""
    rows = pick([2], [2, 2])
    return Case("GatedAdd", [floats(*rows, 3), floats(*rows, 3), floats(*rows, 1)])


def gated_norm() -> Case:
    """Draw a GatedRMSNorm."""
    attributes = {"activation": pick("silu", "swish", "sigmoid"), "epsilon": pick(1e-5, 0.5)}
    return Case("GatedRMSNorm", [floats(1, 2, 6), floats(pick(3, 6)), floats(1, 2, 6)], attributes)


def gates() -> Case:
    """Draw a LinearAttentionGate."""
    outputs = between(1, 2)
    operands = [30 * floats(1, 2, 3), floats(3), floats(3), floats(1, 2, 3)]
    return Case("LinearAttentionGate", operands[: 2 + outputs], outputs=outputs)


DRAWS = {linear: 8, delta_net: 10, convolution: 5, packed_convolution: 4}
DRAWS |= {gated_add: 1, gated_norm: 3, gates: 3}
