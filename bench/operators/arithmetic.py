"""Elementwise operators, reductions, norms and transforms."""

import numpy as np
from onnx import TensorProto

from bench.operators.case import Case, Cases, fixed, indices, mask, normal, uniform, weights

ROWS = (512, 1024)
IMAGE = (1, 64, 112, 112)
WIDE = (np.float64, np.int64, np.int32)


def functions() -> Cases:
    """Yield the functions of one operand."""
    anywhere = """Abs Neg Relu LeakyRelu Elu Selu Celu Sigmoid HardSigmoid HardSwish Tanh Erf Gelu
        Mish Softplus Softsign ThresholdedRelu Shrink Exp Floor Ceil Round Sign Sin Cos Tan Atan
        Sinh Cosh Asinh IsNaN IsInf"""
    for op in anywhere.split():
        yield Case(op, normal(*ROWS))
    for op in ("Log", "Sqrt", "Reciprocal", "Asin", "Acos", "Atanh"):
        yield Case(op, uniform(0.01, 0.99, *ROWS))
    yield Case("Acosh", uniform(1, 9, *ROWS))
    yield Case("Sin of positions", uniform(0, 8192, *ROWS))
    yield Case("Clip", normal(*IMAGE), np.array(0, np.float32), np.array(6, np.float32))
    for op in ("Exp", "Log", "Sqrt", "Tanh", "Sigmoid", "Sin", "Abs"):
        yield Case(f"{op} float64", uniform(0.1, 4, *ROWS, dtype=np.float64))
    yield Case("Sigmoid float16", normal(*ROWS, dtype=np.float16))
    yield Case("Relu of a vector", normal(1, 4096))
    limits = np.array(-9, np.int8), np.array(9, np.int8)
    yield Case("Clip int8", uniform(-99, 99, 2048, 1024, dtype=np.int8), *limits)
    yield Case("Not", mask(0.5, 2048, 1024))


def pairs() -> Cases:
    """Yield the functions of two operands or more."""
    for op in ("Add", "Mul", "Div", "Max", "Less", "Equal"):
        for dtype in (np.float32, *WIDE):
            operand = uniform(1, 1000, *ROWS, dtype=dtype)
            yield Case(f"{op} {dtype.__name__}", operand, operand)
    yield Case("Add float16", normal(*ROWS, dtype=np.float16), normal(*ROWS, dtype=np.float16))
    yield Case("Add by channel", normal(*IMAGE), normal(64, 1, 1))
    yield Case("Sub of all pairs", normal(1024, 1, 4), normal(1, 256, 4))
    yield Case("Add to short rows", normal(150_000, 3), normal(3))
    yield Case("Mul of short rows by a column", normal(100_000, 4), normal(100_000, 1))
    yield Case("Add to rows of 20", normal(25_000, 20), normal(20))
    yield Case("Less than rows of 20", normal(25_000, 20), normal(20))
    for op in ("Add", "Max"):
        yield Case(f"{op} uint8", *[uniform(0, 99, 2048, 1024, dtype=np.uint8)] * 2)
    yield Case("PRelu", normal(*IMAGE), weights(64, 1, 1))
    yield Case("Sum", *[normal(*ROWS)] * 4)
    yield Case("Mean", *[normal(*ROWS)] * 4)
    yield Case("Pow", uniform(0.1, 4, *ROWS), normal(*ROWS))
    yield Case("Pow by 2", normal(*ROWS), np.array(2, np.float32))
    yield Case("Pow by 2.2", uniform(0, 1, *ROWS), np.array(2.2, np.float32))
    yield Case("Pow float64", *[uniform(0.1, 4, *ROWS, dtype=np.float64)] * 2)
    yield Case("Pow float64 by 3", normal(*ROWS, dtype=np.float64), np.array(3.0))
    yield Case("Pow int64", indices(9, *ROWS), indices(9, *ROWS))
    yield Case("Mod of hashes", indices(1 << 62, *ROWS), np.array(1000003))
    yield Case("Mod int64", indices(1 << 40, *ROWS), np.array(1000003))
    yield Case("Mod int32", *[uniform(1, 1e6, *ROWS, dtype=np.int32)] * 2)
    yield Case("Mod float32", uniform(0, 100, *ROWS), np.array(6.28, np.float32), fmod=1)
    yield Case("Where", mask(0.5, *ROWS), normal(*ROWS), normal(*ROWS))
    yield Case(
        "Where of a mask", mask(0.5, 256, 256), normal(12, 256, 256), np.array(-9, np.float32)
    )
    yield Case("Where int64", mask(0.5, *ROWS), indices(9, *ROWS), indices(9, *ROWS))
    yield Case("And", mask(0.5, 2048, 1024), mask(0.5, 2048, 1024))
    yield Case("BitwiseXor int64", indices(1 << 40, *ROWS), indices(1 << 40, *ROWS))
    yield Case(
        "BitShift uint8",
        uniform(0, 255, 2048, 1024, dtype=np.uint8),
        np.array(4, np.uint8),
        direction="RIGHT",
    )


