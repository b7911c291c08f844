"""Writes the data of ops/gguf from the onnx package.

The codebooks are constants of the formats. The digests are those of what ONNX's reference
implementation decodes from a stream of bytes that the Go test makes too.
"""

import hashlib
import json
from pathlib import Path

import numpy as np
from onnx import helper
from onnx.reference import ReferenceEvaluator
from onnx.reference.ops import op_dequantize_packed as packed

FOLDER = Path("ops/gguf")
CODEBOOKS = ["iq2xxs", "iq2xs", "iq2s", "iq3xxs", "iq3s", "iq1s"]
BLOCKS = 1024  # enough to meet every vector of every codebook


def digest(name: str) -> str:
    """Hash the float32 values of BLOCKS blocks, with every NaN alike."""
    elements, size = packed.GGUF_BLOCK_SIZES[packed.GGUF_FORMATS[name]]
    data = np.frombuffer(hashlib.shake_128(name.encode()).digest(BLOCKS * size), np.uint8)
    node = helper.make_node("DequantizePacked", ["x"], ["y"], format=name, shape=[BLOCKS, elements])
    with np.errstate(all="ignore"):
        y = np.asarray(ReferenceEvaluator(node).run(None, {"x": data}))
    patterns = np.where(np.isnan(y), 0xFFFFFFFF, y.view(np.uint32)).astype("<u4")
    return hashlib.sha256(patterns.tobytes()).hexdigest()


def main() -> None:
    """Write both files."""
    vectors = (packed._grid(f"{name}_grid").astype(np.int8).tobytes() for name in CODEBOOKS)
    (FOLDER / "codebooks.bin").write_bytes(b"".join(vectors))
    digests = {name: digest(name) for name in sorted(packed.GGUF_FORMATS)}
    (FOLDER / "testdata/digests.json").write_text(json.dumps(digests, indent=2) + "\n")


if __name__ == "__main__":
    main()
