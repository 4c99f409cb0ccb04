"""Hive's own SerDe and an old Spark read every column type of a table, and of an export, made for Hive."""

import json
import os
import subprocess
import uuid
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path

import duckdb
import pyarrow.parquet as pq
import pyspark
import pytest

# For each type, two values as zipper reads them and as Spark writes them. A third row is all NULL.
TYPES = {
    "boolean": [(True, "true"), (False, "false")],
    "tinyint": [(-128, "-128"), (127, "127")],
    "smallint": [(-32768, "-32768"), (32767, "32767")],
    "int": [(-(2**31), "'-2147483648'"), (7, "'7'")],
    "bigint": [(-(2**63), "'-9223372036854775808'"), (2**53 + 1, "'9007199254740993'")],
    "float": [(0.1, "'0.1'"), ("NaN", "'NaN'")],
    "double": [(5e-324, "'4.9E-324'"), ("-inf", "'-Infinity'")],
    "decimal(1,0)": [(-9, "'-9'"), (0, "'0'")],
    "decimal(9,2)": [("-9999999.99", "'-9999999.99'"), ("1.28", "'1.28'")],
    "decimal(18,4)": [("99999999999999.9999", "'99999999999999.9999'"), ("-0.0001", "'-0.0001'")],
    "decimal(38,10)": [("-" + "9" * 28 + ".5", "'-" + "9" * 28 + ".5'"), ("12.3", "'12.3'")],
    "string": [("张三", "'张三'"), ("", "''")],
    "binary": [("00ff", "unhex('00ff')"), ("0a", "unhex('0a')")],
    "date": [("1969-12-31", "'1969-12-31'"), ("9999-12-31", "'9999-12-31'")],
    "timestamp": [("1969-12-31 23:59:59.999999", "'1969-12-31 23:59:59.999999'"), ("9999-12-31", "'9999-12-31'")],
    "timestamptz": [
        ("2024-04-07T09:30:00.5+08:00", "'2024-04-07 01:30:00.5'"),
        ("2001-09-09T01:46:40Z", "'2001-09-09 01:46:40'"),
    ],
    "array<int>": [([1, None], "array(1, NULL)"), ([], "array()")],
    "map<string,decimal(5,2)>": [
        ({"a": -1.5}, "map('a', -1.5)"),
        ({"b": None}, "map('b', CAST(NULL AS decimal(2,1)))"),
    ],
    "struct<City:string,n:int>": [
        ({"City": "北京", "n": 1}, "struct('北京', 1)"),
        ({"City": "", "n": 2}, "struct('', 2)"),
    ],
    "struct<city:string,seen:array<timestamp>>": [
        ({"city": "Köln", "seen": ["2024-04-07 09:30:00"]}, "struct('Köln', array('2024-04-07 09:30:00'))"),
        ({"city": None, "seen": None}, "struct(CAST(NULL AS string), CAST(NULL AS array<string>))"),
    ],
}
NAMES = [f"c{number}" for number in range(len(TYPES))]
# Enough for several pages, and for a dictionary in each column.
KEYS = 20_000
SERDE = "SET spark.sql.hive.convertMetastoreParquet=false"
needs_hadoop = pytest.mark.skipif("ZIPPER_TEST_HDFS" not in os.environ, reason="needs .ci/with-hdfs")


def spark_type(kind):
    return kind.replace("timestamptz", "timestamp")


def make(zipper, table, flags):
    """Loads every type on one day, and deletes a key on the next."""
    rows = [[values[which][0] for values in TYPES.values()] for which in (0, 1)] + [[None] * len(TYPES)]
    lines = (json.dumps({"id": key, **dict(zip(NAMES, rows[key % 3], strict=True))}) for key in range(KEYS))
    Path("rows.jsonl").write_text("\n".join(lines))
    columns = ", ".join(f"{name} {kind}" for name, kind in zip(NAMES, TYPES, strict=True))
    zipper(f"snapshot {table} rows.jsonl --key id --at 2024-01-01 --columns 'id int, {columns}' {flags}")
    zipper(f"snapshot {table} rows.jsonl --at 2024-01-02 --where 'id > 0'")


def distinct_rows(label, source, names):
    return f"SELECT DISTINCT '{label}', id % 3, to_json(struct({', '.join(names)})) FROM {source}"


def expected_rows(way, names):
    def row(which):
        cells = [values[which][1] if which < 2 else "NULL" for values in TYPES.values()]
        casts = (f"CAST({c} AS {spark_type(k)}) AS {n}" for c, k, n in zip(cells, TYPES, NAMES, strict=True))
        return f"SELECT {which} AS id, {', '.join(casts)}"

    return distinct_rows(f"{way} expected", f"({' UNION ALL '.join(map(row, range(3)))}) AS literals", names)


def files_table(zipper, table):
    """Hive's table of every file, under the view's name. The view itself is for Hive alone."""
    return ";".join(zipper(f"status {table} --ddl hive").split(";")[:2]).replace("_rows`", "`")


def statements(zipper, root):
    """Those that put a metastore on a table of each grain, and on an export of a table that is not for Hive."""
    make(zipper, f"{root}/days", "--compat hive --open-end null")
    make(zipper, f"{root}/instants", "--grain timestamp")
    zipper(f"alter {root}/instants --compat hive")
    make(zipper, "plain", "")
    zipper(f"export plain {root}/exported --compat hive")
    exported = files_table(zipper, "plain").split("PARTITIONED")[0].replace("`plain`", "exported")
    return [
        *(files_table(zipper, f"{root}/{table}") for table in ("days", "instants")),
        f"{exported} STORED AS PARQUET LOCATION '{root}/exported'",
    ]


