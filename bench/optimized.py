"""Check `kiln optimize` on ONNX test folders, with onnx.checker and ONNX Runtime as the judges.

The result must pass the full check if the original does, describe itself as the original does,
and give in ONNX Runtime what the original gives there on every data set.
"""

import argparse
import collections
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime

ROOT = Path(__file__).resolve().parents[1]
RTOL, ATOL = 1e-3, 1e-4


def open_session(path: Path) -> Any:
    """Load a model without ONNX Runtime's own rewrites, which could hide a fault or add one."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    onnxruntime.set_seed(1)
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def read_feeds(data_set: Path, inputs: list[Any]) -> dict[str, Any]:
    """Return a data set's inputs, by the name in each file or else by position."""
    feeds: dict[str, Any] = {}
    for path in data_set.glob("input_*.pb"):
        at = int(path.stem.removeprefix("input_"))
        kind = inputs[at].type if at < len(inputs) else "tensor"
        if kind.startswith("seq"):
            sequence = onnx.SequenceProto.FromString(path.read_bytes())
            feeds[inputs[at].name] = onnx.numpy_helper.to_list(sequence)
        elif kind.startswith("optional"):
            optional = onnx.OptionalProto.FromString(path.read_bytes())
            feeds[inputs[at].name] = onnx.numpy_helper.to_optional(optional)
        else:
            tensor = onnx.load_tensor(path)
            feeds[tensor.name or inputs[at].name] = onnx.numpy_helper.to_array(tensor)
    return feeds


def run_all(model: Path, folder: Path) -> list[Any]:
    """Return a model's outputs on each data set of a folder."""
    session = open_session(model)
    data_sets = sorted(folder.glob("test_data_set_*"))
    return [session.run(None, read_feeds(path, session.get_inputs())) for path in data_sets]


def assert_same(got: Any, want: Any) -> None:
    """Compare results: floats within the tolerance, and all else exactly."""
    if isinstance(want, dict):
        assert_same(sorted(got.items()), sorted(want.items()))
    elif isinstance(want, list | tuple):
        for pair in zip(got, want, strict=True):
            assert_same(*pair)
    elif np.asarray(want).dtype.kind == "f":
        np.testing.assert_allclose(got, want, RTOL, ATOL, strict=True)
    else:
        np.testing.assert_array_equal(got, want, strict=True)


def description(path: Path) -> list[Any]:
    """Return what a model says of itself, and of the values that callers give and get."""
    model = onnx.load(path, load_external_data=False)
    constants = {t.name for t in model.graph.initializer} if model.ir_version < 4 else set()
    return [
        (model.producer_name, model.domain, model.model_version, model.doc_string),
        sorted((entry.key, entry.value) for entry in model.metadata_props),
        (model.graph.name, model.graph.doc_string, str(model.graph.metadata_props)),
        [str(port) for port in model.graph.input if port.name not in constants],
        [str(port) for port in model.graph.output],
    ]


def check(kiln: Path, folder: Path, flags: list[str]) -> list[str]:
    """Return the checks that applied to a folder. A failed one raises."""
    original = folder / "model.onnx"
    passed = []
    with tempfile.TemporaryDirectory() as scratch:
        result = Path(scratch) / "model.onnx"
        command = [str(kiln.absolute()), "optimize", str(original), "-o", str(result), *flags]
        if (done := subprocess.run(command, capture_output=True, text=True)).returncode:
            raise RuntimeError(done.stderr)
        np.testing.assert_equal(description(result), description(original))
        try:
            onnx.checker.check_model(original, full_check=True)
        except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
            pass  # the original is no valid model to begin with
        else:
            onnx.checker.check_model(result, full_check=True)
            passed.append("passed the checker")
        try:
            want = run_all(original, folder)
        except Exception:  # ONNX Runtime's errors share no base class
            return passed
        assert_same(run_all(result, folder), want)
    return [*passed, "matched in ONNX Runtime"]


def main() -> int:
    """Check every test folder below the given ones."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--kiln", type=Path, default=ROOT / "bin/kiln")
    parser.add_argument("--external-data", action="store_true")
    args = parser.parse_args()
    counts: collections.Counter[str] = collections.Counter(models=0, failed=0)
    for model in sorted(path for folder in args.folders for path in folder.rglob("model.onnx")):
        counts["models"] += 1
        try:
            counts.update(check(args.kiln, model.parent, ["--external-data"] * args.external_data))
        except Exception as error:
            counts["failed"] += 1
            print(f"FAIL {model.parent.name}: {' '.join(str(error).split())[:400]}", flush=True)
    print(", ".join(f"{count} {what}" for what, count in counts.items()))
    return int(counts["failed"] > 0 or counts["models"] == 0)


if __name__ == "__main__":
    sys.exit(main())