def conversions() -> Cases:
    """Yield casts and quantisation."""
    picture = (1, 3, 640, 640)
    for dtype in (np.uint8, np.int32, np.int64, np.float16, np.float64, np.bool_):
        operand = uniform(0, 255, *picture, dtype=dtype)
        yield Case(f"Cast from {dtype.__name__}", operand, to=TensorProto.FLOAT)
    for name in ("UINT8", "INT32", "INT64", "FLOAT16", "DOUBLE", "BOOL"):
        yield Case(
            f"Cast to {name.lower()}", uniform(0, 255, *picture), to=getattr(TensorProto, name)
        )
    yield Case("Cast int64 to int32", indices(999, *picture), to=TensorProto.INT32)
    scale, zero = np.array(0.125, np.float32), np.array(3, np.uint8)
    yield Case("QuantizeLinear", normal(*IMAGE), scale, zero)
    yield Case("DequantizeLinear", uniform(0, 255, *IMAGE, dtype=np.uint8), scale, zero)
    scales, zeros = np.full(64, 0.125, np.float32), np.zeros(64, np.int8)
    yield Case("QuantizeLinear by channel", normal(*IMAGE), scales, zeros)
    yield Case("QuantizeLinear by column", normal(8192, 64), scales, zeros)
    yield Case("QuantizeLinear to int16", normal(*IMAGE), scale, np.array(3, np.int16))
    bytes_ = uniform(-99, 99, 8192, 64, dtype=np.int8)
    yield Case("DequantizeLinear by column", bytes_, scales, zeros)
    yield Case("DequantizeLinear in blocks", bytes_, uniform(1, 2, 8192, 2), block_size=32)
    yield Case("DequantizeLinear int16", uniform(-999, 999, *IMAGE, dtype=np.int16), scale)
    yield Case("DynamicQuantizeLinear", normal(*ROWS), outputs=3)


def reductions() -> Cases:
    """Yield what folds an axis, or runs along one."""
    for op in ("Sum", "Mean", "Max", "Min", "L1", "L2", "SumSquare", "LogSumExp", "LogSum", "Prod"):
        yield Case(f"Reduce{op}", uniform(0.9, 1.1, *ROWS), [1])
    for op in ("Sum", "Max", "Prod"):
        yield Case(f"Reduce{op} over rows", uniform(0.9, 1.1, *ROWS), [0])
    yield Case("ReduceMean over channels", normal(*IMAGE), [1])
    yield Case("ReduceSum of short rows", normal(100_000, 4), [1])
    yield Case("ReduceMax of short rows", normal(100_000, 4), [1])
    yield Case("ReduceL2 of short rows", normal(150_000, 3), [1])
    yield Case("ReduceMean of points", normal(150_000, 3), [0])
    yield Case("ReduceMax of neighbours", normal(4096, 16, 8), [1])
    yield Case("ReduceL2 over channels", normal(*IMAGE), [1])
    yield Case("ReduceMean of small planes", normal(8, 2048, 7, 7), [2, 3])
    yield Case("ReduceMean around channels", normal(8, 64, 32, 32), [0, 2, 3])
    yield Case("ReduceSum of everything", uniform(0, 1, *ROWS))
    for dtype in WIDE:
        yield Case(f"ReduceSum {dtype.__name__}", uniform(0, 99, *ROWS, dtype=dtype), [1])
        yield Case(f"ReduceMax {dtype.__name__}", uniform(0, 9999, *ROWS, dtype=dtype), [1])
    yield Case("ReduceMean float64", normal(*ROWS, dtype=np.float64), [0])
    yield Case("ArgMax over a vocabulary", normal(8, 50257), axis=1)
    yield Case("ArgMax over channels", normal(1, 21, 256, 256), axis=1)
    yield Case("ArgMax of few classes", normal(50_000, 10), axis=1)
    yield Case("ArgMax of 80 classes", normal(8400, 80), axis=1)
    yield Case("ArgMax float64", normal(*ROWS, dtype=np.float64), axis=1)
    yield Case("ArgMin", normal(*ROWS), axis=1)
    yield Case("Hardmax", normal(*ROWS))
    yield Case("CumSum", normal(*ROWS), np.array(1))
    yield Case("CumSum over rows", normal(*ROWS), np.array(0))
    yield Case("CumSum int64", indices(2, *ROWS), np.array(1))


