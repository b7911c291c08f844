"""Check that Kiln loses no more accuracy on the zoo's quantised models than ONNX Runtime does."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from models.zoo.catalog import CATALOG
from models.zoo.folder import MODEL_FILE, Array, Feeds, data_sets, read_tensors

ROOT = Path(__file__).resolve().parents[1]
MARGIN = 1.05
"""The most that Kiln's error may be, as a multiple of ONNX Runtime's."""


def run_kiln(kiln: list[str], data_set: Path) -> Feeds:
    """Return Kiln's outputs for one data set."""
    with tempfile.TemporaryDirectory() as scratch:
        inputs, outputs = Path(scratch, "in.npz"), Path(scratch, "out.npz")
        np.savez(inputs, allow_pickle=False, **read_tensors(data_set, "input"))
        command = [*kiln, str(data_set.parent / MODEL_FILE), "-i", str(inputs), "-o", str(outputs)]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        with np.load(outputs) as saved:
            return dict(saved)


def joined(results: list[Feeds]) -> Array:
    """Return every output of every data set as one vector."""
    return np.concatenate([r[name].ravel() for r in results for name in sorted(r)], dtype=float)


def check(kiln: list[str], folder: Path, source: Path) -> bool:
    """Print how far apart the three results are, and return whether Kiln's is good enough."""
    exact = joined([read_tensors(data_set, "output") for data_set in data_sets(source)])
    theirs = joined([read_tensors(data_set, "output") for data_set in data_sets(folder)])
    ours = joined([run_kiln(kiln, data_set) for data_set in data_sets(folder)])
    our_error, their_error, apart = (
        np.linalg.norm(a - b) / np.linalg.norm(exact)
        for a, b in [(ours, exact), (theirs, exact), (ours, theirs)]
    )
    passed = bool(our_error <= MARGIN * their_error)
    print(
        f"{'ok  ' if passed else 'FAIL'} {folder.name}: error against {source.name} is "
        f"{our_error:.2%} for Kiln, {their_error:.2%} for ONNX Runtime; they are {apart:.2%} apart",
        flush=True,
    )
    return passed


def main() -> int:
    """Check the models, and return the exit status."""
    sources = {name: entry.source for name, entry in CATALOG.items() if entry.source}
    parser = argparse.ArgumentParser(
        prog="python -m models.check_quantised",
        description=__doc__,
        epilog="Other flags, such as --threads=1 or --no-optimize, go to kiln run.",
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(sources)}")
    parser.add_argument("--kiln", default=str(ROOT / "bin/kiln"), help="default bin/kiln")
    parser.add_argument("--zoo", type=Path, default=ROOT / ".cache/zoo", metavar="DIR")
    args, flags = parser.parse_known_args()
    names = args.names or list(sources)
    for name in names:
        if name not in sources:
            parser.error(f"{name} is not one of {', '.join(sources)}")
        if not all((args.zoo / n / MODEL_FILE).exists() for n in (name, sources[name])):
            parser.error(f"{name} is not built; run python -m models.zoo {name}")
    kiln = [args.kiln, "run", *flags]
    results = [check(kiln, args.zoo / name, args.zoo / sources[name]) for name in names]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
