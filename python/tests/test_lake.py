"""`Lake` and `follow`, against a real PostgreSQL."""

import importlib.util
import sys

import pytest

import zipper


@pytest.fixture
def server(project):
    spec = importlib.util.spec_from_file_location("servers", project / "tests/outside/servers.py")
    servers = sys.modules["servers"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(servers)
    with servers.postgres(tls=False, settings=["--fsync=off", "--wal_level=logical"]) as server:
        server("""ALTER USER reader REPLICATION; GRANT test TO reader; CREATE TABLE keyless (n int);
            CREATE TABLE members (id int PRIMARY KEY, v text); INSERT INTO members VALUES (1, 'a'), (2, 'b')""")
        yield server


def test_a_lake_and_a_table_follow(server):
    lake, alone, url = zipper.Lake("lake"), zipper.Table("alone"), server.url()
    with pytest.raises(zipper.Refused, match="keyless") as refused:
        lake.sync(url, "*", grain="timestamp")
    assert [row["table"] for row in refused.value.rows] == ["members"]
    for value in "cd":
        server(f"UPDATE members SET v = '{value}' WHERE id = 1")
        assert lake.follow(url, "*", skip="keyless", once=True).to_list()[0]["updated"] == 1
        report = alone.follow(url, "members", once=True)
    assert report.updated == 1
    assert lake.erase("v = 'a'").to_list() == [{"table": "members", "versions_removed": 3}]
    assert alone.erase(where="v = 'c'").versions_removed == 2
    assert lake.status().to_list()[0]["keys"] == 1 and lake.verify().to_list()[0]["faults"] == 0
    assert lake.unfollow(url).notes and alone.unfollow(url).notes
    assert not server("SELECT 1 FROM pg_replication_slots")
