"""SQL over tables, files and frames."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal, overload

from ._call import Call
from ._errors import Refused, native
from ._inputs import expanded, frame
from ._keywords import COMMANDS, documented
from ._rows import Rows
from ._table import Table

if TYPE_CHECKING:
    from . import options as o

    Source = Table | o.Frame | o.Path

# The command has these, but here they may name tables.
NOT_OPTIONS = ("table", "file", "reason")


@overload
def sql(
    query: o.Path,
    tables: Mapping[str, Source] | None = None,
    /,
    *,
    over_time: bool = False,
    as_loaded: int | o.Time | None = None,
    explain: Literal[False] | None = None,
    memory: int | str | None = None,
    threads: int | None = None,
    file_rows: int | None = None,
    cluster: str | None = None,
    quiet: bool = False,
    **named: Source,
) -> Rows: ...
@overload
def sql(
    query: o.Path,
    tables: Mapping[str, Source] | None = None,
    /,
    *,
    explain: Literal[True, "plan", "analyze"],
    **named: Any,
) -> str: ...
@documented("sql", *NOT_OPTIONS)
def sql(query: o.Path, tables: Mapping[str, Source] | None = None, /, **named: Any) -> Rows | str:
    """Runs SQL, given as text or as the `Path` of a file. With `explain`, it returns the plan.

    Each keyword that is not listed below names a table for the query: a `Table`, a frame, or the path of
    a table or of plain files. `tables` does the same, for any name.
    """
    options = {name: named.pop(name) for name in list(named) if name in COMMANDS["sql"] and name not in NOT_OPTIONS}
    relations: list[tuple[str, object]] = []
    for name, source in [*(tables or {}).items(), *named.items()]:
        if not name:
            raise ValueError("a table needs a name")
        if isinstance(source, Table):
            relations.append((name, source.location))
        elif isinstance(source, (str, os.PathLike)):
            relations.append((name, expanded(source)))
        else:
            # One after the other, because a DuckDB connection has only one stream open at a time.
            relations.append((name, native(frame(source).to_provider)))
    if isinstance(query, os.PathLike):
        try:
            with open(expanded(query), encoding="utf-8") as file:
                query = file.read()
        except (OSError, UnicodeError) as error:
            raise Refused(f"cannot read the query: {error}") from error
    done = Call("sql", "", options, query=query, tables=relations)
    return done.answer if options.get("explain") else done.rows()
