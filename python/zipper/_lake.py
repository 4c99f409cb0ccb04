"""The commands that take a folder of tables."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from ._call import Call
from ._keywords import documented
from ._reports import Report
from ._rows import Rows
from ._table import Table

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from . import options as o


class Lake:
    """A folder of tables, such as those of one database.

    Each method gives a row for each table. If some tables are refused or fail, the others still do their
    work, and the error has their `rows`.
    """

    location: str
    """The lake's URL, or the absolute path of its folder."""

    def __init__(self, location: o.Path, /) -> None:
        self.location = Table(location).location

    def __repr__(self) -> str:
        return f"zipper.Lake({self.location!r})"

    @documented("sync", "source_table", "query", "explain")
    def sync(self, url: str, tables: o.Names, skip: o.Names = (), **options: Unpack[o.Sync]) -> Rows:
        """Makes a table equal to each source table that matches one of the globs, all from one moment."""
        return self._call("sync", options, url=url, tables=tables, skip=skip).rows()

    @documented("follow", "source_table", "drop")
    def follow(self, url: str, tables: o.Names, skip: o.Names = (), **options: Unpack[o.Following]) -> Rows:
        """Keeps every state of those tables, from the server's own log. Without `once` it does not return."""
        return self._call("follow", options, url=url, tables=tables, skip=skip).rows()

    def unfollow(self, url: str) -> Report:
        """Removes the slot and the publication from the server."""
        return self._call("follow", {"drop": True}, url=url).report()

    def status(self, fresh: o.Duration | None = None, **options: Unpack[o.Resources]) -> Rows:
        """Each table's settings and size. With `fresh`, it raises `Failed` if any is stale."""
        return self._call("status", {**options, "fresh": fresh}).rows()

    def verify(self, **options: Unpack[o.Resources]) -> Rows:
        """Checks each table's files and chains."""
        return self._call("verify", options).rows()

    def publish(self, **options: Unpack[o.Tidy]) -> Rows:
        """Brings the files that other engines read up to date."""
        return self._call("publish", options).rows()

    def erase(self, where: str, **options: Unpack[o.Trial]) -> Rows:
        """Removes for good the keys of which any version meets a condition, in each table that has its columns."""
        return self._call("erase", {**options, "where": where}).rows()

    def _call(self, command: str, options: Mapping[str, object], **arguments: object) -> Call:
        return Call(command, self.location, options, lake=True, **arguments)
