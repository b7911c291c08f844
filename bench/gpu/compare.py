"""Time Kiln beside PyTorch on a GPU, from pinned host inputs to pinned host outputs.

Each case has a process of its own. They prepare side by side, because torch.compile takes
minutes, and then take turns on an otherwise idle card.
"""

import argparse
import json
import multiprocessing
import statistics
import subprocess
import tempfile
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

MODELS = ("resnet50", "vit-base", "minilm", "bert-base")
SETTINGS = ((1, "tf32"), (1, "fp16"), (32, "fp16"))
PEERS = ("eager", "graph", "compiled")
ROUNDS = 5
RUNS = 50

Timer = Callable[[], float]
"""Times some runs, and returns their median in milliseconds."""


@dataclass(frozen=True)
class Case:
    """One row of the table."""

    model: str
    batch: int
    precision: str


def timer(run: Callable[[], None]) -> Timer:
    """Return the Timer of a function that waits for its own work."""

    def median() -> float:
        times = []
        for _ in range(RUNS + 5):
            start = time.perf_counter()
            run()
            times.append(time.perf_counter() - start)
        return statistics.median(times[5:]) * 1e3

    return median


def torch_timers(case: Case, module: Any, arguments: Any, peers: list[str]) -> dict[str, Timer]:
    """Return timers of PyTorch as its users would tune it: channels last, and cuDNN's search."""
    import torch

    torch.backends.cuda.matmul.allow_tf32 = case.precision != "fp32"
    torch.backends.cudnn.allow_tf32 = case.precision != "fp32"
    torch.backends.cudnn.benchmark = True
    dtype = torch.float16 if case.precision == "fp16" else torch.float32
    module = module.to("cuda", dtype).to(memory_format=torch.channels_last)
    pinned = [argument.pin_memory() for argument in arguments]
    resident = [argument.cuda() for argument in arguments]

    def forward(*inputs: Any) -> Any:
        converted = [
            x.to(dtype, memory_format=torch.channels_last) if x.is_floating_point() else x
            for x in inputs
        ]
        return module(*converted)[0].float()

    result = forward(*resident).cpu().pin_memory()

    def with_copies(compute: Callable[[], Any]) -> Timer:
        def run() -> None:
            for target, source in zip(resident, pinned, strict=True):
                target.copy_(source, non_blocking=True)
            result.copy_(compute(), non_blocking=True)
            torch.cuda.synchronize()

        return timer(run)

    def replayed(function: Any) -> Timer:
        side = torch.cuda.Stream()
        with torch.cuda.stream(side):
            for _ in range(3):
                function(*resident)
        torch.cuda.synchronize()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            output = function(*resident)

        def replay() -> Any:
            graph.replay()
            return output

        return with_copies(replay)

    makers: dict[str, Callable[[], Timer]] = {
        "eager": lambda: with_copies(lambda: forward(*resident)),
        "graph": lambda: replayed(forward),
        "compiled": lambda: replayed(torch.compile(forward)),
    }
    return {peer: makers[peer]() for peer in peers}


def start_kiln(command: list[str]) -> tuple[Timer, dict[str, float]]:
    """Start bench/gpu's Go program, and return its Timer and what it says about loading."""
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    requests, replies = process.stdin, process.stdout
    assert requests is not None and replies is not None

    def median() -> float:
        print(file=requests, flush=True)
        return float(replies.readline())

    return median, json.loads(replies.readline())


def prepare(case: Case, options: argparse.Namespace) -> tuple[dict[str, Timer], float]:
    """Return every engine's Timer, and Kiln's relative L2 error against float32 on the CPU."""
    import torch

    from models.zoo import seeded

    torch.set_num_threads(2)
    torch.set_grad_enabled(False)
    module, arguments = seeded.load(case.model, case.batch)
    expected = module(*arguments)[0].numpy()
    with tempfile.TemporaryDirectory() as folder:
        inputs, outputs = Path(folder, "in.npz"), Path(folder, "out.npz")
        feeds = zip(module.signature.inputs, arguments, strict=True)
        np.savez(inputs, **{name: argument.numpy() for name, argument in feeds})
        files = (options.zoo / case.model / "model.onnx", inputs, outputs)
        kiln, _ = start_kiln([options.timer, f"-runs={RUNS}", case.precision, *map(str, files)])
        (got,) = np.load(outputs).values()
    error = float(np.linalg.norm(got - expected) / np.linalg.norm(expected))
    return {"kiln": kiln, **torch_timers(case, module, arguments, options.peers)}, error


def work(case: Case, options: argparse.Namespace, ready: Any, turn: Any, rows: Any) -> None:
    """Prepare a case, wait for the others, and then alternate its engines."""
    timers: dict[str, Timer] = {}
    try:
        timers, error = prepare(case, options)
    except Exception:
        traceback.print_exc()
    ready.wait()
    if timers:
        with turn:
            rounds = [{name: median() for name, median in timers.items()} for _ in range(ROUNDS)]
        rows[case.model, case.batch, case.precision] = (rounds, error)
    ready.wait()  # A process that exits disturbs the one that is timing.


def report(cases: list[Case], peers: list[str], rows: Any) -> None:
    """Print milliseconds, and each peer's time over Kiln's with its range over the rounds."""
    print("| model | batch | precision | Kiln | " + " | ".join(peers) + " | L2 error |")
    for case in cases:
        rounds, error = rows[case.model, case.batch, case.precision]
        cells = [f"{statistics.median(r['kiln'] for r in rounds):.3f}"]
        for peer in peers:
            ratios = [r[peer] / r["kiln"] for r in rounds]
            cells.append(
                f"{statistics.median(r[peer] for r in rounds):.3f} "
                f"({statistics.median(ratios):.2f}x, {min(ratios):.2f}-{max(ratios):.2f})"
            )
        label = f"{case.model} | {case.batch} | {case.precision}"
        print(f"| {label} | {' | '.join(cells)} | {error:.1e} |")


def main() -> None:
    """Run the comparison."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--zoo", type=Path, required=True, help="the seeded models' folder")
    parser.add_argument("--timer", required=True, help="the program built from bench/gpu")
    parser.add_argument("--models", nargs="+", default=MODELS)
    parser.add_argument("--peers", nargs="*", default=list(PEERS), choices=PEERS)
    options = parser.parse_args()
    cases = [Case(model, *setting) for model in options.models for setting in SETTINGS]
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager:
        shared = (context.Barrier(len(cases)), context.Lock(), manager.dict())
        workers = [context.Process(target=work, args=(case, options, *shared)) for case in cases]
        for worker in workers:
            worker.start()
        for worker in workers:
            worker.join()
        rows = dict(shared[2])
    done = [case for case in cases if (case.model, case.batch, case.precision) in rows]
    report(done, options.peers, rows)
    if len(done) < len(cases):
        raise SystemExit("some cases failed")


if __name__ == "__main__":
    main()
