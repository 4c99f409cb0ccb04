"""A method for each command."""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, overload

from . import _native
from ._call import Call
from ._errors import Refused, native
from ._inputs import expanded, paths_or_frame
from ._keywords import COMMANDS, checked, documented, text
from ._reports import LoadReport, Report, Revision, Status
from ._rows import Rows

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from . import options as o

# The commands that can create a table, and so take its settings.
CREATING = ("init", "snapshot", "apply", "import", "sync", "follow")
RESOURCES = ("memory", "threads", "file_rows", "cluster", "quiet")


class Table:
    """A zipper table in a folder or at a URL. Its first load creates it.

    It holds nothing open: each call starts from the table's latest commit. So it may be shared between
    threads, and pickled.
    """

    location: str
    """The table's URL, or the absolute path of its folder."""

    @documented("init")
    def __init__(self, location: o.Path, /, **options: Unpack[o.Init]) -> None:
        """Names a table. Each load checks these settings against the table's, and each call has these resources."""
        path = expanded(location)
        self.location = path if "://" in path else os.path.join(os.getcwd(), path)
        self._options: dict[str, object] = dict(options)
        checked("init", options)

    def __repr__(self) -> str:
        return f"zipper.Table({self.location!r})"

    def exists(self) -> bool:
        """Whether the table has been created."""
        return native(_native.exists, self.location)

    @documented("init")
    def init(self, **options: Unpack[o.Init]) -> Report:
        """Creates the table without any rows. A first load does the same."""
        return self._call("init", options).report()

    @documented("snapshot")
    def snapshot(self, *inputs: o.Input, **options: Unpack[o.Snapshot]) -> LoadReport:
        """Loads a full copy of the source, from one frame or from paths. A key that it lacks is deleted."""
        return self._load("snapshot", inputs, options)

    @documented("apply")
    def apply(self, *inputs: o.Input, **options: Unpack[o.Apply]) -> LoadReport:
        """Loads new, changed and deleted rows, from one frame or from paths."""
        return self._load("apply", inputs, options)

    @documented("sync", "tables", "skip")
    def sync(self, url: str, **options: Unpack[o.Sync]) -> LoadReport:
        """Brings the table level with a table of PostgreSQL or MySQL, by reading what changed there."""
        return self._load("sync", [expanded(url)], options)

    @documented("follow", "tables", "skip", "drop")
    def follow(self, url: str, source_table: str, **options: Unpack[o.Following]) -> LoadReport:
        """Keeps every state of a live table, from the server's own log. Without `once` it does not return."""
        return self._call("follow", options, url=url, source_table=source_table).load_report()

    def unfollow(self, url: str) -> Report:
        """Removes from the server the slot and the publication that `follow` has made."""
        return Call("follow", self.location, {"drop": True}, url=url).report()

    @documented("import")
    def import_(self, *inputs: o.Input, **options: Unpack[o.Import]) -> LoadReport:
        """Creates the table from a history kept elsewhere, whose rows have a start and an end."""
        return self._load("import", inputs, options)

    @documented("show", "at")
    def as_of(self, at: o.Time, **options: Unpack[o.Show]) -> Rows:
        """The rows valid at a time, in no order, which lets them stream."""
        return self._call("show", options, at=text("at", at), unsorted=True).rows()

    @documented("show")
    def show(self, at: o.Time | None = None, **options: Unpack[o.Show]) -> Rows:
        """The rows valid now, or at a time, sorted by key."""
        return self._call("show", {**options, "at": at}).rows()

    @documented("history")
    def history(self, *key: object, **options: Unpack[o.History]) -> Rows:
        """Versions with their start and end: those of one key, with a value for each of its columns, or all."""
        return self._call("history", options, key=_key_texts(key[0] if len(key) == 1 else key)).rows()

    @documented("changes")
    def changes(self, from_: o.Time | None = None, to: o.Time | None = None, **options: Unpack[o.Changes]) -> Rows:
        """Every insert, update and delete of a period, which includes both of its ends, or of one `load`."""
        if (options.get("load") is None) == (from_ is None or to is None):
            raise Refused("give either both ends of a period or `load`")
        period = {} if from_ is None else {"from_": from_, "to": to}
        return self._call("changes", options, **period).rows()

    @documented("diff")
    def diff(self, from_: o.Time, to: o.Time, **options: Unpack[o.Narrowing]) -> Rows:
        """How the state at one time differs from that at another."""
        return self._call("diff", options, from_=from_, to=to).rows()

    @documented("export")
    def export(self, dest: o.Path, **options: Unpack[o.Export]) -> Report:
        """Writes the history, or one day of it, as a folder of plain files."""
        return self._call("export", options, dest=expanded(dest)).report()

    @overload
    def status(self, *, ddl: None = None, **options: Unpack[o.Freshness]) -> Status: ...
    @overload
    def status(self, *, ddl: Literal["hive", "spark", "trino", "duckdb"], **options: Unpack[o.Resources]) -> str: ...
    @documented("status")
    def status(self, *, ddl: str | None = None, **options: Any) -> Status | str:
        """The table's settings and size. With `fresh`, it raises `Failed` if the table is stale."""
        done = self._call("status", {**options, "ddl": ddl})
        if not ddl:
            return Status(**done.rows().to_list()[0], notes=done.notes)
        for note in done.notes:
            warnings.warn(note, stacklevel=2)
        return str(done.answer)

    @documented("log")
    def log(self, **options: Unpack[o.Asking]) -> Rows:
        """The loads and what each did."""
        return self._call("log", options).rows()

    @documented("verify")
    def verify(self, against: o.Input | None = None, **options: Unpack[o.Verify]) -> Report:
        """Checks the files and every key's chain, or compares one day with a full copy of the source.

        If anything is wrong it raises `Damaged`, whose `rows` are the faults.
        """
        source = {} if against is None else {"source": lambda: paths_or_frame([against])}
        return self._call("verify", options, **source).report()

    @documented("undo", "yes")
    def undo(self, load: int, **options: Unpack[o.Withdraw]) -> Revision:
        """Withdraws a load, as if it had never happened."""
        return self._revise("undo", options, load=load)

    @documented("redo", "yes")
    def redo(self, load: int, **options: Unpack[o.Withdraw]) -> Revision:
        """Puts a load that was undone or rolled back in force again, in its old place."""
        return self._revise("redo", options, load=load)

    @documented("correct")
    def correct(self, *key: object, keys: o.Frame | o.Path | None = None, **options: Unpack[o.Correct]) -> LoadReport:
        """Says what was so of some keys from `from_` to `to`, whatever other loads say. Keys are as for `erase`."""
        return self._call("correct", options, **_named_keys(key, keys)).load_report()

    @documented("rollback", "yes")
    def rollback(self, to: o.Time, **options: Unpack[o.Withdraw]) -> Revision:
        """Withdraws everything that is dated after a time."""
        return self._revise("rollback", options, to=to)

    @documented("erase", "yes")
    def erase(self, *key: object, keys: o.Frame | o.Path | None = None, **options: Unpack[o.Erase]) -> Revision:
        """Removes keys for good, and later loads skip them.

        Each argument is one key: a value, or a tuple with a value for each key column. Or else `keys` is
        a frame or a file that has the key columns, or `where` is a condition that some version meets, or
        `load` is a withdrawn load to forget.
        """
        others = [keys, options.get("where"), options.get("load")]
        if bool(key) + sum(other is not None for other in others) != 1:
            raise Refused("give the keys either as arguments or as `keys`, or else pass `where` or `load`")
        if options.get("load") is not None:
            return self._revise("erase", options)
        source = None if keys is None else lambda: paths_or_frame([keys])
        return self._revise("erase", options, key=[_key_texts(one) for one in key], source=source)

    @documented("expire", "yes")
    def expire(self, before: o.Time, **options: Unpack[o.Consent]) -> Revision:
        """Drops the versions that ended by a time. Earlier times are refused from then on."""
        return self._revise("expire", options, before=before)

    @documented("alter", "yes")
    def alter(self, **options: Unpack[o.Alter]) -> Revision:
        """Renames, adds or drops columns, or changes which of them are compared."""
        return self._revise("alter", options)

    @documented("publish")
    def publish(self, **options: Unpack[o.Tidy]) -> Report:
        """Brings the files that other engines read up to date with the deferred loads."""
        return self._call("publish", options).report()

    @documented("compact")
    def compact(self, **options: Unpack[o.Tidy]) -> Report:
        """Tidies the files now. Loads do so on their own when it pays."""
        return self._call("compact", options).report()

    @documented("recover")
    def recover(self, **options: Unpack[o.Trial]) -> Report:
        """Rebuilds the table's log, if it is lost or damaged or another engine has cleaned it."""
        return self._call("recover", options).report()

    def _call(self, command: str, options: Mapping[str, object], **arguments: object) -> Call:
        wanted = COMMANDS[command] if command in CREATING else RESOURCES
        own = {name: value for name, value in self._options.items() if name in wanted}
        return Call(command, self.location, {**own, **options}, **arguments)

    def _load(self, command: str, inputs: Sequence[object], options: Mapping[str, object]) -> LoadReport:
        return self._call(command, options, source=lambda: paths_or_frame(inputs)).load_report()

    def _revise(self, command: str, options: Mapping[str, object], **arguments: object) -> Revision:
        options = dict(options)
        if not options.pop("yes", True) and not options.get("dry_run"):
            raise Refused("no method asks first; pass dry_run=True to see what it would do, or pass yes=True")
        return self._call(command, options, **arguments).revision()


def _named_keys(key: Sequence[object], keys: o.Frame | o.Path | None) -> dict[str, object]:
    if bool(key) == (keys is not None):
        raise Refused("give the keys either as arguments or as `keys`")
    source = None if keys is None else lambda: paths_or_frame([keys])
    return {"key": [_key_texts(one) for one in key], "source": source}


def _key_texts(key: object) -> list[str]:
    from decimal import Decimal
    from uuid import UUID

    def one(value: object) -> str:
        if isinstance(value, bool):
            return str(value).lower()
        return str(value) if isinstance(value, (Decimal, UUID, float)) else text("a key", value)

    return [one(value) for value in (key if isinstance(key, tuple) else [key])]
