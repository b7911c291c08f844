"""Operators that move, pick, sort or sample elements."""

import numpy as np

from bench.operators.case import Array, Case, Cases, Fed, indices, mask, normal, uniform, weights

ROWS = (512, 1024)
IMAGE = (1, 64, 112, 112)


def moves() -> Cases:
    """Yield the operators whose positions follow from shapes."""
    yield Case("Transpose of a matrix", normal(1024, 1024))
    yield Case("Transpose of heads", normal(1, 512, 12, 64), perm=[0, 2, 1, 3])
    yield Case("Transpose to channels last", normal(*IMAGE), perm=[0, 2, 3, 1])
    yield Case("Transpose to 3 channels last", normal(1, 3, 640, 640), perm=[0, 2, 3, 1])
    yield Case("Transpose from 3 channels last", normal(1, 640, 640, 3), perm=[0, 3, 1, 2])
    yield Case(
        "Transpose uint8", uniform(0, 255, 1, 640, 640, 3, dtype=np.uint8), perm=[0, 3, 1, 2]
    )
    yield Case("Transpose int64", indices(99, *ROWS))
    yield Case("Transpose float16", normal(*IMAGE, dtype=np.float16), perm=[0, 2, 3, 1])
    yield Case("Transpose int8", uniform(-99, 99, *IMAGE, dtype=np.int8), perm=[0, 2, 3, 1])
    yield Case("Transpose of small maps", normal(256, 7, 7, 85), perm=[0, 3, 1, 2])
    yield Case("Concat of channels", normal(*IMAGE), normal(*IMAGE), axis=1)
    yield Case("Concat of short rows", *[normal(100_000, 1)] * 4, axis=1)
    yield Case("Split", normal(512, 2304), axis=1, num_outputs=3, outputs=3)
    yield Case("Slice with steps", normal(1, 3, 640, 640), [0, 0], [640, 640], [2, 3], [2, 2])
    yield Case("Slice reversed", normal(*ROWS), [-1], [-2000], [1], [-1])
    yield Case("Expand", normal(1, 64, 1, 1), list(IMAGE))
    yield Case("Tile of rows", normal(64, 1024), [8, 1])
    yield Case("Tile within rows", normal(4096, 16), [1, 8])
    for mode in ("constant", "reflect", "edge", "wrap"):
        yield Case(f"Pad {mode}", normal(*IMAGE), [0, 0, 3, 3, 0, 0, 3, 3], mode=mode)
    yield Case("Pad of channels last", normal(1, 320, 320, 3), [0, 4, 4, 0] * 2, mode="reflect")
    yield Case("Pad of a signal", normal(1, 480_000), [0, 200, 0, 200], mode="reflect")
    yield Case("CenterCropPad", normal(3, 640, 640), [512, 512], axes=[1, 2])
    yield Case("SpaceToDepth", normal(*IMAGE), blocksize=2)
    for mode in ("DCR", "CRD"):
        yield Case(f"DepthToSpace {mode}", normal(*IMAGE), blocksize=2, mode=mode)
    yield Case("Trilu", normal(1024, 1024))
    yield Case("EyeLike", normal(1024, 1024))
    yield Case("ReverseSequence", normal(128, 16, 256), Fed(lambda rng: rng.integers(1, 129, 16)))
    yield Case("ConstantOfShape", Fed(lambda _: np.array(ROWS)))
    yield Case("Range", np.array(0), Fed(lambda _: np.array(500_000)), np.array(1))


def distinct(count: int, *shape: int) -> Fed:
    """Return indices of which none repeats along the last axis."""
    return Fed(lambda rng: rng.random((*shape[:-1], count)).argsort()[..., : shape[-1]].copy())


def picks() -> Cases:
    """Yield the operators whose positions come from data."""
    yield Case("Gather of embeddings", weights(30522, 384), indices(30522, 8, 256))
    yield Case("Gather of edges", normal(20_000, 16), indices(20_000, 100_000))
    yield Case("Gather of columns", normal(*ROWS), indices(1024, 512), axis=1)
    yield Case("Gather of one column", normal(100_000, 6), np.array(4), axis=1)
    yield Case("GatherElements of short rows", normal(50_000, 8), indices(8, 50_000, 2), axis=1)
    yield Case("GatherElements", normal(*ROWS), indices(1024, *ROWS), axis=1)
    yield Case("GatherElements over rows", normal(*ROWS), indices(512, *ROWS))
    yield Case("GatherND", normal(128, 128, 64), indices(128, 10_000, 2))
    yield Case("GatherND of elements", normal(512, 512), indices(512, 200_000, 2))
    yield Case("ScatterElements", normal(*ROWS), distinct(1024, 512, 256), normal(512, 256), axis=1)
    edges = Fed(lambda rng: rng.integers(0, 5000, (20_000, 1)).repeat(32, axis=1))
    for how in ("add", "max"):
        yield Case(
            f"ScatterElements {how}", normal(5000, 32), edges, normal(20_000, 32), reduction=how
        )
    rows = Fed(lambda rng: rng.permutation(8192)[:2048, None])
    yield Case("ScatterND", normal(8192, 64), rows, normal(2048, 64))
    yield Case("ScatterND add", normal(8192, 64), rows, normal(2048, 64), reduction="add")
    yield Case("ScatterND of elements", normal(512, 512), distinct(512, 400, 2), normal(400))
    cache, starts = normal(4, 8, 512, 64), indices(500, 4)
    yield Case("TensorScatter", cache, normal(4, 8, 1, 64), starts, opset=24)
    yield Case("OneHot", indices(1000, 512), np.array(1000), np.array([0, 1], np.float32))
    yield Case("Compress", normal(500_000), mask(0.5, 500_000))
    yield Case("Compress of rows", normal(8400, 84), mask(0.1, 8400), axis=0)
    yield Case("NonZero", mask(0.1, *ROWS))
    yield Case("NonZero of floats", Fed(lambda rng: (rng.random((8, 200, 300)) < 0.3).astype("f")))
    yield Case("NonZero of a few", mask(0.3, 100))
    yield Case("Unique of rows", indices(200, 20_000, 2), outputs=4, axis=0)
    yield Case("Unique", indices(5000, 100_000), outputs=4)
    yield Case("TopK over a vocabulary", normal(1, 50257), [50], outputs=2)
    yield Case("TopK of proposals", normal(1, 200_000), [1000], outputs=2)
    yield Case("TopK of experts", normal(4096, 64), [8], outputs=2)
    yield Case("TopK of neighbours", normal(1024, 1024), [20], outputs=2, largest=0)
    yield Case("TopK of channels", normal(1, 21, 128, 128), [1], outputs=2, axis=1)
    yield Case("TopK of three channels", normal(1, 21, 128, 128), [3], outputs=2, axis=1)
    yield Case("TopK int64", indices(10**9, 8, 20_000), [100], outputs=2)
    yield Case("TopK as a sort", normal(16, 8400), [8400], outputs=2)


