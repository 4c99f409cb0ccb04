"""Through the statements of `status --ddl`, an engine gets the old table, the new one or an error."""

import os
import re
import shutil
import subprocess
import uuid
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path

import deltalake
import pyarrow.dataset as ds
import pyspark
import pytest
from test_hive import needs_hadoop

KEYS = 30
TOTALS = "SELECT '#{0}', count(*), min(v), max(v) FROM {0} WHERE end_time = '9999-12-31'"


def load(table, value, flags=""):
    Path("in.csv").write_text("id,v\n" + "".join(f"{key},{value}\n" for key in range(KEYS)))
    return f"snapshot {table} in.csv --key id --at 2024-01-{value:02} --compat hive --file-rows 12 {flags}"


def hive(statements):
    """Runs Hive 1.2's own command line, on local MapReduce. Gives the rows that start with each #label."""
    script = Path(f"{uuid.uuid4()}.hql")
    script.write_text("".join(f"{statement.strip().rstrip(';')};\n" for statement in statements))
    [json] = (Path(pyspark.__file__).parent / "jars").glob("json-1*.jar")
    settings = {
        "hive.auto.convert.join": "false",
        "hive.cli.errors.ignore": "true",
        "hive.exec.counters.pull.interval": "50",
        "hive.exec.scratchdir": Path("scratch").resolve(),
        "hive.metastore.warehouse.dir": Path("warehouse").resolve(),
    }
    command = [f"{os.environ['ZIPPER_TEST_OLD_JAVA']}/bin/java", "-XX:TieredStopAtLevel=1", "-Dfile.encoding=UTF-8"]
    command += ["-cp", f"{os.environ['ZIPPER_TEST_OLD_SPARK']}/jars/*:{json}", "org.apache.hadoop.hive.cli.CliDriver"]
    command += [word for name, value in settings.items() for word in ("--hiveconf", f"{name}={value}")]
    printed = subprocess.run([*command, "-S", "-f", script], capture_output=True, text=True, check=False).stdout
    answers = {}
    # Parquet logs to the same stream, and may leave a line unfinished.
    for label, *cells in (row.split("\t") for row in re.findall(r"#(\w+\t.*)", printed)):
        answers.setdefault(label, []).append(cells)
    return answers


def killed_at_each_step(zipper, flags):
    """Gives the tables that a load leaves if it is killed before each change to the folder, and then a whole one."""
    zipper(load("base", 1))
    for calls in "/^rename", "/^link", "/^unlink":
        for nth in count(1):
            table = f"{calls[2:]}_{nth}"
            shutil.copytree("base", table)
            kill = ["strace", "-fqq", "-o/dev/null", f"-etrace={calls}", f"-einject={calls}:signal=KILL:when={nth}"]
            done = subprocess.run([*kill, zipper.binary, *load(table, 2, flags).split()], check=False)
            yield table
            if done.returncode == 0:
                break


def whole(value):
    return [str(KEYS), str(value), str(value)]


@pytest.mark.parametrize("flags", ["", "--retain 2h"])
def test_the_delta_log_that_the_statements_name_is_whole_after_any_kill(zipper, flags):
    seen = set()
    for table in killed_at_each_step(zipper, flags):
        [path] = re.findall(r"delta_scan\('(.*)'\)", zipper(f"status {table} --ddl duckdb"))
        rows = deltalake.DeltaTable(path).to_pyarrow_table().to_pylist()
        seen.add(tuple(row["v"] for row in rows if row["end_time"].year == 9999))
    assert seen == {(1,) * KEYS, (2,) * KEYS}
    assert f"delta.`file://{path}`" in zipper(f"status {table} --ddl spark")
    assert f"table_location => 'file://{path}'" in zipper(f"status {table} --ddl trino")


def test_a_reader_that_lists_the_folder_finds_no_file_of_an_unfinished_load(zipper):
    table = next(killed_at_each_step(zipper, ""))
    assert len(list(Path(table).glob("*=*/*"))) > len(list(Path(table).glob("*=*/*.parquet")))
    assert ds.dataset(table, partitioning="hive").to_table()["v"].to_pylist() == [1] * KEYS
    zipper(load(table, 2))
    assert list(Path(table).glob("*=*/_*")) == []


@needs_hadoop
@pytest.mark.parametrize("flags", ["", "--retain 2h"])
def test_hive_sees_no_mix_after_any_kill_and_the_table_after_the_next_write(zipper, flags):
    tables = list(killed_at_each_step(zipper, flags))
    shutil.copytree("link_1", "mended")
    zipper(load("mended", 2, flags))
    tables.append("mended")
    answers = hive(line for table in tables for line in (zipper(f"status {table} --ddl hive"), TOTALS.format(table)))
    assert all(rows in ([whole(1)], [whole(2)]) for rows in answers.values())
    assert (answers["rename_1"], answers[tables[-2]], answers["mended"]) == ([whole(1)], [whole(2)], [whole(2)])


@needs_hadoop
def test_hive_sees_no_mix_on_hdfs_while_loads_land(zipper):
    table = f"{os.environ['ZIPPER_TEST_HDFS']}/{uuid.uuid4()}/t"
    zipper(load(table, 1))
    with ThreadPoolExecutor() as threads:
        asking = threads.submit(hive, [zipper(f"status {table} --ddl hive"), *[TOTALS.format("t")] * 4])
        for day in range(2, 13):
            zipper(load(table, day, "--retain 2h" * (day > 6)))
    assert all(rows == whole(rows[1]) for rows in asking.result().get("t", []))
    assert hive([TOTALS.format("t")]) == {"t": [whole(12)]}
