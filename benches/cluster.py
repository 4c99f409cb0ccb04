"""Loads on a cluster against the same loads in one process."""

import socket
import statistics
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

from bench import Bench
from measure import ZIPPER
from workload import Shape


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return int(server.getsockname()[1])


def cluster(bench: Bench) -> None:
    """Two executors of one thread each share this machine with the client."""
    source, scheduler = bench.workload(Shape(bench.rows)), f"127.0.0.1:{free_port()}"
    local, remote = bench.keepers(source.shape, [ZIPPER, "zipper on two executors"])
    remote.options = ["--cluster", scheduler]
    executor = ["executor", "--scheduler", scheduler, "--threads", "1", "--bind"]
    with ExitStack() as stack:
        pids = []
        for role in [["scheduler", "--bind", scheduler], *([*executor, f"127.0.0.1:{free_port()}"] for _ in "ab")]:
            server = stack.enter_context(subprocess.Popen([bench.binary, "cluster", *role, "--quiet"]))
            stack.callback(server.kill)
            pids.append(server.pid)
        time.sleep(2)

        def used() -> list[float]:
            """The CPU seconds of the scheduler and of the executors, and the bytes that the executors wrote."""
            cpu = [sum(map(int, Path(f"/proc/{pid}/stat").read_text().split()[13:15])) / 100 for pid in pids]
            wrote = sum(int(Path(f"/proc/{pid}/io").read_text().split()[11]) for pid in pids[1:])
            return [cpu[0], sum(cpu[1:]), wrote]

        for work, step in {"first load": "first", "increment": "changes", "snapshot": "snapshot"}.items():
            shares, exchanged = [], []
            for _ in range(bench.runs):
                file = source.advance(deletes=step == "snapshot") if source.day or step != "first" else None
                file = file if file and step == "changes" else source.snapshot()
                title, before = f"Cluster: {work}", used()
                bench.turns(title, [local, remote], step, {ZIPPER: file}, source.day)
                planning, executing, wrote = (now - then for now, then in zip(used(), before, strict=True))
                here, there = (bench.results[title][keeper.name][-1] for keeper in (local, remote))
                shares.append(executing / (executing + planning + there.cpu_seconds))
                exchanged.append(wrote - here.written_bytes)
                there.written_bytes += int(wrote)
            bench.facts[f"Cluster: {work}"] = (
                f"The executors use {statistics.median(shares):.0%} of the CPU time, and pass "
                f"{statistics.median(exchanged) / 2**20:,.0f} MiB between steps. Peak memory is the client's."
            )
