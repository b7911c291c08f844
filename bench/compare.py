"""Time Kiln, ONNX Runtime and OpenVINO in turns on ONNX test folders, and print the ratios.

All run a folder's first data set from host inputs to host outputs, with equal threads.
A machine's speed drifts, so each ratio comes from timings taken back to back.
"""

import argparse
import importlib.metadata
import itertools
import json
import math
import multiprocessing
import os
import platform
import re
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

ROOT = Path(__file__).resolve().parents[1]
ZOO = ROOT / ".cache" / "zoo"
SUITE = ["resnet50", "mobilenetv2", "vit-base", "minilm", "bert-base", "gpt2"]
TEXT_SUITE = SUITE[3:]
INT8_SUITE = ["minilm-int8", "bert-base-int8", "resnet50-qdq"]
WARM_UP_RUNS = 5  # as kiln bench makes
TURN_SECONDS = 0.5
LEAST_RUNS = 5
SETTLE_SECONDS = 0.15  # until a peer's idle threads have stopped spinning
MEGABYTES_PER_RSS_UNIT = 1e-6 if sys.platform == "darwin" else 1.024e-3

Feeds = dict[str, NDArray[Any]]
Runner = Callable[[Feeds], object]


@dataclass(frozen=True)
class Trial:
    """What every engine is asked to do."""

    folder: Path
    threads: int
    cycle: bool  # take all the data sets in turn
    precision: str = "fp32"  # Kiln's


def read_feeds(data_set: Path) -> Feeds:
    """Return a data set's inputs, by name."""
    count = len(list(data_set.glob("input_*.pb")))
    tensors = [onnx.load_tensor(data_set / f"input_{k}.pb") for k in range(count)]
    names = [tensor.name for tensor in tensors]
    if not all(names):
        graph = onnx.load(data_set.parent / "model.onnx", load_external_data=False).graph
        weights = {weight.name for weight in graph.initializer}
        names = [value.name for value in graph.input if value.name not in weights]
    return dict(zip(names, map(onnx.numpy_helper.to_array, tensors), strict=True))


def data_sets(trial: Trial) -> list[Path]:
    """Return the data sets that a trial runs."""
    return sorted(trial.folder.glob("test_data_set_" + ("*" if trial.cycle else "0")))


# The cases. Each gives the data sets that stand in for a folder's own.


def with_length(feeds: Feeds, length: int) -> Feeds:
    """Return the inputs with their tokens repeated or cut to a length."""
    rows = {k: x for k, x in feeds.items() if x.ndim == 2 and x.dtype.kind == "i"}
    if not rows:
        raise SystemExit(f"this case needs tokens, but the inputs are {', '.join(feeds)}")
    return feeds | {k: x.take(range(length), axis=1, mode="wrap") for k, x in rows.items()}


def changing_lengths(feeds: Feeds) -> list[Feeds]:
    """Return more lengths than Kiln keeps bindings for, so that every call binds."""
    return [with_length(feeds, int(n)) for n in np.random.default_rng(0).permutation(100) + 8]


CASES: dict[str, Callable[[Feeds], list[Feeds]]] = {
    "batch16": lambda feeds: [{k: x.repeat(16, axis=0) for k, x in feeds.items()}],
    "tokens512": lambda feeds: [with_length(feeds, 512)],
    "lengths": changing_lengths,
}

ELEMENTWISE = """
<ir_version: 10, opset_import: ["" : 21]>
elementwise (float[1024, 4096] a, float[1024, 4096] b) => (float[1024, 4096] y) {
    sum = Add(a, b)
    product = Mul(sum, a)
    gate = Sigmoid(product)
    difference = Sub(a, b)
    squashed = Tanh(difference)
    gated = Mul(gate, squashed)
    size = Abs(gated)
    root = Sqrt(size)
    shifted = Add(root, b)
    positive = Relu(shifted)
    scaled = Mul(positive, a)
    y = Sub(scaled, gate)
}
"""


def write_data_sets(folder: Path, sets: list[Feeds]) -> None:
    """Write the inputs of a test folder."""
    for number, feeds in enumerate(sets):
        (data_set := folder / f"test_data_set_{number}").mkdir()
        for k, (name, x) in enumerate(feeds.items()):
            onnx.save_tensor(onnx.numpy_helper.from_array(x, name), data_set / f"input_{k}.pb")


def case_folders(case: str, folders: list[Path], scratch: Path) -> Iterator[Path]:
    """Yield the test folders of a case, writing under scratch those that it makes."""
    if case == "elementwise":
        (made := scratch / case).mkdir()
        onnx.save(onnx.parser.parse_model(ELEMENTWISE), made / "model.onnx")
        a, b = np.random.default_rng(0).standard_normal((2, 1024, 4096), np.float32)
        write_data_sets(made, [{"a": a, "b": b}])
        yield made
    elif case in CASES:
        for number, folder in enumerate(folders):
            (made := scratch / str(number) / folder.name).mkdir(parents=True)
            for file in filter(Path.is_file, folder.iterdir()):
                (made / file.name).symlink_to(file.resolve())
            write_data_sets(made, CASES[case](read_feeds(folder / "test_data_set_0")))
            yield made
    else:
        yield from folders


