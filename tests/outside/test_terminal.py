"""What a person sees, on a real pseudo-terminal."""

import contextlib
import os
import pty
import shlex
import subprocess

import pytest


@pytest.fixture
def screen(zipper):
    zipper("snapshot shops data/shops --dated --key id")

    def run(line, typed="", **variables):
        ours, theirs = pty.openpty()
        command, variables = [zipper.binary, *shlex.split(line)], {"TERM": "xterm", **variables}
        with subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs, env=variables):
            os.close(theirs)
            os.write(ours, typed.encode())
            shown = b""
            # Linux reports the other end's closing as an error.
            with contextlib.suppress(OSError):
                while more := os.read(ours, 65536):
                    shown += more
        os.close(ours)
        return shown.decode().replace("\r\n", "\n")

    return run


def test_diff_shows_old_and_new_of_what_changed(screen):
    shown = screen("diff shops 2017-01-01 2017-01-02", NO_COLOR="1")
    assert "~  2   shop_name: 南店 → 南一店\n" in shown
    assert "\x1b" not in shown
    assert "\x1b[31m南店" in screen("diff shops 2017-01-01 2017-01-02")


def test_one_key_is_a_timeline_with_its_gaps(screen, zipper):
    zipper("snapshot shops data/shops/2017-01-01.csv --at 2017-01-05")
    first, gap, last = screen("history shops 3", NO_COLOR="1").splitlines()[2:]
    assert first.startswith("█")
    assert "·" in gap
    assert "(deleted)" in gap
    assert "█>" in last
    assert "*南一店" in screen("history shops 2", NO_COLOR="1")


def test_a_huge_result_is_cut_only_on_a_terminal(screen, zipper):
    query = "sql 'SELECT * FROM range(5000)'"
    *rows, note = screen(query, NO_COLOR="1").splitlines()[2:]
    assert len(rows) == 100
    assert "--output" in note
    assert len(zipper.rows(query)) == 5000


def test_undo_asks_first(screen, zipper):
    before = zipper("history shops")
    assert "Go on?" in screen("undo shops 2", typed="n\n")
    assert zipper("history shops") == before
    screen("undo shops 2", typed="y\n")
    assert zipper("history shops") != before


@pytest.fixture
def wide(zipper):
    """A table whose long value changes only at its end."""
    long, numbers = "lorem ipsum " * 20, ",".join(["123456"] * 12)
    header = "id,note," + ",".join(f"n{number}" for number in range(12))
    for day, ending in [(1, "before"), (2, "after")]:
        with open("wide.csv", "w") as file:
            print(header, *(f"{key},{long}{ending},{numbers}" for key in range(8)), sep="\n", file=file)
        zipper(f"snapshot wide wide.csv --key id --at 2024-01-0{day}")


@pytest.mark.usefixtures("wide")
@pytest.mark.parametrize("line", ["history wide 1", "diff wide 2024-01-01 2024-01-02 --where 'id > 5'"])
def test_the_part_of_a_long_value_that_changed_is_shown(screen, line):
    shown = screen(f"{line} --quiet", NO_COLOR="1", COLUMNS="70")
    assert "before" in shown
    assert "after" in shown
    assert max(map(len, shown.splitlines())) <= 70


@pytest.mark.usefixtures("wide")
def test_wide_rows_fit_the_terminal(screen):
    *many, note = screen("show wide", NO_COLOR="1", COLUMNS="70").splitlines()
    assert len(many) == 2 + 8
    assert "no room for" in note
    few = screen("show wide --limit 2", NO_COLOR="1", COLUMNS="70").splitlines()
    assert few.count("n11   123456") == 2
    assert max(map(len, many + few)) <= 70
