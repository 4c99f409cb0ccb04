"""Every column type arrives exactly from a live server, or is refused with a cast that helps."""

import re
import shlex
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow.parquet as pq
import pytest

UUID = "0f8fad5b-d9cb-469f-a165-70867728950e"
NINES = "9" * 38

# The type at the source, a value as SQL, the type here, and the value here.
POSTGRES = [
    ("boolean", "true", "bool", True),
    ("smallint", "-32768", "int16", -32768),
    ("integer", "2147483647", "int32", 2**31 - 1),
    ("bigint", "-9223372036854775807", "int64", 1 - 2**63),
    ("oid", "4294967295", "int64", 2**32 - 1),
    ("real", "0.5", "float", 0.5),
    ("double precision", "'-infinity'", "double", float("-inf")),
    ("double precision", "0.1", "double", 0.1),
    ("numeric(38,0)", f"-{NINES}", "decimal128(38, 0)", Decimal(f"-{NINES}")),
    ("numeric(38,37)", f"9.{NINES[1:]}", "decimal128(38, 37)", Decimal(f"9.{NINES[1:]}")),
    ("numeric(12,3)", "10000.05", "decimal128(12, 3)", Decimal("10000.05")),
    ("numeric(5,2)", "0", "decimal128(5, 2)", 0),
    ("numeric(3,-2)", "12300", "decimal128(5, 0)", 12300),
    ("numeric(2,6)", "0.000012", "decimal128(6, 6)", Decimal("0.000012")),
    ("numeric", "-0.000000000000000001", "decimal128(38, 18)", Decimal("-1e-18")),
    ("numeric(60,2)", f"{NINES}0.25", "string", f"{NINES}0.25"),
    ("text", "E'北京\\t\\\\N\\n😀'", "string", "北京\t\\N\n😀"),
    ("varchar(9)", "''", "string", ""),
    ("char(4)", "'ab'", "string", "ab"),
    ("bytea", "'\\x00ff'", "binary", b"\0\xff"),
    ("date", "'1582-10-10'", "date32[day]", date(1582, 10, 10)),
    ("date", "'infinity'", "date32[day]", date.max),
    ("timestamp", "'1969-12-31 23:59:59.999999'", "timestamp[us]", datetime(1969, 12, 31, 23, 59, 59, 999999)),
    ("timestamp", "'-infinity'", "timestamp[us]", datetime.min),
    ("timestamptz", "'2024-04-07 09:30+08'", "timestamp[us, tz=UTC]", datetime(2024, 4, 7, 1, 30, tzinfo=UTC)),
    ("time", "'24:00'", "string", "24:00:00"),
    ("timetz", "'09:30:00.5+05:45'", "string", "09:30:00.5+05:45"),
    ("interval", "'1 month -2 days 3 seconds'", "string", "1 mon -2 days +00:00:03"),
    ("weather", "'rain'", "string", "rain"),
    ("amount", "1.5", "decimal128(6, 2)", Decimal("1.5")),
    ("pair", "(1, NULL)", "string", "(1,)"),
    ("bit(5)", "B'00101'", "string", "00101"),
    ("json", '\'{"b": 1.10,  "a": []}\'', "string", '{"b": 1.10,  "a": []}'),
    ("jsonb", '\'{"b":1.10,"a":[]}\'', "string", '{"a": [], "b": 1.10}'),
    ("uuid", f"'{UUID.upper()}'", "string", UUID),
    ("inet", "'10.0.0.1'", "string", "10.0.0.1"),
    ("int4range", "'[1,5]'", "string", "[1,6)"),
    ("integer[]", "'{1,NULL,3}'", "list<element: int32>", [1, None, 3]),
    ("text[]", "'{}'", "list<element: string>", []),
    ("numeric(4,1)[]", "'{1.5}'", "list<element: decimal128(4, 1)>", [Decimal("1.5")]),
    ("date[]", "'{2024-04-07}'", "list<element: date32[day]>", [date(2024, 4, 7)]),
    ("weather[]", "'{sun,rain}'", "list<element: string>", ["sun", "rain"]),
    ("uuid[]", f"'{{{UUID}}}'", "list<element: string>", [UUID]),
]

