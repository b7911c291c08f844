"""Turns the .onnxtxt files beside this one into the test folders in testdata/converted.

A source's metadata gives `weights`, and in `runs` the inputs of each data set. Both are JSON that
maps names to values: a list is the shape of random floats, and anything else is a scalar.
"""

import json
from functools import partial
from pathlib import Path
from shutil import rmtree
from typing import Any

import numpy as np
import onnx

from models.zoo.folder import MODEL_FILE, Cases, Feeds, write_test_folder

SOURCES = Path(__file__).parent
FOLDERS = SOURCES.parents[1] / "testdata" / "converted"


def draw(random: np.random.Generator, values: dict[str, Any]) -> Feeds:
    """Make the values that a source's metadata describes."""
    return {
        name: random.uniform(-1, 1, v).astype(np.float32) if isinstance(v, list) else np.array(v)
        for name, v in values.items()
    }


def convert(source: Path, file: Path) -> Cases:
    """Write a model as converters do: weights as Constant nodes, and -1 for dynamic dimensions."""
    model = onnx.parser.parse_model(source.read_text())
    metadata = {p.key: json.loads(p.value.replace("'", '"')) for p in model.metadata_props}
    del model.metadata_props[:]
    random = np.random.default_rng(0)
    for name, weight in draw(random, metadata["weights"]).items():
        value = onnx.numpy_helper.from_array(weight)
        model.graph.node.insert(0, onnx.helper.make_node("Constant", [], [name], value=value))
    for declared in (*model.graph.input, *model.graph.output):
        for dim in declared.type.tensor_type.shape.dim:
            if dim.WhichOneof("value") is None:
                dim.dim_value = -1
    onnx.save(model, file, format="protobuf")
    return Cases([draw(random, run) for run in metadata["runs"]])


def add_stale_shapes(file: Path) -> None:
    """Declare a wrong shape for each Conv. ONNX Runtime may refuse that, so it comes last."""
    model = onnx.load(file)
    model.graph.value_info.extend(
        onnx.helper.make_tensor_value_info(node.output[0], onnx.TensorProto.FLOAT, [1, 7, 7, 7])
        for node in model.graph.node
        if node.op_type == "Conv"
    )
    onnx.save(model, file)


def main() -> None:
    """Rewrite every folder."""
    rmtree(FOLDERS, ignore_errors=True)
    for source in sorted(SOURCES.glob("*.onnxtxt")):
        write_test_folder(FOLDERS / source.stem, partial(convert, source), threads=1)
        add_stale_shapes(FOLDERS / source.stem / MODEL_FILE)


if __name__ == "__main__":
    main()
