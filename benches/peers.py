"""How other tools' users keep the same history: peers.py PEER STEP HOME FILE DAY KEY

STEP is first, changes or snapshot. It prints the step's seconds, without the interpreter's start and imports.
"""

import os
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any

OPEN = date(9999, 12, 31)


@dataclass(frozen=True)
class Job:
    step: str
    home: Path
    file: str
    day: date
    key: list[str]

    def same_key(self, left: str, right: str) -> str:
        return " AND ".join(f"{left}.{column} = {right}.{column}" for column in self.key)

    def opened(self, source: str) -> str:
        return f"SELECT *, DATE '{self.day}' AS start_time, DATE '{OPEN}' AS end_time FROM {source}"


@contextmanager
def timed() -> Iterator[None]:
    began = time.perf_counter()
    yield
    print(time.perf_counter() - began)


def connect(database: str | Path = ":memory:") -> Any:
    import duckdb

    db = duckdb.connect(database)
    db.execute("SET enable_progress_bar = false; SET preserve_insertion_order = false")
    return db


def find_changes(db: Any, job: Job) -> None:
    """Leaves the new versions in `fresh`, and the keys whose open version ends in `ending`."""
    values = [column for column in db.sql(f"FROM '{job.file}'").columns if column not in job.key]
    differs = " OR ".join(f"h.{column} IS DISTINCT FROM s.{column}" for column in values)
    pairs = f"(FROM history WHERE end_time = '{OPEN}') h ON {job.same_key('s', 'h')} WHERE {differs}"
    if job.step == "changes":
        db.execute(f"CREATE TEMP TABLE fresh AS SELECT s.* FROM '{job.file}' s LEFT JOIN {pairs}")
        db.execute(f"CREATE TEMP VIEW ending AS SELECT {', '.join(job.key)} FROM fresh")
        return
    either = ", ".join(f"coalesce(s.{column}, h.{column}) AS k_{column}" for column in job.key)
    db.execute(f"CREATE TEMP TABLE moved AS SELECT s.*, {either} FROM '{job.file}' s FULL JOIN {pairs}")
    db.execute(f"CREATE TEMP VIEW fresh AS SELECT {', '.join(job.key + values)} FROM moved WHERE id IS NOT NULL")
    db.execute(f"CREATE TEMP VIEW ending AS SELECT {', '.join(f'k_{c} AS {c}' for c in job.key)} FROM moved")


def rewritten(job: Job) -> str:
    """The classic recipe: all history with some ends changed, and the new versions."""
    ends = f"CASE WHEN h.end_time = DATE '{OPEN}' AND e.id IS NOT NULL THEN DATE '{job.day}' ELSE h.end_time END"
    return f"""SELECT h.* EXCEPT (end_time), {ends} AS end_time
               FROM history h LEFT JOIN ending e ON {job.same_key("h", "e")} UNION ALL {job.opened("fresh")}"""


def duckdb_parquet(job: Job) -> None:
    db, history, draft = connect(), job.home / "history.parquet", job.home / "draft.parquet"
    with timed():
        query = job.opened(f"'{job.file}'")
        if job.step != "first":
            db.execute(f"CREATE VIEW history AS FROM '{history}'")
            find_changes(db, job)
            query = rewritten(job).replace("EXCEPT", "EXCLUDE")
        db.execute(f"COPY ({query}) TO '{draft}'")
        draft.replace(history)


def duckdb_file(job: Job) -> None:
    connect().close()
    with timed(), connect(job.home / "store.duckdb") as db:
        if job.step == "first":
            db.execute("SET preserve_insertion_order = true")
            db.execute(f"CREATE TABLE history AS {job.opened(repr(job.file))}")
            return
        db.begin()
        find_changes(db, job)
        ended = f"{job.same_key('h', 'e')} AND h.end_time = '{OPEN}'"
        db.execute(f"UPDATE history h SET end_time = '{job.day}' FROM ending e WHERE {ended}")
        db.execute(f"INSERT INTO history {job.opened('fresh')}")
        db.commit()


def polars(job: Job) -> None:
    import polars as pl

    history, draft = job.home / "history.parquet", job.home / "draft.parquet"
    with timed():
        span = {"start_time": pl.lit(job.day), "end_time": pl.lit(OPEN)}
        source, is_open = pl.scan_parquet(job.file), pl.col("end_time") == OPEN
        result = source.with_columns(**span)
        if job.step == "changes":
            old, source = pl.scan_parquet(history), source.collect().lazy()
            matched = old.filter(is_open).join(source.select(job.key), on=job.key, how="semi")
            unmatched = source.join(matched, on=source.collect_schema().names(), how="anti", nulls_equal=True)
            fresh = unmatched.collect(engine="streaming")
            if len(job.key) == 1:
                is_ending = pl.col("id").is_in(fresh["id"].implode())
            else:
                old = old.join(fresh.lazy().select(*job.key, ending=True), on=job.key, how="left")
                is_ending = pl.col("ending").is_not_null()
            ends = pl.when(is_open & is_ending).then(pl.lit(job.day)).otherwise("end_time")
            kept = old.with_columns(end_time=ends).drop("ending", strict=False)
            result = pl.concat([kept, fresh.lazy().with_columns(**span)])
        result.sink_parquet(draft, compression="snappy", maintain_order=False)
        draft.replace(history)


