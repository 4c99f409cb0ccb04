"""Each method does what its command does, with arguments and errors that suit Python."""

import json
import logging
import pickle
import subprocess
from datetime import date, datetime, timedelta, timezone
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pytest

import zipper


def values(rows):
    return [tuple(row.values()) for row in rows.to_list()]


def test_the_questions_give_the_command_lines_answers(table, binary):
    for words, rows in {
        "show t --at 2024-01-01 --versions": table.show(date(2024, 1, 1), versions=True),
        "show t --as-loaded 1 --select v --limit 2": table.show(as_loaded=1, select=["v"], limit=2),
        "history t 2": table.history(2),
        "history t --from 2024-01-02 --where id>1": table.history(from_="2024-01-02", where="id>1"),
        "changes t 2024-01-01 2024-01-02": table.changes("2024-01-01", to=date(2024, 1, 2)),
        "diff t 2024-01-01 2024-01-02": table.diff("2024-01-01", "2024-01-02"),
    }.items():
        printed = json.loads(subprocess.check_output([binary, *words.split(), "--format=json"]))
        assert printed and json.loads(json.dumps(rows.to_list(), default=str)) == printed, words
    assert sorted(values(table.as_of("2024-01-01"))) == [(1, "a"), (2, "b"), (3, "c")]
    assert [load["load"] for load in table.log().to_list()] == [1, 2]


def test_revisions(table):
    assert table.undo(2, dry_run=True).loads == [2] and len(values(table.show())) == 2
    with pytest.raises(zipper.Refused, match="no method asks first"):
        table.undo(2, yes=False)
    table.undo(2, defer=True)
    assert table.status().waiting_loads == 1 and table.publish().notes == ["published 1 deferred load"]
    for day in (3, 4, 5):
        table.apply(pa.table({"id": [1], "v": [str(day)]}), at=date(2024, 1, day))
    assert table.rollback("2024-01-02").loads == [3, 4, 5]
    assert table.erase(1, 2).versions_removed == 2 and values(table.show()) == [(3, "c")]
    table.apply(pa.table({"id": [3], "v": ["d"]}), at="2024-02-01")
    assert table.expire(date(2024, 3, 1)).versions_removed == 1
    assert table.erase(keys=pa.table({"id": [3]})).versions_removed == 1
    assert table.compact().notes and table.recover().notes == ["the log is sound, and stays as it is"]


def test_loads_that_say_less():
    table, days = zipper.Table("t", key="id", latest=["seen"]), [date(2024, 1, 1), date(2024, 1, 2)]
    copies = {"id": [1, 2, 1, 2], "a": list("wxyx"), "b": list("pqpq"), "seen": range(4), "dt": sorted(days * 2)}
    report = table.snapshot(pa.table(copies).to_reader(), dated_by="dt")
    assert [load["at"] for load in report.dates] == days and (report.inserted, report.updated) == (2, 1)
    table.apply(pa.table({"id": [1], "a": ["z"]}), partial=True, at="2024-01-03")
    table.apply(pa.table({"id": [1], "a": [None], "b": ["r"]}), partial="nulls", at="2024-01-04")
    assert values(table.show()) == [(1, "z", "r", 2), (2, "x", "q", 3)]
    with pytest.raises(zipper.Refused, match="`max_updates` 1"):
        table.apply(pa.table({"id": [1], "a": ["!"]}), partial=True, max_updates=0)
    assert table.snapshot(pa.table({"id": [2]}), keys_only=True, scope="id > 1", at="2024-01-05").deleted == 0
    assert table.snapshot(pa.table({"id": [2]}), keys_only=True, at="2024-01-06").deleted == 1


def test_alter_and_remembered_options(table):
    table.apply(pa.table({"id": [1], "v": [" x"]}), set={"v": "trim(v)"}, remember=True)
    table.apply(pa.table({"id": [2], "v": [" y"]}))
    table.alter(rename={"id": "no", "v": "value, new"}, forget_options=True)
    table.alter(add={"the tier": "string"}, default="'basic'")
    table.apply(pa.table({"no": [4], "value, new": [" z"]}))
    assert table.show().columns == ["no", "value, new", "the tier"]
    assert values(table.show()) == [(1, "x", "basic"), (2, "y", "basic"), (4, " z", "basic")]
    assert table.alter(drop="value, new").versions_removed == 3


def test_text_in_a_frame_is_read_by_the_options_for_text():
    table = zipper.Table("t", key="id", columns="id int, day date")
    table.apply(pa.table({"id": [1], "day": ["02/01/2024"]}), date_format="%d/%m/%Y")
    assert values(table.show()) == [(1, date(2024, 1, 2))]


