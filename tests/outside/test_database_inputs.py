"""A live server as the input of a load: names, logins, TLS, and connections that fail."""

import shlex
import subprocess
from pathlib import Path

import pytest
import servers
from relay import relay


@pytest.fixture
def source(database):
    database("CREATE TABLE source (id int PRIMARY KEY, v text); INSERT INTO source VALUES (1, 'a'), (2, 'b')")
    return database


def load(zipper, url, status=0):
    return zipper(f"snapshot t {shlex.quote(url)} --source-table source", status)


def test_any_name_is_only_a_name(zipper, database):
    def quoted(name):
        mark = '"' if database.scheme == "postgres" else "`"
        return mark + name.replace(mark, mark * 2) + mark

    table, first, second = "Order; \"`'--", 'a :b ?`"', "select"
    database(f"""CREATE TABLE {quoted(table)} ({quoted(second)} int, {quoted(first)} int, v int,
        PRIMARY KEY ({quoted(first)}, {quoted(second)})); INSERT INTO {quoted(table)} VALUES (1, 2, 3), (4, 5, 6)""")
    schema = "public" if database.scheme == "postgres" else "d"
    zipper(f"snapshot t {database.url()} --source-table {shlex.quote(f'{schema}.{table}')}")
    assert [row["v"] for row in zipper.rows("history t 2 1")] == [3]


def test_what_cannot_be_read_is_refused(zipper, source):
    url = source.url()
    assert "--source-table or --query" in zipper(f"snapshot t {url} --key id", status=2)
    assert "absent" in zipper(f"snapshot t {url} --source-table absent", status=2)
    assert "--key" in zipper(f"snapshot t {url} --query 'SELECT 1 AS id'", status=2)
    assert "no files beside it" in zipper(f"snapshot t {url} data/orders.csv --key id --source-table source", status=2)
    assert "--query is for" in zipper("snapshot t data/orders.csv --key id --query 'SELECT 1'", status=2)
    assert not Path("t").exists()


def test_a_query_cannot_write(zipper, postgres):
    postgres("CREATE SEQUENCE counter; GRANT ALL ON counter TO reader")
    query = "\"SELECT nextval('counter') AS id\""
    assert "read-only" in zipper(f"snapshot t {postgres.url()} --key id --query {query}", status=2)


def test_other_commands_take_a_database(zipper, source):
    url = source.url()
    load(zipper, url)
    zipper(f"verify t --against {url} --source-table source")
    source("UPDATE source SET v = 'c' WHERE id = 2")
    zipper(f"verify t --against {url} --source-table source", status=1)
    zipper(f"apply t {url} --query 'SELECT * FROM source WHERE id > 1'")
    assert zipper.rows("show t") == [{"id": 1, "v": "a"}, {"id": 2, "v": "c"}]


def test_the_password_is_told_to_the_server_alone(zipper, source, monkeypatch):
    variable = "PGPASSWORD" if source.scheme == "postgres" else "MYSQL_PWD"
    monkeypatch.delenv(variable, raising=False)
    url, as_parameter = source.url(), source.url("password=hunter2", password=None)
    said = [
        load(zipper, source.url(password=None), status=2),
        load(zipper, source.url(password="hunter2"), status=2),
        load(zipper, as_parameter, status=2),
        load(zipper, url.replace("%2F", "/"), status=2),
        load(zipper, source.url("tls=on"), status=2),
        zipper(f"snapshot {url} t --key id", status=2),
        zipper(f"show {as_parameter}", status=2),
        zipper(f"show t {url}", status=2),
        zipper(f"sql --table {url} 'SELECT 1'", status=2),
        zipper(f"sql --table x={as_parameter} 'SELECT 1'", status=2),
        zipper(f"snapshot t {url} --source-table source --dated", status=2),
        zipper(f"snapshot t {url} --source-table source --explain=analyze"),
        zipper("log t"),
        *(file.read_bytes().decode("latin1") for file in Path("t").rglob("*") if file.is_file()),
    ]
    assert [text for text in said if "hunter" in text] == []
    assert zipper.rows("log t")[0]["inputs"] == f"source in {source.scheme}://127.0.0.1:{source.port}/d"
    monkeypatch.setenv(variable, servers.PASSWORD)
    load(zipper, source.url(password=None))


def test_the_urls_of_jdbc_and_sqlalchemy_are_taken(zipper, source):
    for scheme in f"jdbc:{source.scheme}", f"{source.scheme}+driver":
        load(zipper, source.url().replace(source.scheme, scheme, 1))
        assert len(zipper.rows("show t")) == 2


@pytest.mark.parametrize(
    "url",
    [
        "mssql://me:hunter2@127.0.0.1/d",
        "jdbc:sqlserver://127.0.0.1;password=hunter2",
        "jdbc:oracle:thin:me/hunter2@127.0.0.1:1521:d",
        "https://127.0.0.1/a.csv?signature=hunter2",
        "s3a://me:hunter2/x@bucket/a.csv",
    ],
)
def test_no_url_is_quoted_with_its_secret(zipper, url):
    zipper("snapshot t data/shops --dated --key id")
    lines = ["apply t {}", "sync t {} --source-table s", "show {}", "show t {}", "export t {}", "show t --output {}"]
    for line in [*lines, "sql --table x={} 'SELECT 1'", "erase t --keys {} --yes", "verify t --against {}"]:
        assert "hunter" not in zipper(line.format(url), status=2), line


