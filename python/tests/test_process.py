"""The package is a good guest in its process: threads, signals, forks and limits."""

import io
import sys
import threading
import types
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow as pa
import pytest

import zipper

SCHEMA = pa.schema({"id": pa.int64(), "v": pa.string()})
LINUX = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")


def files():
    return sorted(Path("t").rglob("*.*"))


@LINUX
def test_importing_and_working_change_nothing_and_need_no_library(python):
    python("""
import os, resource, sys
resource.setrlimit(resource.RLIMIT_NOFILE, (200, 400))
import threading
threading.Thread().start()  # The C library takes a signal of its own with the first thread.
def state():
    status = [line for line in open("/proc/self/status") if line.startswith(("SigCgt", "SigIgn", "THP_"))]
    return status, open("/proc/self/limits").read(), dict(os.environ)
before = state()
import zipper
assert state() == before
table = zipper.Table("t", key="id")
table.snapshot("data/shops", dated=True)
assert len(table.show().to_list()) == 4 and repr(table.show()) and table.status().loads == 3
assert state() == before
assert not {"pyarrow", "pandas", "polars", "duckdb", "numpy", "typing_extensions"} & set(sys.modules)
""")


def test_shown_rows_have_no_colours(python, monkeypatch):
    monkeypatch.setenv("CLICOLOR_FORCE", "1")
    assert python("import zipper; print(zipper.sql('SELECT 1 AS n'))") == "n\n-\n1"


def test_many_results_leave_room_for_other_files(python, table):
    python("""
import resource, zipper
resource.setrlimit(resource.RLIMIT_NOFILE, (100, 100))
held = [zipper.Table("t").as_of("2024-01-01") for _ in range(150)]
assert len(held[-1].to_list()) == 3
""")


def test_a_writer_in_another_thread_wins_while_one_waits_for_its_input(table):
    """The slow load is in the engine all the while, so this also shows that it let go of the interpreter."""
    is_reading, may_go_on = threading.Event(), threading.Event()

    def batches():
        is_reading.set()
        assert may_go_on.wait(60)
        yield pa.record_batch({"id": [1], "v": ["slow"]})

    with ThreadPoolExecutor() as pool:
        slow = pool.submit(table.apply, pa.RecordBatchReader.from_batches(SCHEMA, batches()))
        assert is_reading.wait(60)
        table.apply(pa.table({"id": [1], "v": ["fast"]}))
        may_go_on.set()
        with pytest.raises(zipper.Conflict):
            slow.result()
    assert table.show(where="id = 1").to_list() == [{"id": 1, "v": "fast"}]


def test_many_threads_at_once(table):
    shared = table.show()

    def work(number):
        own = zipper.Table(f"t{number}", key="id")
        own.snapshot(shared)
        return own.show().to_polars()["v"].to_list()

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, range(16))) == [["a", "B"]] * 16


INTERRUPTED = """
import itertools, os, signal, threading, time
import duckdb, polars, pyarrow as pa, zipper
signal.signal(signal.SIGINT, signal.default_int_handler)
table = zipper.Table("t")
def interrupt():
    os.kill(os.getpid(), signal.SIGINT)
def stream(then):
    def batches():
        for number in itertools.count():
            yield pa.record_batch({"id": [number], "v": ["z"]})
            if number == 3:
                interrupt()
                then()
    return pa.RecordBatchReader.from_batches(pa.schema({"id": pa.int64(), "v": pa.string()}), batches())
def soon(query="SELECT sum(value % 7) FROM range(1000000000000000)", run=zipper.sql):
    threading.Timer(0.5, interrupt).start()
    return run(query)
try:
    try:
        WORK
    except Exception:
        for _ in range(600):
            time.sleep(0.1)
except KeyboardInterrupt:
    print("interrupted", len(table.show().to_list()))
"""


