"""The zoo's trained models, put through ONNX Runtime's quantiser. Each keeps its inputs."""

from collections.abc import Iterable
from pathlib import Path

import onnx
from onnxruntime import quantization
from onnxruntime.transformers.float16 import convert_float_to_float16

from models.zoo.folder import MODEL_FILE, Cases, Feeds, data_sets, read_tensors


def dynamic(source: Path, path: Path) -> Cases:
    """int8 weights, and activations that are quantised as the model runs: the defaults."""
    quantization.quantize_dynamic(source / MODEL_FILE, path)
    return _cases(source)


def float16(source: Path, path: Path) -> Cases:
    """float16 weights and activations, between the source's own inputs and outputs."""
    onnx.save(convert_float_to_float16(onnx.load(source / MODEL_FILE), keep_io_types=True), path)
    return _cases(source)


def qdq(source: Path, path: Path) -> Cases:
    """Float operators between QuantizeLinear and DequantizeLinear, with int8 activations."""
    return _static(source, path, quantization.QuantFormat.QDQ, quantization.QuantType.QInt8)


def qlinear(source: Path, path: Path) -> Cases:
    """QLinear operators, with the uint8 activations that the quantiser advises for them on x86."""
    return _static(source, path, quantization.QuantFormat.QOperator, quantization.QuantType.QUInt8)


def _static(source: Path, path: Path, form: object, activations: object) -> Cases:
    cases = _cases(source)
    quantization.quantize_static(
        source / MODEL_FILE,
        path,
        _Calibration(cases.feeds),
        quant_format=form,
        activation_type=activations,
        per_channel=True,
    )
    return cases


def _cases(source: Path) -> Cases:
    return Cases([read_tensors(folder, "input") for folder in data_sets(source)], quantised=True)


class _Calibration(quantization.CalibrationDataReader):
    def __init__(self, feeds: Iterable[Feeds]) -> None:
        self.feeds = iter(feeds)

    def get_next(self) -> Feeds | None:
        return next(self.feeds, None)
