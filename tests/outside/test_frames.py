"""What pandas and pyarrow write loads as they would show it."""

import uuid
from datetime import datetime

import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pyarrow.orc
import pyarrow.parquet as pq
import pytest

UUID = "0f8fad5b-d9cb-469f-a165-70867728950e"


@pytest.mark.parametrize("write", [pd.DataFrame.to_parquet, pyarrow.feather.write_feather])
def test_row_labels_are_no_column_and_a_named_range_is_one(zipper, write):
    frame = pd.DataFrame({"id": [10, 12, 14], "v": ["a", "b", "c"]})
    write(frame.set_axis([7, 4, 9]), "labelled")
    write(frame[["v"]].set_axis(pd.RangeIndex(10, 16, 2, name="id")), "ranged")
    zipper("snapshot t labelled --key id --at 2024-01-01")
    assert zipper.rows("snapshot t ranged --at 2024-01-02")[0]["unchanged"] == 3
    assert zipper.rows("show t") == frame.to_dict("records")


def test_durations_and_periods_keep_their_unit(zipper):
    moments = ["1969-11-30 23:59:58", "2024-04-07 09:30:05"]
    periods = {f"in_{name}": pd.PeriodIndex(moments, freq=name) for name in ["Y", "Q", "M", "W", "D", "h", "min", "s"]}
    for day, unit in enumerate(["s", "ns"], 1):
        waits = pd.to_timedelta(["90s", "1s"]).as_unit(unit)
        pd.DataFrame({"id": [1, 2], "wait": waits, **periods}).to_parquet("in.parquet")
        zipper(f"snapshot t in.parquet --key id --at 2024-01-0{day}")
    rows = zipper.rows("history t")
    assert [row["wait"] for row in rows] == ["PT90S", "PT1S"]
    for name, values in periods.items():
        printed = [str(value.start_time if name in ["in_h", "in_min", "in_s"] else value) for value in values]
        assert [row[name].replace("T", " ") for row in rows] == printed


def test_uuid_and_json_columns_keep_their_meaning(zipper):
    keys = pa.array([uuid.UUID(UUID).bytes], pa.uuid())
    for day, doc in enumerate(['{"a": 1, "b": 2}', '{"b":2,"a":1}'], 1):
        pq.write_table(pa.table({"id": keys, "doc": pa.array([doc], pa.json_())}), "in.parquet", store_schema=False)
        zipper(f"snapshot t in.parquet --key id --at 2024-01-0{day}")
    assert [(row["id"], row["doc"]) for row in zipper.rows(f"history t {UUID.upper()}")] == [(UUID, '{"a": 1, "b": 2}')]
    zipper("snapshot bytes in.parquet --key id --columns 'id binary, doc string'")
    assert zipper.rows("show bytes")[0]["id"] == UUID.replace("-", "")


@pytest.mark.parametrize("open_writer", [pa.ipc.new_file, pa.ipc.new_stream])
def test_arrow_files_and_streams_load(zipper, open_writer):
    rows = pa.table({"id": [1, 2], "v": pa.array(["a", None]).dictionary_encode()})
    with open_writer("in", rows.schema, options=pa.ipc.IpcWriteOptions(compression="lz4")) as writer:
        writer.write_table(rows, 1)
    zipper("snapshot t in --key id")
    assert zipper.rows("show t") == rows.to_pylist()


def test_old_and_far_dates_stay_what_they_are(zipper):
    rows = pa.table({"_col0": [1], "_col1": [datetime(1, 1, 1).date()]})
    pyarrow.orc.write_table(rows, "000000_0")
    zipper("snapshot t 000000_0 --key id --columns 'id int, born date'")
    assert zipper.rows("show t") == [{"id": 1, "born": "0001-01-01"}]
    rows = pa.table({"until": [datetime(9999, 12, 31)]})
    pq.write_table(rows, "old.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    assert zipper.rows("sql --table old.parquet 'SELECT * FROM old'") == [{"until": "9999-12-31T00:00:00"}]