@pytest.mark.parametrize(
    "work",
    [
        "table.snapshot(stream(lambda: None))",
        "table.snapshot(stream(lambda: time.sleep(1000)))",
        "zipper.sql('SELECT 1', f=stream(lambda: None))",
        "soon().to_polars()",
        "pa.table(soon())",
        "polars.DataFrame(soon())",
        "soon('CREATE TABLE x AS SELECT sum(value % 7) FROM range(1000000000000000)')",
    ],
)
def test_ctrl_c_stops_work_that_would_never_end(python, table, work):
    before = files()
    assert python(INTERRUPTED.replace("WORK", work)) == "interrupted 2"
    assert files() == before


@LINUX
def test_ctrl_c_stops_the_query_that_feeds_a_load(python, table):
    threads = """
for _ in range(600):
    names = os.popen(f"cat /proc/{os.getpid()}/task/*/comm").readlines()
    if "zipper\\n" not in names:
        break
    time.sleep(0.1)
print(names.count("zipper\\n"))
"""
    assert python(INTERRUPTED.replace("WORK", "table.snapshot(soon())") + threads).split()[-1] == "0"


def test_an_exception_in_the_midst_of_a_load_leaves_no_trace(table, monkeypatch):
    def stop(*_):
        raise TimeoutError

    before, count = files(), 2_000_000
    monkeypatch.setattr("zipper._progress.Progress.show", stop)
    with pytest.raises(TimeoutError):
        table.apply(pa.table({"id": range(count), "v": pa.repeat("z", count)}))
    assert files() == before and table.status(quiet=True).loads == 2


FORKING = """
import multiprocessing, pyarrow as pa, zipper
def load(number):
    try:
        return zipper.Table(f"t{number}", key="id").snapshot("data/shops", dated=True).inserted
    except zipper.Refused as error:
        return str(error)[:23]
def forked(first):
    with multiprocessing.get_context("fork").Pool(2) as pool:
        print(*set(pool.map(load, range(first, first + 4))))
forked(0)
assert zipper.Table("t0").show().to_list()
forked(10)
rows = zipper.Table("t0").show()
forked(20)
assert rows.to_list()
del rows
forked(30)
"""


def test_after_a_fork_it_works_or_says_why_not(python):
    assert python(FORKING).splitlines() == ["5", "5", "this process was forked", "5"]


def test_a_child_refuses_a_stream_that_it_inherited_and_can_exit(python, table):
    python("""
import os, sys, pyarrow as pa, zipper
reader = pa.RecordBatchReader.from_stream(zipper.Table("t").show())
if child := os.fork():
    assert os.waitpid(child, 0)[1] == 0 and reader.read_all().num_rows == 2
else:
    try:
        reader.read_all()
    except pa.ArrowInvalid as error:
        sys.exit("was forked" not in str(error))
    sys.exit(1)
""")


def long_load(table, monkeypatch, **options):
    monkeypatch.setattr("zipper._progress.SHOWN_AFTER", 0)
    count = 500_000
    table.apply(pa.table({"id": range(count), "v": pa.repeat("z", count)}), dry_run=True, **options)


@pytest.mark.parametrize(("is_terminal", "quiet"), [(True, False), (True, True), (False, False)])
def test_progress_shows_on_a_terminal_and_is_wiped(table, monkeypatch, is_terminal, quiet):
    screen = io.StringIO()
    screen.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", screen)
    long_load(table, monkeypatch, quiet=quiet)
    if is_terminal and not quiet:
        assert "░" in screen.getvalue() and screen.getvalue().endswith("\r\x1b[K")
    else:
        assert not screen.getvalue()


def test_progress_shows_in_a_notebook(table, monkeypatch):
    shown = []

    def display(bundle, **_):
        shown.append(bundle["text/plain"])
        return types.SimpleNamespace(update=display)

    shell = types.SimpleNamespace(kernel=True)
    for name in ("IPython", "IPython.display"):
        monkeypatch.setitem(sys.modules, name, types.SimpleNamespace(display=display, get_ipython=lambda: shell))
    long_load(table, monkeypatch)
    assert "░" in "".join(shown) and shown[-1] == ""
