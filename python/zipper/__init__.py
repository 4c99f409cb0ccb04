"""Keep the history of a table as partitioned Parquet, and ask it about any day.

    members = zipper.Table("members", key="id")
    members.snapshot(frame, at="2024-04-07")
    members.as_of("2024-04-07").to_polars()

Each command of `zipper` is a method of `Table`, and each option is a keyword of the same name.
"""

from ._errors import Conflict, Damaged, Error, Failed, Refused
from ._lake import Lake
from ._native import VERSION
from ._reports import LoadReport, Report, Revision, Status
from ._rows import Rows
from ._sql import sql
from ._table import Table

__version__ = VERSION
__all__ = [
    "Conflict",
    "Damaged",
    "Error",
    "Failed",
    "Lake",
    "LoadReport",
    "Refused",
    "Report",
    "Revision",
    "Rows",
    "Status",
    "Table",
    "sql",
]

# Tracebacks and pickles then use the names that users know.
for _error in (Error, *Error.__subclasses__()):
    _error.__module__ = __name__
