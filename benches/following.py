"""`follow` catching up on a backlog, against each server's own tool merely reading the same log."""

import shutil
import subprocess
from statistics import median

import servers
from bench import Bench, agree
from databases import create, rows
from measure import ZIPPER, process
from workload import day_of

MOST_CHANGES = 500_000
PER_TRANSACTION = 100
TOOL = "its own tool, only reading"


def measure(bench: Bench, name: str, server: servers.Server) -> None:
    count, is_postgres = min(bench.rows, MOST_CHANGES), server.scheme == "postgres"
    server(
        "ALTER USER reader REPLICATION; GRANT test TO reader"
        if is_postgres
        else "GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO reader"
    )
    create(server)
    server(rows(server, 0, count, day_of(0), 365))
    table = bench.work / "followed"
    bench.work.mkdir(parents=True, exist_ok=True)
    shutil.rmtree(table, ignore_errors=True)
    follow = [bench.binary, "follow", table, server.url(), "--source-table", "members", "--once"]
    process(follow)
    if is_postgres:
        server("CREATE PUBLICATION peer FOR TABLE members")
        server("SELECT pg_create_logical_replication_slot('peer', 'pgoutput')")
    update = "UPDATE members SET balance = balance + 1 WHERE id > {} AND id <= {};\n"
    backlog = "".join(update.format(first, first + PER_TRANSACTION) for first in range(0, count, PER_TRANSACTION))

    work = f"Following {name}, {count:,} changes"
    for _ in range(bench.runs):
        start = [] if is_postgres else server("SHOW MASTER STATUS")[0]
        subprocess.run(server.client, input=backlog, text=True, check=True)
        if is_postgres:
            [[end]] = server("SELECT pg_current_wal_flush_lsn()")
            options = ["-o", "proto_version=1", "-o", "publication_names=peer", f"--endpos={end}"]
            tool = ["pg_recvlogical", "-d", server.url(), "--slot=peer", "--start", "-f", "-", *options]
        else:
            login = ["--host=127.0.0.1", f"--port={server.port}", "--user=reader", f"--password={servers.PASSWORD}"]
            options = ["--read-from-remote-server", "--verbose", "--base64-output=decode-rows", "--to-last-log"]
            tool = ["mariadb-binlog", "--no-defaults", *login, *options, f"--start-position={start[1]}", start[0]]
        bench.record(work, TOOL, process(["sh", "-c", '"$@" >/dev/null', "sh", *tool]))
        bench.record(work, ZIPPER, process(follow))
    totals = "SELECT count(*), sum(balance) FROM"
    ours = process([bench.binary, "sql", f"{totals} as_of(t, now())", "--table", f"t={table}", "--format", "csv"])
    agree([ours.output.splitlines()[-1], ",".join(server(f"{totals} members")[0])])
    theirs, own = (median(run.seconds for run in runs) for runs in bench.results[work].values())
    bench.facts[work] = f"Catching up and publishing take {own / theirs:.2f} of the tool's time (target: 1.5)."


def following(bench: Bench) -> None:
    """Every row is updated once, in transactions of 100."""
    with servers.postgres(tls=False, settings=["--wal_level=logical", "--fsync=off"]) as server:
        measure(bench, "PostgreSQL", server)
    logging = ["--log-bin=bin", "--binlog-format=ROW", "--binlog-row-metadata=FULL"]
    with servers.mariadb(tls=False, settings=[*logging, "--innodb-flush-log-at-trx-commit=0"]) as server:
        measure(bench, "MariaDB", server)