def datafusion_by_hand(job: Job) -> None:
    """The classic recipe on DataFusion's own operators."""
    from datafusion import SessionContext

    session, history, draft = SessionContext(), job.home / "history", job.home / "draft"
    with timed():
        session.register_parquet("source", job.file)
        query = job.opened("source")
        if job.step == "changes":
            session.register_parquet("history", history)
            values = [column for column in session.table("source").schema().names if column not in job.key]
            differs = " OR ".join(f"(h.{column} IS DISTINCT FROM s.{column})" for column in values)
            current = f"(SELECT * FROM history WHERE end_time = DATE '{OPEN}') h ON {job.same_key('s', 'h')}"
            fresh = session.sql(f"SELECT s.* FROM source s LEFT JOIN {current} WHERE {differs}").cache()
            session.register_view("fresh", fresh)
            session.register_view("ending", fresh.select(*job.key))
            query = rewritten(job)
        session.sql(query).write_parquet(draft, compression="snappy")
        shutil.rmtree(history, ignore_errors=True)
        draft.rename(history)


def delta_merge(job: Job) -> None:
    import deltalake

    db = connect()
    with timed():
        if job.step == "first":
            rows = db.sql(f"SELECT *, true AS is_open FROM ({job.opened(repr(job.file))})")
            deltalake.write_deltalake(job.home, rows.to_arrow_reader(), partition_by=["is_open"])
            return
        table = deltalake.DeltaTable(job.home)
        open_files = [file for file in table.file_uris() if "is_open=true" in file]
        db.execute(f"CREATE VIEW history AS FROM read_parquet({open_files})")
        find_changes(db, job)
        fresh = f"*, true AS is_open FROM ({job.opened('fresh')})"
        source = db.sql(f"SELECT id AS target, {fresh} UNION ALL SELECT NULL, {fresh}").to_arrow_table()
        on = "t.id = s.target AND t.is_open = true"
        merge = table.merge(source, on, source_alias="s", target_alias="t", streamed_exec=False)
        merge.when_matched_update({"end_time": "s.start_time", "is_open": "false"})
        merge.when_not_matched_insert_all(predicate="s.target IS NULL", except_cols=["target"]).execute()
    table.vacuum(retention_hours=0, dry_run=False, enforce_retention_duration=False)


def spark(job: Job) -> None:
    """Timed on a session that has started, and has done the same work once."""
    from pyspark.sql import SparkSession

    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    builder = SparkSession.builder.master("local[*]").config("spark.driver.memory", "6g")
    builder = builder.config("spark.ui.enabled", "false").config("spark.ui.showConsoleProgress", "false")
    session = builder.config("spark.sql.shuffle.partitions", os.cpu_count()).getOrCreate()
    history, draft = job.home / "history", job.home / "draft"

    def work() -> None:
        source = session.read.parquet(job.file)
        source.createOrReplaceTempView("source")
        query = job.opened("source")
        if job.step == "changes":
            old = session.read.parquet(str(history))
            old.createOrReplaceTempView("history")
            current = old.where(old.end_time == OPEN).join(source.select(job.key).hint("broadcast"), job.key, "semi")
            fresh = source.join(current, [source[c].eqNullSafe(current[c]) for c in source.columns], "anti").cache()
            fresh.createOrReplaceTempView("fresh")
            fresh.select(job.key).hint("broadcast").createOrReplaceTempView("ending")
            query = rewritten(job)
        session.sql(query).write.mode("overwrite").parquet(str(draft))
        session.catalog.clearCache()

    work()
    with timed():
        work()
        shutil.rmtree(history, ignore_errors=True)
        draft.rename(history)
    # The JVM's memory and writes count as this process's only once it has been waited for.
    gateway: Any = session.sparkContext._gateway
    session.stop()
    gateway.proc.communicate()


def dbt(job: Job) -> None:
    """Timed by dbt itself: the snapshot alone, without starting and parsing."""
    from dbt.cli.main import dbtRunner

    deletes = "invalidate" if job.step == "snapshot" else "ignore"
    files = {
        "dbt_project.yml": "name: bench\nprofile: bench\nflags: {send_anonymous_usage_stats: false}\n",
        "profiles.yml": f"bench: {{target: t, outputs: {{t: {{type: duckdb, path: '{job.home}/store.duckdb'}}}}}}\n",
        "macros/now.sql": f"{{% macro snapshot_get_time() %}} TIMESTAMP '{job.day}' {{% endmacro %}}",
        "snapshots/history.sql": f"""{{% snapshot history %}}
            {{{{ config(unique_key='id', strategy='timestamp', updated_at='update_time', hard_deletes='{deletes}') }}}}
            SELECT * FROM '{job.file}' {{% endsnapshot %}}""",
    }
    for name, text in files.items():
        (job.home / name).parent.mkdir(exist_ok=True)
        (job.home / name).write_text(text)
    os.chdir(job.home)
    outcome: Any = dbtRunner().invoke(["snapshot", "--quiet", "--no-version-check"])
    if not outcome.success:
        sys.exit(f"dbt failed: {outcome.exception or outcome.result}")
    print(outcome.result[0].execution_time)


def daily_copy(job: Job) -> None:
    with timed(), open(shutil.copy(job.file, job.home / f"{job.day}.parquet"), "rb") as copy:
        os.fsync(copy.fileno())


RECIPES: dict[str, Callable[[Job], None]] = {
    "DuckDB on Parquet": duckdb_parquet,
    "DuckDB, own file": duckdb_file,
    "Polars": polars,
    "DataFusion, by hand": datafusion_by_hand,
    "delta-rs MERGE": delta_merge,
    "Spark": spark,
    "dbt on DuckDB": dbt,
    "a copy a day": daily_copy,
}

if __name__ == "__main__":
    peer, step, home, file, day, key = sys.argv[1:]
    Path(home).mkdir(parents=True, exist_ok=True)
    RECIPES[peer](Job(step, Path(home), file, date.fromisoformat(day), key.split(",")))