def test_a_key_of_two_columns_is_a_tuple_and_is_never_taken_for_two_keys(table):
    with pytest.raises(zipper.Refused, match=r"the key is \(id\)"):
        table.erase((1, 2))
    prices = zipper.Table("prices", key=["day, local", "price"])
    day, price = date(2024, 1, 1), Decimal("-1.50")
    prices.snapshot(pa.table({"day, local": [day, day], "price": [price, -price]}))
    assert len(values(prices.history(day, price))) == len(values(prices.history((day, price)))) == 1
    assert prices.erase((day, price)).versions_removed == 1 and values(prices.show()) == [(day, -price)]


def test_a_history_goes_out_and_comes_back(table):
    table.export(Path("out"), format="csv")
    for name, source in {"files": Path("out").glob("*.csv"), "rows": table.history()}.items():
        copy = zipper.Table(name, key="id")
        assert not copy.exists()
        copy.import_(source)
        assert copy.exists() and values(copy.history()) == values(table.history())


def test_times_keep_their_zone_and_their_microseconds():
    table = zipper.Table("t", key="id", grain="timestamp", timezone="Asia/Shanghai", columns={"id": "int"})
    assert "created" in table.init().notes[0]
    table.apply(pa.table({"id": [1]}), at=datetime(2024, 1, 1, 8, 0, 0, 5))
    table.apply(pa.table({"id": [2]}), at=datetime(2024, 1, 1, 1, tzinfo=timezone(timedelta(hours=-2))))
    starts = [row["start_time"].isoformat() for row in table.history().to_list()]
    assert starts == ["2024-01-01T00:00:00.000005+00:00", "2024-01-01T03:00:00+00:00"]


def test_values_that_look_like_options_stay_values():
    Path("--help").write_text("id;v\n--quiet;-\n")
    table = zipper.Table("-t", key="id")
    table.snapshot("--help", null="-", delimiter=";")
    assert values(table.history("--quiet", select=["id", "v"])) == [("--quiet", None)]
    assert values(zipper.sql("-- a remark\nSELECT count(*) FROM t", t=table)) == [(1,)]


def test_a_query_is_only_ever_sql(python):
    Path("q.sql").write_text("SELECT 1")
    program = """
import os, zipper
read, write = os.pipe()
os.write(write, b"SELECT 1"), os.close(write), os.dup2(read, 0)
for query in ("-", "q.sql"):
    try:
        zipper.sql(query)
    except zipper.Refused:
        print("refused")
"""
    assert python(program).split() == ["refused"] * 2


def test_a_report_tells_what_was_skipped_and_replaced(table):
    rows = table.show().to_arrow()
    again, other = table.snapshot(rows, at="2024-01-02"), table.snapshot(rows[:1], at="2024-01-02", replace=True)
    assert (again.skipped, again.load, again.replaced) == (True, 2, [])
    assert (other.skipped, other.load, other.replaced) == (False, 3, [2])


def test_a_value_in_a_message_is_not_taken_for_an_option(table):
    with pytest.raises(zipper.Refused, match="pass --dry-run"):
        table.apply(pa.table({"id": ["pass --dry-run"], "v": ["a"]}))


def test_a_table_outlasts_a_change_of_folder_and_a_pickle(table, monkeypatch):
    monkeypatch.chdir("data")
    assert pickle.loads(pickle.dumps(table)).status().open_keys == 2


def test_plans_and_statements_are_text(table):
    report = table.apply(pa.table({"id": [9], "v": ["z"]}), explain="analyze")
    assert report.inserted == 1 and "FoldExec: load=3, metrics=" in report.plan
    assert "Exec" in zipper.sql("SELECT * FROM t", t=table, explain=True)
    assert table.location in table.status(ddl="duckdb")


def test_sql_over_time_from_a_file_and_to_one(table):
    Path("query").write_text("SELECT count(*) AS n FROM threads")
    assert sorted(row["n"] for row in zipper.sql(Path("query"), {"threads": table}, over_time=True).to_list()) == [2, 3]
    zipper.sql("COPY (SELECT count(*) AS n FROM o) TO 'n.csv'", o=Path("data/orders.csv"))
    assert Path("n.csv").read_text() == "n\n4\n"


def test_an_error_has_its_place_and_survives_a_pickle(table):
    Path("bad.csv").write_text("id,v\n1,a\nx,b\n")
    with pytest.raises(zipper.Refused) as raised:
        table.apply("bad.csv")
    error = pickle.loads(pickle.dumps(raised.value))
    assert (type(error), error.file, error.line, error.column) == (zipper.Refused, "bad.csv", 3, "id")
    with pytest.raises(zipper.Refused) as raised:
        table.snapshot(pa.table({"id": [2, 2], "v": ["x", "y"]}))
    assert raised.value.key == "id = 2"