# The peers. Each runs in a process of its own, which alone imports it.


def import_onnxruntime(exact: bool = False) -> Callable[[Trial], Runner]:
    """Return the function that loads a model in ONNX Runtime; if exact, no 8-bit sum saturates."""
    import onnxruntime

    def load(trial: Trial) -> Runner:
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
        options.intra_op_num_threads = trial.threads
        options.add_session_config_entry("session.x64quantprecision", str(int(exact)))
        model = trial.folder / "model.onnx"
        session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        return partial(session.run, None)

    return load


def import_openvino(exact: bool = True) -> Callable[[Trial], Runner]:
    """Return the function that loads a model in OpenVINO; unless exact, it may use bfloat16."""
    # Without this module it reports nothing over the network.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    if os.environ.get("KILN_CPU") == "avx2":
        os.environ["ONEDNN_MAX_CPU_ISA"] = "AVX2"
    import openvino

    def load(trial: Trial) -> Runner:
        settings = {
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_NUM_THREADS": trial.threads,
            "ENABLE_HYPER_THREADING": True,
        }
        if exact:
            settings["INFERENCE_PRECISION_HINT"] = "f32"
        model = openvino.Core().compile_model(trial.folder / "model.onnx", "CPU", settings)
        return partial(model.create_infer_request().infer, share_inputs=True, share_outputs=True)

    return load


@dataclass(frozen=True)
class Peer:
    """An engine that Kiln is compared with."""

    label: str
    package: str
    import_loader: Callable[[], Callable[[Trial], Runner]] = field(compare=False)


ORT = Peer("ORT", "onnxruntime", import_onnxruntime)
ORT_EXACT = Peer("ORT exact", "onnxruntime", partial(import_onnxruntime, exact=True))
OPENVINO = Peer("OpenVINO", "openvino", import_openvino)
OPENVINO_DEFAULT = Peer("OV default", "openvino", partial(import_openvino, exact=False))


def milliseconds(action: Callable[[], object]) -> float:
    """Return the time of a call."""
    start = time.perf_counter()
    action()
    return 1000 * (time.perf_counter() - start)


@cache
def warm_session(peer: Peer, trial: Trial) -> Callable[[], object]:
    """Return the function that makes the next run of a model, which this process loads once."""
    run, sets = peer.import_loader()(trial), itertools.cycle(map(read_feeds, data_sets(trial)))
    for _ in range(max(WARM_UP_RUNS - 1, len(data_sets(trial)))):
        run(next(sets))
    return lambda: run(next(sets))


def peer_run_time(peer: Peer, trial: Trial, runs: int) -> list[float]:
    """Return the median milliseconds of a warm run."""
    run = warm_session(peer, trial)
    times = [milliseconds(run) for _ in range(1 + runs)]
    time.sleep(SETTLE_SECONDS)
    return [statistics.median(times[1:])]


def peer_start(peer: Peer, trial: Trial, _runs: int) -> list[float]:
    """Return the milliseconds to load and run once, and the megabytes by which the process grew."""
    load, feeds = peer.import_loader(), read_feeds(data_sets(trial)[0])
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    elapsed = milliseconds(lambda: load(trial)(feeds))
    grown = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
    return [elapsed, max(grown, 1) * MEGABYTES_PER_RSS_UNIT]


def ask_peer(process: ProcessPoolExecutor, job: Callable[[], list[float]]) -> list[float] | None:
    """Return what a job measures in a peer's process, or None if the peer cannot run the model."""
    try:
        return process.submit(job).result()
    except RuntimeError as refusal:  # OpenVINO's, at an operator that it lacks
        print(str(refusal).strip().splitlines()[-1], file=sys.stderr)
        return None


def kiln_bench(kiln: Path, trial: Trial, *flags: str) -> tuple[dict[str, Any], float]:
    """Return the report of kiln bench, and the peak megabytes of its process."""
    command = [str(kiln.absolute()), "bench", str(trial.folder), "--json", *flags]
    command += [f"--threads={trial.threads}", f"--cycle={trial.cycle}"]
    command += [f"--precision={trial.precision}"]
    with tempfile.TemporaryFile() as report:
        actions = [(os.POSIX_SPAWN_DUP2, report.fileno(), 1)]
        process = os.posix_spawn(command[0], command, os.environ, file_actions=actions)
        _, status, usage = os.wait4(process, 0)
        if status != 0:
            raise subprocess.CalledProcessError(os.waitstatus_to_exitcode(status), command)
        report.seek(0)
        return json.load(report), usage.ru_maxrss * MEGABYTES_PER_RSS_UNIT


