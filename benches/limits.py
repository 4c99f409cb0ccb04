"""Work under `--memory` and `--threads`."""

import shutil
from dataclasses import replace
from datetime import datetime, timedelta

from bench import Bench, agree
from measure import ZIPPER, process
from workload import Shape, day_of


def scale(bench: Bench) -> None:
    for rows in (bench.rows, bench.rows * 10):
        source = bench.workload(Shape(rows))
        [table] = bench.keepers(source.shape, [ZIPPER])
        table.options, name = ["--memory", "2GiB"], f"{rows:,} rows"
        first = source.snapshot()
        bench.record("First load under 2 GiB", name, table.load("first", first, day_of(0)))
        first.unlink()
        for day in range(1, bench.runs + 1):
            bench.record("One increment under 2 GiB", name, table.load("changes", source.advance(), day_of(day)))
        source.advance(deletes=True)
        shuffled = source.snapshot(shuffled=True)
        expected = source.db.sql(f"SELECT count(*), sum(balance) FROM '{shuffled}'").fetchall()[0]
        source.db.close()
        bench.record("Shuffled snapshot under 2 GiB", name, table.load("snapshot", shuffled, day_of(source.day)))
        total = "SELECT count(*), sum(balance) FROM as_of(t, now())"
        answer = process([bench.binary, "sql", "--table", f"t={table.home}", total, "--format", "csv"], settled=False)
        agree([answer.output.splitlines()[1], ",".join(map(str, expected))])


def bounds(bench: Bench) -> None:
    """Each command that holds rows, with a fraction of the memory that they take."""
    source = bench.workload(Shape(bench.rows, changed=0.2))
    table, imported, free = bench.keepers(source.shape, [ZIPPER, "zipper imported", "zipper without a limit"])
    table.options, work = ["--memory", "256MiB"], "Under 256 MiB, with 20% changed"

    def command(name: str, *words: object) -> None:
        bench.record(work, name, process([bench.binary, *words, *table.options]))

    first, changes = source.snapshot(shuffled=True), source.advance()
    source.advance(deletes=True)
    loads = {"first": first, "changes": changes, "snapshot": source.snapshot(shuffled=True)}
    names = ["shuffled first load", "increment", "shuffled snapshot"]
    for day, (name, (step, file)) in enumerate(zip(names, loads.items(), strict=True)):
        bench.record(work, name, table.load(step, file, day_of(day)))
        if step != "changes":
            free.load(step, file, day_of(day), settled=False)
    command("verify", "verify", table.home)
    command("compact", "compact", table.home)
    command("undo of the increment", "undo", table.home, 2, "--yes")
    command("export", "export", table.home, bench.work / "export")
    command("import", "import", imported.home, bench.work / "export", "--key", table.key)
    agree([keeper.answer() for keeper in (table, imported, free)])
    command("undo of the first load", "undo", table.home, 1, "--yes")

    free.clear()
    run = replace(free, options=["--threads", 1]).load("first", first, day_of(0))
    bench.facts[work] = f"With `--threads 1`, a first load keeps {run.cpu_seconds / run.seconds:.2f} cores busy."


def extremes(bench: Bench) -> None:
    """Inputs whose shape, and not their size, could use memory: very many columns, and very many changes to one key."""
    shutil.rmtree(bench.work, ignore_errors=True)
    bench.work.mkdir(parents=True)
    wide, hot = bench.work / "wide.csv", bench.work / "hot.csv"
    wide.write_text(",".join(f"c{i}" for i in range(500)) + "\n" + ",".join(f"v{i}" for i in range(500)) + "\n")
    moments = (datetime(2024, 1, 1) + timedelta(seconds=i) for i in range(1_000_000))
    hot.write_text("id,v,at\n" + "".join(f"1,{i},{moment}\n" for i, moment in enumerate(moments)))
    changes: list[object] = [hot, "--key", "id", "--time", "at", "--memory", "64MiB", "--grain"]
    loads: dict[str, list[object]] = {
        "one row of 500 columns": [wide, "--key", "c0"],
        "a million changes to one key under 64 MiB, by day": [*changes, "day"],
        "the same, each a version": [*changes, "timestamp"],
    }
    for number, (name, words) in enumerate(loads.items()):
        bench.record("Extreme shapes", name, process([bench.binary, "apply", bench.work / str(number), *words]))
