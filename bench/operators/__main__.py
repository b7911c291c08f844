"""Check and time one-node models in Kiln and ONNX Runtime, in turns, and print them worst first."""

import argparse
import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import onnx
import onnxruntime

from bench import compare
from bench.operators import arithmetic, classical, indexing, products, windows
from bench.operators.case import Case

FAMILIES = {
    module.__name__.rpartition(".")[2]: module.cases
    for module in (arithmetic, classical, indexing, products, windows)
}
TURN_MS = 100


@dataclass(frozen=True, order=True)
class Row:
    """What was measured for a case."""

    ratio: float
    name: str
    ours: float
    theirs: float
    kernels: str
    wrong: bool


def kiln_output(args: argparse.Namespace, command: str, path: Path, *flags: str) -> str:
    """Return what a command of Kiln prints as JSON."""
    line = [args.kiln, command, path, f"--threads={args.threads}", "--json", *flags]
    return subprocess.check_output(line, text=True)


def measure(args: argparse.Namespace, case: Case, folder: Path) -> Row:
    """Write a case as a test folder, check it, and time it."""
    model, feeds = case.build()
    onnx.save(model, folder / "model.onnx")
    compare.write_data_sets(folder, [feeds])
    peer = partial(compare.import_onnxruntime()(compare.Trial(folder, args.threads, False)), feeds)
    expected = peer()
    assert isinstance(expected, list)
    for k, y in enumerate(expected):
        onnx.save_tensor(onnx.numpy_helper.from_array(y), folder / f"test_data_set_0/output_{k}.pb")
    runs = min(max(round(TURN_MS / compare.milliseconds(peer)), 3), 1000)
    check = [args.kiln, "test", folder, "--rtol=2e-3", "--atol=2e-3"]
    wrong = case.checked and subprocess.run(check, capture_output=True).returncode != 0
    placement = json.loads(kiln_output(args, "inspect", folder / "model.onnx"))["placement"]
    ours, theirs = list[float](), list[float]()
    flags = [f"--runs={runs}", f"--reuse-outputs={not args.new_outputs}"]
    for _ in range(args.rounds):
        theirs.append(statistics.median(compare.milliseconds(peer) for _ in range(runs)))
        time.sleep(compare.SETTLE_SECONDS)
        ours.append(json.loads(kiln_output(args, "bench", folder, *flags))["median_ms"])
    return Row(
        statistics.median(b / a for a, b in zip(ours, theirs, strict=True)),
        case.name,
        statistics.median(ours),
        statistics.median(theirs),
        ", ".join(dict.fromkeys(node["kernel"].partition("/")[0] for node in placement)),
        wrong,
    )


def parse_arguments() -> argparse.Namespace:
    """Return the command line."""
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("pattern", nargs="?", default="", help="a regular expression for the names of cases")
    add("--family", choices=FAMILIES, action="append", help="repeatable (default all)")
    add("--kiln", type=Path, default=compare.ROOT / "bin" / "kiln", help="default bin/kiln")
    add("--rounds", type=int, default=3, help="turns per engine (default 3)")
    add("--new-outputs", action="store_true", help="Kiln allocates them; the peer always reuses")
    add("--threads", type=int, default=compare.usable_cores(), help="default all")
    add(
        "--keep",
        type=Path,
        metavar="DIR",
        help="a new folder for the test folders, to profile them",
    )
    return parser.parse_args()


def main() -> None:
    """Print the table, and fail if any result differs from ONNX Runtime's."""
    args, rows = parse_arguments(), list[Row]()
    onnxruntime.set_default_logger_severity(3)
    cases = [case for family in args.family or FAMILIES for case in FAMILIES[family]()]
    for case in filter(lambda case: re.search(args.pattern, case.name), cases):
        print(
            case.name, end="\033[K\r" if sys.stderr.isatty() else "; ", file=sys.stderr, flush=True
        )
        with tempfile.TemporaryDirectory() as scratch:
            (folder := (args.keep or Path(scratch)) / re.sub(r"\W+", "-", case.name)).mkdir(
                parents=True
            )
            rows.append(measure(args, case, folder))
    if not rows:
        sys.exit(f"no case matches {args.pattern}")
    print(
        f"\n{compare.processor()}; {args.threads} threads; ONNX Runtime {onnxruntime.__version__}\n"
    )
    print("| Case | Kiln, ms | ONNX Runtime, ms | Ratio | Kernels |\n|---|--:|--:|--:|---|")
    for row in sorted(rows):
        kernels = row.kernels + " (WRONG)" * row.wrong
        print(f"| {row.name} | {row.ours:.3g} | {row.theirs:.3g} | {row.ratio:.2f} | {kernels} |")
    mean = statistics.geometric_mean(row.ratio for row in rows)
    print(f"\nGeometric mean of {len(rows)} cases: {mean:.2f}")
    if wrong := [row.name for row in rows if row.wrong]:
        sys.exit(f"these differ from ONNX Runtime: {'; '.join(wrong)}")


if __name__ == "__main__":
    main()
