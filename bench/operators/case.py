"""How a family of cases is written down."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from numpy.typing import DTypeLike, NDArray

Array = NDArray[Any]


@dataclass(frozen=True)
class Fed:
    """An input of the model, which is drawn only if its case runs."""

    draw: Callable[[np.random.Generator], Array]
    constant: bool = False


Operand = Fed | Array | list[int] | None  # an array or a list is a constant


def normal(*shape: int, dtype: DTypeLike = np.float32, scale: float = 1) -> Fed:
    """Return an input of normal numbers."""
    return Fed(lambda rng: (scale * rng.standard_normal(shape, np.float32)).astype(dtype))


def uniform(low: float, high: float, *shape: int, dtype: DTypeLike = np.float32) -> Fed:
    """Return an input of numbers from low to below high."""
    return Fed(lambda rng: rng.uniform(low, high, shape).astype(dtype))


def indices(count: int, *shape: int) -> Fed:
    """Return an input of int64 below a count."""
    return Fed(lambda rng: rng.integers(0, count, shape))


def mask(share: float, *shape: int) -> Fed:
    """Return an input of booleans, of which a share are true."""
    return Fed(lambda rng: rng.random(shape) < share)


def fixed(operand: Fed) -> Fed:
    """Return an input as a constant."""
    return Fed(operand.draw, constant=True)


def weights(*shape: int, dtype: DTypeLike = np.float32) -> Fed:
    """Return a constant that keeps sums near 1."""
    return fixed(normal(*shape, dtype=dtype, scale=(np.prod(shape) / shape[0]) ** -0.5))


class Case:
    """A node with its operands. Its name starts with the operator, with any domain."""

    def __init__(
        self,
        name: str,
        *operands: Operand,
        outputs: int = 1,
        opset: int = 21,
        checked: bool = True,
        **attributes: object,
    ) -> None:
        """Describe a case. One that draws random numbers cannot be checked against the peer."""
        self.name, self.operands, self.attributes = name, operands, attributes
        self.outputs, self.opset, self.checked = outputs, opset, checked

    def build(self) -> tuple[onnx.ModelProto, dict[str, Array]]:
        """Return the model and its inputs."""
        rng, helper = np.random.default_rng(0), onnx.helper
        names = [f"x{k}" if x is not None else "" for k, x in enumerate(self.operands)]
        feeds, constants = {}, []
        for name, x in zip(names, self.operands, strict=True):
            if isinstance(x, Fed) and not x.constant:
                feeds[name] = x.draw(rng)
            elif x is not None:
                array = x.draw(rng) if isinstance(x, Fed) else np.asarray(x)
                constants.append(onnx.numpy_helper.from_array(array, name))
        domain, _, op = self.name.split()[0].rpartition(".")
        results = [f"y{k}" for k in range(self.outputs)]
        node = helper.make_node(op, names, results, domain=domain)
        node.attribute.extend(helper.make_attribute(k, v) for k, v in self.attributes.items())
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in feeds.items()
        ]
        outputs = [helper.make_empty_tensor_value_info(name) for name in results]
        versions = {"": self.opset, "ai.onnx.ml": 3, "com.microsoft": 1}
        opsets = [helper.make_opsetid(d, versions[d]) for d in {"", domain}]
        graph = helper.make_graph([node], op, inputs, outputs, constants)
        return helper.make_model(graph, opset_imports=opsets, ir_version=10), feeds


Cases = Iterator[Case]
