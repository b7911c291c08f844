"""One node with its operands, how to draw them, and how to run it on ONNX Runtime."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray

Array = NDArray[Any]
T = TypeVar("T")
random = np.random.default_rng(0)


@dataclass
class Case:
    """An operand that is None is omitted."""

    op: str
    operands: Sequence[Array | None]
    attributes: dict[str, Any] = field(default_factory=dict)
    outputs: int = 1
    constants: Sequence[int] = ()
    # Writes zeros over the parts of the results that the operator leaves unspecified.
    settle: Callable[[list[Array]], None] | None = None
    # A node that means the same, where ONNX Runtime's kernel for this one is wrong or rounds.
    stand_in: "Case | None" = None


def pick(*choices: T) -> T:
    """Return one of the choices."""
    return choices[random.integers(len(choices))]


def maybe(value: T) -> T | None:
    """Return the value or None."""
    return pick(value, None)


def between(low: int, high: int) -> int:
    """Return an integer from low to high."""
    return int(random.integers(low, high + 1))


def floats(*shape: int) -> Array:
    """Return short numbers between -1 and 1."""
    return np.array(random.uniform(-1, 1, shape).round(2), np.float32)


def ints(values: Any) -> Array:
    """Return int32."""
    return np.array(values, np.int32)


def octets(*shape: int) -> Array:
    """Return any bytes."""
    return random.integers(0, 256, shape, np.uint8)


def model_of(case: Case) -> tuple[onnx.ModelProto, dict[str, Array]]:
    """Return the model and its inputs."""
    make = onnx.helper
    names = ["" if v is None else f"x{i}" for i, v in enumerate(case.operands)]
    given = {i: v for i, v in enumerate(case.operands) if v is not None}
    feeds = {names[i]: v for i, v in given.items() if i not in case.constants}
    outputs = [f"y{i}" for i in range(case.outputs)]
    results = [make.make_empty_tensor_value_info(name) for name in outputs]
    if case.op == "MultiHeadAttention":  # ONNX Runtime cannot infer the type of its scores
        results = [make.make_tensor_value_info(y, onnx.TensorProto.FLOAT, None) for y in outputs]
    graph = make.make_graph(
        [make.make_node(case.op, names, outputs, None, None, "com.microsoft", **case.attributes)],
        case.op,
        [
            make.make_tensor_value_info(name, make.np_dtype_to_tensor_dtype(v.dtype), v.shape)
            for name, v in feeds.items()
        ],
        results,
        [onnx.numpy_helper.from_array(given[i], names[i]) for i in case.constants if i in given],
    )
    opsets = [make.make_opsetid("", 21), make.make_opsetid("com.microsoft", 1)]
    return make.make_model(graph, opset_imports=opsets, ir_version=11), feeds


def run(case: Case) -> list[Array]:
    """Return ONNX Runtime's results."""
    if case.stand_in:
        return run(case.stand_in)
    model, feeds = model_of(case)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    if case.op == "SparseAttention":
        return run_in_place(session, feeds)
    results = list(session.run(None, feeds))
    if case.settle:
        case.settle(results)
    return results


def run_in_place(session: Any, feeds: dict[str, Array]) -> list[Array]:
    """Run an attention that must have one buffer for its past and its present."""
    binding = session.io_binding()
    values = {k: onnxruntime.OrtValue.ortvalue_from_numpy(v.copy()) for k, v in feeds.items()}
    for name, value in values.items():
        binding.bind_ortvalue_input(name, value)
    binding.bind_output("y0")
    binding.bind_ortvalue_output("y1", values["x3"])
    binding.bind_ortvalue_output("y2", values["x4"])
    session.run_with_iobinding(binding)
    return list(binding.copy_outputs_to_cpu())
