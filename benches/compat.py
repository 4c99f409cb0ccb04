"""What files that Hive reads cost, in size and in time."""

from dataclasses import replace

from bench import Bench, agree
from measure import ZIPPER, process, size
from workload import Shape, day_of


def compat(bench: Bench) -> None:
    source = bench.workload(Shape(bench.rows))
    plain, hive = bench.keepers(source.shape, [ZIPPER, "zipper --compat hive"])
    both = [plain, replace(hive, options=["--compat", "hive"])]
    first = source.snapshot()
    for _ in range(bench.runs):
        bench.turns("For Hive: first load", both, "first", {ZIPPER: first}, 0)
    for _ in range(bench.runs):
        bench.turns("For Hive: increment", both, "changes", {ZIPPER: source.advance()}, source.day)
    for _ in range(bench.runs):
        source.advance(deletes=True)
        bench.turns("For Hive: snapshot", both, "snapshot", {ZIPPER: source.snapshot()}, source.day)

    total = f"SELECT count(*), sum(balance), max(update_time) FROM as_of(t, '{day_of(1)}')"
    exported = bench.work / "exported"
    for _ in range(bench.runs):
        answers = []
        for keeper in both:
            run = process([bench.binary, "sql", "--table", f"t={keeper.home}", total])
            bench.record("For Hive: a sum as of a day", keeper.name, run)
            answers.append(run.output)
            run = process([bench.binary, "export", keeper.home, exported, "--overwrite"])
            bench.record("For Hive: export", keeper.name, replace(run, disk_bytes=size(exported)))
        agree(answers)
    for _ in range(bench.runs):
        for wanted in ("hive", "none"):
            run = process([bench.binary, "alter", plain.home, "--compat", wanted])
            bench.record("For Hive: alter", f"--compat {wanted}", replace(run, disk_bytes=size(plain.home)))