def norms() -> Cases:
    """Yield softmax, the norms and the losses."""
    for op in ("Softmax", "LogSoftmax"):
        yield Case(op, normal(12, 256, 256))
    yield Case("Softmax over channels", normal(1, 21, 256, 256), axis=1)
    yield Case("Softmax of short rows", normal(50_000, 4))
    yield Case("Softmax of 49", normal(192, 49, 49))
    yield Case("Softmax over a vocabulary", normal(1, 151_936))
    yield Case("Softmax above pairs", normal(64, 2048, 2), axis=1)
    yield Case("Softmax float64", normal(*ROWS, dtype=np.float64))
    yield Case("LayerNormalization", normal(*ROWS), weights(1024), weights(1024))
    yield Case("LayerNormalization of 32", normal(16384, 32), weights(32), weights(32))
    wide = weights(1024, dtype=np.float64)
    yield Case("LayerNormalization float64", normal(*ROWS, dtype=np.float64), wide, wide)
    yield Case("RMSNormalization", normal(*ROWS), weights(1024), opset=23)
    yield Case("InstanceNormalization", normal(*IMAGE), weights(64), weights(64))
    yield Case("GroupNormalization", normal(*IMAGE), weights(64), weights(64), num_groups=8)
    for name, shape in (("", IMAGE), (" of features", (8192, 64))):
        statistics = weights(64), weights(64), weights(64), fixed(uniform(0.5, 2, 64))
        yield Case(f"BatchNormalization{name}", normal(*shape), *statistics)
    yield Case("BatchNormalization fed", normal(2, 32, 8, 32, 32), *[uniform(0.5, 2, 32)] * 4)
    yield Case("LpNormalization", normal(*ROWS))
    yield Case("LpNormalization over channels", normal(1, 512, 38, 38), axis=1)
    yield Case("MeanVarianceNormalization", normal(*IMAGE))
    yield Case("LRN", normal(1, 96, 55, 55), size=5)
    yield Case("SoftmaxCrossEntropyLoss", normal(256, 1000), indices(1000, 256))
    yield Case("NegativeLogLikelihoodLoss", normal(256, 1000), indices(1000, 256))


def signals() -> Cases:
    """Yield the Fourier transforms and the random operators."""
    yield Case("DFT of real frames", normal(256, 512, 1), None, np.array(1), onesided=1)
    yield Case("DFT complex", normal(64, 1024, 2), None, np.array(1))
    yield Case("DFT of a prime", normal(64, 1009, 2), None, np.array(1), inverse=1)
    yield Case("DFT of columns", normal(1, 256, 256, 2), None, np.array(1))
    for size in (400, 512):
        window = np.hanning(size).astype(np.float32)
        yield Case(f"STFT of {size}", normal(1, 48_000, 1), np.array(160), window, np.array(size))
    for op in ("RandomNormalLike", "RandomUniformLike", "Bernoulli"):
        yield Case(op, uniform(0, 1, *ROWS), checked=False)
    training = np.array(0.1, np.float32), np.array(True)
    yield Case("Dropout in training", normal(*ROWS), *training, checked=False)
    yield Case("Multinomial", normal(8, 50257), checked=False)


def cases() -> Cases:
    """Yield the family."""
    for group in (functions, pairs, conversions, reductions, norms, signals):
        yield from group()
