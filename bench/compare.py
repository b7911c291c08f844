"""Time Kiln and ONNX Runtime in turns on ONNX test folders, and print the ratio of their speeds.

Both run a folder's first data set, from host inputs to host outputs, with equal threads. A
machine's speed drifts, so each ratio comes from two timings taken back to back.
"""

import argparse
import json
import multiprocessing
import os
import platform
import re
import statistics
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import onnx
import onnxruntime

ROOT = Path(__file__).resolve().parents[1]
WARM_UP_RUNS = 5


@dataclass(frozen=True)
class Trial:
    """What both engines are asked to do."""

    folder: Path
    threads: int
    runs: int


def time_kiln(kiln: Path, trial: Trial) -> float:
    """Return Kiln's median milliseconds per run."""
    flags = ["--json", "--runs", str(trial.runs), "--threads", str(trial.threads)]
    report = subprocess.check_output([kiln.absolute(), "bench", trial.folder, *flags])
    return float(json.loads(report)["median_ms"])


def time_onnxruntime(trial: Trial) -> float:
    """Return ONNX Runtime's median milliseconds per run.

    It runs in a process that has ended on return, so its spinning threads cannot slow Kiln.
    """
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(_time_session, trial).result()


def _time_session(trial: Trial) -> float:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.intra_op_num_threads = trial.threads
    session = onnxruntime.InferenceSession(
        trial.folder / "model.onnx", options, providers=["CPUExecutionProvider"]
    )
    feeds = {}
    for k, declared in enumerate(session.get_inputs()):
        tensor = onnx.load_tensor(trial.folder / "test_data_set_0" / f"input_{k}.pb")
        feeds[tensor.name or declared.name] = onnx.numpy_helper.to_array(tensor)

    seconds = []
    for _ in range(WARM_UP_RUNS + trial.runs):
        start = time.perf_counter()
        session.run(None, feeds)
        seconds.append(time.perf_counter() - start)
    return 1000 * statistics.median(seconds[WARM_UP_RUNS:])


def compare(kiln: Path, trial: Trial, rounds: int) -> float:
    """Print one row of the table, and return its ratio."""
    ours, theirs = [], []
    for index in range(rounds):
        # The engines take turns to go first, so that a steady drift favours neither.
        if index % 2 == 0:
            ours.append(time_kiln(kiln, trial))
            theirs.append(time_onnxruntime(trial))
        else:
            theirs.append(time_onnxruntime(trial))
            ours.append(time_kiln(kiln, trial))
    ratios = [peer / own for own, peer in zip(ours, theirs, strict=True)]
    ratio = statistics.median(ratios)
    print_row(
        trial.folder.name,
        trial.threads,
        f"{statistics.median(ours):.3f}",
        f"{statistics.median(theirs):.3f}",
        f"{ratio:.2f}",
        f"{min(ratios):.2f}-{max(ratios):.2f}",
    )
    return ratio


def print_row(*cells: object) -> None:
    """Print a row of a Markdown table."""
    print("| {:<18} | {:>7} | {:>9} | {:>9} | {:>6} | {:>11} |".format(*cells), flush=True)


def processor() -> str:
    """Return the processor's name, with its x86 vector extensions where Linux lists them."""
    cpuinfo = Path("/proc/cpuinfo")
    text = cpuinfo.read_text() if cpuinfo.exists() else ""
    name = re.search(r"^model name\s*: (.*)", text, re.MULTILINE)
    extensions = sorted({"avx2", "avx512f"} & set(text.split()))
    return ", ".join([name[1] if name else platform.machine(), *extensions])


def usable_cores() -> int:
    """Return the number of logical processors that this process may run on."""
    if sys.platform == "linux":
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def print_setup(args: argparse.Namespace) -> None:
    """Print the hardware, the versions and the method."""
    answer = subprocess.run([args.kiln.absolute(), "--version"], capture_output=True, text=True)
    version = answer.stdout.strip() or f"{args.kiln} (version unknown)"
    cap = os.environ.get("KILN_CPU")
    print(f"{processor()}; {usable_cores()} logical cores; {platform.system()}")
    print(version + (f" (KILN_CPU={cap})" if cap else ""), end="; ")
    print(f"ONNX Runtime (ORT) {onnxruntime.__version__} from Python, all optimisations on")
    print(f"{args.rounds} rounds of {args.runs} runs. Ratio: ORT's time over Kiln's, the median")
    print("of the rounds; above 1, Kiln is faster. Spread: the lowest and highest round.\n")


def parse_arguments() -> argparse.Namespace:
    """Return the command line, checked."""
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("folders", nargs="+", type=Path, metavar="DIR", help="an ONNX test folder")
    add("--kiln", type=Path, default=ROOT / "bin" / "kiln", help="the command (default bin/kiln)")
    add("--rounds", type=int, default=5, metavar="N", help="turns per engine (default 5)")
    add("--runs", type=int, default=20, metavar="N", help="timed runs per turn (default 20)")
    add("--threads", type=int, action="append", metavar="N", help="repeatable (default 1 and all)")
    add("--min-ratio", type=float, default=0, metavar="R", help="fail if any ratio is below R")
    args = parser.parse_args()

    args.threads = args.threads or sorted({1, usable_cores()})
    if min(args.rounds, args.runs, *args.threads) < 1:
        parser.error("--rounds, --runs and --threads must be at least 1")
    if not args.kiln.is_file():
        parser.error(f"{args.kiln} does not exist: run make build")
    for folder in args.folders:
        if not ((folder / "model.onnx").is_file() and (folder / "test_data_set_0").is_dir()):
            parser.error(f"{folder} needs model.onnx and test_data_set_0: run make zoo")
    return args


def main() -> None:
    """Print the table."""
    args = parse_arguments()
    print_setup(args)
    print_row("Model", "Threads", "Kiln ms", "ORT ms", "Ratio", "Spread")
    print_row("---", *["--:"] * 5)
    lowest = float("inf")
    for threads in args.threads:
        trials = [Trial(folder, threads, args.runs) for folder in args.folders]
        ratios = [compare(args.kiln, trial, args.rounds) for trial in trials]
        print_row("geometric mean", threads, "", "", f"{statistics.geometric_mean(ratios):.2f}", "")
        lowest = min(lowest, *ratios)
    if lowest < args.min_ratio:
        sys.exit(f"the lowest ratio, {lowest:.2f}, is below {args.min_ratio}")


if __name__ == "__main__":
    try:
        main()
    except subprocess.CalledProcessError as failure:
        sys.exit(f"{' '.join(map(str, failure.cmd))}: exit status {failure.returncode}")