def test_a_socket_serves_as_a_host(zipper, source):
    place = (
        f"host={source.folder}&port={source.port}" if source.scheme == "postgres" else f"socket={source.folder}/socket"
    )
    load(zipper, source.url(place))
    assert len(zipper.rows("show t")) == 2


def is_encrypted(zipper, server, parameters):
    query = {
        "postgres": "SELECT 1 AS id, ssl::int AS tls FROM pg_stat_ssl WHERE pid = pg_backend_pid()",
        "mysql": "SELECT 1 AS id, variable_value <> '' AS tls FROM information_schema.session_status "
        "WHERE variable_name = 'Ssl_cipher'",
    }[server.scheme]
    zipper(f"snapshot e '{server.url(parameters)}' --key id --at 2024-04-07 --replace --query {shlex.quote(query)}")
    return zipper.rows("show e")[0]["tls"] == 1


def test_tls_is_as_the_url_asks(zipper, source):
    ours, other = (f"sslrootcert={source.folder}/{name}.crt" for name in ("ca", "other"))
    assert not is_encrypted(zipper, source, "sslmode=disable")
    for asked in ["", "sslmode=require", f"sslmode=verify-full&{ours}", f"ssl-mode=VERIFY_CA&{ours}"]:
        assert is_encrypted(zipper, source, asked)
    for asked in ["sslmode=verify-full", f"sslmode=verify-ca&{other}", f"sslmode=require&{other}", other]:
        assert "certificate" in load(zipper, source.url(asked), status=2)
    assert "name" in load(zipper, source.url(f"sslmode=verify-full&{ours}", host="localhost"), status=2)
    load(zipper, source.url(f"sslmode=verify-ca&{ours}", host="localhost"))
    assert "sslrootcert" in load(zipper, source.url("sslmode=verify-ca"), status=2)


def test_a_client_certificate_is_presented(zipper, database):
    identity = f"sslcert={database.folder}/client.crt&sslkey={database.folder}/client.key"
    if database.scheme == "postgres":
        query = "SELECT client_dn AS id FROM pg_stat_ssl WHERE pid = pg_backend_pid()"
        url, expected = database.url(identity), "/CN=client"
    else:
        database(f"GRANT SELECT ON d.* TO certified IDENTIFIED BY '{servers.PASSWORD}' REQUIRE SUBJECT '/CN=client'")
        query, url, expected = "SELECT current_user() AS id", database.url(f"user=certified&{identity}"), "certified@%"
    zipper(f"snapshot t '{url}' --key id --query '{query}'")
    assert zipper.rows("show t") == [{"id": expected}]


@pytest.mark.parametrize("start", [servers.postgres, servers.mariadb])
def test_a_server_without_tls_is_refused_if_tls_is_required(zipper, start):
    with start(tls=False) as server:
        assert not is_encrypted(zipper, server, "")
        assert "does not support TLS" in load(zipper, server.url("sslmode=require"), status=2)


@pytest.mark.parametrize("after", [20, 5_000, 300_000])
def test_a_dropped_connection_commits_nothing(zipper, source, after):
    load(zipper, source.url())
    source(f"INSERT INTO source SELECT seq + 2, 'row' FROM {source.series(30_000)}")
    with relay(source) as between:
        between.once(after, then=lambda: False)
        zipper(f"apply t '{between.url}' --source-table source", status=1)
    assert len(zipper.rows("log t")) == 1


def test_an_error_after_many_rows_commits_nothing(zipper, database):
    database(f"CREATE TABLE source AS SELECT seq FROM {database.series(30_000)}")
    query = "SELECT seq, CASE WHEN seq = 20000 THEN exp(seq) END AS v FROM source"
    assert "out of range" in zipper(f"snapshot t {database.url()} --key seq --query '{query}'", status=2)
    assert not Path("t").exists()


def test_a_cluster_is_refused_by_name(zipper, source):
    address = f"127.0.0.1:{servers.free_port()}"
    with subprocess.Popen(
        [zipper.binary, "cluster", "scheduler", "--bind", address], stderr=subprocess.PIPE
    ) as process:
        try:
            process.stderr.readline()
            assert "a database" in zipper(f"sync t {source.url()} --source-table source --cluster {address}", status=2)
        finally:
            process.kill()


def test_rows_stream_in_bounded_memory(zipper, database):
    """The rows take 400 MB, and come out of order, so that they are read twice and spilled."""
    database(f"CREATE TABLE source AS SELECT (seq * 7919) % 4001 AS id FROM {database.series(4000)}")
    query = "SELECT id, repeat(md5(concat(id)), 3125) AS v FROM source"
    peak = "import os, sys; print(os.wait4(os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0)[2].ru_maxrss)"
    line = f"snapshot t {database.url('sslmode=disable')} --key id --memory 64MiB --threads 2 --query '{query}'"
    done = subprocess.run(["python3", "-c", peak, zipper.binary, *shlex.split(line)], capture_output=True, check=True)
    assert zipper.rows("log t")[0]["inserted"] == 4000
    assert int(done.stdout.split()[-1]) * 1024 < 330e6