def kiln_run_time(kiln: Path, trial: Trial, runs: int) -> list[float]:
    """Return the median milliseconds of a warm run."""
    return [kiln_bench(kiln, trial, f"--runs={runs}")[0]["median_ms"]]


def kiln_start(kiln: Path, trial: Trial, _runs: int) -> list[float]:
    """Return the milliseconds to load and run once, and the megabytes of the whole process."""
    report, megabytes = kiln_bench(kiln, trial, "--runs=1")
    return [report["load_ms"] + report["first_run_ms"], megabytes]


@cache
def operations(kiln: Path, folder: Path) -> float:
    """Return the floating-point operations of one run's products. This also caches the file."""
    report, _ = kiln_bench(kiln, Trial(folder, usable_cores(), False), "--runs=1", "--profile")
    return float(sum(1e6 * node["ms"] * node.get("gflops", 0) for node in report["profile"]))


@cache
def peak_gflops(threads: int) -> float:
    """Return the measured multiply-add peak, or 0 where it cannot be measured."""
    command = ["go", "run", "./cpu/internal/peak", f"-threads={threads}"]
    return float(subprocess.check_output(command, cwd=ROOT))


def take_turns(args: argparse.Namespace, trial: Trial) -> list[list[list[float] | None]]:
    """Return what each engine measured in each round, with Kiln first."""
    starting = args.case == "load"
    ours, theirs = (kiln_start, peer_start) if starting else (kiln_run_time, peer_run_time)
    work = operations(args.kiln, trial.folder)
    # A guess at the speed of a run is enough to size a turn.
    guess = work / (60e9 * trial.threads) + 1e-3
    runs = args.runs or max(LEAST_RUNS, math.ceil(TURN_SECONDS / guess))
    if trial.cycle:
        runs = math.ceil(runs / len(data_sets(trial))) * len(data_sets(trial))
    with ExitStack() as processes:
        engines: list[Callable[[], list[float] | None]] = [partial(ours, args.kiln, trial, runs)]
        for peer in args.peers:
            process = ProcessPoolExecutor(
                1, multiprocessing.get_context("spawn"), max_tasks_per_child=1 if starting else None
            )
            job = partial(theirs, peer, trial, runs)
            engines.append(partial(ask_peer, processes.enter_context(process), job))
        results: list[list[list[float] | None]] = [[] for _ in engines]
        for number in range(args.rounds):
            # The order reverses each round, so that a steady drift favours no engine.
            for engine, rounds in list(zip(engines, results, strict=True))[:: (-1) ** number]:
                rounds.append(engine() if None not in rounds else None)
    return results


def compare(args: argparse.Namespace, trial: Trial) -> list[list[float | None]]:
    """Print a row for each thing measured, and return the rows' ratios, by peer."""
    results, table = take_turns(args, trial), []
    for column, unit in enumerate(units(args)):
        ours, *peers = ([each[column] for each in rounds if each] for rounds in results)
        cells, row = [f"{statistics.median(ours):.4g}"], list[float | None]()
        for theirs in peers:
            if len(theirs) < len(ours):
                cells += ["-"] * 3
                row.append(None)
                continue
            ratios = [peer / own for own, peer in zip(ours, theirs, strict=True)]
            row.append(ratio := statistics.median(ratios))
            spread = f"{min(ratios):.2f}-{max(ratios):.2f}"
            cells += [f"{statistics.median(theirs):.4g}", f"{ratio:.2f}", spread]
        share = ""
        if args.case not in ("load", "lengths", "int8") and peak_gflops(trial.threads):
            gflops = operations(args.kiln, trial.folder) / statistics.median(ours) / 1e6
            share = f"{gflops / peak_gflops(trial.threads):.0%}" if gflops else ""
        print_row(trial.folder.name, trial.threads, unit, *cells, share)
        table.append(row)
    return table


def units(args: argparse.Namespace) -> list[str]:
    """Return the unit of each thing that a turn measures."""
    return ["ms", "MB"] if args.case == "load" else ["ms"]


def print_row(name: str, *cells: object) -> None:
    """Print a row of a Markdown table."""
    print(f"| {name:<16} |", *(f"{cell:>9} |" for cell in cells), flush=True)


