"""These tests run the binary that ZIPPER names, in a scratch folder that has the project's data in it."""

import json
import os
import shlex
import subprocess
from datetime import date
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import servers

PROJECT = Path(__file__).resolve().parents[2]


class Zipper:
    def __init__(self):
        self.binary = Path(os.environ["ZIPPER"]).resolve()

    def __call__(self, line, status=0):
        done = subprocess.run([self.binary, *shlex.split(line)], capture_output=True, text=True, check=False)
        assert done.returncode == status, done.stderr
        return done.stderr if status else done.stdout

    def rows(self, line):
        return [json.loads(row) for row in self(f"{line} --format jsonl").splitlines()]


@pytest.fixture
def zipper(tmp_path, monkeypatch):
    runner = Zipper()
    (tmp_path / "data").symlink_to(PROJECT / "data")
    monkeypatch.chdir(tmp_path)
    return runner


@pytest.fixture(scope="session")
def postgres():
    with servers.postgres(settings=["--fsync=off", "--timezone=Asia/Shanghai"]) as server:
        yield server


@pytest.fixture(scope="session")
def mariadb():
    with servers.mariadb(settings=["--innodb-flush-log-at-trx-commit=0"]) as server:
        yield server


@pytest.fixture(params=["postgres", "mariadb"])
def database(request):
    """Each server in turn, without a table named `source`."""
    server = request.getfixturevalue(request.param)
    server("DROP TABLE IF EXISTS source")
    return server


@pytest.fixture
def pages(zipper):
    """Makes the table `t`, of several pages of the kinds that zipper encodes itself, and gives its rows."""

    def text(key):
        is_null = key % 7 == 3 or 16_000 < key < 25_000
        return None if is_null else f"{key}号" * (20_000 if key % 4001 == 1 else key % 9)

    def make(open_end):
        keys, first, second = range(25_100), date(2024, 1, 1), date(2024, 3, 1)
        for day, held in {first: keys, second: [key for key in keys if key % 100]}.items():
            pq.write_table(pa.table({"id": held, "v": [text(key) for key in held]}), "copy.parquet")
            zipper(f"snapshot t copy.parquet --key id --at {day} --open-end {open_end}")
        never = None if open_end == "null" else date.fromisoformat(open_end)
        return [(key, text(key), first, never if key % 100 else second) for key in keys]

    return make