def corners(rng: np.random.Generator, count: int, side: int) -> Array:
    """Return boxes within a square."""
    first = rng.uniform(0, 0.7 * side, (count, 2))
    return np.hstack([first, first + rng.uniform(0.05, 0.3, (count, 2)) * side]).astype(np.float32)


def samples() -> Cases:
    """Yield the operators of detection and warping."""
    half, boxes = np.array([0.5], np.float32), Fed(lambda rng: corners(rng, 8400, 640)[None])
    scores = Fed(lambda rng: (rng.random((1, 80, 8400)) ** 200).astype(np.float32))
    yield Case("NonMaxSuppression by class", boxes, scores, [100], half, half)
    yield Case("NonMaxSuppression of proposals", boxes, uniform(0, 1, 1, 1, 8400), [1000], half)
    few = Fed(lambda rng: corners(rng, 50, 640)[None])
    yield Case("NonMaxSuppression of a few", few, uniform(0, 1, 1, 1, 50), [100], half)
    regions, first = Fed(lambda rng: corners(rng, 200, 50)), np.zeros(200, np.int64)
    yield Case(
        "RoiAlign",
        normal(1, 256, 50, 50),
        regions,
        first,
        output_height=7,
        output_width=7,
        sampling_ratio=2,
    )
    yield Case(
        "RoiAlign on a large map",
        normal(1, 256, 200, 272),
        Fed(lambda rng: corners(rng, 100, 200)),
        first[:100],
        output_height=14,
        output_width=14,
    )
    numbered = Fed(lambda rng: np.pad(corners(rng, 200, 50), ((0, 0), (1, 0))))
    yield Case("MaxRoiPool", normal(1, 256, 50, 50), numbered, pooled_shape=[7, 7])
    for mode in ("linear", "nearest", "cubic"):
        yield Case(
            f"GridSample {mode}", normal(1, 32, 96, 96), uniform(-1, 1, 1, 96, 96, 2), mode=mode
        )
    yield Case(
        "GridSample of a cost volume", normal(2048, 1, 32, 32), uniform(-1, 1, 2048, 9, 9, 2)
    )
    picture, flow = normal(1, 3, 384, 512), uniform(-1, 1, 1, 384, 512, 2)
    yield Case("GridSample of a picture", picture, flow, padding_mode="border", align_corners=1)
    yield Case("GridSample 3-D", normal(1, 4, 32, 32, 32), uniform(-1, 1, 1, 32, 32, 32, 3))
    yield Case("AffineGrid", normal(8, 2, 3), [8, 3, 224, 224])
    for mode in ("nearest", "linear", "cubic"):
        yield Case(f"Resize {mode}", normal(1, 64, 56, 56), None, None, list(IMAGE), mode=mode)
    yield Case(
        "Resize with antialias",
        normal(1, 3, 720, 1280),
        None,
        None,
        [1, 3, 224, 224],
        mode="linear",
        antialias=1,
    )
    yield Case(
        "Resize uint8",
        uniform(0, 255, 1, 3, 720, 1280, dtype=np.uint8),
        None,
        None,
        [1, 3, 360, 640],
    )
    photo = uniform(0, 255, 1, 3, 720, 1280, dtype=np.uint8)
    yield Case(
        "Resize uint8 linear", photo, None, None, [1, 3, 384, 640], mode="linear", checked=False
    )  # ONNX Runtime truncates
    yield Case("Resize nearest by a fraction", normal(1, 64, 50, 68), None, None, [1, 64, 99, 135])
    yield Case(
        "Resize 3-D", normal(1, 16, 16, 32, 32), None, None, [1, 16, 32, 64, 64], mode="linear"
    )


def cases() -> Cases:
    """Yield the family."""
    for group in (moves, picks, samples):
        yield from group()
