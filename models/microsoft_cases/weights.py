"""The products by narrow weights and by experts."""

from typing import Any

import numpy as np
import onnx

from models.microsoft_cases.case import (
    Array,
    Case,
    between,
    floats,
    maybe,
    octets,
    pick,
    random,
    run,
)


def bnb4() -> Case:
    """Draw a MatMulBnb4, whose blocks may run across rows."""
    k, n, block, transposed = pick(7, 16, 48), between(1, 5), 16 << between(0, 4), pick(0, 1, 1)
    x, stored = floats(2, k if transposed else n), [octets((k * n + 1) // 2)]
    stored.append(floats(-(-k * n // block)))
    attributes = {"K": k, "N": n, "block_size": block, "quant_type": pick(0, 1)}
    form = {"transB": transposed, "training_mode": pick(0, 1)}
    case = Case("MatMulBnb4", [x, *stored], attributes | form, constants=[1, 2])
    if not transposed:
        [weights] = run(Case("MatMulBnb4", [np.eye(k, dtype=np.float32), *stored], attributes))
        case.stand_in = Case("FusedMatMul", [x, weights], {"transB": 1})
    return case


def routing(experts: int, activation: str) -> dict[str, Any]:
    """Draw the attributes that both mixtures have."""
    attributes: dict[str, Any] = {"k": between(1, experts), "activation_type": activation}
    if activation == "swiglu":
        attributes |= {"swiglu_fusion": 1} | pick({}, {"swiglu_limit": 0.5})
        attributes |= pick({}, {"activation_alpha": 1.702, "activation_beta": 1.0})
    return attributes | {"normalize_routing_weights": pick(0, 1)}


def mixture() -> Case:
    """Draw a MoE, sometimes with tied logits, or the shapes of older files."""
    activation = pick("relu", "gelu", "silu", "identity", "swiglu", "swiglu")
    experts, hidden, inner, tokens = 3, 3, pick(2, 3, 4), pick([3], [2, 2])
    wide = inner * (2 if activation == "swiglu" else 1)
    first, second = floats(experts, wide, hidden), floats(experts, hidden, inner)
    if pick(True, False, False):
        first, second = first.reshape(experts, hidden, wide), second.reshape(experts, inner, hidden)
    logits = (2 * floats(int(np.prod(tokens)), experts)).round(pick(0, 2))
    biases = [maybe(floats(experts, size)) for size in (wide, hidden)]
    operands = [floats(*tokens, hidden), logits, first, biases[0], second, biases[1]]
    return Case("MoE", operands, routing(experts, activation), constants=range(2, 6))


def quantised_mixture() -> Case:
    """Draw a QMoE of integers."""
    activation = pick("relu", "gelu", "silu", "identity", "swiglu", "swiglu")
    bits, block, zeros, experts = pick(2, 4, 4, 8), pick(0, 16), pick(False, True), 2
    hidden, inner = (16, pick(16, 32)) if block else (8, pick(4, 12))
    layers: list[Array | None] = []
    points: list[Array | None] = []
    for n, k in ((inner * (2 if activation == "swiglu" else 1), hidden), (hidden, inner)):
        grid = [experts, n, k // block] if block else [experts, n]
        scales = np.array(random.integers(1, 9, grid) / (8 << bits), np.float32)
        layers += [octets(experts, n, k * bits // 8), scales, maybe(floats(experts, n))]
        points.append(octets(*grid[:-1], -(-grid[-1] * bits // 8)) if zeros else None)
    shares = maybe(floats(2, experts) + 0.7)
    operands = [floats(2, hidden), floats(2, experts), *layers, None, None, None, *points]
    attributes = routing(experts, activation) | {"expert_weight_bits": bits}
    attributes |= {"block_size": block} if block else {}
    # Given constant blocks of 8 bits, ONNX Runtime rounds the activations without being asked.
    constants = () if block and bits == 8 else range(2, 13)
    return Case("QMoE", [*operands, None, shares], attributes, constants=constants)


def fp4_mixture() -> Case:
    """Draw a QMoE of MXFP4 or NVFP4."""
    proto = onnx.TensorProto
    kind, block, scale = pick(("fp4", 32, proto.FLOAT8E8M0), ("nvfp4", 16, proto.FLOAT8E4M3FN))
    dtype, size = onnx.helper.tensor_dtype_to_np_dtype(scale), 32
    numbers = np.outer([1, -1], [0, 0.5, 1, 1.5, 2, 3, 4, 6]).ravel()
    tokens, factors = [floats(1, size), floats(1, 1)], [floats(1) + 2, floats(1) + 2]
    layers: list[Array | None] = []
    plain: list[Array | None] = []
    for n, factor in zip((2 * size, size), factors, strict=True):
        codes, scales = (
            octets(1, size, n // 2),
            2.0 ** random.integers(-6, -3, (1, n, size // block)),
        )
        layers += [codes, scales.astype(dtype), None]
        weights = numbers[np.stack([codes & 15, codes >> 4], -1)].reshape(1, n, size)
        plain += [(weights * scales.repeat(block, 2) * factor).astype(np.float32), None]
    common = routing(1, "swiglu")
    attributes = common | {"quant_type": kind, "block_size": block, "weights_prepacked": 1}
    case = Case("QMoE", [*tokens, *layers, *[None] * 7, *factors], attributes, 1, range(2, 17))
    stand_in = Case("MoE", [*tokens, *plain], common)
    [rounded], [exact] = run(case), run(stand_in)
    assert np.linalg.norm(rounded - exact) < 0.05 * np.linalg.norm(exact)
    case.stand_in = stand_in
    return case


DRAWS = {bnb4: 8, mixture: 8, quantised_mixture: 8, fp4_mixture: 2}
