"""A first load and a night's sync from each server, against its own client writing the rows to a file."""

import shutil
from datetime import date
from statistics import median

import servers
from bench import Bench, agree
from measure import ZIPPER, process
from workload import day_of

MOST_ROWS = 5_000_000
CLIENT = "its own client, to a file"


def rows(server: servers.Server, first: int, count: int, day: date, days: int) -> str:
    """Their times are spread over the days before `day`."""
    seconds = f"seq * 7919 % {days * 86400} + 1"
    before = f"({seconds}) * INTERVAL '1 second'" if server.scheme == "postgres" else f"INTERVAL ({seconds}) SECOND"
    return f"""INSERT INTO members SELECT seq + {first}, concat('member ', seq), concat(13000000000 + seq * 37),
        concat('city ', seq % 300), seq % 5, seq % 100000 / 4.0, DATE '1990-01-01',
        TIMESTAMP '{day} 00:00:00' - {before}
        FROM {server.series(count).replace("(1,", "(1::bigint,")}"""


def create(server: servers.Server) -> None:
    is_postgres = server.scheme == "postgres"
    server(f"""CREATE TABLE members (id bigint PRIMARY KEY, name varchar(40), phone varchar(20), city varchar(20),
        level int, balance decimal(12,2), born date, update_time {"timestamp" if is_postgres else "datetime"})""")


def measure(bench: Bench, name: str, server: servers.Server) -> None:
    count, is_postgres = min(bench.rows, MOST_ROWS), server.scheme == "postgres"
    tidy = "VACUUM ANALYZE members" if is_postgres else "ANALYZE TABLE members"
    create(server)
    for statement in (rows(server, 0, count, day_of(0), 365), "CREATE INDEX changed ON members (update_time)", tidy):
        server(statement)
    if is_postgres:
        dump = ["psql", "-X", server.url(), "-c", "COPY members TO STDOUT"]
    else:
        login = ["--host=127.0.0.1", f"--port={server.port}", "--user=reader", f"--password={servers.PASSWORD}"]
        dump = ["mariadb", "--no-defaults", *login, "--batch", "--quick", "-e", "SELECT * FROM d.members"]
    table = bench.work / "table"
    sync = [bench.binary, "sync", table, server.url(), "--source-table", "members", "--time", "update_time"]

    work = f"From {name}, {count:,} rows"
    bench.work.mkdir(parents=True, exist_ok=True)
    for _ in range(bench.runs):
        shutil.rmtree(table, ignore_errors=True)
        bench.record(work, CLIENT, process(["sh", "-c", '"$@" >"$0"', bench.work / "dump", *dump]))
        bench.record(work, f"{ZIPPER}, first load", process([*sync, "--at", day_of(0)]))
    for night in range(1, 2 * bench.runs + 1):
        server(f"""UPDATE members SET balance = balance + 1, update_time = '{day_of(night - 1)} 12:00:00'
            WHERE id % 125 = {night}; DELETE FROM members WHERE id % 1000 = {night + 60};
            {rows(server, night * count, count // 1000, day_of(night), 1)}""")
        server(tidy)
        how = [] if night <= bench.runs else ["--trust-time"]
        label = " ".join([f"{ZIPPER}, a night at 1%", *how])
        bench.record(work, label, process([*sync, "--at", day_of(night), *how]))
    totals = "SELECT count(*), sum(balance) FROM"
    ours = process([bench.binary, "sql", f"{totals} as_of(t, now())", "--table", f"t={table}", "--format", "csv"])
    agree([ours.output.splitlines()[-1], ",".join(server(f"{totals} members")[0])])
    client, first, exact, trusting = (median(run.seconds for run in runs) for runs in bench.results[work].values())
    bench.facts[work] = (
        f"A first load takes {first / client:.2f} of the client's time (target: 1.25), an exact night "
        f"{exact / client:.2f} (target: {0.6 if is_postgres else 1}), and a night with --trust-time "
        f"{trusting / client:.2f}. The server shares the machine, and has no TLS."
    )


def databases(bench: Bench) -> None:
    """A night updates 0.8% of the rows, inserts 0.1% and deletes 0.1%."""
    with servers.postgres(tls=False, settings=["--shared_buffers=1GB", "--fsync=off"]) as server:
        measure(bench, "PostgreSQL", server)
    with servers.mariadb(tls=False, settings=["--innodb-buffer-pool-size=2G", "--innodb-log-file-size=1G"]) as server:
        measure(bench, "MariaDB", server)
