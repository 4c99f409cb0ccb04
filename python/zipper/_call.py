"""One call of the library, and what it gave."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from . import _native
from ._errors import error_of, native
from ._keywords import checked
from ._progress import Progress
from ._reports import LoadReport, Report, Revision
from ._rows import Rows


class Call:
    def __init__(self, command: str, location: str, keywords: Mapping[str, object], **arguments: object) -> None:
        """Runs a command. `keywords` are the user's options, and `arguments` are the command's other values."""
        import logging

        given = {**checked(command, keywords), **arguments}
        is_quiet, progress = given.pop("quiet", False), Progress()
        try:
            reply = native(_native.call, command, location, given, None if is_quiet else progress.show)
        finally:
            progress.clear()
        self.answer: Any = reply[0]
        self.notes = reply[1]
        for note in () if is_quiet else self.notes:
            logging.getLogger("zipper").info("%s", note)
        if reply[2] is not None:
            shown = self.answer["dates"] if isinstance(self.answer, dict) else self.answer
            raise error_of(reply[2], Rows(shown).to_list())

    def rows(self) -> Rows:
        return Rows(self.answer, self.notes)

    def report(self) -> Report:
        return Report(notes=self.notes)

    def load_report(self) -> LoadReport:
        dates = self.answer.pop("dates")
        return LoadReport(**self.answer, dates=Rows(dates).to_list() if dates else [], notes=self.notes)

    def revision(self) -> Revision:
        return Revision(**self.answer, notes=self.notes)
