"""The bytes that a load moves to and from S3. It needs the server of `.ci/with-s3`."""

import os
import socket
import threading
from contextlib import suppress

from bench import Bench
from measure import process
from workload import Shape, day_of


class CountingProxy:
    def __init__(self, port: int) -> None:
        self.port, self.moved = port, {"up": 0, "down": 0}
        self.lock, self.listener = threading.Lock(), socket.create_server(("127.0.0.1", 0))
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self) -> None:
        while True:
            client, server = self.listener.accept()[0], socket.create_connection(("127.0.0.1", self.port))
            for way in ((client, server, "up"), (server, client, "down")):
                threading.Thread(target=self.pump, args=way, daemon=True).start()

    def pump(self, source: socket.socket, target: socket.socket, way: str) -> None:
        with suppress(OSError):
            while data := source.recv(1 << 20):
                with self.lock:
                    self.moved[way] += len(data)
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)


def bucket(bench: Bench) -> None:
    source, proxy = bench.workload(Shape(bench.rows)), CountingProxy(int(os.environ["ZIPPER_TEST_S3_PORT"]))
    endpoint = f"http://127.0.0.1:{proxy.listener.getsockname()[1]}"
    zipper: list[object] = ["env", "-i", f"AWS_ENDPOINT_URL={endpoint}", f"AWS_METADATA_ENDPOINT={endpoint}"]
    zipper += ["AWS_ALLOW_HTTP=true", "AWS_ACCESS_KEY_ID=tests", "AWS_SECRET_ACCESS_KEY=a-secret-that-must-not-show"]
    zipper += ["AWS_REGION=us-east-1", bench.binary]
    table, first = "s3://zipper-tests/bench", source.snapshot()
    process([*zipper, "snapshot", table, first, "--key", "id", "--time", "update_time", "--at", day_of(0)], False)
    lines = [f"A first load uploads {proxy.moved['up'] / 2**20:.0f} MiB."]
    for name, options in {"A published": [], "A deferred": ["--defer"]}.items():
        changes = source.advance()
        proxy.moved.update(up=0, down=0)
        process([*zipper, "apply", table, changes, "--at", day_of(source.day), *options], False)
        own, up, down = (count / 2**20 for count in (changes.stat().st_size, *proxy.moved.values()))
        lines.append(f"{name} increment of {own:.1f} MiB uploads {up:.1f} MiB and downloads {down:.0f} MiB.")
    bench.facts["On S3"] = " ".join(lines)
