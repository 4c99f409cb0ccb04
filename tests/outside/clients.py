"""Several clients whose transactions overlap, in an order that a seed decides."""

import random
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field

from servers import Server

KEYS = range(1, 41)


@dataclass
class Client:
    process: subprocess.Popen[str]
    # What its open transaction has made of each key that it holds. `None` is no row.
    written: dict[int, str | None] = field(default_factory=dict)

    def __call__(self, sql: str) -> None:
        assert self.process.stdin and self.process.stdout
        print(f"{sql}; SELECT 'done';", file=self.process.stdin, flush=True)
        assert self.process.stdout.readline() == "done\n", sql


class Workload:
    """Writes to the table `source`. No client waits for another, since each leaves the others' keys alone."""

    def __init__(self, server: Server, clients: list[Client], seed: int) -> None:
        self.clients, self.chance, self.values = clients, random.Random(seed), 0
        is_postgres = server.scheme == "postgres"
        now = "clock_timestamp() AT TIME ZONE 'UTC'" if is_postgres else "utc_timestamp(6)"
        self.times = [now, now, now, "NULL", "'2020-01-01'", "'2999-01-01'", f"{now} - INTERVAL '30' MINUTE"]
        # Each key's committed states, in order.
        self.states: dict[int, list[str | None]] = {key: [None] for key in KEYS}
        clock = "timestamp" if is_postgres else "datetime(6)"
        server(f"CREATE TABLE source (id int PRIMARY KEY, v varchar(20), changed {clock})")
        for client in [] if is_postgres else clients:
            client("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED")

    def rows(self) -> dict[int, str]:
        return {key: value for key, states in self.states.items() if (value := states[-1])}

    def step(self) -> None:
        client = self.chance.choice(self.clients)
        if client.written and self.chance.random() < 0.3:
            self.end(client, commits=self.chance.random() < 0.85)
        else:
            self.write(client)

    def end(self, client: Client, commits: bool = True) -> None:
        client("COMMIT" if commits else "ROLLBACK")
        for key, value in client.written.items() if commits else ():
            if value != self.states[key][-1]:
                self.states[key].append(value)
        client.written.clear()

    def write(self, client: Client) -> None:
        taken = {key for other in self.clients if other is not client for key in other.written}
        seen = {key: client.written.get(key, self.states[key][-1]) for key in KEYS if key not in taken}
        key, other = self.chance.sample(sorted(seen), 2)
        self.values += 1
        value, time, kind = f"v{self.values}", self.chance.choice(self.times), self.chance.random()
        written: dict[int, str | None] = {key: value}
        if seen[key] is None:
            sql = f"INSERT INTO source VALUES ({key}, '{value}', {time})"
        elif kind < 0.15:
            sql, written = f"DELETE FROM source WHERE id = {key}", {key: None}
        elif kind < 0.3 and seen[other] is None:
            sql, written = f"UPDATE source SET id = {other} WHERE id = {key}", {key: None, other: seen[key]}
        elif kind < 0.6:
            sql = f"UPDATE source SET v = '{value}' WHERE id = {key}"
        else:
            sql = f"UPDATE source SET v = '{value}', changed = {time} WHERE id = {key}"
        if not client.written:
            client("BEGIN")
        client(self.chance.choice(["{}", "SAVEPOINT s; {}; RELEASE SAVEPOINT s"]).format(sql))
        client.written |= written


@contextmanager
def workload(server: Server, seed: int) -> Iterator[Workload]:
    with ExitStack() as stack:
        pipe = subprocess.PIPE
        processes = [subprocess.Popen(server.client, stdin=pipe, stdout=pipe, text=True) for _ in range(4)]
        yield Workload(server, [Client(stack.enter_context(process)) for process in processes], seed)
