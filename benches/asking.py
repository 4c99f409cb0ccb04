"""Questions that a history is kept for: facts joined at their own times, and a query over all of time."""

import shutil
import sys
from dataclasses import replace
from pathlib import Path

import duckdb
from bench import Bench, agree
from measure import ZIPPER, process
from suites import QUERY
from workload import FIRST_DAY, Shape, day_of

DUCKDB = "DuckDB ASOF JOIN, query alone"
TOTAL = "SELECT count(*), sum(p.price) FROM"
OVER_TIME = {
    "a count by city": "SELECT city, count(*) AS n FROM t GROUP BY city",
    "a count and a sum by level": "SELECT level, count(*) AS n, sum(balance) AS total FROM t GROUP BY level",
    "two columns of every row": "SELECT id, city FROM t",
}


def prices(bench: Bench, keys: int, versions: int, facts: int) -> tuple[Path, Path]:
    """A table in which every key changes every hour, and facts of random keys and times."""
    shutil.rmtree(bench.work, ignore_errors=True)
    bench.work.mkdir(parents=True)
    table, changes, orders = (bench.work / name for name in ("prices", "changes.parquet", "orders.parquet"))
    first = f"TIMESTAMPTZ '{FIRST_DAY.replace(year=2015)} 00:00:00+00'"
    with duckdb.connect() as db:
        db.execute("SET enable_progress_bar = false")
        db.execute(f"""COPY (SELECT range // {versions} AS id, range AS price,
                                    {first} + to_hours(range % {versions}) AS changed
                             FROM range({keys * versions})) TO '{changes}'""")
        db.execute(f"""COPY (SELECT (hash(range) % {keys})::BIGINT AS item,
                                    {first} + to_seconds((hash(-range) % {versions * 3600})::BIGINT) AS placed
                             FROM range({facts})) TO '{orders}'""")
    process([bench.binary, "apply", table, changes, "--key", "id", "--time", "changed", "--grain", "timestamp"], False)
    return table, orders


def as_of_joins(bench: Bench) -> None:
    rows = bench.rows
    for keys, versions, facts in [(10, 3000, rows * 3 // 100), (10, 30_000, rows * 3 // 10), (rows, 2, rows)]:
        table, orders = prices(bench, keys, versions, facts)
        work = f"As-of join of {facts:,} facts with {keys:,} keys of {versions:,} versions"
        ours = f"{TOTAL} o JOIN t FOR SYSTEM_TIME AS OF o.placed AS p ON p.id = o.item"
        files = f"read_parquet('{table}/*=*/*.parquet')"
        theirs = f"{TOTAL} '{orders}' o ASOF JOIN {files} p ON p.id = o.item AND o.placed >= p.start_time"
        for _ in range(bench.runs):
            run = process([bench.binary, "sql", "-t", f"t={table}", "-t", f"o={orders}", ours, "--format", "csv"])
            peer = process([sys.executable, "-c", QUERY, theirs])
            answer, seconds = peer.output.splitlines()
            agree([run.output.splitlines()[1], answer])
            bench.record(work, ZIPPER, run)
            bench.record(work, DUCKDB, replace(peer, seconds=float(seconds)))


def over_time(bench: Bench) -> None:
    source = bench.workload(Shape(bench.rows // 10))
    [table] = bench.keepers(source.shape, [ZIPPER])
    table.load("first", source.snapshot(), day_of(0), settled=False)
    for number in range(1, 366):
        table.load("changes", source.advance(), day_of(number), settled=False)
    day, sql = day_of(183), [bench.binary, "sql", "-t", f"t={table.home}", "--output"]
    year, one_day = bench.work / "year.parquet", bench.work / "day.parquet"
    for name, query in OVER_TIME.items():
        work, of_the_day = f"A year of {name}", query.replace("FROM t", f"FROM as_of(t, '{day}')")
        for _ in range(bench.runs):
            bench.record(work, ZIPPER, process([*sql, year, "--over-time", query]))
            bench.record(work, "the same query for one day", process([*sql, one_day, of_the_day]))
        valid = (
            f"SELECT * EXCLUDE (start_time, end_time) FROM '{year}' WHERE start_time <= '{day}' AND '{day}' < end_time"
        )
        checksum = "SELECT count(*), sum(hash(r)) FROM ({}) r"
        agree([duckdb.execute(checksum.format(rows)).fetchall()[0] for rows in (valid, f"FROM '{one_day}'")])


def asking(bench: Bench) -> None:
    as_of_joins(bench)
    over_time(bench)
