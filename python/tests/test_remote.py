"""Tables in S3 and HDFS, a live database, and work on a cluster."""

import os
import socket
import subprocess
import time
import uuid
from datetime import timedelta

import pyarrow as pa
import pytest
import servers

import zipper

WORK = """
import multiprocessing, sys, pyarrow as pa, zipper
table = zipper.Table(sys.argv[1], key="id")
def load(value):
    try:
        return table.apply(pa.table({"id": [1], "v": [value]})).updated
    except zipper.Refused as error:
        return str(error)[:23]
load("a"), load("b")
rows = table.show()
assert rows.to_list() == pa.table(rows).to_pylist() == [{"id": 1, "v": "b"}]
del rows
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(pool.apply(load, ["c"]))
"""


@pytest.mark.skipif("ZIPPER_TEST_S3_PORT" not in os.environ, reason="needs .ci/with-s3")
def test_s3_works_after_a_fork_too(python, monkeypatch):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name in ("AWS_ENDPOINT_URL", "AWS_METADATA_ENDPOINT"):
        monkeypatch.setenv(name, f"http://127.0.0.1:{os.environ['ZIPPER_TEST_S3_PORT']}")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "tests")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "a-secret-that-must-not-show")
    assert python(WORK, f"s3://zipper-tests/{uuid.uuid4()}") == "1"


@pytest.mark.skipif("ZIPPER_TEST_HDFS" not in os.environ, reason="needs .ci/with-hdfs")
def test_hdfs_works_and_says_why_not_after_a_fork(python):
    assert python(WORK, f"{os.environ['ZIPPER_TEST_HDFS']}/{uuid.uuid4()}") == "this process was forked"


def test_sync_follows_a_database():
    with servers.postgres(tls=False, settings=["--fsync=off"]) as server:
        server("CREATE TABLE m (id int PRIMARY KEY, v text, changed timestamp)")
        server("INSERT INTO m VALUES (1, 'a', '2024-01-01'), (2, 'a', '2024-01-01')")
        table = zipper.Table("t", time="changed")
        assert table.sync(server.url(), source_table="m", at="2024-01-01").inserted == 2
        server("UPDATE m SET v = 'b', changed = '2024-01-02' WHERE id = 1; DELETE FROM m WHERE id = 2")
        report = table.sync(server.url(), source_table="m", overlap=timedelta(minutes=5), explain="analyze")
        assert (report.updated, report.deleted) == (1, 1) and "FoldExec" in report.plan
        assert table.verify(server.url(), query="SELECT * FROM m").notes[0].startswith("rows: 1 equal")
        with pytest.raises(zipper.Error) as raised:
            table.sync(server.url(password="hunter3"), source_table="m")
        assert "hunter" not in str(raised.value)


def free_port():
    """An executor takes the next one too."""
    while True:
        with socket.create_server(("127.0.0.1", 0)) as first:
            port = first.getsockname()[1]
            try:
                socket.create_server(("127.0.0.1", port + 1)).close()
            except (OSError, OverflowError):
                continue
            return port


@pytest.fixture
def cluster(binary):
    servers = []

    def start(*role):
        port = free_port()
        servers.append(subprocess.Popen([binary, "cluster", *role, f"--bind=127.0.0.1:{port}", "--quiet"]))
        while servers[-1].poll() is None:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    return f"127.0.0.1:{port}"
            time.sleep(0.05)
        pytest.fail(f"the {role[0]} did not start")

    try:
        scheduler = start("scheduler")
        start("executor", "--scheduler", scheduler)
        yield scheduler
    finally:
        for server in servers:
            server.kill()
            server.wait()


def test_a_cluster_loads_files_answers_sql_and_refuses_frames(cluster):
    shops = zipper.Table("shops", key="id", cluster=cluster)
    assert shops.snapshot("data/shops", dated=True).inserted == 5
    rows = zipper.sql("SELECT max(shop_code) AS last FROM as_of(s, '2017-01-01')", s=shops, cluster=cluster)
    assert rows.to_list() == pa.table(rows).to_pylist() == [{"last": "S4"}] and "S4" in repr(rows)
    frame = shops.show().to_arrow()
    for call in (lambda: shops.apply(frame), lambda: zipper.sql("SELECT * FROM f", f=frame, cluster=cluster)):
        with pytest.raises(zipper.Refused, match="a cluster reads only files"):
            call()
