"""Convolutions and pools."""

from typing import Any

import numpy as np

from bench.operators.case import Case, Cases, Fed, normal, uniform, weights

IMAGE = (1, 64, 112, 112)
CLIP = (1, 32, 16, 56, 56)


def convolutions() -> Cases:
    """Yield convolutions of each rank and form."""
    x = normal(1, 128, 28, 28)
    yield Case("Conv 3x3", x, weights(128, 128, 3, 3), pads=[1] * 4)
    yield Case("Conv 3x3 strided", x, weights(256, 128, 3, 3), pads=[1] * 4, strides=[2, 2])
    yield Case("Conv 1x1", x, weights(512, 128, 1, 1))
    yield Case(
        "Conv 7x7 stem", normal(1, 3, 224, 224), weights(64, 3, 7, 7), pads=[3] * 4, strides=[2, 2]
    )
    yield Case("Conv of patches", normal(1, 3, 224, 224), weights(384, 3, 16, 16), strides=[16, 16])
    yield Case("Conv grouped", x, weights(128, 4, 3, 3), pads=[1] * 4, group=32)
    yield Case(
        "Conv dilated",
        normal(1, 256, 28, 28),
        weights(128, 256, 3, 3),
        pads=[24] * 4,
        dilations=[24, 24],
    )
    yield Case("Conv depthwise", normal(*IMAGE), weights(64, 1, 3, 3), pads=[1] * 4, group=64)
    yield Case("Conv depthwise 7x7", x, weights(128, 1, 7, 7), pads=[3] * 4, group=128)
    yield Case(
        "Conv depthwise with a multiplier", x, weights(256, 1, 3, 3), pads=[1] * 4, group=128
    )
    yield Case("Conv with fed weights", x, normal(128, 128, 3, 3, scale=0.03), pads=[1] * 4)
    yield Case("Conv 1-D", normal(1, 192, 1000), weights(192, 192, 5), pads=[2, 2])
    yield Case("Conv 1-D of a waveform", normal(1, 1, 48_000), weights(256, 1, 10), strides=[5])
    yield Case(
        "Conv 1-D depthwise", normal(1, 256, 500), weights(256, 1, 31), pads=[15, 15], group=256
    )
    yield Case("Conv 3-D", normal(1, 64, 8, 28, 28), weights(64, 64, 3, 3, 3), pads=[1] * 6)
    yield Case("Conv 3-D over time", normal(*CLIP), weights(64, 32, 3, 1, 1), pads=[1, 0, 0] * 2)
    yield Case("Conv 3-D depthwise", normal(*CLIP), weights(32, 1, 3, 3, 3), pads=[1] * 6, group=32)
    yield Case(
        "Conv 3-D stem",
        normal(1, 3, 8, 112, 112),
        weights(64, 3, 3, 7, 7),
        pads=[1, 3, 3] * 2,
        strides=[1, 2, 2],
    )
    yield Case(
        "Conv 3-D strided", normal(*CLIP), weights(64, 32, 3, 3, 3), pads=[1] * 6, strides=[2] * 3
    )
    yield Case("Conv in groups of 8", x, weights(128, 8, 3, 3), pads=[1] * 4, group=16)
    yield Case("Conv to one channel", normal(*IMAGE), weights(1, 64, 3, 3), pads=[1] * 4)
    yield Case("Conv of one channel", normal(1, 1, 512, 512), weights(1, 1, 5, 5), pads=[2] * 4)
    yield Case("ConvTranspose", x, weights(128, 64, 4, 4), pads=[1] * 4, strides=[2, 2])
    yield Case(
        "ConvTranspose 1-D", normal(1, 256, 200), weights(256, 128, 16), pads=[4, 4], strides=[8]
    )
    yield Case(
        "ConvTranspose 3-D", normal(1, 64, 16, 16, 16), weights(64, 32, 2, 2, 2), strides=[2] * 3
    )
    halved: dict[str, Any] = {"pads": [1] * 4, "strides": [2, 2]}
    yield Case("ConvTranspose depthwise", x, weights(128, 1, 4, 4), group=128, **halved)
    yield Case("ConvTranspose to a picture", normal(*IMAGE), weights(64, 3, 4, 4), **halved)
    yield Case("ConvTranspose with fed weights", x, normal(128, 64, 4, 4, scale=0.03), **halved)
    yield Case("Conv of a batch", normal(32, 64, 8, 8), weights(64, 64, 3, 3), pads=[1] * 4)
    yield Case("Conv 7x7 of two channels", normal(1, 2, 56, 56), weights(1, 2, 7, 7), pads=[3] * 4)
    yield Case("Conv depthwise strided", normal(*IMAGE), weights(64, 1, 3, 3), group=64, **halved)
    yield Case(
        "Conv 1-D grouped", normal(1, 768, 200), weights(768, 48, 128), pads=[64, 64], group=16
    )
    yield Case("Conv 1-D to one channel", normal(1, 32, 48_000), weights(1, 32, 7), pads=[3, 3])
    yield Case("Conv 1-D of one channel", normal(1, 1, 48_000), weights(1, 1, 41), strides=[3])
    yield Case("DeformConv", x, weights(128, 128, 3, 3), normal(1, 18, 28, 28), pads=[1] * 4)
    yield Case("Col2Im", normal(1, 64 * 9, 56 * 56), [56, 56], [3, 3], pads=[1] * 4)


def pools() -> Cases:
    """Yield pools of each rank."""
    for op in ("MaxPool", "AveragePool", "LpPool"):
        yield Case(op, normal(*IMAGE), kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
        yield Case(f"Global{op}", normal(1, 2048, 14, 14))
    for op in ("MaxPool", "AveragePool"):
        yield Case(f"{op} 1-D", normal(1, 128, 4000), kernel_shape=[4], strides=[4])
        yield Case(f"{op} 3-D", normal(*CLIP), kernel_shape=[2] * 3, strides=[2] * 3)
    yield Case(
        "AveragePool of a picture", normal(1, 3, 512, 512), kernel_shape=[2, 2], strides=[2, 2]
    )
    yield Case("MaxPool 2x2", normal(*IMAGE), kernel_shape=[2, 2], strides=[2, 2])
    yield Case("MaxPool of a heat map", normal(1, 1, 480, 640), kernel_shape=[9, 9], pads=[4] * 4)
    yield Case(
        "MaxPool uint8",
        uniform(0, 255, *IMAGE, dtype=np.uint8),
        kernel_shape=[2, 2],
        strides=[2, 2],
    )
    yield Case("MaxPool 13x13", normal(1, 512, 20, 20), kernel_shape=[13, 13], pads=[6] * 4)
    yield Case(
        "MaxPool with indices", normal(*IMAGE), kernel_shape=[2, 2], strides=[2, 2], outputs=2
    )
    corners = Fed(lambda _: np.arange(np.prod(IMAGE)).reshape(IMAGE)[..., ::2, ::2].copy())
    yield Case("MaxUnpool", normal(1, 64, 56, 56), corners, kernel_shape=[2, 2], strides=[2, 2])


def cases() -> Cases:
    """Yield the family."""
    yield from convolutions()
    yield from pools()
