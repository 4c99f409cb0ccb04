"""What the Python package costs beside the command line. The wheel must be installed where this runs."""

import sys
from importlib.util import find_spec

from bench import Bench, agree
from measure import ZIPPER, Run, process
from workload import Shape, day_of

FRAME = "zipper from a Polars frame"
WHEEL = "zipper, the wheel's command"
IMPORT = """
import time
began = time.perf_counter()
import {}
print(time.perf_counter() - began)
"""
# A job has its frame and its imports before the load begins.
APPLY = """
import sys, time, polars, zipper
home, file, day = sys.argv[1:]
frame = polars.read_parquet(file)
began = time.perf_counter()
zipper.Table(home).apply(frame, at=day)
print(time.perf_counter() - began)
"""


def timed_within(program: str, *arguments: object) -> Run:
    run = process([sys.executable, "-c", program, *arguments])
    run.seconds = float(run.output)
    return run


def python(bench: Bench) -> None:
    """The time of `import zipper`, and one increment from a frame against the same from Parquet."""
    if find_spec("zipper") is None:
        sys.exit(f"install the wheel first: {sys.executable} -m pip install .")
    for turn in range(1 + 5 * bench.runs):
        for module in ("duckdb", "zipper"):
            run = timed_within(IMPORT.format(module))
            # The first turn fills the page cache.
            if turn:
                bench.record("An import", f"import {module}", run)

    source = bench.workload(Shape(bench.rows))
    command, frame, wheel = keepers = bench.keepers(source.shape, [ZIPPER, FRAME, WHEEL])
    bench.turns(None, keepers, "first", {ZIPPER: source.snapshot()}, 0)
    for number in range(1, bench.runs + 1):
        changes, day, work = source.advance(), day_of(number), "One increment from Python"
        bench.record(work, ZIPPER, command.load("changes", changes, day))
        bench.record(work, FRAME, timed_within(APPLY, frame.home, changes, day))
        bench.record(work, WHEEL, process([sys.executable, "-m", "zipper", "apply", wheel.home, changes, "--at", day]))
    agree([keeper.answer() for keeper in keepers])
