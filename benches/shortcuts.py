"""What each hand-tuned path gains, and how this build compares with another."""

import re
import shutil
from dataclasses import replace

from bench import Bench, agree
from measure import ZIPPER, Run, process
from workload import Shape, day_of

UNITS = {"ns": 1e-9, "µs": 1e-6, "ms": 1e-3, "s": 1.0}


def compute_seconds(run: Run, operators: str) -> Run:
    """The time of some operators in the output of --explain=analyze."""
    times = re.findall(rf"^ *(?:{operators})\b.*elapsed_compute=([\d.]+)(\w+)", run.output, re.MULTILINE)
    return Run(sum(float(number) * UNITS[unit] for number, unit in times), run.peak_bytes, 0, 0)


def shortcuts(bench: Bench) -> None:
    """`--other` names a build that was made with ZIPPER_WITHOUT_SHORTCUTS=1."""
    source = bench.workload(Shape(bench.rows))
    table, trial = bench.keepers(source.shape, [ZIPPER, "zipper trial"])
    first = source.snapshot()
    table.load("first", first, day_of(0), settled=False)
    source.advance(deletes=True)
    second, shuffled = source.snapshot(), source.snapshot(shuffled=True)

    def compare(work: str, words: list[object], is_fresh: bool = False) -> None:
        for name, binary in {"with": bench.binary, "without": bench.other}.items() if bench.other else ():
            trial.clear()
            if not is_fresh:
                shutil.copytree(table.home, trial.home)
            bench.record(work, name, process([binary, *words]))

    for _ in range(bench.runs):
        load = ["snapshot", trial.home, "--key", "id", "--at"]
        compare("Own text pages: a first load", [*load, day_of(0), first], is_fresh=True)
        compare("The sieve: a snapshot", [*load, day_of(1), second])
        compare("The sieve: a shuffled snapshot", [*load, day_of(1), shuffled])

        for order, file in {"ordered": second, "shuffled": shuffled}.items():
            trial.clear()
            # A first snapshot would not sort ordered rows at all.
            ours = process([bench.binary, "apply", *load[1:], day_of(0), file, "--explain=analyze"])
            query = ["sql", "--table", f"t={file}", "SELECT * FROM t ORDER BY id", "--explain=analyze"]
            theirs = process([bench.binary, *query])
            work = f"Sorting {order} rows, in seconds of all threads"
            bench.record(work, "RunSort and RangeSort", compute_seconds(ours, "RunSort|RangeSort"))
            bench.record(work, "DataFusion's sort", compute_seconds(theirs, "SortExec|SortPreservingMergeExec"))


def versus(bench: Bench) -> None:
    """This build against the one that `--other` names, such as the last release."""
    source = bench.workload(Shape(bench.rows))
    this, other = bench.keepers(source.shape, ["zipper, this build", "zipper, the other"])
    both = [replace(other, binary=bench.other or bench.binary), this]
    first = source.snapshot()
    for _ in range(bench.runs):
        bench.turns("Builds: first load", both, "first", {ZIPPER: first}, 0)
    for _ in range(bench.runs):
        bench.turns("Builds: increment", both, "changes", {ZIPPER: source.advance()}, source.day)
    for _ in range(bench.runs):
        late = source.with_late_rows(source.advance())
        bench.turns("Builds: increment with late rows", both, "changes", {ZIPPER: late}, source.day)
    for work, shuffled in {"Builds: snapshot": False, "Builds: shuffled snapshot": True}.items():
        for _ in range(bench.runs):
            source.advance(deletes=True)
            bench.turns(work, both, "snapshot", {ZIPPER: source.snapshot(shuffled)}, source.day)
    total = f"SELECT count(*), sum(balance) FROM as_of(t, '{day_of(3)}')"
    facts = source.facts()
    join = "SELECT count(*), sum(balance) FROM o JOIN t FOR SYSTEM_TIME AS OF o.placed AS m ON m.id = o.member"
    for _ in range(3 * bench.runs):
        for keeper in both:
            ask: dict[str, list[object]] = {
                "sum as of a day": ["sql", "--table", f"t={keeper.home}", total],
                "one key's history": ["history", keeper.home, bench.rows // 3],
                "facts joined at their own times": ["sql", "--table", f"t={keeper.home}", f"--table=o={facts}", join],
            }
            for work, words in ask.items():
                bench.record(f"Builds: {work}", keeper.name, process([keeper.binary, *words]))
    for keeper in both:
        for number in range(2, 2 + bench.runs):
            bench.record("Builds: undo", keeper.name, process([keeper.binary, "undo", keeper.home, number, "--yes"]))
        bench.record("Builds: compact", keeper.name, process([keeper.binary, "compact", keeper.home]))
    agree([keeper.answer() for keeper in both])