def questions(way, names=NAMES):
    """Each has a label that starts with `way`."""
    yield expected_rows(way, names)
    noons = ("'2024-01-01 12:00:00'", "'2024-01-02 12:00:00'")
    counts = ", ".join(f"sum(if(start_time <= {at} AND (end_time IS NULL OR {at} < end_time), 1, 0))" for at in noons)
    for table in ("days", "instants", "exported"):
        yield distinct_rows(f"{way} {table}", table, names)
        yield f"SELECT '{way} {table} valid', {counts}, sum(id) FROM {table}"


def ask(home, script, **variables):
    """Runs Spark's own command line on loopback, in a zone other than the tables', and gives each label's rows."""
    Path("script.sql").write_text("".join(f"{statement};\n" for statement in script))
    settings = ["ui.enabled=false", "driver.host=127.0.0.1", "sql.shuffle.partitions=1"]
    command = [home / "bin/spark-class", "org.apache.spark.deploy.SparkSubmit", "--master", "local[1]"]
    command += [word for setting in settings for word in ("--conf", f"spark.{setting}")]
    command += ["--driver-java-options", "-XX:TieredStopAtLevel=1 -Dfile.encoding=UTF-8"]
    command += ["--class", "org.apache.spark.sql.hive.thriftserver.SparkSQLCLIDriver", "spark-internal"]
    variables |= {"SPARK_HOME": str(home), "SPARK_LOCAL_IP": "127.0.0.1", "TZ": "Asia/Shanghai", "LC_ALL": "C.UTF-8"}
    command = ["bash", *command, "-S", "-f", "script.sql"]
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, check=False)
    answers = {}
    for label, *cells in (line.split("\t") for line in sorted(done.stdout.splitlines())):
        answers.setdefault(label, []).append(cells)
    return answers, done


def check(answers, way, names=NAMES):
    expected = answers[f"{way} expected"]
    assert len(expected) == 3 and list(json.loads(expected[0][1])) == names
    for table in ("days", "instants", "exported"):
        assert answers[f"{way} {table}"] == expected, (way, table)
        assert answers[f"{way} {table} valid"] == [[str(KEYS), str(KEYS - 1), str(sum(range(KEYS)))]], (way, table)


def test_the_serde_of_hive_2_3_reads_every_type_but_only_if_made_for_it(zipper, tmp_path):
    script = [SERDE, *statements(zipper, tmp_path), *questions("serde")]
    script += [files_table(zipper, "plain"), distinct_rows("plain", "plain", NAMES)]
    answers, done = ask(Path(pyspark.__file__).parent, script)
    assert "serde exported valid" in answers, done.stderr[-5000:]
    check(answers, "serde")
    assert done.returncode and "plain" not in answers


@needs_hadoop
def test_spark_2_4_and_the_serde_of_hive_1_2_read_every_type_from_hdfs(zipper):
    root = f"{os.environ['ZIPPER_TEST_HDFS']}/{uuid.uuid4()}"
    # Hive 1.2 fails on any timestamp within a list or a struct, which the last column has.
    script = [SERDE, *statements(zipper, root), *questions("serde", NAMES[:-1])]
    # Spark's own reader takes every timestamp for an instant.
    script += [SERDE.replace("false", "true"), "SET spark.sql.session.timeZone=UTC", *questions("spark")]
    home, java = Path(os.environ["ZIPPER_TEST_OLD_SPARK"]), os.environ["ZIPPER_TEST_OLD_JAVA"]
    answers, done = ask(home, script, JAVA_HOME=java)
    assert done.returncode == 0, done.stderr[-5000:]
    check(answers, "serde", NAMES[:-1])
    check(answers, "spark")


@needs_hadoop
def test_the_parquet_reader_of_hive_1_2_finds_true_bounds_in_a_spliced_file(zipper):
    """Spark hands a SerDe no condition. Hive does, and skips a file by these."""
    for number, rows in enumerate(["1,5\n2,\n3,7\n", "1,5\n2,\n"], 1):
        Path("rows.csv").write_text(f"id,n\n{rows}" + "".join(f"{key},6\n" for key in range(4, 40)))
        zipper(f"snapshot t rows.csv --key id --at 1970-01-0{number + 1} --compat hive --open-end null")
    [file] = Path("t").resolve().glob("*=live/*.parquet")
    Path("bounds.js").write_text(f"""
        var hadoop = Packages.org.apache.hadoop, reader = Packages.parquet.hadoop.ParquetFileReader;
        var footer = reader.readFooter(new hadoop.conf.Configuration(), new hadoop.fs.Path("file://{file}"));
        for each (var chunk in footer.blocks[0].columns) print(chunk.path, chunk.statistics);""")
    java, jars = f"{os.environ['ZIPPER_TEST_OLD_JAVA']}/bin/java", f"{os.environ['ZIPPER_TEST_OLD_SPARK']}/jars/*"
    command = [java, "-cp", jars, "jdk.nashorn.tools.Shell", "bounds.js"]
    bounds = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    assert "[n] min: 5, max: 7, num_nulls: 1" in bounds
    assert "[end_time] min: 2, max: 2, num_nulls: 38" in bounds


def test_current_readers_read_it_too(zipper):
    make(zipper, "t", "--compat hive")
    wanted = {"c8": Decimal("1.28"), "c11": "", "c14": datetime(9999, 12, 31), "end_time": date(9999, 12, 31)}
    query = f"SELECT {', '.join(wanted)} FROM 't/*=*/*.parquet' WHERE id = 1"
    assert duckdb.sql(query).fetchall() == [tuple(wanted.values())]
    rows = pq.read_table("t", columns=list(wanted), filters=[("id", "=", 1)], coerce_int96_timestamp_unit="us")
    assert rows.to_pylist() == [wanted]
