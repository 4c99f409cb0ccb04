"""While loads wait, other engines see the whole table as it was last published."""

import shutil
from datetime import date, timedelta
from pathlib import Path

import polars as pl
from test_readers import each_reader


def seen():
    return {reader: sorted(tuple(row.values()) for row in rows) for reader, rows in each_reader()}


def test_readers_see_the_last_published_table_through_checkpoints_and_recovery(zipper):
    Path("first.csv").write_text("id,v\n1,a\n2,a\n")
    zipper("snapshot t first.csv --key id --at 2024-01-01")
    published = seen()
    for number in range(1, 56):
        Path("day.csv").write_text(f"id,v\n1,{number}th\n")
        zipper(f"apply t day.csv --at {date(2024, 1, 1) + timedelta(days=number)} --defer")
    assert list(Path("t/_delta_log").glob("*.checkpoint.parquet"))
    assert seen() == published
    assert pl.scan_delta("t").filter(pl.col("end_time") == date.max).collect().height == 2

    history = zipper("history t")
    shutil.rmtree("t/_delta_log")
    zipper("recover t")
    assert (seen(), zipper("history t")) == (published, history)

    zipper("publish t")
    assert {len(rows) for rows in seen().values()} == {57}
