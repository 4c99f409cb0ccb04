"""Each test runs in a scratch folder that has the project's data in it."""

import os
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pytest

import zipper

PROJECT = Path(__file__).resolve().parents[2]


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    (tmp_path / "data").symlink_to(PROJECT / "data")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(Path(zipper.__file__).parents[1]))


@pytest.fixture
def project():
    return PROJECT


@pytest.fixture
def table():
    """Key 1 stays, key 2 changes on the second day, and key 3 goes then."""
    table = zipper.Table("t", key="id")
    table.snapshot(pa.table({"id": [1, 2, 3], "v": ["a", "b", "c"]}), at="2024-01-01")
    table.snapshot(pa.table({"id": [1, 2], "v": ["a", "B"]}), at="2024-01-02")
    return table


@pytest.fixture
def python():
    """Runs a program in a new interpreter, and gives what it printed. A hang fails the test."""

    def run(program, *arguments):
        command = [sys.executable, "-c", program, *arguments]
        done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    return run


@pytest.fixture
def binary():
    return Path(os.environ["ZIPPER"])
