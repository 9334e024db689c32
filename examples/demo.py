"""Plans word count on edge.yaml, runs it on real text, and prints the commonest words."""

import argparse
import json
import runpy
import sys
import sysconfig
import tempfile
from collections import Counter
from pathlib import Path

HERE = Path(__file__).parent


def standard_library():
    folder = Path(sysconfig.get_path("stdlib"))
    return sorted(folder.glob("*.py"))


def anabranch(*arguments):
    """Run the command in this process, so that it alone answers Ctrl-C."""
    sys.argv = ["anabranch", *map(str, arguments)]
    try:
        runpy.run_module("anabranch", run_name="__main__")
    except SystemExit as end:
        if end.code:
            raise


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, help="default: Python's standard library")
    parser.add_argument("--seconds", type=float, default=25, help="how long the load lasts")
    parser.add_argument("--output", type=Path, help="keep all counts in this JSON Lines file")
    options = parser.parse_args()
    files = options.files or standard_library()
    for file in files:
        if not file.is_file():
            parser.error(f"{file} is not a file")
    print(
        f"Counting the words of {len(files)} file(s) under a load that rises and falls.\n",
        flush=True,
    )
    with tempfile.TemporaryDirectory() as scratch:
        output = options.output or Path(scratch, "counts.jsonl")
        anabranch(
            *["run", HERE / "demo_flow.py", "--network", HERE / "edge.yaml"],
            *["--period", f"{options.seconds / 25:g}s", "--", output, options.seconds, *files],
        )
        with output.open(encoding="utf-8") as lines:
            counts = Counter(dict(map(json.loads, lines)))
    print(f"\nTop words of {counts.total():,}:")
    for word, count in counts.most_common(10):
        print(f"{count:10,}  {word}")


if __name__ == "__main__":
    main()