MARIADB = [
    ("boolean", "7", "int8", 7),
    ("tinyint", "-128", "int8", -128),
    ("tinyint unsigned", "255", "int16", 255),
    ("smallint unsigned", "65535", "int32", 65535),
    ("mediumint", "-8388608", "int32", -(2**23)),
    ("mediumint unsigned", "16777215", "int32", 2**24 - 1),
    ("int(12) unsigned zerofill", "4294967295", "int64", 2**32 - 1),
    ("bigint", "-9223372036854775808", "int64", -(2**63)),
    ("bigint unsigned", "18446744073709551615", "decimal128(20, 0)", 2**64 - 1),
    ("year", "2155", "int16", 2155),
    ("float", "16777215", "float", 16777215),
    ("double", "0.30000000000000004", "double", 0.1 + 0.2),
    ("decimal(38,0)", f"-{NINES}", "decimal128(38, 0)", Decimal(f"-{NINES}")),
    ("decimal(8,2) unsigned zerofill", "1.5", "decimal128(8, 2)", Decimal("1.5")),
    ("decimal(3,3)", "-0.001", "decimal128(3, 3)", Decimal("-0.001")),
    ("decimal(65,2)", f"{NINES}0.25", "string", f"{NINES}0.25"),
    ("bit(1)", "1", "int64", 1),
    ("bit(12)", "b'100000000001'", "int64", 2049),
    ("bit(64)", "18446744073709551615", "decimal128(20, 0)", 2**64 - 1),
    ("varchar(9)", "'北京\\t😀 '", "string", "北京\t😀 "),
    ("varchar(9) CHARACTER SET gbk", "'北京'", "string", "北京"),
    ("varchar(9) COLLATE utf8mb4_bin", "'NULL'", "string", "NULL"),
    ("char(4)", "'ab'", "string", "ab"),
    ("longtext", "''", "string", ""),
    ("binary(3)", "x'ff'", "binary", b"\xff\0\0"),
    ("blob", "x'00ff'", "binary", b"\0\xff"),
    ("enum('sun','rain')", "'rain'", "string", "rain"),
    ("set('a','b','c')", "'c,a'", "string", "a,c"),
    ("json", "'{\"b\": 1.10}'", "string", '{"b": 1.10}'),
    ("uuid", f"'{UUID.upper()}'", "string", UUID),
    ("inet6", "'::1'", "string", "::1"),
    ("date", "'1000-01-01'", "date32[day]", date(1000, 1, 1)),
    ("date", "'0000-00-00'", "date32[day]", None),
    ("datetime(6)", "'9999-12-31 23:59:59.999999'", "timestamp[us]", datetime.max),
    ("datetime", "'0000-00-00 00:00:00'", "timestamp[us]", None),
    ("timestamp NULL", "'2024-04-07 09:30'", "timestamp[us, tz=UTC]", datetime(2024, 4, 7, 1, 30, tzinfo=UTC)),
    ("time(3)", "'-838:59:59.5'", "string", "-838:59:59.500"),
    ("point", "point(0, 0)", "binary", bytes(4) + b"\1\1\0\0\0" + bytes(16)),
]


def stored(zipper):
    zipper("show t --output t.parquet")
    return pq.read_table("t.parquet").sort_by("id")


@pytest.mark.parametrize("what", ["--source-table source", "--key id --query 'SELECT * FROM source -- all'"])
def test_every_type_arrives_exactly(zipper, database, what):
    cases = POSTGRES if database.scheme == "postgres" else MARIADB
    if cases is POSTGRES:
        database("""DROP TYPE IF EXISTS weather, amount, pair; CREATE TYPE weather AS ENUM ('sun', 'rain');
            CREATE DOMAIN amount AS numeric(6,2); CREATE TYPE pair AS (a int, b int)""")
    columns = ", ".join(f"c{place} {case[0]}" for place, case in enumerate(cases))
    database(f"""CREATE TABLE source (id int PRIMARY KEY, {columns});
        INSERT INTO source VALUES (1, {", ".join(case[1] for case in cases)}); INSERT INTO source (id) VALUES (2)""")
    zipper(f"snapshot t {database.url()} {what}")
    got = [(str(column.type), *column.to_pylist()) for column in stored(zipper).columns[1:]]
    assert got == [(kind, value, None) for _, _, kind, value in cases]


def test_json_is_compared_by_value(zipper, database):
    database("""CREATE TABLE source (id int PRIMARY KEY, doc json);
        INSERT INTO source VALUES (1, '{"a":1,"b":2}'), (2, '{"a":1}')""")
    zipper(f"snapshot t {database.url()} --source-table source --at 2024-04-07")
    database("""UPDATE source SET doc = '{"b": 2, "a": 1}'""")
    [report] = zipper.rows(f"snapshot t {database.url()} --source-table source --at 2024-04-08")
    assert (report["updated"], report["unchanged"]) == (1, 1)


@pytest.mark.parametrize(
    ("server", "kind", "text"),
    [
        ("postgres", "numeric(5,2)", "NaN"),
        ("postgres", "numeric", "0.0000000000000000001"),
        ("postgres", "numeric", "100000000000000000000"),
        ("postgres", "integer[][]", "{{1,2},{3,4}}"),
        ("postgres", "integer[]", "[0:1]={1,2}"),
        ("postgres", "date", "0044-03-15 BC"),
        ("postgres", "timestamp", "294276-12-31 00:00:00"),
        ("mariadb", "date", "2024-00-15"),
    ],
)
def test_a_value_that_no_type_holds_is_refused_with_a_cure(zipper, request, server, kind, text):
    database = request.getfixturevalue(server)
    database(f"""DROP TABLE IF EXISTS source; CREATE TABLE source (id int PRIMARY KEY, odd {kind});
        INSERT INTO source VALUES (1, '{text}')""")
    message = zipper(f"snapshot t {database.url()} --source-table source", status=2)
    assert "column 'odd'" in message
    query = re.search(r"--query '(.*)\.\.\.'", message)[1] + "id FROM source;"
    zipper(f"snapshot t {database.url()} --key id --query {shlex.quote(query)}")
    assert zipper.rows("show t") == [{"odd": text, "id": 1}]
    zipper(f"snapshot u {database.url()} --source-table source --exclude odd")
    assert zipper.rows("show u") == [{"id": 1}]
