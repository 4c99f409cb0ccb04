"""Stands between zipper and a test's own server, so that something can happen in the middle of a result."""

import socket
import threading
from contextlib import contextmanager, suppress


class Relay:
    def __init__(self, server, listener):
        self.server, self.listener = server, listener
        self.url = server.url("sslmode=disable", port=listener.getsockname()[1])
        self.left, self.then = 0, None

    def once(self, after, then):
        """When the server has sent `after` more bytes, calls `then`, and hangs up unless that returns True."""
        assert not self.left, "the last moment never came"
        self.left, self.then = after, then

    def pass_on(self, source, target, is_counted):
        with suppress(OSError):
            while data := source.recv((is_counted and self.left) or 65536):
                if is_counted and self.left:
                    self.left -= len(data)
                    if not self.left and not self.then():
                        break
                target.sendall(data)
        for end in (source, target):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def serve(self):
        with suppress(OSError):
            while True:
                client, _ = self.listener.accept()
                with client, socket.create_connection(("127.0.0.1", self.server.port)) as own:
                    asking = threading.Thread(target=self.pass_on, args=(client, own, False))
                    asking.start()
                    self.pass_on(own, client, True)
                    asking.join()


@contextmanager
def relay(server):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        between = Relay(server, listener)
        serving = threading.Thread(target=between.serve)
        serving.start()
        try:
            yield between
        finally:
            listener.shutdown(socket.SHUT_RDWR)
            serving.join()
    assert not between.left, "the moment never came"
