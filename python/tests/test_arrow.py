"""Rows cross to and from pandas, Polars, pyarrow and DuckDB."""

import gc
import uuid
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset
import pytest

import zipper

FULL = {
    "id": 1,
    "big": 2**62 + 1,
    "text": "a text that is too long to be inlined, 北京",
    "flag": True,
    "ratio": 0.5,
    "price": Decimal("-12.30"),
    "day": date(9999, 12, 31),
    "wall": datetime(9999, 12, 31, 1, 2, 3, 4),
    "instant": datetime(1969, 1, 1, tzinfo=UTC),
    "bytes": b"\0\xff",
    "list": [1, None],
    "struct": {"a": "x"},
}
ROWS = [FULL, dict.fromkeys(FULL) | {"id": 2}]
ARROW = pa.Table.from_pylist(ROWS)
PRODUCERS = {
    "pyarrow": lambda rows: rows,
    "batch": lambda rows: pa.RecordBatch.from_pylist(rows.to_pylist(), rows.schema),
    "slice": lambda rows: pa.concat_tables([rows, rows]).combine_chunks().slice(len(rows)),
    "reader": lambda rows: rows.to_reader(1),
    "dataset": pyarrow.dataset.dataset,
    "pandas": lambda rows: rows.to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.DataFrame,
    "lazy": lambda rows: pl.DataFrame(rows).lazy(),
    "duckdb": lambda rows: duckdb.connect().from_arrow(rows),
}
CONSUMERS = {
    "list": zipper.Rows.to_list,
    "to_arrow": lambda rows: rows.to_arrow().to_pylist(),
    "to_polars": lambda rows: rows.to_polars().to_dicts(),
    "pyarrow": lambda rows: pa.table(rows).to_pylist(),
    "polars": lambda rows: pl.DataFrame(rows).to_dicts(),
    "duckdb": lambda rows: pa.table(duckdb.sql("FROM rows")).to_pylist(),
}


@pytest.mark.parametrize("producer", PRODUCERS.values(), ids=PRODUCERS)
def test_each_library_gives_its_rows(producer):
    table = zipper.Table("t", key="id")
    table.snapshot(producer(ARROW), at="2024-01-01")
    assert table.show().to_list() == ROWS
    assert table.snapshot(ARROW, at="2024-01-02").unchanged == 2
    twice = zipper.sql("SELECT a.* FROM f a JOIN f b ON a.id = b.id ORDER BY a.id", f=producer(ARROW))
    assert twice.to_list() == twice.to_list() == ROWS
    empty = zipper.Table("empty", key="id")
    empty.apply(producer(ARROW.slice(0, 0)))
    assert empty.show().columns == list(FULL)


@pytest.mark.parametrize("consumer", CONSUMERS.values(), ids=CONSUMERS)
def test_each_library_takes_the_rows(consumer):
    table = zipper.Table("t", key="id")
    table.snapshot(ARROW)
    assert consumer(table.show()) == ROWS
    assert consumer(table.show(where="false")) == []


def test_pandas_rounds_no_integer_and_keeps_a_named_index():
    table = zipper.Table("t", key="id")
    table.snapshot(ARROW.select(["id", "big", "text", "day", "wall"]), at="2024-01-01")
    frame = table.show().to_pandas()
    assert frame["big"][0] == FULL["big"] and frame["big"].dtype == "Int64"
    assert table.snapshot(frame.set_index("id"), at="2024-01-02").unchanged == 2
    assert table.snapshot(frame.set_axis([7, 4]), at="2024-01-03").unchanged == 2
    assert table.history().to_pandas()["end_time"][0] == date(9999, 12, 31)


def test_polars_own_types():
    frame = pl.DataFrame(
        {"id": [1], "kind": ["a"], "level": ["hi"], "nothing": [None], "wait": [timedelta(seconds=90)]},
        schema_overrides={"kind": pl.Categorical, "level": pl.Enum(["lo", "hi"])},
    )
    table = zipper.Table("t", key="id")
    table.snapshot(frame)
    assert table.show().to_list() == [{"id": 1, "kind": "a", "level": "hi", "nothing": None, "wait": "PT90S"}]
    assert zipper.sql("FROM f SELECT *", f=frame).to_list() == frame.to_dicts()


def test_polars_nulls_within_lists_and_structs():
    frame = pl.DataFrame({"empty": [[]], "pair": [{"a": None, "b": [None]}]})
    assert zipper.sql("SELECT * FROM f", f=frame).to_list() == frame.to_dicts()


