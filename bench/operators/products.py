"""Matrix products, and what is made of them."""

import numpy as np

from bench.operators.case import Case, Cases, fixed, normal, uniform, weights


def matrices() -> Cases:
    """Yield products of each shape and type."""
    for rows in (1, 8, 128, 2048):
        yield Case(f"MatMul of {rows} rows", normal(rows, 768), weights(768, 768))
    yield Case("MatMul of two inputs", normal(512, 512), normal(512, 512))
    yield Case("MatMul of heads", normal(12, 256, 64), normal(12, 64, 256))
    yield Case("MatMul by a vector", normal(4096, 768), normal(768))
    yield Case("MatMul of an input row", normal(1, 2048), normal(2048, 1024))
    yield Case("MatMul to one column", normal(10_000, 64), weights(64, 1))
    yield Case("MatMul of dot products", normal(4096, 1, 128), normal(4096, 128, 1))
    yield Case("MatMul of outer products", normal(8, 512, 1), normal(8, 1, 256))
    yield Case("MatMul of points", normal(100_000, 3), weights(3, 3))
    yield Case("MatMul to four columns", normal(10_000, 256), weights(256, 4))
    yield Case("MatMul of long sums", normal(16, 50_000), normal(50_000, 16))
    yield Case("MatMul by shared weights", weights(256, 256), normal(16, 256, 196))
    yield Case(
        "MatMul of a float64 row",
        normal(1, 1024, dtype=np.float64),
        normal(1024, 1024, dtype=np.float64),
    )
    yield Case("MatMul of many float64 3x3", *[normal(20_000, 3, 3, dtype=np.float64)] * 2)
    for size, count in ((3, 20_000), (4, 20_000), (16, 2048)):
        yield Case(f"MatMul of many {size}x{size}", *[normal(count, size, size)] * 2)
    yield Case(
        "MatMul float64", normal(256, 512, dtype=np.float64), weights(512, 512, dtype=np.float64)
    )
    yield Case(
        "MatMul float64 to one column",
        normal(10_000, 64, dtype=np.float64),
        weights(64, 1, dtype=np.float64),
    )
    for dtype in (np.int32, np.int64):
        yield Case(f"MatMul {dtype.__name__}", *[uniform(0, 99, 256, 256, dtype=dtype)] * 2)
    yield Case("Gemm", normal(128, 768), weights(3072, 768), weights(3072), transB=1)
    yield Case("Gemm transposed", normal(512, 256), normal(384, 512), transA=1, transB=1)
    yield Case(
        "Gemm float64",
        normal(256, 512, dtype=np.float64),
        weights(512, 512, dtype=np.float64),
        transB=1,
    )
    levels = fixed(uniform(-64, 64, 768, 768, dtype=np.int8))
    yield Case("MatMulInteger", uniform(0, 255, 128, 768, dtype=np.uint8), levels)
    filters = fixed(uniform(0, 64, 128, 128, 3, 3, dtype=np.uint8))
    yield Case("ConvInteger", uniform(0, 255, 1, 128, 28, 28, dtype=np.uint8), filters)
    yield Case("Det of 64x64", normal(16, 64, 64, scale=0.2))
    yield Case("Det", normal(4096, 4, 4))
    yield Case("com.microsoft.CDist", normal(1000, 64), weights(1000, 64), metric="sqeuclidean")


def sums() -> Cases:
    """Yield Einsum as models write it."""
    for equation, *shapes in (
        ("bhid,bhjd->bhij", (1, 12, 256, 64), (1, 12, 256, 64)),
        ("bqhd,bkhd->bhqk", (1, 256, 12, 64), (1, 256, 12, 64)),
        ("bqc,bchw->bqhw", (1, 100, 256), (1, 256, 64, 64)),
        ("bhwc,hkc->bhwk", (48, 14, 14, 64), (14, 14, 64)),
        ("i,j->ij", (4096,), (64,)),
        ("bd,bd->b", (4096, 128), (4096, 128)),
        ("bi,ijk,bj->bk", (256, 32), (32, 32, 64), (256, 32)),
        ("bii->b", (256, 64, 64)),
    ):
        yield Case(f"Einsum {equation}", *(normal(*shape) for shape in shapes), equation=equation)


def layers() -> Cases:
    """Yield recurrent layers and attention."""
    for op, gates in (("RNN", 1), ("GRU", 3), ("LSTM", 4)):
        w = fixed(normal(1, gates * 256, 256, scale=0.04))
        for batch in (1, 16):
            yield Case(f"{op} at batch {batch}", normal(64, batch, 256), w, w, hidden_size=256)
    heads = normal(1, 12, 256, 64)
    yield Case("Attention", heads, heads, heads, opset=23)
    yield Case("Attention causal", heads, heads, heads, opset=23, is_causal=1)
    yield Case("RotaryEmbedding", heads, normal(1, 256, 32), normal(1, 256, 32), opset=23)


def cases() -> Cases:
    """Yield the family."""
    for group in (matrices, sums, layers):
        yield from group()
