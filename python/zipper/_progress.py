"""A bar for long work, on a terminal or in a notebook."""

from __future__ import annotations

import sys
import time
from typing import Any

SHOWN_AFTER = 0.3
WIDTH = 30


class Progress:
    def __init__(self) -> None:
        self._began = time.monotonic()
        self._line = ""
        self._display: Any = None

    def show(self, step: str, done: int, total: int) -> None:
        seconds = time.monotonic() - self._began
        filled = WIDTH * done // total
        line = f"{step:>10} {'█' * filled}{'░' * (WIDTH - filled)} {done}/{total} {seconds:.0f}s"
        if seconds >= SHOWN_AFTER and line != self._line:
            self._draw(line)

    def clear(self) -> None:
        if self._line:
            self._draw("")

    def _draw(self, line: str) -> None:
        self._line = line
        if self._display is not None:
            self._display.update({"text/plain": line}, raw=True)
        elif _is_notebook():
            self._display = sys.modules["IPython.display"].display({"text/plain": line}, raw=True, display_id=True)
        elif sys.stderr is not None and sys.stderr.isatty():
            print(f"\r{line}\x1b[K", end="", file=sys.stderr, flush=True)


def _is_notebook() -> bool:
    return "IPython.display" in sys.modules and hasattr(sys.modules["IPython"].get_ipython(), "kernel")