def test_uuids_and_maps():
    key, table = uuid.uuid4(), zipper.Table("t", key="id")
    tags = pa.array([[("a", 1)]], pa.map_(pa.string(), pa.int8()))
    table.snapshot(pa.table({"id": pa.array([key.bytes], pa.uuid()), "tags": tags}))
    assert table.history(key, select=["id", "tags"]).to_list() == [{"id": str(key), "tags": {"a": 1}}]


def test_a_large_frame_is_read_in_pieces_that_know_their_rows():
    count = 150_000
    frame = pl.DataFrame({"id": pl.int_range(count, eager=True).cast(str)})
    table = zipper.Table("t", key="id", columns={"id": "bigint"}, threads=2)
    report = table.snapshot(frame, at="2024-01-01", explain="analyze")
    assert report.inserted == count and "], partitions=1," not in report.plan
    assert table.as_of("2024-01-01").to_polars()["id"].sum() == count * (count - 1) // 2
    with pytest.raises(zipper.Refused) as raised:
        table.apply(pl.concat([frame, pl.DataFrame({"id": ["x"]})]))
    assert raised.value.line == count + 1


def test_buffers_are_shared_and_given_back():
    gc.collect()
    before = pa.total_allocated_bytes()
    frame = pa.table({"id": range(1000)})
    back = zipper.sql("SELECT * FROM f", f=frame).to_arrow()
    assert back["id"].chunk(0).buffers()[1].address == frame["id"].chunk(0).buffers()[1].address
    zipper.Table("t", key="id").snapshot(frame)
    del frame, back
    assert pa.total_allocated_bytes() == before


def test_a_stream_is_not_collected_on_its_way_in():
    held = []

    def batches():
        for start in range(0, 20_000, 1000):
            held.append(pa.total_allocated_bytes())
            yield pa.record_batch({"id": range(start, start + 1000)})

    stream = pa.RecordBatchReader.from_batches(pa.schema({"id": pa.int64()}), batches())
    assert zipper.Table("t", key="id").snapshot(stream).inserted == 20_000
    assert max(held) - min(held) < 3 * 8000


def test_rows_are_not_collected_on_their_way_out():
    endless = zipper.sql("SELECT value FROM range(1000000000000000)")
    assert pa.RecordBatchReader.from_stream(endless).read_next_batch().num_rows > 0
    assert repr(endless).endswith("(the first 20 rows)")


def test_a_stream_that_fails_halfway_loads_nothing(table):
    def batches():
        yield pa.record_batch({"id": [1], "v": ["z"]})
        raise OSError("the source went away")

    schema = pa.schema({"id": pa.int64(), "v": pa.string()})
    with pytest.raises(zipper.Failed, match="the source went away"):
        table.snapshot(pa.RecordBatchReader.from_batches(schema, batches()))
    with pytest.raises(zipper.Failed, match="the source went away"):
        zipper.sql("SELECT * FROM f", f=pa.RecordBatchReader.from_batches(schema, batches()))
    assert table.status().loads == 2


def test_a_query_that_fails_halfway_never_looks_whole():
    rows = zipper.sql("SELECT 1 / (value - 50000) FROM range(100000)")
    with pytest.raises(zipper.Refused, match="Divide by zero"):
        rows.to_polars()
    reader = pa.RecordBatchReader.from_stream(rows)
    for why in ("Divide by zero", "an earlier batch failed"):
        with pytest.raises(pa.ArrowInvalid, match=why):
            reader.read_all()


def test_two_relations_of_one_duckdb_connection():
    left, right = duckdb.sql("FROM range(3)"), duckdb.sql("FROM range(5)")
    assert zipper.sql("SELECT count(*) AS n FROM a, b", a=left, b=right).to_list() == [{"n": 15}]


def test_rows_stay_as_they_were_when_asked(table):
    before = table.show()
    table.apply(pa.table({"id": [1], "v": ["z"]}))
    table.compact()
    assert before.to_list() == [{"id": 1, "v": "a"}, {"id": 2, "v": "B"}]


def test_a_notebook_gets_a_table_in_which_values_stay_text():
    html = zipper.sql("SELECT '<b>' AS \"a&b\", NULL AS n")._repr_html_()
    assert "<th>a&amp;b</th>" in html and "<td>&lt;b&gt;</td><td>NULL</td>" in html
    assert zipper.sql("FROM range(21) SELECT *")._repr_html_().count("<td>") == 20
