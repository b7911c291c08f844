"""ONNX test folders: model.onnx beside test_data_set_N/input_K.pb and output_K.pb."""

import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray

MODEL_FILE = "model.onnx"

Array = NDArray[Any]
Feeds = dict[str, Array]


@dataclass(frozen=True)
class Cases:
    """A model's inputs, one set per test_data_set folder. The first has the benchmark shape.

    `original` runs the network that was exported. It catches an export that is valid ONNX but has
    one input's sizes baked in. `quantised` asks for outputs from exact integer arithmetic.
    `float64` computes the expected outputs, where ONNX Runtime's rounding uses up the tolerance.
    """

    feeds: Sequence[Feeds]
    original: Callable[[Feeds], Sequence[Array]] | None = None
    quantised: bool = False
    float64: Callable[[Feeds], Sequence[Array]] | None = None


Recipe = Callable[[Path], Cases]
"""Writes a model to the given file, and anything else that goes with it beside that file."""


def reference_session(model: Path, threads: int) -> Any:
    """Load a model in ONNX Runtime with its optimiser off."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = threads
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def exact_integer_session(model: Path, threads: int) -> Any:
    """Load a quantised model in ONNX Runtime so that its sums of products are exact.

    Without VNNI it otherwise adds pairs of products in 16 bits, which saturate. The setting works
    through its optimiser, which is also what turns the QDQ form into integer kernels.
    """
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.x64quantprecision", "1")
    options.intra_op_num_threads = threads
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def data_sets(folder: Path) -> list[Path]:
    """Return a test folder's data sets, in order."""
    return sorted(folder.glob("test_data_set_*"), key=lambda path: int(path.name.split("_")[-1]))


def read_tensors(data_set: Path, side: Literal["input", "output"]) -> Feeds:
    """Return a data set's inputs or outputs, by name."""
    protos = map(onnx.load_tensor, sorted(data_set.glob(f"{side}_*.pb")))
    return {proto.name: onnx.numpy_helper.to_array(proto) for proto in protos}


def write_test_folder(folder: Path, recipe: Recipe, threads: int) -> None:
    """Run a recipe and record its expected outputs. The folder appears whole or not at all."""
    staging = folder.with_name(folder.name + ".partial")
    shutil.rmtree(staging, ignore_errors=True)
    staging.mkdir(parents=True)
    # Under this name, a search for test folders passes over an interrupted build.
    model = staging / "unfinished.onnx"
    cases = recipe(model)

    session = (exact_integer_session if cases.quantised else reference_session)(model, threads)
    for index, feeds in enumerate(cases.feeds):
        data_set = staging / f"test_data_set_{index}"
        outputs = session.run(None, feeds)
        if cases.original:
            _check_export(data_set, outputs, cases.original(feeds))
        if cases.float64:
            outputs = _judge(data_set, outputs, cases.float64(feeds))
        data_set.mkdir()
        for k, declared in enumerate(session.get_inputs()):
            _write_value(data_set / f"input_{k}.pb", declared.name, feeds[declared.name])
        for k, declared in enumerate(session.get_outputs()):
            _write_value(data_set / f"output_{k}.pb", declared.name, outputs[k])

    model.rename(staging / MODEL_FILE)
    staging.rename(folder)


def _check_export(data_set: Path, exported: Sequence[Array], original: Sequence[Array]) -> None:
    for k, (got, want) in enumerate(zip(exported, original, strict=True)):
        message = f"{data_set}: output {k} of the export differs from the original's"
        np.testing.assert_allclose(
            got, want, rtol=1e-3, atol=1e-3, equal_nan=False, err_msg=message, strict=True
        )


def _judge(data_set: Path, peer: Sequence[Array], exact: Sequence[Array]) -> Sequence[Array]:
    _check_export(data_set, peer, exact)
    error = max(np.abs(got - want).max() for got, want in zip(peer, exact, strict=True))
    print(f"{data_set}: ONNX Runtime is within {error:.1e} of float64")
    return exact


def _write_value(path: Path, name: str, value: Array | list[dict[Any, float]]) -> None:
    proto: onnx.TensorProto | onnx.SequenceProto
    if isinstance(value, list):
        proto = onnx.SequenceProto(
            name=name, elem_type=onnx.SequenceProto.MAP, map_values=map(_zipmap_row, value)
        )
    else:
        proto = onnx.numpy_helper.from_array(value, name)
    path.write_bytes(proto.SerializeToString())


def _zipmap_row(row: dict[Any, float]) -> onnx.MapProto:
    # onnx.numpy_helper.from_dict cannot take string keys.
    values = onnx.numpy_helper.from_list([np.array(p, np.float32) for p in row.values()])
    if all(isinstance(key, str) for key in row):
        keys = [key.encode() for key in row]
        return onnx.MapProto(key_type=onnx.TensorProto.STRING, string_keys=keys, values=values)
    return onnx.MapProto(key_type=onnx.TensorProto.INT64, keys=row, values=values)
