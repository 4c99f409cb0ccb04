"""What a command did. The attributes are the columns of the command line's result."""

from __future__ import annotations

from datetime import date, datetime
from types import SimpleNamespace
from typing import Any


class Report(SimpleNamespace):
    """What a command did. `vars(report)` gives it as a dict."""

    notes: list[str]
    """Things worth knowing, which were logged too."""

    def __repr__(self) -> str:
        long = ("notes", "dates", "plan", *(name for name in ("skipped", "replaced") if not vars(self).get(name)))
        fields = ", ".join(f"{name}={value!r}" for name, value in vars(self).items() if name not in long)
        return "\n".join([f"{type(self).__name__}({fields})", *(f"note: {note}" for note in self.notes)])


class LoadReport(Report):
    """What a load did. After `dated` or `dated_by` the counts are totals, and `dates` has each date's."""

    load: int
    """The load's number, or the last date's. A repeat has the number of the load that it repeats."""
    inserted: int
    updated: int
    deleted: int
    unchanged: int
    late: int
    skipped: bool
    """Whether it repeats a load that is in force, and so changed nothing; of several dates, whether all do."""
    replaced: list[int]
    """The loads that `replace` withdrew."""
    dates: list[dict[str, Any]]
    """After `dated` or `dated_by`, each date's `at`, `load` and counts, oldest first."""
    plan: str | None
    """The plan, if `explain` asked for it."""


class Revision(Report):
    """What a command did to the history that was there."""

    loads: list[int]
    """The loads that were withdrawn or cut short."""
    versions_removed: int
    versions_added: int
    ends_moved: int


class Status(Report):
    """A table's settings and size. The settings are text, as the command prints them."""

    key: str
    time: str | None
    sequence: str | None
    ignore: str | None
    latest: str | None
    compat: str | None
    remembered: str | None
    columns: str | None
    grain: str
    timezone: str
    start_column: str
    end_column: str
    open_end: str
    end_inclusive: bool
    expired_before: str | None
    first_day: date | None
    last_day: date | None
    loads: int
    keys: int
    open_keys: int
    versions: int
    files: int
    bytes: int
    latest_copy_bytes_estimate: int
    daily_copies_bytes_estimate: int
    waiting_loads: int
    waiting_since: datetime | None
