"""One run of a command, and what it gave."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from . import _native
from ._errors import Error, native
from ._keywords import in_python, words
from ._progress import Progress
from ._reports import LoadReport, Report, Revision
from ._rows import Rows


class Call:
    def __init__(self, command: str, keywords: Mapping[str, object]) -> None:
        """Checks the keywords, so that a wrong one is found before a stream is touched."""
        self._words = [command, *words(command, keywords)]
        self._is_quiet = bool(keywords.get("quiet"))
        self._progress = Progress()
        self._rows: _native.Rows | None = None
        self.notes: list[str] = []
        self.text = ""

    def run(
        self,
        *arguments: str,
        frame: _native.Frame | None = None,
        tables: Sequence[tuple[str, _native.Relation]] = (),
        in_any_order: bool = False,
    ) -> Call:
        try:
            native(_native.run, [*self._words, "--", *arguments], frame, tables, in_any_order, self)
        except Error as error:
            error.rows = None if self._rows is None else self.records()
            raise
        finally:
            self._progress.clear()
        return self

    # The engine calls these four, on the caller's thread.

    def on_note(self, note: str) -> None:
        import logging

        self.notes.append(in_python(note))
        if not self._is_quiet:
            self._progress.clear()
            logging.getLogger("zipper").info("%s", self.notes[-1])

    def on_text(self, text: str) -> None:
        self.text += text

    def on_rows(self, rows: _native.Rows) -> None:
        self._rows = rows

    def on_progress(self, step: str, done: int, total: int) -> None:
        if not self._is_quiet:
            self._progress.show(step, done, total)

    def rows(self) -> Rows:
        assert self._rows is not None
        return Rows(self._rows, self.notes)

    def records(self) -> list[dict[str, Any]]:
        return self.rows().to_list()

    def report(self) -> Report:
        return Report(notes=self.notes)

    def load_report(self) -> LoadReport:
        loads = self.records()
        counts = {name: sum(load[name] for load in loads) for name in loads[0] if name not in ("load", "at")}
        dates = loads if "at" in loads[0] else []
        return LoadReport(load=loads[-1]["load"], **counts, dates=dates, plan=self.text or None, notes=self.notes)

    def revision(self) -> Revision:
        [row] = self.records()
        # They come as `1, 4-9`.
        runs = [run.split("-") for run in (row["loads"] or "").split(", ") if run]
        row["loads"] = [load for run in runs for load in range(int(run[0]), int(run[-1]) + 1)]
        return Revision(**row, notes=self.notes)
