"""Kernels that Triton compiles. It takes annotations for types, so only constants have them."""

import triton
import triton.language as tl


@triton.jit
def product(
    a,
    b,
    c,
    step: tl.constexpr,
    b_by_rows: tl.constexpr,
    through_registers: tl.constexpr,
):
    """Multiply 64x256 by 256x64. Unless it is by rows, b is stored as its transpose."""
    rows = tl.arange(0, 64)[:, None]
    columns = tl.arange(0, 64)[None, :]
    sums = tl.zeros((64, 64), tl.float32)
    for first in range(0, 256, step):
        k = first + tl.arange(0, step)
        x = tl.load(a + rows * 256 + k[None, :])
        if through_registers:
            x = (x.to(tl.float32) + 1 - 1).to(x.dtype)
        if b_by_rows:
            y = tl.load(b + k[:, None] * 64 + columns)
        else:
            y = tl.load(b + k[:, None] + columns * 256)
        sums = tl.dot(x, y, sums)
    tl.store(c + rows * 64 + columns, sums)


@triton.jit
def margins(a, b, c):
    """Take the sums of its row and of its column from each element of a 64x64 matrix."""
    at = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)[None, :]
    x = tl.load(a + at)
    tl.store(c + at, x - tl.sum(x, 0)[None, :] - tl.sum(x, 1)[:, None])
