"""The operators of classical models, and the forerunners of standard operators."""

from typing import Any

import numpy as np

from models.microsoft_cases.case import Case, between, floats, ints, maybe, pick, random


def distances() -> Case:
    """Draw a CDist."""
    width, t = between(1, 4), pick(np.float32, np.float64)
    metric = pick({}, {"metric": "euclidean"}, {"metric": "sqeuclidean"})
    return Case("CDist", [floats(2, width).astype(t), floats(3, width).astype(t) + 3], metric)


def inverse() -> Case:
    """Draw matrices that need pivoting, and are far from singular."""
    n, batch = between(1, 4), pick([], [2], [2, 1])
    x = floats(*batch, n, n) + 4 * random.permutation(np.eye(n))
    return Case("Inverse", [x.astype(pick(np.float32, np.float64))])


def hashes() -> Case:
    """Draw a MurmurHash3."""
    t: Any = pick(np.int32, np.uint32, np.int64, np.uint64, np.float32, np.float64, object, object)
    keys = random.integers(-99, 99, (2, 2)).astype(t)
    if t is object:
        keys = np.array(["", "a", "kiln", "glazé", "three more words"], object)
    return Case("MurmurHash3", [keys], {"seed": pick(0, 7, -3), "positive": pick(0, 1)})


def trilu() -> Case:
    """Draw a Trilu."""
    return Case("Trilu", [floats(1, 3, 4), maybe(np.array(between(-2, 2)))], {"upper": pick(0, 1)})


def grid_sample() -> Case:
    """Draw a GridSample."""
    attributes = {
        "mode": pick("bilinear", "nearest", "bicubic"),
        "padding_mode": pick("zeros", "border", "reflection"),
        "align_corners": pick(0, 1),
    }
    return Case("GridSample", [floats(1, 1, 3, 4), 1.37 * floats(1, 2, 2, 2)], attributes)


def steps() -> Case:
    """Draw a Range."""
    t, shape = pick(np.int16, np.int32, np.int64, np.float32, np.float64), pick([], [1])
    start, limit, delta = (np.full(shape, v, t) for v in (between(-3, 3), 4, between(1, 3)))
    return Case("Range", [start, limit, delta][: pick(2, 3)])


def pad() -> Case:
    """Draw a Pad."""
    amounts = random.integers(0, 2, pick([4], [1, 4]))
    mode = {"mode": pick("constant", "reflect", "edge")}
    return Case("Pad", [floats(2, 3), amounts, maybe(floats(1))], mode, constants=pick([], [1]))


def gather() -> Case:
    """Draw a GatherND."""
    indices = random.integers(-2, 2, (2, between(1, 3))).astype(pick(np.int32, np.int64))
    return Case("GatherND", [floats(2, 2, 2), indices])


def unique() -> Case:
    """Draw a Unique."""
    return Case("Unique", [random.integers(0, 5, 7).astype(np.float32)], outputs=3)


def expand_dims() -> Case:
    """Draw an ExpandDims."""
    return Case("ExpandDims", [floats(2, 3), ints(between(-3, 2))], constants=pick([], [1]))


def transposed_product() -> Case:
    """Draw a TransposeMatMul."""
    attributes = {"transA": pick(0, 1), "transB": pick(0, 1), "alpha": 0.5}
    return Case("TransposeMatMul", [floats(2, 2, 2), floats(2, 2)], attributes)


def short_product() -> Case:
    """Draw a MatMulInteger16, whose sums may wrap."""
    a, b = random.integers(-32768, 32768, (2, 3, 3), np.int16)
    return Case("MatMulInteger16", [a, b])


DRAWS = {
    **dict.fromkeys((trilu, gather, unique, expand_dims, transposed_product, short_product), 2),
    **dict.fromkeys((distances, inverse, grid_sample, steps, pad), 4),
    hashes: 8,
}