@pytest.mark.parametrize(
    ("call", "advice"),
    [
        (lambda t: t.apply(t.show(), at="2999-01-01"), "pass allow_future=True"),
        (lambda t: t.snapshot(t.show(limit=0)), "pass `max_deletes` 2"),
        (lambda t: t.show(at="--key"), "'--key' is not a time"),
        (lambda t: t.show(select="nope"), "`select`: there is no column 'nope'"),
        (lambda t: t.apply("x", at="today", dated=True), "dated=True gives each load its time, so leave out `at`"),
        (lambda t: t.publish(retain="soon"), "`retain`: "),
        (lambda t: t.show(memory="1KiB"), "at least 64MiB"),
        (lambda t: t.erase(), "either as arguments"),
        (lambda t: t.apply(t.show(), input_format="csv"), "a frame has no `input_format`"),
        (lambda t: zipper.sql("SELECT * FROM u", t=t), "add it with a keyword: u=PATH"),
        (lambda t: zipper.sql("SELECT 1", t=t, T=t.show()), "two tables are named 'T'"),
        (lambda t: zipper.Table("new").apply(t.show()), "pass `key` with the columns"),
    ],
)
def test_advice_is_in_terms_of_python(table, call, advice):
    with pytest.raises(zipper.Refused) as raised:
        call(table)
    assert advice in str(raised.value)


@pytest.mark.parametrize(
    "call",
    [
        lambda t: t.apply("x", dryrun=True),
        lambda t: t.apply("x", dry_run="false"),
        lambda t: t.apply("x", at=1.5),
        lambda t: t.apply("x", set="v = 1"),
        lambda t: t.show(limit=True),
        lambda t: t.verify(at="today"),
        lambda t: t.apply([{"id": 1}]),
        lambda t: t.apply(t.show(), t.show()),
        lambda t: t.apply([]),
        lambda t: t.as_of(None),
        lambda t: t.erase(b"1"),
        lambda t: t.show(output="file"),
        lambda t: zipper.Table("t", kye="id"),
    ],
)
def test_a_wrong_call_is_a_type_error(table, call):
    with pytest.raises(TypeError):
        call(table)


def test_a_url_in_a_path_is_not_taken_for_a_folder():
    with pytest.raises(ValueError, match="give a URL as a str"):
        zipper.Table(Path("s3://lake/t"))


def test_checks_that_fail_raise(table):
    assert table.verify(table.show()).notes[0].startswith("rows: 2 equal")
    with pytest.raises(zipper.Damaged) as raised:
        table.verify(table.show(), at="2024-01-01")
    assert len(raised.value.rows) == 2
    with pytest.raises(zipper.Failed, match="2024-01-02"):
        table.status(fresh=timedelta(days=1))
    table.verify()
    next(Path("t").glob("*=live/*.parquet")).unlink()
    with pytest.raises(zipper.Damaged, match="is missing"):
        table.show().to_polars()


def test_the_dates_that_landed_before_a_bad_one_are_told():
    Path("2024-01-01.csv").write_text("id\n1\n")
    Path("2024-01-02.csv").write_text("id\nx\n")
    with pytest.raises(zipper.Refused) as raised:
        zipper.Table("t", key="id").snapshot("2024-*.csv", dated=True)
    assert [load["at"] for load in raised.value.rows] == [date(2024, 1, 1)]


def test_notes_are_logged_and_nothing_is_printed(table, caplog, capfd):
    caplog.set_level(logging.INFO)
    again = table.show()
    note = "skipped: this repeats load 2, which is already in the table"
    assert table.snapshot(again, at="2024-01-02", quiet=True).notes == [note] and not caplog.records
    table.snapshot(again, at="2024-01-02")
    assert caplog.record_tuples == [("zipper", logging.INFO, note)]
    assert capfd.readouterr() == ("", "")


def test_a_column_is_converted_for_a_reason():
    Path("1.csv").write_text('id,n,seen\n1,"1,200 kg",2024-01-01\n')
    table = zipper.Table("t", key="id")
    table.snapshot("1.csv", at="2024-01-01")
    table.alter(type={"n": "int"}, using="rtrim(n, ' kg')", thousands=",", time="seen", reason="ticket 12")
    assert values(table.show(select="n")) == [(1200,)]
    assert [line["reason"] for line in table.log().to_list()] == [None, "ticket 12"]


def test_an_import_is_replaced_and_comes_back():
    table = zipper.Table("t", key="id")
    for name in "old", "new":
        Path("history.csv").write_text(f"id,v,start_time,end_time\n1,{name},2024-01-01,\n")
        table.import_("history.csv", replace=True)
    assert values(table.history(select="v")) == [("new",)]
    table.undo(2, yes=True)
    assert values(table.history(select="v")) == [("old",)]
    table.verify()