def print_means(threads: int, unit: str, rows: Sequence[list[float | None]]) -> None:
    """Print each peer's geometric mean, over the models that it ran."""
    cells = []
    for ratios in zip(*rows, strict=True):
        known = [ratio for ratio in ratios if ratio]
        cells += ["", f"{statistics.geometric_mean(known):.2f}" if known else "-", ""]
    print_row("geometric mean", threads, unit, "", *cells, "")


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
    peers = (f"{peer.package} {importlib.metadata.version(peer.package)}" for peer in args.peers)
    print(version + (f" (KILN_CPU={cap}, which ORT ignores)" if cap else ""), *peers, sep="; ")
    print("The peers run from Python, at the model's precision, with all optimisations on.")
    if args.precision != "fp32":
        print(f"But Kiln runs at {args.precision}, and OpenVINO at its default precision.")
    if args.case == "load":
        print("ms: loading and one run, in a new process. MB: the peak of Kiln's whole process")
        print("over six runs, and what loading and one run add to a peer's.")
    elif peak_gflops(args.threads[0]):
        peaks = ", ".join(f"{peak_gflops(n):.0f} on {n}" for n in args.threads)
        print(f"Multiply-add peak, in GFLOP/s on so many threads: {peaks}.")
        print("Of peak: Kiln's share of it by the plain formulas, which Winograd can exceed.")
    print(f"Ratio: the peer's figure over Kiln's, the median of {args.rounds} rounds; above 1,")
    print("Kiln is better. Spread: the lowest and highest round.\n")


def parse_arguments() -> argparse.Namespace:
    """Return the command line, checked."""
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("models", nargs="*", metavar="MODEL", help="a test folder or zoo name (default: the suite)")
    add(
        "--case",
        choices=["elementwise", *CASES, "load", "int8"],
        help="instead: twelve elementwise operators; the models on batches of 16, on 512 tokens "
        "or on a new length at every call; their load time and peak memory; or quantised models, "
        "also beside ONNX Runtime's exact mode",
    )
    add(
        "--precision",
        choices=["fp32", "tf32", "fp16"],
        default="fp32",
        help="Kiln's. ONNX Runtime stays in float32, and OpenVINO takes its default precision",
    )
    add("--quick", action="store_true", help="two rounds, and only ONNX Runtime")
    add("--kiln", type=Path, default=ROOT / "bin" / "kiln", help="the command (default bin/kiln)")
    add("--rounds", type=int, metavar="N", help="turns per engine (default 3)")
    add("--runs", type=int, metavar="N", help="timed runs per turn (default: by the model's size)")
    add("--threads", type=int, action="append", metavar="N", help="repeatable (default 1 and all)")
    add("--min-ratio", type=float, default=0, metavar="R", help="fail if a ratio to ORT is below R")
    args = parser.parse_args()

    args.threads = args.threads or sorted({1, usable_cores()})
    if any(n is not None and n < 1 for n in (args.rounds, args.runs, *args.threads)):
        parser.error("--rounds, --runs and --threads must be at least 1")
    args.rounds = args.rounds or (2 if args.quick else 3)
    openvino = OPENVINO if args.precision == "fp32" else OPENVINO_DEFAULT
    args.peers = [ORT] if args.quick else [ORT, openvino]
    if args.case == "int8":
        args.peers = [ORT, ORT_EXACT]
    if not args.kiln.is_file():
        parser.error(f"{args.kiln} does not exist: run make build")
    if args.case == "elementwise" and args.models:
        parser.error("--case elementwise makes its own model")
    defaults = {
        "elementwise": [],
        "tokens512": TEXT_SUITE,
        "lengths": TEXT_SUITE,
        "int8": INT8_SUITE,
    }
    names = args.models or defaults.get(args.case, SUITE)
    args.folders = [Path(name) if Path(name).is_dir() else ZOO / name for name in names]
    for folder in args.folders:
        if not ((folder / "model.onnx").is_file() and (folder / "test_data_set_0").is_dir()):
            parser.error(f"{folder} needs model.onnx and test_data_set_0: run make zoo")
    return args


def main() -> None:
    """Print the table."""
    args = parse_arguments()
    print_setup(args)
    columns = [name for peer in args.peers for name in (peer.label, "Ratio", "Spread")]
    print_row("Model", "Threads", "Unit", "Kiln", *columns, "Of peak")
    print_row("---", *["--:"] * (4 + len(columns)))
    lowest = float("inf")
    with tempfile.TemporaryDirectory() as scratch:
        folders = list(case_folders(args.case, args.folders, Path(scratch)))
        for threads in args.threads:
            trials = [Trial(f, threads, args.case == "lengths", args.precision) for f in folders]
            tables = [compare(args, trial) for trial in trials]
            for unit, rows in zip(units(args), zip(*tables, strict=True), strict=True):
                print_means(threads, unit, rows)
                lowest = min(lowest, *(row[0] or 0 for row in rows))
    if lowest < args.min_ratio:
        sys.exit(f"the lowest ratio, {lowest:.2f}, is below {args.min_ratio}")


if __name__ == "__main__":
    try:
        main()
    except subprocess.CalledProcessError as failure:
        sys.exit(f"{' '.join(map(str, failure.cmd))}: exit status {failure.returncode}")
