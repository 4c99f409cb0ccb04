"""Loads that say less, each against the load that says everything."""

import shutil
from dataclasses import replace
from pathlib import Path

from bench import Bench, agree
from measure import ZIPPER, process
from workload import Shape, day_of


def years(bench: Bench) -> None:
    source = bench.workload(Shape(bench.rows))
    table, trial = bench.keepers(source.shape, [ZIPPER, "zipper trial"])
    table.load("first", source.snapshot(), day_of(0), settled=False)
    changes = source.advance(deletes=True)
    full, scope = source.snapshot(), f"id < {bench.rows // 10}"

    def part(name: str, query: str) -> Path:
        source.db.execute(f"COPY ({query}) TO '{source.folder / name}'")
        return source.folder / name

    def fresh() -> None:
        trial.clear()
        shutil.copytree(table.home, trial.home)

    loads: dict[tuple[str, str], dict[str, tuple[Path, list[object]]]] = {
        ("Partial rows", "changes"): {
            "whole rows": (changes, []),
            "--partial, with the balance and the time": (
                part("balances.parquet", f"SELECT id, balance, update_time FROM '{changes}'"),
                ["--partial"],
            ),
        },
        ("Keys alone, and a scope", "snapshot"): {
            "a full snapshot": (full, []),
            "--keys-only": (part("keys.parquet", f"SELECT id FROM '{full}'"), ["--keys-only"]),
            "--scope, a tenth of the keys": (part("tenth.parquet", f"FROM '{full}' WHERE {scope}"), ["--scope", scope]),
        },
    }
    for (work, step), contenders in loads.items():
        for _ in range(bench.runs):
            open_rows = []
            for name, (file, options) in contenders.items():
                fresh()
                bench.record(work, name, replace(trial, options=options).load(step, file, day_of(1)))
                open_rows.append(trial.open_rows())
            if step == "changes":
                agree(open_rows)
    for name, words in {"--rename": ["--rename", "city=town"], "--drop": ["--drop", "level", "--yes"]}.items():
        fresh()
        bench.record("Altering a column", name, process([bench.binary, "alter", trial.home, *words]))
