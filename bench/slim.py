"""Run `kiln optimize` and onnxslim in turns on ONNX test folders, and print their nodes and times.

Each reads a model and writes the result. Kiln is timed as a whole process, and onnxslim without
starting Python or importing it. A machine's speed drifts, so each ratio comes from two runs back to
back, and the two take turns at going first.
"""

import argparse
import multiprocessing
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import onnx
import onnxslim

ROOT = Path(__file__).resolve().parents[1]


@dataclass(frozen=True)
class Cost:
    """The seconds that a run took."""

    wall: float
    cpu: float


def timed(work: Callable[[], object]) -> Cost:
    """Time some work, with its threads and child processes."""
    wall, cpu = time.perf_counter(), sum(os.times()[:4])
    work()
    tick = 1 / os.sysconf("SC_CLK_TCK")
    return Cost(time.perf_counter() - wall, max(sum(os.times()[:4]) - cpu, tick))


def run_kiln(kiln: Path, model: Path, result: Path) -> Cost:
    """Simplify a model with Kiln."""
    command = [str(kiln.absolute()), "optimize", str(model), "-o", str(result)]
    return timed(partial(subprocess.check_output, command))


def run_onnxslim(model: Path, result: Path) -> Cost:
    """Simplify a model with onnxslim's defaults, in a fresh process."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as process:
        return process.submit(timed, partial(_slim, model, result)).result()


def _slim(model: Path, result: Path) -> None:
    onnx.save(onnxslim.slim(str(model)), result)  # given a path, it would also make a summary


def count_nodes(graph: onnx.GraphProto) -> int:
    """Count the nodes of a graph and its subgraphs."""
    subgraphs = [a.g for node in graph.node for a in node.attribute if a.HasField("g")]
    return len(graph.node) + sum(map(count_nodes, subgraphs))


def measure(kiln: Path, folder: Path, rounds: int) -> list[str]:
    """Return a folder's row of the table."""
    model = folder / "model.onnx"
    with tempfile.TemporaryDirectory() as scratch:
        theirs, ours = Path(scratch) / "onnxslim.onnx", Path(scratch) / "kiln.onnx"
        pairs = []
        for turn in range(rounds):
            if turn % 2:
                pairs.append((run_onnxslim(model, theirs), run_kiln(kiln, model, ours)))
            else:
                first = run_kiln(kiln, model, ours)
                pairs.append((run_onnxslim(model, theirs), first))
        nodes = [count_nodes(onnx.load(path).graph) for path in (model, theirs, ours)]
    wall = [slim.wall / own.wall for slim, own in pairs]
    return [
        folder.name,
        *(f"{count:,}" for count in nodes),
        f"{statistics.median(wall):.1f} ({min(wall):.1f} to {max(wall):.1f})",
        f"{statistics.median(slim.cpu / own.cpu for slim, own in pairs):.1f}",
    ]


def main() -> None:
    """Print a Markdown table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--kiln", type=Path, default=ROOT / "bin/kiln")
    parser.add_argument("--rounds", type=int, default=4)
    args = parser.parse_args()
    print("| Model | Nodes | After onnxslim | After Kiln | Times as fast | By CPU time |")
    print("|---|--:|--:|--:|--:|--:|", flush=True)
    for folder in args.folders:
        print(f"| {' | '.join(measure(args.kiln, folder, args.rounds))} |", flush=True)


if __name__ == "__main__":
    main()
