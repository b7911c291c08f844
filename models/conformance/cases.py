"""Writes ONNX's conformance cases as test folders.

Usage: python -m models.conformance.cases OLD_DATA OUT

The installed onnx generates `node` and `simple`. OLD_DATA is backend/test/data of onnx 1.22.0, the
last release with the files. It gives the PyTorch suites, and in `older` the cases that the
installed onnx has dropped or has moved to another opset.
"""

import shutil
import sys
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.case import model as model_cases
from onnx.backend.test.case import node as node_cases
from onnx.backend.test.case.test_case import TestCase

# The specification's text gives these cases their old answers. docs/conformance.md says why.
STILL_RIGHT = {"test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"}


def serialize(value: Any, info: onnx.ValueInfoProto) -> bytes:
    """Return the file of a graph's input or output."""
    if isinstance(value, onnx.TensorProto):
        return value.SerializeToString()
    match info.type.WhichOneof("value"):
        case "map_type":
            return numpy_helper.from_dict(value, info.name).SerializeToString()
        case "sequence_type":
            return numpy_helper.from_list(value, info.name).SerializeToString()
        case "optional_type":
            return numpy_helper.from_optional(value, info.name).SerializeToString()
        case _:
            return numpy_helper.from_array(np.asarray(value), info.name).SerializeToString()


def write(case: TestCase, folder: Path) -> None:
    """Write a generated case."""
    assert case.model is not None and case.data_sets is not None
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(case.model, folder / "model.onnx")
    graph = case.model.graph
    for number, (inputs, outputs) in enumerate(case.data_sets):
        data_set = folder / f"test_data_set_{number}"
        data_set.mkdir(exist_ok=True)
        for role, values, infos in (
            ("input", inputs, graph.input),
            ("output", outputs, graph.output),
        ):
            for i, value in enumerate(values):
                (data_set / f"{role}_{i}.pb").write_bytes(serialize(value, infos[i]))


def opsets(folder: Path) -> dict[str, int]:
    """Return the versions that a case's model imports, by domain."""
    return {entry.domain: entry.version for entry in onnx.load(folder / "model.onnx").opset_import}


def keep_older(old: Path, out: Path) -> None:
    """Copy the old cases that test something that the new ones do not."""
    for suite in "pytorch-converted", "pytorch-operator":
        shutil.copytree(old / suite, out / suite)
    for suite in "node", "simple":
        for case in sorted((old / suite).iterdir()):
            successor = out / suite / case.name
            replaced = successor.exists() and opsets(successor) == opsets(case)
            if not replaced or case.name in STILL_RIGHT:
                shutil.copytree(case, out / "older" / f"{case.name}_older")


def main() -> None:
    """Fill OUT, which appears only when it is complete."""
    old, out = map(Path, sys.argv[1:])
    partial = out.with_suffix(".partial")
    shutil.rmtree(partial, ignore_errors=True)
    with warnings.catch_warnings(action="ignore"):  # the generators overflow on purpose
        cases = node_cases.collect_testcases() + model_cases.collect_testcases()
    for case in cases:
        if case.model is not None:  # the rest name models to download
            write(case, partial / case.kind / case.name)
    keep_older(old, partial)
    shutil.rmtree(out, ignore_errors=True)
    partial.rename(out)


if __name__ == "__main__":
    main()
