"""Fetch or export models as ONNX test folders, with expected outputs from ONNX Runtime."""

import argparse
import os
import sys
import textwrap
import traceback
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path

from models.zoo.catalog import CATALOG, build, groups
from models.zoo.folder import MODEL_FILE

CACHE = Path(__file__).resolve().parents[2] / ".cache"


def parse_arguments() -> argparse.Namespace:
    """Return the command line, with groups expanded into names."""
    listing = {group: names for group, names in groups(seeded=False).items() if group != "all"}
    listing["with --seeded"] = groups(seeded=True)["all"]
    parser = argparse.ArgumentParser(
        prog="python -m models.zoo",
        description=__doc__,
        epilog="\n".join(
            textwrap.fill(
                f"{title}: {' '.join(names)}", subsequent_indent="  ", break_on_hyphens=False
            )
            for title, names in listing.items()
        ),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("names", nargs="*", default=["core"], metavar="NAME", help="a model, a group, or all")
    add("--seeded", action="store_true", help="use seeded random weights; needs no network")
    add("--list", action="store_true", help="only print the folders that are not quantised")
    add("--out", type=Path, metavar="DIR", help="default .cache/zoo, or .cache/zoo-seeded")
    add("--jobs", type=int, default=1, metavar="N", help="models built at once (default 1)")
    add("--threads", type=int, metavar="N", help="threads per job (default: its share of cores)")
    args = parser.parse_args()

    if args.jobs < 1 or (args.threads is not None and args.threads < 1):
        parser.error("--jobs and --threads must be at least 1")
    args.threads = args.threads or max(1, (os.cpu_count() or 1) // args.jobs)
    args.out = args.out or CACHE / ("zoo-seeded" if args.seeded else "zoo")

    known = groups(args.seeded)
    args.names = list(dict.fromkeys(n for word in args.names for n in known.get(word, [word])))
    if unknown := [name for name in args.names if name not in known["all"]]:
        parser.error(f"no recipe for {', '.join(unknown)}; choose from {', '.join(known['all'])}")
    return args


def build_missing(names: list[str], args: argparse.Namespace) -> list[str]:
    """Build the folders that do not exist, and return the names of those that failed."""
    failed = []
    # A process per model returns its memory, and keeps one exporter's state from the next.
    with ProcessPoolExecutor(args.jobs, max_tasks_per_child=1) as pool:
        builds = {}
        for name in names:
            if (args.out / name / MODEL_FILE).exists():
                print(f"{name}: already built", flush=True)
            else:
                builds[pool.submit(build, name, args.out / name, args.seeded, args.threads)] = name
        for finished in as_completed(builds):
            name = builds[finished]
            if error := finished.exception():
                traceback.print_exception(error)
                failed.append(name)
            else:
                print(f"{name}: built in {args.out / name}", flush=True)
    return failed


def main() -> int:
    """Build what is missing, and return the exit status. One failure does not stop the rest."""
    args = parse_arguments()
    sources = {name: source for name in args.names if (source := CATALOG[name].source)}
    originals = list(dict.fromkeys(sources.get(name, name) for name in args.names))
    if args.list:
        print(*(os.path.relpath(args.out / name) for name in originals), sep="\n")
        return 0
    os.environ["OMP_NUM_THREADS"] = str(args.threads)  # PyTorch reads it in each new process.
    failed = build_missing(originals, args) + build_missing(list(sources), args)
    if failed:
        print(f"failed to build {', '.join(failed)}", file=sys.stderr)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
